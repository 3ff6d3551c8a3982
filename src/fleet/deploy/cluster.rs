//! What etcd and the API server say of the cluster.

use anyhow::{Result, ensure};

use crate::api::nodes::Node;
use crate::fleet::Fleet;
use crate::fleet::agent::Request;
use crate::fleet::host::Host;
use crate::node::etcd::Member;

pub struct Cluster {
    /// Empty if no member answers, or etcd is external.
    pub members: Vec<Member>,
    /// Empty if no API server answers.
    pub nodes: Vec<Node>,
}

impl Cluster {
    pub fn look(fleet: &Fleet<'_>) -> Self {
        let is_running = fleet.control_plane().any(|host| host.contract().is_some());
        let nodes = if is_running {
            fleet.ask_cluster(&Request::Nodes).ok()
        } else {
            None
        };
        Self {
            members: if is_running {
                members(fleet)
            } else {
                Vec::new()
            },
            nodes: nodes.unwrap_or_default(),
        }
    }

    /// A pool's host goes by its own name.
    pub fn node_of(&self, host: &Host) -> Option<&Node> {
        if !host.target.is_of_pool() {
            return self.nodes.iter().find(|node| node.name == host.target.name);
        }
        let look = host.look().ok()?;
        let is_same_machine = |node: &&Node| {
            node.machine_id == look.machine_id && look.hostname.starts_with(&node.name)
        };
        let named = self.nodes.iter().find(|node| node.name == look.hostname);
        named.or_else(|| self.nodes.iter().find(is_same_machine))
    }
}

/// A member that is cut off or has been removed knows an old list, so one that sees a quorum goes first.
pub fn members(fleet: &Fleet<'_>) -> Vec<Member> {
    let mut fallback = Vec::new();
    for host in fleet
        .control_plane()
        .filter(|host| host.target.etcd_data().is_some())
    {
        match host.ask::<Vec<Member>>(&Request::Members) {
            Ok(members) if has_quorum(&members) => return members,
            Ok(members) => fallback = members,
            Err(_) => {}
        }
    }
    fallback
}

pub fn has_quorum(members: &[Member]) -> bool {
    members.iter().any(|member| member.is_healthy)
}

/// A member that has never started has no name yet.
pub fn is_member(member: &Member, host: &Host) -> bool {
    member.name == host.target.name || host.target.peer_url() == Some(&member.peer_url)
}

pub fn name_of(member: &Member) -> &str {
    if member.name.is_empty() {
        &member.peer_url
    } else {
        &member.name
    }
}

/// Fails unless every voting member is healthy, but for those that are excused.
pub fn require_healthy(members: &[Member], is_excused: impl Fn(&Member) -> bool) -> Result<()> {
    let down = members
        .iter()
        .filter(|member| !member.is_healthy && !member.is_learner && !is_excused(member));
    let down: Vec<&str> = down.map(name_of).collect();
    ensure!(
        down.is_empty(),
        "etcd's member {} is down, so stopping another could cost the quorum",
        down.join(" and ")
    );
    Ok(())
}
