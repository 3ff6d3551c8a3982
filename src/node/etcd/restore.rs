//! This host's part in a backup, and in a restore. Every member finishes one step of a restore before any
//! begins the next, so that a fault in the first costs nothing, and old and new members never run together.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::containers::{OneOff, kill_control_plane, systemctl, wait_for_image};
use super::data::{self, Staged};
use super::members::local;
use super::pod::{Mount, Pod};
use crate::api::etcd::Status;
use crate::model::layout;
use crate::node::root::Root;
use crate::node::seeding;
use crate::sys::disk;

/// etcd preallocates each segment of its log. The staged member needs one, and the running one may need its next.
const WAL_SEGMENT_BYTES: u64 = 64_000_000;
/// The restored member preallocates a spare segment, and the running member's database may grow meanwhile.
pub const MARGIN_BYTES: u64 = WAL_SEGMENT_BYTES + 16_000_000;

/// Fails unless the local member is healthy: one outside the quorum would give old data.
pub fn healthy_status() -> Result<Status> {
    let etcd = local()?;
    etcd.check_health()?;
    etcd.status()
}

pub fn snapshot(out: &mut impl Write) -> Result<()> {
    local()?.snapshot(out)
}

/// What all members of a restored cluster must agree on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Founding {
    /// Each member's peer URL, by name.
    pub members: BTreeMap<String, String>,
    /// A new token gives a new cluster id, which shuts out any member that was not restored.
    pub token: String,
    pub revision_bump: u64,
}

/// Step 1: makes a data folder from a snapshot, beside the one in use. A failure leaves nothing on etcd's disk.
pub fn stage(snapshot: &Path, founding: &Founding, timeout: Duration) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let pod = Pod::installed()?;
    let data_dir = pod.data_dir.clone();
    let staged = Staged::within(&data_dir);
    staged.fill_or_clear(|| {
        systemctl(&["start", "containerd.service"])?;
        // The files that a killed run has left must not count against the free space.
        OneOff::remove()?;
        staged.clear()?;
        let database = snapshot
            .metadata()
            .with_context(|| format!("cannot read {}", snapshot.display()))?;
        let needed = database
            .len()
            .saturating_add(2 * WAL_SEGMENT_BYTES + MARGIN_BYTES);
        disk::require_room(Path::new(&data_dir), needed)
            .context("no room for the restored database and etcd's logs")?;
        restore_snapshot(pod, snapshot, founding, deadline)
    })
}

/// Removes what [`stage`] made, when a restore is given up before any member has stopped.
pub fn discard_staged() -> Result<()> {
    if !Path::new(&layout::static_pod("etcd")).exists() {
        return Ok(());
    }
    let pod = Pod::installed()?;
    let staged = Staged::within(&pod.data_dir);
    if Path::new(&staged.path).exists() {
        // A killed run's container may still be writing. The folder must go even if containerd is down.
        drop(OneOff::remove());
    }
    staged.clear()
}

fn restore_snapshot(
    mut pod: Pod,
    snapshot: &Path,
    founding: &Founding,
    deadline: Instant,
) -> Result<()> {
    const INSIDE: &str = "/snapshot.db";
    pod.mounts.push(Mount {
        on_host: snapshot.display().to_string(),
        inside: INSIDE.to_owned(),
        is_read_only: true,
    });
    let image = wait_for_image(&pod, deadline)?;
    let members = founding.members.iter();
    let members: Vec<String> = members.map(|(name, url)| format!("{name}={url}")).collect();
    let program = restoring_program(&pod, &image, deadline)?;
    let mut command = [program, "snapshot", "restore", INSIDE, "--mark-compacted"]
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
    OneOff::run(&pod, &image, &command, deadline).with_context(|| format!("{program} failed"))
}

/// Most images of etcd 3.5 lack `etcdutl`, and their `etcdctl` takes the same flags. The `etcdctl` of 3.6 cannot
/// restore.
fn restoring_program(pod: &Pod, image: &str, deadline: Instant) -> Result<&'static str> {
    let mut faults = Vec::new();
    for program in ["etcdutl", "etcdctl"] {
        let words = [program, "snapshot", "restore", "--mark-compacted", "--help"];
        match OneOff::run(pod, image, &words.map(str::to_owned), deadline) {
            Ok(()) => return Ok(program),
            Err(fault) => faults.push(format!("{program}: {fault:#}")),
        }
    }
    bail!(
        "{image} has no program that restores a snapshot: set `images.etcd` to one with etcdutl, \
         such as 3.6.5-0 or later\n  {}",
        faults.join("\n  ")
    )
}

/// Stops the control plane until the kubelet is started again, or the host boots.
pub fn halt() -> Result<()> {
    // Containers outlive containerd, and only it can stop them.
    systemctl(&["start", "containerd.service"])?;
    systemctl(&["stop", "kubelet.service"])?;
    kill_control_plane()
}

/// Step 2: stops the control plane, and fences the host. Returns the place of the old data, if there was any.
pub fn stop(data_dir: &str, label: &str) -> Result<Option<String>> {
    halt()?;
    data::set_aside(data_dir, label)
}

/// Step 3: starts the control plane on the staged data.
pub fn start() -> Result<()> {
    let pod = Pod::installed()?;
    Staged::within(&pod.data_dir).install()?;
    restart_kubelet()?;
    systemctl(&["start", "--no-block", "kubebale.target"])?;
    // The backup may be older than the bootstrap set.
    seeding::allow(&Root::at(Path::new("/"))?)?;
    systemctl(&["restart", "--no-block", "kubebale-bootstrap.service"]).map(drop)
}

/// A restart empties the kubelet's caches and ends its back-off. It also registers a Node that the backup lacks.
pub fn restart_kubelet() -> Result<()> {
    systemctl(&["restart", "kubelet.service"]).map(drop)
}

/// Takes all three steps, for a cluster that has no other member. A killed run is simply run again.
pub fn as_only_member(snapshot: &Path, timeout: Duration) -> Result<()> {
    const LABEL: &str = "update";
    /// etcd's documentation advises this number. It is more than an appliance writes between a backup and its restore.
    const REVISION_BUMP: u64 = 1_000_000_000;
    let pod = Pod::installed()?;
    let label = format!("{LABEL}-{:08x}", getrandom::u32()?);
    let founding = Founding {
        members: [(pod.name.clone(), pod.peer_url.clone())].into(),
        token: format!("restored-{label}"),
        revision_bump: REVISION_BUMP,
    };
    stage(snapshot, &founding, timeout)?;
    let aside = stop(&pod.data_dir, &label)?;
    start()?;
    // No operator is there to remove the data that earlier restores have set aside.
    if let Some(latest) = aside
        && let Err(error) = data::remove_set_aside(&pod.data_dir, LABEL, Path::new(&latest))
    {
        log::debug!("etcd's earlier data stays: {error:#}");
    }
    Ok(())
}
