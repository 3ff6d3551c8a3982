//! Whether the control plane can do without one of its nodes.

use super::{Fleet, Machine, Next, Phase};
use crate::change::HazardName;
use crate::fleet::operator::inventory::WaitReason;
use crate::fleet::operator::step::{GRACE, StepKind};
use crate::node::etcd::Member;

/// Returns a member's name. One that has never started goes by its peer URL.
pub fn name_of(member: &Member) -> &str {
    if member.name.is_empty() {
        &member.peer_url
    } else {
        &member.name
    }
}

impl Fleet<'_> {
    pub(super) fn votes(&self, server: &Machine<'_>) -> bool {
        self.member_of(server)
            .is_some_and(|member| member.is_healthy)
    }

    pub(super) fn leads(&self, server: &Machine<'_>) -> bool {
        self.member_of(server).is_some_and(|it| it.is_leader)
    }

    /// Whether the member should make another the leader before it pauses, which spares the clients an election.
    pub(super) fn must_hand_over(&self, server: &Machine<'_>) -> bool {
        let has_peers = self.members.is_some_and(|all| all.len() > 1);
        self.leads(server) && has_peers && !server.has_tried(StepKind::MoveLeader)
    }

    /// Waits until every other member is healthy, and another API server serves.
    pub(super) fn await_redundancy(
        &self,
        name: &str,
        is_its_member: impl Fn(&Member) -> bool,
    ) -> Phase {
        self.await_quorum(self.missing_voters(is_its_member))?;
        let others = self
            .servers()
            .filter(|server| server.name() != name && server.host.manifest().is_some());
        let others = Vec::from_iter(others);
        let is_switching = |machine: &&&Machine<'_>| {
            machine
                .host
                .health
                .seen()
                .is_some_and(|health| health.is_switching)
        };
        if let Some(other) = others.iter().find(is_switching) {
            self.await_quorum(Some(format!("{} is still switching", other.name())))?;
        }
        let serves = self
            .servers()
            .all(|server| server.name() != name || server.host.serves());
        let is_last =
            serves && !others.is_empty() && !others.iter().any(|other| other.host.serves());
        self.await_quorum(is_last.then(|| {
            format!("{name} has the last API server that serves: repair the others first")
        }))
    }

    /// Says which voting members are down, apart from those that `is_excused` holds for.
    pub(super) fn missing_voters(&self, is_excused: impl Fn(&Member) -> bool) -> Option<String> {
        let Some(members) = self.members else {
            return self
                .goal
                .has_stacked_etcd()
                .then(|| "no member of etcd answers".into());
        };
        let down = members
            .iter()
            .filter(|member| !member.is_healthy && !member.is_learner && !is_excused(member));
        let down = Vec::from_iter(down.map(name_of)).join(" and ");
        (!down.is_empty()).then(|| {
            format!("etcd's member {down} is down, so stopping another could cost the quorum")
        })
    }

    pub(super) fn await_quorum(&self, obstacle: Option<String>) -> Phase {
        match obstacle.filter(|_| !self.goal.waiver.covers(HazardName::Quorum)) {
            Some(why) => Err(self.wait_for_quorum(HazardName::Quorum.because(why).to_string())),
            None => Ok(()),
        }
    }

    pub(super) fn wait_for_quorum(&self, why: String) -> Next {
        self.wait(WaitReason::Quorum, GRACE.min(self.goal.timeout), why)
    }
}
