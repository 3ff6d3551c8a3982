//! A rolling reboot. Each host is marked just before it goes down, and the marks stay until all have come back, so
//! a second run knows which hosts the first has finished with.

use super::hazards::HazardSet;
use super::{Fleet, Machine, Next, Phase, run};
use crate::api::nodes::Absence;
use crate::change::{Hazard, HazardName};
use crate::fleet::operator::goal::{Goal, Reboot};
use crate::fleet::operator::inventory::{Drain, WaitReason};
use crate::fleet::operator::step::{Step, StepKind};

impl Machine<'_> {
    /// Whether this run, or one that it continues, has had the host boot anew.
    pub fn has_rebooted(&self, goal: &Goal) -> bool {
        self.host.has_booted || self.look.is_some_and(|look| goal.accepts_boot(&look.boot))
    }
}

impl<'a> Fleet<'a> {
    pub(super) fn reboot(&self, reboot: &Reboot) -> Phase {
        self.await_boots()?;
        self.look_at_hosts()?;
        self.look_at_cluster()?;
        self.await_hosts_of_earlier_run()?;
        self.refuse(self.maintenance_hazards())?;
        self.return_to_service()?;
        self.await_workloads()?;
        self.reboot_next(reboot)?;
        let marked = self
            .maintained()
            .filter(|machine| !machine.has_tried(StepKind::UnmarkReboot));
        run(marked.map(|machine| machine.task([Step::UnmarkReboot])))
    }

    /// The hosts that the run is for, and can work on.
    pub fn maintained(&self) -> impl Iterator<Item = &Machine<'a>> {
        let machines = self.machines.iter();
        machines.filter(|machine| machine.host.is_chosen && machine.is_of_this_cluster())
    }

    pub(super) fn maintenance_hazards(&self) -> Vec<Hazard> {
        let mut found = HazardSet::default();
        for machine in self.machines.iter().filter(|it| it.host.is_chosen) {
            let (name, output) = (machine.name(), &machine.target.node.contract.output);
            match &machine.host.look.value {
                Err(why) => found.about(name, HazardName::Unreachable, why),
                Ok(_) if !machine.is_of_this_cluster() => {
                    let message = "it is not a node of this cluster: run deploy first";
                    found.about(name, HazardName::OtherCluster, message);
                }
                Ok(_)
                    if machine
                        .host
                        .manifest()
                        .is_some_and(|it| it.output != *output) =>
                {
                    found.about(name, HazardName::OtherHost, "SSH leads to another node");
                }
                Ok(_) => {}
            }
        }
        found.0.into_iter().collect()
    }

    /// Waits for the hosts that are rebooting. A host's lock ends with its boot, so it is taken again.
    fn await_boots(&self) -> Phase {
        let is_away =
            |it: &&Machine<'_>| it.has_tried(StepKind::Reboot) && !it.has_rebooted(self.goal);
        run(self.maintained().filter(is_away).map(|machine| {
            let lock = machine.is_control_plane() && self.goal.holder.is_some();
            let steps = [Step::AwaitBoot].into_iter();
            machine.task(steps.chain(lock.then_some(Step::Lock)))
        }))
    }

    /// A host that is silent and cordoned is most likely in the middle of an interrupted run's reboot.
    fn await_hosts_of_earlier_run(&self) -> Phase {
        let is_away = |machine: &&Machine<'_>| {
            let is_due = self.goal.holder.is_some() && !machine.has_tried(StepKind::AwaitBoot);
            let is_waived = self.goal.waiver.covers(HazardName::Unreachable);
            is_due && !is_waived && machine.is_unreachable() && machine.is_cordoned()
        };
        let away = self.machines.iter().filter(is_away);
        run(away.map(|machine| machine.task([Step::AwaitBoot])))
    }

    fn return_to_service(&self) -> Phase {
        let back = || self.maintained().filter(|it| it.has_rebooted(self.goal));
        let unproven = back().filter(|machine| !machine.has_tried(StepKind::AwaitWell));
        run(unproven.map(|machine| machine.task([Step::AwaitWell(self.goal.timeout)])))?;
        self.await_api()?;
        let cordoned = back().filter(|machine| {
            let is_cordoned = machine.is_cordoned() || machine.host.drain.is_some();
            is_cordoned && !machine.has_tried(StepKind::Uncordon)
        });
        run(cordoned.map(|machine| machine.task([Step::Uncordon])))
    }

    /// A run that continues another has not seen the workloads before that began. So it gives all of them one timeout
    /// to recover, before it takes another host than the one that was under way.
    fn await_recovery(&self) -> Phase {
        let is_from_before = |it: &Machine<'_>| it.has_rebooted(self.goal) && !it.host.has_booted;
        let continues = self.inventory.has_found_cordon || self.maintained().any(is_from_before);
        let drained = self.maintained().filter(|it| it.has_tried(StepKind::Drain));
        let is_first = drained.count() <= usize::from(self.inventory.has_found_cordon);
        let workloads = self.inventory.workloads.seen();
        let Some(name) = workloads.and_then(|all| all.unavailable().next()) else {
            return Ok(());
        };
        let why = format!("{name} is not available");
        match self.wait(WaitReason::Recovery, self.goal.timeout, why) {
            wait @ Next::Wait(..) if continues && is_first => Err(wait),
            _ => Ok(()),
        }
    }

    fn reboot_next(&self, reboot: &Reboot) -> Phase {
        // The control plane goes first, since a boot may bring a newer OS image. A node that has begun is finished
        // before another begins. What is unwell has least to lose, and the leader's reboot costs an election.
        let order = |machine: &&Machine<'_>| {
            (
                machine.host.drain.is_none(),
                !machine.is_control_plane(),
                machine.host.serves(),
                !machine.is_cordoned(),
                self.leads(machine),
            )
        };
        let due = self.maintained().filter(|it| !it.has_rebooted(self.goal));
        let Some(machine) = due.min_by_key(order) else {
            return Ok(());
        };
        if !machine.is_cordoned() && machine.host.drain.is_none() {
            self.await_recovery()?;
        }
        // A drain and a command take long, so the quorum is checked again after each.
        if machine.is_control_plane() {
            self.await_redundancy(machine.name(), |member| machine.target.is_member(member))?;
        }
        let step = if machine.host.drain != Some(Drain::Done) {
            Step::Drain(Absence::Brief)
        } else if reboot.command.is_some() && !machine.has_tried(StepKind::RunCommand) {
            Step::RunCommand
        } else if self.must_hand_over(machine) {
            Step::MoveLeader
        } else {
            Step::Reboot
        };
        run([machine.task([step])])
    }
}
