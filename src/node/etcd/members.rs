//! Lists and changes etcd's members, with this node's health-check certificate.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::retry;
use crate::api::Client;
use crate::api::etcd::{Etcd, ListedMember};
use crate::model::{layout, limits};
use crate::sys::disk;

const LOCAL: &str = "https://127.0.0.1:2379";
/// etcd refuses a change as "unhealthy cluster" until its members have been connected for 5 s.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: u64,
    /// The name is empty until the member has started once.
    pub name: String,
    pub peer_url: String,
    pub is_learner: bool,
    /// Whether the member serves a linearizable read.
    pub is_healthy: bool,
    pub is_leader: bool,
}

pub(super) fn connect(url: &str) -> Result<Etcd> {
    let read = |name: &str| {
        let path = layout::pki(&format!("etcd/{name}"));
        disk::read(Path::new(&path), limits::FILE_BYTES)
            .with_context(|| format!("cannot read {path}"))
    };
    let certificate = read("healthcheck-client.crt")?;
    let key = read("healthcheck-client.key")?;
    Client::new(url, &read("ca.crt")?, Some((certificate, key))).map(Etcd)
}

pub(super) fn local() -> Result<Etcd> {
    connect(LOCAL)
}

/// Connects to the first of these members that is healthy.
pub(super) fn first_healthy(client_urls: &[String]) -> Result<Etcd> {
    let mut fault = anyhow!("there is no member to ask");
    for url in client_urls {
        let etcd = connect(url)?;
        match etcd.check_health() {
            Ok(()) => return Ok(etcd),
            Err(error) => fault = error,
        }
    }
    Err(fault.context("no member of etcd is within a quorum"))
}

/// Connects to a healthy member. Its id is checked, since another may have taken a dead one's address.
fn reach(member: &ListedMember) -> Option<Etcd> {
    let etcd = first_healthy(&member.client_urls).ok()?;
    (etcd.status().ok()?.id == member.id).then_some(etcd)
}

/// Lists each member, with a connection if it is healthy. All are asked at once, so dead ones cost one timeout.
pub(super) fn survey(etcd: &Etcd) -> Result<Vec<(ListedMember, Option<Etcd>)>> {
    let listed = etcd.members()?;
    let connections: Vec<Option<Etcd>> = std::thread::scope(|scope| {
        let asking: Vec<_> = listed
            .iter()
            .map(|member| scope.spawn(|| reach(member)))
            .collect();
        let answers = asking.into_iter().map(|thread| thread.join());
        answers.map(|answer| answer.ok().flatten()).collect()
    });
    Ok(listed.into_iter().zip(connections).collect())
}

/// Lists the members as the local one knows them, which needs no quorum.
pub fn members() -> Result<Vec<Member>> {
    let etcd = local()?;
    let leader = etcd.status()?.leader;
    let describe = |(member, connection): (ListedMember, Option<Etcd>)| Member {
        id: member.id,
        name: member.name,
        peer_url: member.peer_urls.join(","),
        is_learner: member.is_learner,
        is_healthy: connection.is_some(),
        is_leader: leader == Some(member.id),
    };
    Ok(survey(&etcd)?.into_iter().map(describe).collect())
}

/// Removes a member through another one. It succeeds too if there is no such member.
pub fn remove_member(name_or_peer_url: &str) -> Result<()> {
    ensure!(!name_or_peer_url.is_empty(), "no member is named");
    let is_meant = |member: &ListedMember| {
        member.name == name_or_peer_url || member.peer_urls.join(",") == name_or_peer_url
    };
    let etcd = local()?;
    let (leaving, staying): (Vec<_>, Vec<_>) = survey(&etcd)?
        .into_iter()
        .partition(|(member, _)| is_meant(member));
    if leaving.is_empty() {
        return Ok(());
    }
    // A member that removes itself stops before it answers.
    let successor = staying
        .iter()
        .find_map(|(member, connection)| Some((member.id, connection.as_ref()?)));
    let (successor, through) = successor.with_context(|| {
        format!("cannot take {name_or_peer_url} out of etcd: no other member is healthy")
    })?;
    let leader = through.status()?.leader;
    for (member, connection) in &leaving {
        if let Some(connection) = connection.as_ref().filter(|_| leader == Some(member.id)) {
            // This only spares the clients an election.
            drop(connection.move_leader(successor));
        }
    }
    let deadline = Instant::now() + REMOVAL_TIMEOUT;
    retry(deadline, || remove_all(through, is_meant))
        .with_context(|| format!("cannot take {name_or_peer_url} out of etcd"))
}

/// Tells the cluster where a member is now.
pub fn update_member(name: &str, peer_url: &str) -> Result<()> {
    let etcd = local()?;
    let member = etcd.members()?.into_iter().find(|it| it.name == name);
    let member = member.with_context(|| format!("etcd has no member {name}"))?;
    etcd.update(member.id, peer_url)
}

pub(super) fn remove_all(etcd: &Etcd, is_meant: impl Fn(&ListedMember) -> bool) -> Result<()> {
    for member in etcd.members()?.into_iter().filter(is_meant) {
        etcd.remove(member.id)?;
    }
    Ok(())
}

/// Transfers the leadership to a healthy peer, if the local member is the leader and there is such a peer.
pub fn step_down() -> Result<()> {
    let etcd = local()?;
    let status = etcd.status()?;
    if status.leader != Some(status.id) {
        return Ok(());
    }
    let successor = survey(&etcd)?
        .into_iter()
        .find(|(member, connection)| member.id != status.id && connection.is_some());
    match successor {
        Some((member, _)) => etcd.move_leader(member.id),
        None => Ok(()),
    }
}
