//! This host's part in a backup, and in a restore. Every member finishes one step of a restore before any
//! begins the next, so that a fault in the first costs nothing, and old and new members never run together.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::containers::{OneOff, kill_control_plane, systemctl, wait_for_image};
use super::data::{self, Staged};
use super::members::local;
use super::pod::{Mount, Pod};

/// Fails unless the local member is healthy: one outside the quorum would give old data.
pub fn healthy_version() -> Result<String> {
    let etcd = local()?;
    etcd.check_health()?;
    Ok(etcd.status()?.version)
}

pub fn snapshot(out: &mut impl Write) -> Result<()> {
    local()?.snapshot(out)
}

/// What all members of a restored cluster must agree on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Founding {
    /// Each member's peer URL, by name.
    pub members: BTreeMap<String, String>,
    /// A new one gives a new cluster id, which shuts out any member that was not restored.
    pub token: String,
    pub revision_bump: u64,
}

/// Step 1: makes a data folder from a snapshot, beside the one in use.
pub fn stage(snapshot: &Path, founding: &Founding, timeout: Duration) -> Result<()> {
    const INSIDE: &str = "/snapshot.db";
    let deadline = Instant::now() + timeout;
    let mut pod = Pod::installed()?;
    pod.mounts.push(Mount {
        on_host: snapshot.display().to_string(),
        inside: INSIDE.to_owned(),
        is_read_only: true,
    });
    systemctl(&["start", "containerd.service"])?;
    let image = wait_for_image(&pod, deadline)?;
    OneOff::remove()?;
    Staged::within(&pod.data_dir).clear()?;

    let members = founding.members.iter();
    let members: Vec<String> = members.map(|(name, url)| format!("{name}={url}")).collect();
    let mut command = ["etcdutl", "snapshot", "restore", INSIDE, "--mark-compacted"]
        .map(str::to_owned)
        .to_vec();
    command.extend([
        format!("--bump-revision={}", founding.revision_bump),
        format!("--data-dir={}", Staged::within(&pod.data_dir_inside).path),
        format!("--name={}", pod.name),
        format!("--initial-advertise-peer-urls={}", pod.peer_url),
        format!("--initial-cluster={}", members.join(",")),
        format!("--initial-cluster-token={}", founding.token),
    ]);
    let mut etcdutl = OneOff::start(&pod, &image, &command)?;
    while !etcdutl.has_ended().context("etcdutl failed")? {
        ensure!(Instant::now() < deadline, "etcdutl did not end in time");
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Step 2: stops the control plane, and fences the host. Gives the place of the old data, if there was any.
pub fn stop(data_dir: &str, label: &str) -> Result<Option<String>> {
    // Containers outlive containerd, and only it can stop them.
    systemctl(&["start", "containerd.service"])?;
    systemctl(&["stop", "kubelet.service"])?;
    kill_control_plane()?;
    data::set_aside(data_dir, label)
}

/// Step 3: starts the control plane on the staged data.
pub fn start() -> Result<()> {
    let pod = Pod::installed()?;
    Staged::within(&pod.data_dir).install()?;
    restart_kubelet()?;
    systemctl(&["start", "--no-block", "kubebale.target"])?;
    // The backup may be older than the bootstrap set.
    systemctl(&["restart", "--no-block", "kubebale-bootstrap.service"]).map(drop)
}

/// Empties its caches and ends its back-off. It also registers again, if the backup lacks its Node.
pub fn restart_kubelet() -> Result<()> {
    systemctl(&["restart", "kubelet.service"]).map(drop)
}
