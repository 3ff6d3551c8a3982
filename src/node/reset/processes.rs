//! Ends a node's units and pods.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::model::layout::UNITS;
use crate::node::containers::Runtime;
use crate::node::unit::{CONTAINERD, Unit};
use crate::node::watch;
use crate::sys::process::{self, SLOW};

const POD_FILTER: &str = r#"labels."io.kubernetes.pod.uid""#;
/// An image that matches either filter was imported: for this generation, or for the one before.
const IMPORTED_FILTERS: [&str; 2] = [
    r#"labels."kubebale.io/archive""#,
    r#"labels."kubebale.io/left""#,
];
/// This is long enough for etcd to close its log, and for keepalived to give up its address.
const GRACE: Duration = Duration::from_secs(5);

fn systemctl(arguments: &[&str]) -> Result<()> {
    process::run(SLOW, "systemctl", arguments).map(drop)
}

/// Stops a unit through a pattern, which matches only what is loaded, so that an absent unit is no failure.
fn stop(unit: &str) -> Result<()> {
    systemctl(&["stop", "--", &format!("{unit}*")])
}

pub fn stop_watch() -> Result<()> {
    stop("kubebale-watch.service")?;
    watch::disarm()
}

/// Stops the generations' units, except containerd, which is needed to remove the pods.
pub fn stop_units(paths: &BTreeSet<String>) -> Result<()> {
    let folder = format!("{}/", &UNITS[1..]);
    let names = paths.iter().filter_map(|path| path.strip_prefix(&folder));
    // systemd would start an OS image's kubebale-start.target again at once, and all the others with it.
    let stays = ["containerd.service", "kubebale-start.target"];
    for unit in names.filter(|name| !name.contains('/') && !stays.contains(name)) {
        stop(unit)?;
        drop(systemctl(&["reset-failed", "--", unit]));
    }
    Ok(())
}

/// Removes the pods' containers, and the images that kubebale imported.
pub fn clear_runtime(runtime: &Runtime, has_pods: bool) -> Result<()> {
    let for_all = |verb: &[&str], names: &[&str]| match names {
        [] => Ok(()),
        _ => runtime.ctr(SLOW, &[verb, names].concat()).map(drop),
    };
    if has_pods {
        let listed = runtime.ctr(SLOW, &["containers", "list", "--quiet", POD_FILTER])?;
        let ids: Vec<&str> = listed.lines().collect();
        let running = || -> Result<Vec<&str>> {
            let running = runtime.running()?;
            Ok(ids
                .iter()
                .copied()
                .filter(|id| running.contains(*id))
                .collect())
        };
        // A task may have exited by itself, and containerd may remove it first, so these steps may fail.
        for id in running()? {
            drop(runtime.signal(id, "SIGTERM"));
        }
        let start = Instant::now();
        while !running()?.is_empty() && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(300));
        }
        let tasks = runtime.ctr(SLOW, &["tasks", "list", "--quiet"])?;
        for id in tasks.lines().filter(|id| ids.contains(id)) {
            drop(runtime.ctr(SLOW, &["tasks", "delete", "--force", id]));
        }
        for_all(&["containers", "delete"], &ids)?;
    }
    let digests = |filters: &[&str]| -> Result<Vec<(String, String)>> {
        let table = runtime.ctr(SLOW, &[&["images", "list"], filters].concat())?;
        let row = |line: &str| {
            let mut cells = line.split_whitespace();
            Some((cells.next()?.to_owned(), cells.nth(1)?.to_owned()))
        };
        Ok(table.lines().skip(1).filter_map(row).collect())
    };
    let imported = digests(&IMPORTED_FILTERS)?;
    let is_imported = |digest: &String| imported.iter().any(|row| row.1 == *digest);
    // CRI also names each image by its id, and that name would keep the content.
    let aliases = digests(&["name~=sha256:"])?;
    let aliases = aliases.iter().filter(|row| is_imported(&row.1));
    let names: BTreeSet<&str> = imported.iter().chain(aliases).map(|row| &*row.0).collect();
    for_all(&["images", "delete"], &Vec::from_iter(names))
}

/// Kills whatever containerd could not stop. There is no such slice on a host that never ran a pod.
pub fn kill_pods() {
    drop(systemctl(&["kill", "--signal=KILL", "kubepods.slice"]));
    drop(systemctl(&["stop", "kubepods.slice"]));
}

/// Starts the host's own containerd afresh, or stops the one that a bundle brought.
pub fn hand_back_runtime(runtime: &Runtime, has_pods: bool) -> Result<()> {
    systemctl(&["daemon-reload"])?;
    let containerd = Unit::show(CONTAINERD)?;
    if !containerd.is_loaded {
        return stop("containerd.service");
    }
    drop(systemctl(&["reset-failed", CONTAINERD]));
    if !containerd.is_running() {
        systemctl(&["restart", CONTAINERD])?;
    }
    clear_runtime(runtime, has_pods)?;
    // CRI remembers the containers until it starts again.
    systemctl(&["restart", CONTAINERD])
}
