//! Takes this host's member out of etcd before its data is deleted. A healthy peer alone proves nothing, since it
//! may be deleting its own copy. A removal goes through raft, so one of several members is always the last, and stays.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::data::has_data;
use super::members::{connect, first_healthy, local, survey};
use super::retry;
use super::wal::{self, Ids};
use crate::api::etcd::{Alarm, Etcd};

/// This is long enough for an election, or for another member's removal.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// This is long enough for a killed run's lease to expire, and for etcd's 5 s of "unhealthy cluster" after a member
/// connects.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(60);
/// The id of the lease that a member holds while it leaves. etcd checks a removal before it proposes it, so
/// without this lock the last two members could both pass the check.
const LEASE: i64 = i64::from_be_bytes(*b"kubebale");
const LEASE_TTL: Duration = Duration::from_secs(30);

/// Fails unless other healthy members have the data and can do without this one. It changes nothing.
/// `known_urls` are the peers' client URLs, for when the local member is down.
pub fn check_leave(data_dir: &str, known_urls: &[String]) -> Result<()> {
    if !has_data(data_dir) {
        // The folder holds only what a restore set aside, which the restored cluster has superseded.
        return first_healthy(known_urls).map(drop);
    }
    Leaver::new(data_dir, known_urls)?.retry_with_peer(CHECK_TIMEOUT, |ids, peer| {
        if is_listed(ids, peer)? {
            require_quorum_without(ids, peer)?;
        }
        Ok(())
    })
}

/// Returns once a healthy member of the same cluster no longer lists this one. It is safe to repeat.
pub fn leave(data_dir: &str, known_urls: &[String]) -> Result<()> {
    if !has_data(data_dir) {
        return check_leave(data_dir, known_urls);
    }
    Leaver::new(data_dir, known_urls)?.retry_with_peer(LEAVE_TIMEOUT, |ids, peer| {
        if !is_listed(ids, peer)? {
            return Ok(());
        }
        // A full etcd grants no lease, yet its members must be able to leave.
        let is_locked = !peer.alarms()?.iter().any(Alarm::is_for_space);
        if is_locked {
            peer.grant_lease(LEASE, LEASE_TTL)
                .context("cannot take the lease that lets one member leave at a time")?;
        }
        let removed = remove(ids, peer);
        if is_locked {
            // A lease that cannot be revoked expires.
            drop(peer.revoke_lease(LEASE));
        }
        removed
    })
}

struct Leaver {
    ids: Ids,
    peer_client_urls: BTreeSet<String>,
}

impl Leaver {
    fn new(data_dir: &str, known_urls: &[String]) -> Result<Self> {
        let from_running_member = || {
            let status = local().ok()?.status().ok()?;
            Some(Ids {
                member: status.id,
                cluster: status.cluster_id,
            })
        };
        let ids = wal::ids(data_dir).or_else(from_running_member);
        Ok(Self {
            ids: ids.context("etcd is down here, and its log does not name its cluster")?,
            peer_client_urls: known_urls.iter().cloned().collect(),
        })
    }

    /// Each attempt chooses its peer afresh, since the previous one may have left.
    fn retry_with_peer(
        mut self,
        timeout: Duration,
        attempt: impl Fn(Ids, &Etcd) -> Result<()>,
    ) -> Result<()> {
        let is_last = retry(Instant::now() + timeout, || {
            if let Ok(members) = local().and_then(|etcd| etcd.members()) {
                let mut voters = members.iter().filter(|member| !member.is_learner);
                if voters.all(|member| member.id == self.ids.member) {
                    return Ok(true);
                }
                // The URLs are remembered, because the local member stops once it is removed.
                let urls = members.into_iter().flat_map(|member| member.client_urls);
                self.peer_client_urls.extend(urls);
            }
            attempt(self.ids, &self.healthy_peer()?).map(|()| false)
        })?;
        ensure!(!is_last, "this is etcd's only voting member");
        Ok(())
    }

    fn healthy_peer(&self) -> Result<Etcd> {
        let mut reason = "no other healthy member answers".to_owned();
        for url in &self.peer_client_urls {
            let peer = connect(url)?;
            match peer.check_health().and_then(|()| peer.status()) {
                Ok(status) if status.cluster_id != self.ids.cluster => {
                    reason = format!("the member at {url} belongs to another etcd cluster");
                }
                Ok(status) if status.id != self.ids.member => return Ok(peer),
                _ => {}
            }
        }
        Err(anyhow::Error::msg(reason))
    }
}

fn is_listed(ids: Ids, peer: &Etcd) -> Result<bool> {
    Ok(peer.members()?.iter().any(|member| member.id == ids.member))
}

fn require_quorum_without(ids: Ids, peer: &Etcd) -> Result<()> {
    let mut voters = survey(peer)?;
    voters.retain(|(member, _)| !member.is_learner && member.id != ids.member);
    let healthy = voters.iter().filter(|(_, etcd)| etcd.is_some()).count();
    ensure!(
        2 * healthy > voters.len(),
        "etcd would have no quorum without this member, with {healthy} of the other {} healthy",
        voters.len()
    );
    Ok(())
}

fn remove(ids: Ids, peer: &Etcd) -> Result<()> {
    require_quorum_without(ids, peer)?;
    let status = peer.status()?;
    if status.leader == Some(ids.member) {
        // This only spares the clients an election, so it may fail.
        drop(local().and_then(|etcd| etcd.move_leader(status.id)));
    }
    log::debug!("removing this host's etcd member {:x}", ids.member);
    peer.remove(ids.member)
}
