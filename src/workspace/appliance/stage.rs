//! Builds an appliance's node archive aside. Nothing that the running node depends on is changed.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::addresses;
use super::home::{self, Home};
use super::ledger::Ledger;
use crate::compile::{Findings, Loaded, Observer, SpecOptions, Unit};
use crate::model::layout;
use crate::spec::{Audience, Cluster, Machine, Node, parse_glob};
use crate::store::{Cache, Lock, Project, SecretPlace};
use crate::sys::{disk, process};
use crate::workspace::founding::Founding;
use crate::workspace::{BuildOptions, BuildRun, Out, SecretSource};

/// The first argument with which `update` runs the kubebale of a new release. Later releases must keep its meaning.
pub const STAGE_COMMAND: &str = "__stage";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
pub struct Staged {
    /// The node's archive.
    pub archive: PathBuf,
    /// How long the node and the application may take to become healthy with the archive.
    pub timeout: Duration,
}

pub struct Inputs<'a> {
    /// The spec in a base.
    pub spec: &'a Path,
    /// The text of the customer's settings.
    pub site: &'a str,
    /// The host's addresses now.
    pub addresses: &'a [IpAddr],
    pub now: Timestamp,
}

pub fn stage(
    home: &Home,
    ledger: &Ledger,
    inputs: &Inputs<'_>,
    observer: &dyn Observer,
) -> Result<Staged> {
    let folder = home.staged();
    home::fresh_folder(&folder)?;
    let project = Project::at(&folder.join("cluster.toml"));
    let mut spec = layer_site(home, &project, inputs)?;
    disk::write_atomic(&folder.join(home::SITE), inputs.site.as_bytes(), 0o600)?;

    let loaded = Loaded::read(&spec, Audience::Public)?;
    loaded.warnings()?;
    let cluster = &loaded.cluster;
    let (machine, node) = only_node(cluster)?;
    let node_addresses = addresses::of_node(cluster, node, inputs.addresses)?;
    if node.automatic {
        let key = format!("nodes.{}.address", json!(machine.name.to_string()));
        spec.set.push(format!("{key}={}", json!(node_addresses)));
    }
    if cluster.appliance.is_some() {
        spec.set.push(certified_hosts(machine, &ledger.addresses));
        warn_of_overlaps(cluster, inputs.addresses, observer);
    }

    let earliest = ledger.baked.unwrap_or(inputs.now).min(inputs.now);
    let mut lock = read_or_make_lock(home, cluster, earliest, observer)?;
    if lock.is_unused() {
        lock.follow(cluster, inputs.now);
    }
    lock.keep_valid(cluster, earliest, inputs.now);
    project.write_lock(&lock)?;

    Ok(Staged {
        archive: build(home, &spec, &machine.output(), observer)?,
        timeout: (cluster.appliance.as_ref()).map_or(DEFAULT_TIMEOUT, |it| it.timeout.duration()),
    })
}

/// Writes a spec that has the customer's settings above the baked one.
fn layer_site(home: &Home, project: &Project, inputs: &Inputs<'_>) -> Result<SpecOptions> {
    let baked = Project::existing(inputs.spec)?.spec.canonicalize()?;
    let spec_at = |path: &Path| SpecOptions {
        path: path.to_owned(),
        set: Vec::new(),
        now: inputs.now,
    };
    if !inputs.site.is_empty() {
        let name = home.root.path(layout::APPLIANCE_SITE)?;
        Loaded::read_with_site(&spec_at(&baked), &name, inputs.site.as_bytes())?;
    }
    let imports = toml::to_string(&json!({ "imports": [baked.to_string_lossy()] }))?;
    disk::write_atomic(&project.spec, (imports + inputs.site).as_bytes(), 0o600)?;
    Ok(spec_at(&project.spec))
}

fn only_node(cluster: &Cluster) -> Result<(&Machine, &Node)> {
    match (cluster.control_plane().next(), cluster.machines.len()) {
        (Some(only), 1) => Ok(only),
        _ => bail!(
            "firstboot is for a spec with one node and no pool: several machines need one shared secret"
        ),
    }
}

/// Returns the `--set` assignment that adds the host's addresses to the API server's certificate.
fn certified_hosts(machine: &Machine, addresses: &[IpAddr]) -> String {
    let named = machine.settings.api_server.sans.iter();
    let mut hosts = Vec::from_iter(named.map(|host| host.value.to_string()));
    hosts.extend(addresses.iter().map(IpAddr::to_string));
    hosts.sort();
    hosts.dedup();
    format!("api-server.sans={}", json!(hosts))
}

fn warn_of_overlaps(cluster: &Cluster, addresses: &[IpAddr], observer: &dyn Observer) {
    for address in addresses
        .iter()
        .filter(|it| addresses::is_in_cluster(cluster, it))
    {
        observer.warning(&format!(
            "this host's address {address} is within the cluster's own ranges, so a pod or a Service may hide one of its \
             neighbours. To avoid that, set `network.pods` and `network.services` in site.toml before the first boot"
        ));
    }
}

/// Reads this clone's lock, or makes it. The CAs date from the baking, so that they are valid whatever the clock says
/// at the first boot.
fn read_or_make_lock(
    home: &Home,
    cluster: &Cluster,
    earliest: Timestamp,
    observer: &dyn Observer,
) -> Result<Lock> {
    let project = home.project();
    if let Some(lock) = project.read_lock()? {
        return Ok(lock);
    }
    let source = SecretSource::default();
    match Founding::prepare(&project, &source, false)? {
        Founding::Resumed(_, lock) => Ok(*lock),
        Founding::New(founder) => {
            let lock = Lock::new(cluster, founder.root.clone(), earliest);
            founder.found(&project, &lock, &source, observer)?;
            Ok(lock)
        }
    }
}

/// Builds the node's archive and the administrators'. The base is in the image already.
fn build(
    home: &Home,
    spec: &SpecOptions,
    output: &str,
    observer: &dyn Observer,
) -> Result<PathBuf> {
    let SecretPlace::File(secret) = home.project().secret_place(None) else {
        bail!("an appliance's secret is a file");
    };
    let options = BuildOptions {
        out: Out::BesideTheSpec,
        audience: Audience::Private,
        only: vec![parse_glob("node-*")?, parse_glob("admin")?],
        init: false,
        locked: false,
        compare: false,
        cache: Cache::new(None),
        secret: SecretSource::new(Some(secret), Default::default()),
    };
    let run = BuildRun::new(options, std::slice::from_ref(spec));
    let built = run.build(spec, &WithoutNotes(observer))?;
    let listing = built.index.outputs.get(output);
    Ok((built.folder).join(&listing.context("the node was not built")?.file))
}

/// A build's notes are about committing its lock, and nobody commits this one.
struct WithoutNotes<'a>(&'a dyn Observer);

impl Observer for WithoutNotes<'_> {
    fn note(&self, _: &str) {}

    fn warning(&self, text: &str) {
        self.0.warning(text);
    }

    fn findings(&self, findings: &Findings) {
        self.0.findings(findings);
    }

    fn progress(&self, what: &str, total: u64, unit: Unit) -> ProgressBar {
        self.0.progress(what, total, unit)
    }
}

/// Stages the node for another release's spec, with the settings and addresses that it has now.
pub fn stage_release(
    home: &Home,
    spec: &Path,
    now: Timestamp,
    observer: &dyn Observer,
) -> Result<Staged> {
    let ledger = Ledger::read(home)?;
    let inputs = Inputs {
        spec,
        site: &home.accepted_site()?,
        addresses: &ledger.addresses,
        now,
    };
    stage(home, &ledger, &inputs, observer)
}

/// Has a release's own kubebale stage the node. Only it is sure to read the spec, and to give the bytes that it will
/// give once it is installed. This also shows that it runs on this host.
pub fn stage_by(program: &Path, spec: &Path, now: Timestamp) -> Result<Staged> {
    let path = crate::node::runnable_place(program.to_owned(), "next")?;
    let run = || {
        if path != program {
            fs::create_dir_all(disk::folder_of(&path))?;
            fs::copy(program, &path)?;
        }
        let arguments = [STAGE_COMMAND, &spec.to_string_lossy(), &now.to_string()];
        let answer = process::run(process::SLOW, &path.to_string_lossy(), &arguments)?;
        anyhow::Ok(serde_json::from_str(&answer)?)
    };
    let staged = run();
    drop(fs::remove_file(&path));
    staged.context("the release's own kubebale cannot build this node")
}

/// Runs in the process that [`stage_by`] starts, whose parent has locked the appliance's folder. Returns the answer to
/// print.
pub fn stage_for_parent(spec: &Path, now: &str, observer: &dyn Observer) -> Result<String> {
    let staged = stage_release(&Home::at(Path::new("/"))?, spec, now.parse()?, observer)?;
    Ok(serde_json::to_string(&staged)?)
}
