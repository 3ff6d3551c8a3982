//! An appliance builds for itself. The spec in the image stays as it is: a second spec in the node's own
//! state imports it and adds the address, so the lock and the secret are this clone's alone.

use std::fs::{self, Permissions};
use std::net::{IpAddr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};

use super::apply::{self, NodeArgs, SwitchArgs, Trust};
use super::build;
use super::console::Console;
use super::spec::{Spec, SpecArgs};
use crate::format::yaml;
use crate::node::root::Root;
use crate::spec::{Audience, Cluster, parse_glob};
use crate::store::Project;
use crate::sys::disk;

#[derive(clap::Args)]
pub struct Args {
    /// The spec of a single node, as baked into the image
    spec: PathBuf,
    /// Use this address and do not look for one; give it twice for dual stack
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    #[command(flatten)]
    node: NodeArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let clock = args.node.clock;
    let baked = Spec::load(
        &SpecArgs {
            spec: args.spec.clone(),
            set: Vec::new(),
            clock,
        },
        Audience::Public,
        console,
    )?;
    baked.judge(false)?;
    let ([machine], Some((_, node))) = (
        &baked.cluster.machines[..],
        baked.cluster.control_plane().next(),
    ) else {
        bail!(
            "firstboot is for a spec with one node and no pool: several machines need one shared secret"
        );
    };
    let addresses = match (&args.address[..], node.automatic) {
        ([], true) => find_addresses(&baked.cluster)?,
        ([], false) => node.addresses.iter().map(|address| *address).collect(),
        (given, _) => given.to_vec(),
    };
    let own =
        Project::at(&Root::at(&args.node.root)?.path("var/lib/kubebale/firstboot/cluster.toml"));
    fs::create_dir_all(own.folder())
        .and_then(|()| fs::set_permissions(own.folder(), Permissions::from_mode(0o700)))
        .with_context(|| format!("cannot create {}", own.folder().display()))?;
    let nodes = json!({ machine.name.to_string(): { "address": addresses } });
    let text = toml::to_string(
        &json!({ "imports": [baked.project.spec.canonicalize()?.to_string_lossy()], "nodes": nodes }),
    )?;

    if let Some(mut lock) = own.read_lock()? {
        let validity = *baked.cluster.pki.cert_validity;
        // With a third of their life left, so that a box that is often off still gets to it.
        let is_due = baked.now.as_second() + validity.seconds() / 3
            > validity
                .after(lock.issue_time(&machine.output()))
                .as_second();
        if is_due || fs::read_to_string(&own.spec).ok().as_ref() != Some(&text) {
            lock.renew(&baked.cluster, |_| true, baked.now);
            own.write_lock(&lock)?;
        }
    }
    disk::write_atomic(&own.spec, text.as_bytes(), 0o644)?;
    let only = vec![parse_glob("node-*")?, parse_glob("admin")?];
    let spec = SpecArgs {
        spec: own.spec.clone(),
        set: Vec::new(),
        clock,
    };
    let (index, folder, _) = build::build(
        &build::Args {
            spec,
            init: true,
            only,
            ..Default::default()
        },
        console,
    )?;
    // `--only` removes nothing, and these hold superseded keys.
    for old in fs::read_dir(&folder)?
        .flatten()
        .filter(|old| old.path().extension().is_some_and(|end| end == "gz"))
    {
        if !index
            .listings()
            .any(|listing| *old.file_name() == *listing.file)
        {
            fs::remove_file(old.path())?;
        }
    }
    let archive = folder.join(
        &index
            .outputs
            .get(&machine.output())
            .context("the node was not built")?
            .file,
    );
    let (trust, switch) = (
        Trust {
            signers: None,
            sha256: Vec::new(),
            unsigned: true,
        },
        SwitchArgs {
            node: args.node.clone(),
            force: false,
        },
    );
    apply::apply(
        &apply::Args {
            archives: vec![archive],
            trust,
            take_over: false,
            switch,
        },
        console,
    )
}

/// For each family of the pod ranges, the service range's first: the address that the default route uses,
/// or else the first one outside the cluster's own ranges.
fn find_addresses(cluster: &Cluster) -> Result<Vec<IpAddr>> {
    let network = &cluster.network;
    let is_own = |address: &IpAddr| {
        !network
            .pods
            .iter()
            .chain(network.services.iter())
            .any(|range| range.contains(address))
    };
    let find = |is_ipv4: bool| {
        // Connecting a UDP socket only picks a route: it sends nothing.
        let (any, beyond) = if is_ipv4 {
            ("0.0.0.0:0", "192.0.2.1:9")
        } else {
            ("[::]:0", "[2001:db8::1]:9")
        };
        let routed = UdpSocket::bind(any)
            .and_then(|socket| socket.connect(beyond).and(socket.local_addr()))
            .map(|local| local.ip());
        routed
            .ok()
            .into_iter()
            .chain(std::iter::once_with(listed_addresses).flatten())
            .find(|address| address.is_ipv4() == is_ipv4 && is_own(address))
    };
    let first = network.services.first.addr().is_ipv4();
    let primary = find(first).context(
        "this host has no address yet: bring the network up, or give one with --address",
    )?;
    Ok([primary]
        .into_iter()
        .chain(network.pods.second.and_then(|_| find(!first)))
        .collect())
}

fn listed_addresses() -> Vec<IpAddr> {
    let said = Command::new("ip")
        .args(["-json", "address", "show", "up", "scope", "global"])
        .output();
    let links: Json = said
        .ok()
        .and_then(|said| serde_json::from_slice(&said.stdout).ok())
        .unwrap_or_default();
    yaml::items(&links)
        .iter()
        .flat_map(|link| yaml::items(&link["addr_info"]))
        .filter_map(|info| info["local"].as_str()?.parse().ok())
        .collect()
}
