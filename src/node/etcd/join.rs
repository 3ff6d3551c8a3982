//! Makes a fenced host a voting member. The pod's `--initial-cluster` flags may be long out of date, but etcd
//! ignores them once it has data: so a one-off etcd with the true ones fetches the data first.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::containers::{Network, OneOff, wait_for_image};
use super::data::{Staged, has_data, is_fenced};
use super::members::{first_healthy, local, remove_all};
use super::pod::Pod;
use super::restore::restart_kubelet;
use super::retry;
use crate::api::etcd::ListedMember;

/// Each step follows from the disk and the member list, so a killed run is simply run again.
pub fn join(peer_client_urls: &[String], timeout: Duration) -> Result<()> {
    let deadline = Instant::now() + timeout;
    let pod = Pod::installed()?;
    if is_fenced(&pod.data_dir) {
        let image = wait_for_image(&pod, deadline)?;
        OneOff::remove()?;
        let staged = Staged::within(&pod.data_dir);
        staged.fill_or_clear(|| {
            // The fenced pod holds the ports for a moment at each start, which can fail an attempt.
            retry(deadline, || {
                staged.clear()?;
                let members = join_as_learner(&pod, peer_client_urls)?;
                catch_up(&pod, &image, &members, deadline)
            })
            .context("cannot join etcd as a learner")?;
            OneOff::remove()?;
            staged.install()
        })?;
    }
    ensure!(
        has_data(&pod.data_dir),
        "{} has neither data nor a fence",
        pod.data_dir
    );
    if local()?.status().is_err() {
        // etcd and the API server have been failing until now, and this ends the kubelet's back-off.
        restart_kubelet()?;
    }
    retry(deadline, || promote(&pod, peer_client_urls)).context("cannot become a voting member")
}

/// Adds this host as a learner, in the place of any member that it once was. Returns the member list.
fn join_as_learner(pod: &Pod, peers: &[String]) -> Result<Vec<ListedMember>> {
    let etcd = first_healthy(peers)?;
    remove_all(&etcd, |member| {
        member.name == pod.name || is_this_host(pod, member)
    })?;
    etcd.add_learner(&pod.peer_url)?;
    etcd.members()
}

fn is_this_host(pod: &Pod, member: &ListedMember) -> bool {
    member.peer_urls.contains(&pod.peer_url)
}

fn initial_cluster(pod: &Pod, members: &[ListedMember]) -> String {
    let mut entries = Vec::new();
    for member in members {
        // etcd matches the others by URL, and one that never started has no name.
        let name = if is_this_host(pod, member) {
            pod.name.clone()
        } else {
            format!("{}-{:x}", member.name, member.id)
        };
        entries.extend(member.peer_urls.iter().map(|url| format!("{name}={url}")));
    }
    entries.join(",")
}

fn catch_up(pod: &Pod, image: &str, members: &[ListedMember], deadline: Instant) -> Result<()> {
    // The last of a repeated flag counts.
    let mut command = pod.command.clone();
    command.extend([
        format!("--data-dir={}", Staged::within(&pod.data_dir_inside).path),
        format!("--initial-cluster={}", initial_cluster(pod, members)),
        "--initial-cluster-state=existing".to_owned(),
    ]);
    let mut learner = OneOff::start(pod, image, &command, Network::Host)?;
    let etcd = local()?;
    // A member serves only once it has applied the log up to its own announcement.
    while let Err(fault) = etcd.status() {
        ensure!(!learner.has_ended()?, "the learner has stopped");
        if Instant::now() >= deadline {
            return Err(fault.context("the learner has not caught up"));
        }
        std::thread::sleep(Duration::from_millis(300));
    }
    Ok(())
}

/// Promotes the learner only once its pod runs: a voter that is down would cost a cluster of two its quorum.
fn promote(pod: &Pod, peers: &[String]) -> Result<()> {
    let cluster = first_healthy(peers)?;
    let members = cluster.members()?;
    let local_member = members.iter().find(|member| is_this_host(pod, member));
    let local_member = local_member.with_context(|| {
        let data = &pod.data_dir;
        format!("this host has data, but is no member: to join anew, move {data}/member away")
    })?;
    let etcd = local()?;
    ensure!(
        etcd.status()?.id == local_member.id,
        "{} has another member's data",
        pod.data_dir
    );
    if local_member.is_learner {
        cluster.promote(local_member.id)?;
    }
    etcd.check_health()
}
