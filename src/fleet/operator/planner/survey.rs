//! What a run must have seen before it decides anything.

use std::time::Duration;

use super::{Fleet, Machine, Phase, run};
use crate::fleet::operator::goal::Aim;
use crate::fleet::operator::step::{Step, StepKind};

/// The quorum is judged only by a list of members that is no older than this.
const RECENT: Duration = Duration::from_secs(5);

impl Fleet<'_> {
    pub(super) fn look_at_hosts(&self) -> Phase {
        // Every run locks the whole control plane, so two runs cannot both go on.
        self.lock(self.servers())?;
        // If no control-plane host answers, the locks on the chosen workers keep a second run out.
        let is_deploy = matches!(self.goal.aim, Aim::Deploy(_));
        if self.servers().all(Machine::is_unreachable) && is_deploy {
            self.lock(self.workers().filter(|worker| worker.host.is_chosen))?;
        }
        let is_restore = self.goal.aim.replaces_data();
        self.look(|machine| machine.is_control_plane() || (machine.host.is_chosen && !is_restore))?;
        // Any node can show that there has been a cluster, or that a rotation is not ready for its next step.
        if is_deploy && (self.founds_etcd() || self.rotation_step().is_some()) {
            self.look(|_| true)?;
        }
        self.await_earlier_switches()
    }

    fn lock<'m>(&self, machines: impl Iterator<Item = &'m Machine<'m>>) -> Phase {
        let wanted = machines
            .filter(|machine| self.goal.holder.is_some() && !machine.has_tried(StepKind::Lock));
        run(wanted.map(|machine| machine.task([Step::Lock])))
    }

    pub(super) fn look(&self, is_needed: impl Fn(&Machine<'_>) -> bool) -> Phase {
        let unseen = self
            .machines
            .iter()
            .filter(|machine| machine.host.look.round.is_none() && is_needed(machine));
        run(unseen.map(|machine| {
            let open = machine.target.node.is_sealed.then_some(Step::Open);
            machine.task(open.into_iter().chain([Step::Look]))
        }))
    }

    /// A switch that an earlier run began goes on without it, and may yet go back.
    fn await_earlier_switches(&self) -> Phase {
        let is_ours = |machine: &Machine<'_>| machine.host.is_chosen || machine.is_control_plane();
        let may_act = self.goal.holder.is_some() && !self.inventory.has_changed;
        let tasks = self
            .machines
            .iter()
            .filter(|machine| may_act && is_ours(machine))
            .filter_map(|machine| {
                let health = machine
                    .host
                    .health
                    .seen()
                    .filter(|_| machine.look.is_some())?;
                let step = match health.awaits_confirmation {
                    true if !machine.has_tried(StepKind::ConfirmEarlier) => Step::ConfirmEarlier,
                    _ => Step::AwaitEarlier,
                };
                health
                    .is_switching
                    .then(|| machine.task([step, Step::Look]))
            });
        run(tasks)
    }

    /// The members are listed last, so that the quorum is judged by the latest look.
    pub(super) fn look_at_cluster(&self) -> Phase {
        let inventory = self.inventory;
        let gateways = || self.servers().filter(|server| server.host.is_node());
        let unchecked = gateways().filter(|server| {
            server.host.manifest().is_some() && !inventory.is_fresh(&server.host.health)
        });
        let lists_nodes = gateways()
            .next()
            .filter(|_| !inventory.is_fresh(&inventory.nodes));
        let checks = unchecked.map(|server| server.task([Step::CheckHealth]));
        let is_guarded = matches!(self.goal.aim, Aim::Deploy(_) | Aim::Reboot(_))
            && !inventory.is_fresh(&inventory.workloads);
        let lists_workloads = gateways().next().filter(|_| is_guarded);
        let lists = (lists_nodes
            .map(|server| server.task([Step::ListNodes]))
            .into_iter())
        .chain(lists_workloads.map(|server| server.task([Step::ListWorkloads])));
        run(checks.chain(lists))?;
        let members = gateways().filter(|server| {
            server.target.etcd_data().is_some() && !inventory.is_fresh(&server.host.members)
        });
        run(members.map(|server| server.task([Step::ListMembers])))?;
        // The list may have aged while another host timed out.
        let best_informed_host = inventory.best_informed_host(self.goal);
        let outdated = best_informed_host.filter(|host| host.members_at + RECENT < inventory.now);
        let server =
            gateways().find(|server| outdated.is_some_and(|host| std::ptr::eq(host, server.host)));
        run(server.map(|server| server.task([Step::ListMembers])))
    }
}
