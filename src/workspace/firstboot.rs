//! An appliance builds for itself. The spec in the image stays as it is: a second spec in the node's own
//! state imports it and adds the address, so the lock and the secret are this clone's alone.

use std::fs::{self, Permissions};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::json;

use super::{BuildOptions, BuildReport, BuildRun, Out, addresses};
use crate::change::{HazardName, Waiver};
use crate::compile::{Loaded, Observer, SpecOptions};
use crate::node::{self, ApplyOptions, Root, Switched, Trust};
use crate::spec::{Audience, parse_glob};
use crate::store::{Cache, Lock, Project};
use crate::sys::disk;

const OWN_SPEC: &str = "var/lib/kubebale/firstboot/cluster.toml";

pub struct FirstbootOptions {
    /// The spec in the image.
    pub spec: PathBuf,
    /// Without any, the spec's are used, or the host's if it says `auto`.
    pub addresses: Vec<IpAddr>,
    pub root: PathBuf,
    pub now: Timestamp,
}

impl FirstbootOptions {
    fn spec_at(&self, path: &Path) -> SpecOptions {
        SpecOptions {
            path: path.to_owned(),
            set: Vec::new(),
            now: self.now,
        }
    }
}

pub fn firstboot(options: &FirstbootOptions, observer: &dyn Observer) -> Result<Switched> {
    let baked = Loaded::read(&options.spec_at(&options.spec), Audience::Public)?;
    observer.findings(&baked.warnings()?);
    let cluster = &baked.cluster;
    let (Some((machine, node)), 1) = (cluster.control_plane().next(), cluster.machines.len())
    else {
        bail!(
            "firstboot is for a spec with one node and no pool: several machines need one shared secret"
        );
    };
    let addresses = if !options.addresses.is_empty() {
        options.addresses.clone()
    } else if node.automatic {
        addresses::find(cluster)?
    } else {
        node.addresses.iter().map(|address| *address).collect()
    };
    let text = toml::to_string(&json!({
        "imports": [baked.project.spec.canonicalize()?.to_string_lossy()],
        "nodes": { machine.name.to_string(): { "address": addresses } },
    }))?;

    let own = Project::at(&Root::at(&options.root)?.path(OWN_SPEC)?);
    fs::create_dir_all(own.folder())
        .and_then(|()| fs::set_permissions(own.folder(), Permissions::from_mode(0o700)))
        .with_context(|| format!("cannot create {}", own.folder().display()))?;
    if let Some(mut lock) = own.read_lock()? {
        let is_same_spec = fs::read_to_string(&own.spec).is_ok_and(|old| old == text);
        if !is_same_spec || is_due(&baked, &lock, &machine.output()) {
            lock.renew(cluster, |_| true, options.now);
            own.write_lock(&lock)?;
        }
    }
    disk::write_atomic(&own.spec, text.as_bytes(), 0o644)?;

    let built = build_secret_outputs(options.spec_at(&own.spec), observer)?;
    remove_superseded(&built)?;
    let listing = built.index.outputs.get(&machine.output());
    let archive = built
        .folder
        .join(&listing.context("the node was not built")?.file);
    // A sole member has no peer to lose by moving, and this host's own clock has dated the certificates.
    // Nobody is there to mend an unfit host, so it gets its chance to work.
    let harmless = [
        HazardName::EtcdAddress,
        HazardName::NotYetValid,
        HazardName::Unfit,
    ];
    node::apply(&ApplyOptions {
        identities: Default::default(),
        root: options.root.clone(),
        archives: vec![archive],
        trust: Trust::Unsigned,
        take_over: false,
        deferred: Default::default(),
        objects: node::objects::ObjectsBy::Unit,
        waiver: Waiver::of(harmless),
        now: options.now,
    })
}

/// With a third of the certificates' life left, so that a box that is often off still gets to it.
fn is_due(baked: &Loaded, lock: &Lock, output: &str) -> bool {
    let validity = *baked.cluster.pki.cert_validity;
    let expires = validity.after(lock.issue_time(output));
    expires.as_second() - baked.now.as_second() < validity.seconds() / 3
}

/// The base is in the image already.
fn build_secret_outputs(spec: SpecOptions, observer: &dyn Observer) -> Result<BuildReport> {
    let options = BuildOptions {
        out: Out::BesideTheSpec,
        audience: Audience::Private,
        only: vec![parse_glob("node-*")?, parse_glob("admin")?],
        init: true,
        locked: false,
        compare: false,
        cache: Cache::new(None),
        secret: Default::default(),
    };
    BuildRun::new(options, std::slice::from_ref(&spec)).build(&spec, observer)
}

/// A build of chosen outputs removes nothing, and older archives hold superseded keys.
fn remove_superseded(built: &BuildReport) -> Result<()> {
    for entry in fs::read_dir(&built.folder)? {
        let path = entry?.path();
        let is_archive = path.extension().is_some_and(|end| end == "gz");
        let is_listed = built
            .index
            .listings()
            .any(|listing| path.ends_with(&listing.file));
        if is_archive && !is_listed {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
