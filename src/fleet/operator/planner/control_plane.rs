//! The control plane's part of a rollout: one node at a time, and never at the cost of the quorum.

use std::time::Duration;

use super::{Action, Fleet, Machine, Next, Phase, run};
use crate::api::nodes::Absence;
use crate::change::HazardName;
use crate::fleet::operator::inventory::{Drain, Mode, WaitReason, has_problem};
use crate::fleet::operator::step::{Change, Step, StepKind};
use crate::model::Deferred;
use crate::node::Part;

/// A node counts as down only if it stays so this long, so that a slow answer costs none its way back.
const PROOF_OF_DOWN: Duration = Duration::from_secs(10);

impl Fleet<'_> {
    /// Whether this run would start etcd on empty disks.
    pub(super) fn founds_etcd(&self) -> bool {
        !self.has_cluster
            && self.goal.has_stacked_etcd()
            && self.due_servers(Action::Install).next().is_some()
    }

    /// Installs the hosts of a new cluster. No node can be well before the others run, so none waits for another.
    pub(super) fn found(&self) -> Phase {
        if !self.is_founding() || !self.old_servers.is_empty() {
            return Ok(());
        }
        if self.founds_etcd() {
            let unmarked = self
                .servers()
                .filter(|server| server.look.is_some() && !server.is_founder());
            run(unmarked.map(|server| server.task([Step::MarkFounder])))?;
        }
        let install = |machine: &Machine<'_>| machine.task([Step::Install(machine.change())]);
        run(self.due_servers(Action::Install).map(install))?;
        run(self
            .due()
            .filter(|machine| machine.action == Action::Install)
            .map(install))
    }

    /// Has one host keep a backup before an upgrade. A new version may migrate the data in a way that no earlier one
    /// can read. A cluster that is down gets its change all the same, and an upgrade that has begun keeps the backup
    /// from before it.
    pub(super) fn back_up_before_upgrade(&self) -> Phase {
        let nodes = || self.servers().filter(|it| it.host.manifest().is_some());
        let is_changed = |it: &Machine<'_>| [Action::Change, Action::Hold].contains(&it.action);
        let is_due = nodes().all(|it| it.gets_later_version() && it.host.backup.is_none())
            && nodes().any(|it| it.host.is_chosen && is_changed(it));
        if !is_due {
            return Ok(());
        }
        let keeper = nodes().find(|it| self.votes(it) && !it.has_tried(StepKind::BackUp));
        run(keeper.map(|server| server.task([Step::BackUp])))?;
        match nodes().any(|it| it.has_tried(StepKind::BackUp)) {
            true => Err(Next::Fail(
                "no control-plane host could take the backup that comes before an upgrade".into(),
            )),
            false => Ok(()),
        }
    }

    /// Tells etcd where a member has moved to. One that still serves at its old address gets its new files first.
    pub(super) fn follow_addresses(&self) -> Phase {
        let members = self.members.filter(|_| self.has_quorum());
        let update = |server: &Machine<'_>| {
            let member = members?.iter().find(|it| it.name == server.name())?;
            let installed = server.host.manifest()?.etcd()?.members.get(server.name());
            let wanted = match self.inventory.mode {
                Mode::Going => server.target.peer_url()?,
                _ => installed.filter(|_| server.has_tried(StepKind::TakeBack))?,
            };
            let is_there = !member.is_healthy || installed == Some(wanted);
            let is_due = server.host.is_chosen && server.look?.has_etcd_data && is_there;
            (is_due && member.peer_url != *wanted)
                .then(|| server.task([Step::UpdateMember(wanted.clone())]))
        };
        run(self.servers().find_map(update))
    }

    /// Mends the control-plane nodes that are down. A node that was down when the run began gets its change with no way
    /// back, since a fix may show only once several nodes have it. One whose member still votes waits until the missing
    /// members are back.
    pub(super) fn mend_servers(&self, is_meant: impl Fn(&Machine<'_>) -> bool) -> Phase {
        let mut mending = self
            .due_servers(Action::Change)
            .filter(|server| is_meant(server))
            .filter_map(|server| {
                let is_known = server.host.health.seen().is_some();
                let since = server
                    .host
                    .down_since
                    .filter(|_| is_known && server.host.state.is_none())?;
                let change = self.mending_change(server);
                (!change.outputs.is_empty()).then_some((server, since, change))
            });
        let Some((server, since, change)) = mending.next() else {
            return Ok(());
        };
        // Another host may have taken so long to answer that this one has come up meanwhile.
        let is_outdated = server.host.health_at + PROOF_OF_DOWN < self.inventory.now;
        run((is_outdated && !server.host.is_rechecked).then(|| server.task([Step::CheckHealth])))?;
        // What the run has just done may be about to bring the quorum back.
        let since = if self.has_quorum() {
            since
        } else {
            since.max(self.inventory.last_disruption)
        };
        if server.host.health_at < since.saturating_add(PROOF_OF_DOWN) {
            let why = format!("{} seems to be down", server.name());
            return Err(Next::Wait(WaitReason::ProofOfDown, why));
        }
        if self.votes(server) && change.restarts_etcd() {
            self.await_quorum(self.missing_voters(|member| server.target.is_member(member)))?;
        }
        if self.may_move_pods() {
            self.drain(server, &change)?;
        }
        let can_serve_alone = self.has_quorum() || !self.goal.has_stacked_etcd();
        let mend = [Step::Mend(change)].into_iter();
        run([server.task(mend.chain(can_serve_alone.then_some(Step::AwaitServing)))])
    }

    /// Returns the change that mends a node. It defers what an upgrade can do later with a way back, unless a failing
    /// kubelet may be the fault.
    fn mending_change(&self, server: &Machine<'_>) -> Change {
        let health = server.host.health.seen();
        let is_kubelets_fault =
            health.is_some_and(|health| has_problem(health, &[Part::Kubelet, Part::Runtime]));
        let mut deferred = server.deferred.clone();
        let later = [Deferred::Kubelet, Deferred::Bootstrap].into_iter();
        deferred.extend(later.filter(|part| !is_kubelets_fault && server.is_behind_in(*part)));
        server.change_deferring(deferred)
    }

    /// Whether a bare host's kubelet would be newer than an API server.
    pub(super) fn would_outrun(&self, machine: &Machine<'_>) -> bool {
        !machine.host.is_node() && !self.old_servers.is_empty()
    }

    /// Adds the new control-plane nodes. A new member makes each restart safer, so it comes before the restarts, unless
    /// its kubelet must wait for them.
    pub(super) fn add_servers(&self) -> Phase {
        let may_outrun = self.goal.waiver.covers(HazardName::Skew);
        let arrivals = self
            .due_servers(Action::Join)
            .chain(self.due_servers(Action::Install));
        let mut arrivals =
            Vec::from_iter(arrivals.filter(|machine| may_outrun || !self.would_outrun(machine)));
        // etcd takes one learner at a time, so one that has begun goes first.
        arrivals.sort_by_key(|server| {
            !self
                .member_of(server)
                .is_some_and(|member| member.is_learner)
        });
        let Some(server) = arrivals.first() else {
            return Ok(());
        };
        let install = server.has_change().then(|| Step::Install(server.change()));
        if server.action == Action::Install {
            let unbar = self.nodes.map(|_| Step::Unbar);
            return run([server.task(unbar.into_iter().chain(install))]);
        }
        let members = self.members.filter(|_| self.has_quorum()).ok_or_else(|| {
            let why =
                "etcd has no quorum: bring its members back, or run `kubebale restore --from-node`";
            self.wait_for_quorum(format!("{} cannot join, since {why}", server.name()))
        })?;
        let has_data = |server: &Machine<'_>| server.look.is_some_and(|look| look.has_etcd_data);
        let mut steps = Vec::new();
        // etcd adds no member while another is down, and a member whose disk is lost never comes back.
        let wiped = arrivals
            .iter()
            .filter(|machine| machine.name() != server.name() && !has_data(machine));
        let lost =
            wiped.filter_map(|wiped| self.member_of(wiped).filter(|member| !member.is_healthy));
        steps.extend(lost.map(|member| Step::RemoveMember(member.peer_url.clone())));
        steps.extend(self.nodes.map(|_| Step::Unbar));
        // The fence comes before the files, so that its etcd can never found a cluster of its own.
        steps.extend((!has_data(server)).then_some(Step::Fence));
        steps.extend(install);
        let peers = members
            .iter()
            .filter(|member| member.is_healthy && !server.target.is_member(member));
        steps.push(Step::Join(
            peers.map(|member| member.peer_url.clone()).collect(),
        ));
        run([server.task(steps)])
    }

    pub(super) fn await_new_servers(&self) -> Phase {
        let is_starting = |server: &&Machine<'_>| {
            server.host.is_unproven
                && !server.host.serves()
                && !server.has_tried(StepKind::AwaitServing)
        };
        run(self
            .servers()
            .filter(is_starting)
            .map(|server| server.task([Step::AwaitServing])))
    }

    pub(super) fn change_servers(&self) -> Phase {
        // An unwell node goes first, since it has least to lose. The leader goes last, since its restart costs an
        // election.
        let order = |machine: &&Machine<'_>| {
            (
                machine.host.serves(),
                !machine.is_behind(),
                !machine.is_cordoned(),
                !machine.has_tried(StepKind::MoveLeader),
                !machine.host.is_unwell(),
                self.leads(machine),
            )
        };
        let Some(server) = self.due_servers(Action::Change).min_by_key(order) else {
            return Ok(());
        };
        // The Nodes show whether every kubelet suits a new version, or a rotation's next step.
        if server.is_behind() || self.rotation_step().is_some() {
            self.await_api()?;
        }
        let change = server.change();
        self.switch_server(
            server,
            &change,
            vec![Step::Switch(change.clone()), Step::Confirm],
        )
    }

    /// Takes `steps`, which carry out or undo `change`, once the other nodes can do without this one.
    pub(super) fn switch_server(
        &self,
        server: &Machine<'_>,
        change: &Change,
        steps: Vec<Step>,
    ) -> Phase {
        let member = self.member_of(server);
        // Nothing is lost by restarting a node whose member and API server are both down.
        let may_vote = match (self.members, server.host.health.seen()) {
            (Some(_), _) => member.is_some_and(|member| member.is_healthy),
            (None, Some(health)) => !has_problem(health, &[Part::Etcd]),
            (None, None) => true,
        };
        let is_idle = !server.host.serves() && !may_vote;
        let is_undoing = matches!(steps[..], [Step::TakeBack]);
        if change.is_risky() && !(is_idle && is_undoing) {
            self.await_redundancy(server.name(), |member| server.target.is_member(member))?;
        }
        // A drain takes long, so the quorum is checked again after it. The way back does not wait for an API that
        // the change may have taken down.
        if !is_undoing || self.may_move_pods() {
            self.drain(server, change)?;
        }
        if change.restarts_etcd() && self.must_hand_over(server) {
            return run([server.task([Step::MoveLeader])]);
        }
        let uncordon =
            (server.is_cordoned() || server.host.drain.is_some()).then_some(Step::Uncordon);
        run([server.task(steps.into_iter().chain(uncordon))])
    }

    /// Where no API server serves, no pod can be moved.
    fn may_move_pods(&self) -> bool {
        self.nodes.is_some() || self.servers().any(|server| server.host.serves())
    }

    fn drain(&self, server: &Machine<'_>, change: &Change) -> Phase {
        let is_due = change.disturbs_pods && server.host.drain != Some(Drain::Done);
        if is_due && self.has_room_besides(&[server])? && server.node.is_some() {
            return run([server.task([Step::Drain(Absence::Brief)])]);
        }
        Ok(())
    }
}
