//! A simulated host's etcd member: its place in the cluster, and its database.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::simulated::Simulated;
use crate::fleet::simulator::host::{Database, Disk, Job, Program};
use crate::node::etcd::Member;
use crate::node::etcd::defrag::Shrinkage;

pub fn mark_founder(agent: &mut Simulated<'_>, is_founder: bool) -> Result<()> {
    // With no node left, nothing shows that there has been a cluster.
    let is_any_left = agent.world.hosts.iter().any(|host| host.files.is_node);
    agent.world.is_installed &= !is_founder || is_any_left;
    agent.host().is_founder = is_founder;
    Ok(())
}

pub fn members(agent: &mut Simulated<'_>) -> Result<Vec<Member>> {
    let world = &*agent.world;
    let local = world
        .member_on(agent.index)
        .filter(|member| world.is_running(member) && !member.is_learner);
    local.context("etcd does not answer")?;
    let leader = world.etcd.as_ref().map(|etcd| etcd.leader);
    let members = world.members().iter().map(|member| Member {
        id: member.id,
        name: match member.has_started {
            true => world.hosts[member.host].name.clone(),
            false => String::new(),
        },
        peer_url: member.peer_url.clone(),
        is_learner: member.is_learner,
        is_healthy: world.is_healthy(member),
        is_leader: world.is_healthy(member) && leader == Some(member.id),
    });
    Ok(members.collect())
}

pub fn step_down(agent: &mut Simulated<'_>) -> Result<()> {
    let (world, index) = (&mut *agent.world, agent.index);
    let successor = world
        .voters()
        .find(|member| member.host != index && world.is_healthy(member));
    if let Some(successor) = successor.map(|member| member.id) {
        world.etcd.as_mut().unwrap().leader = successor;
    }
    Ok(())
}

pub fn remove_member(agent: &mut Simulated<'_>, peer_url: String) -> Result<()> {
    members(agent)?;
    let world = &mut *agent.world;
    let Some(host) = world
        .members()
        .iter()
        .find(|member| member.peer_url == peer_url)
        .map(|member| member.host)
    else {
        return Ok(());
    };
    let staying = || world.voters().filter(|member| member.host != host);
    let healthy = staying().filter(|member| world.is_healthy(member)).count();
    // etcd itself refuses a removal that would leave no quorum.
    ensure!(
        2 * healthy > staying().count(),
        "etcdserver: unhealthy cluster"
    );
    world
        .etcd
        .as_mut()
        .unwrap()
        .members
        .retain(|member| member.host != host);
    Ok(())
}

pub fn update_member(agent: &mut Simulated<'_>, name: String, peer_url: String) -> Result<()> {
    agent.healthy_member()?;
    let host = agent.world.indices[&name];
    let mut members = agent.world.etcd.as_mut().unwrap().members.iter_mut();
    let member = members.find(|member| member.host == host);
    member.context("etcd has no such member")?.peer_url = peer_url;
    Ok(())
}

pub fn fence(agent: &mut Simulated<'_>) -> Result<()> {
    ensure!(
        !matches!(agent.host().disk, Disk::Data(_)),
        "it has etcd's data, which a fence would hide"
    );
    agent.host().disk = Disk::Fenced;
    mark_founder(agent, false)
}

pub fn join(agent: &mut Simulated<'_>, timeout: Duration) -> Result<()> {
    let (operator, now) = (agent.knowledge.operator, agent.world.now);
    ensure!(agent.host().files.has_etcd, "etcd's pod is not installed");
    let host = agent.host();
    // The real join restarts a kubelet whose etcd does not run.
    host.kubelet = Program::Stopped;
    (host.job, host.verdict) = (
        Some(Job::Join {
            operator,
            next: now,
            until: now + timeout,
        }),
        None,
    );
    Ok(())
}

pub fn defragment(agent: &mut Simulated<'_>) -> Result<Shrinkage> {
    agent.advance_database(Database::Compacted, Database::Defragmented)?;
    agent.world.check_pause(agent.index);
    Ok(Shrinkage::default())
}

pub fn clear_alarms(agent: &mut Simulated<'_>) -> Result<bool> {
    let has_cleared = agent.advance_database(Database::Defragmented, Database::Lean)?;
    ensure!(agent.host().database == Database::Lean, "it is still full");
    Ok(has_cleared)
}
