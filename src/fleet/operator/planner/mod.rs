//! Decides what a run does next. Order, quorum, skew, draining and membership are decided here and nowhere else,
//! from the goal and the inventory alone. So a second run continues an interrupted one, and a dry run is this code.
//!
//! Each phase gives `Ok` if it has nothing left to do, and otherwise the [`Next`] thing as its error. All phases are
//! passed again after every step, so none relies on what an earlier look has shown.

mod control_plane;
mod defrag;
mod fleet;
mod hazards;
mod leaver;
mod machine;
mod objects;
mod os_images;
mod phase;
mod quorum;
mod reboot;
mod removal;
mod restore;
mod survey;
mod survivors;
mod watch;
mod workers;

use super::goal::{Aim, Goal, Rollout};
use super::inventory::{Inventory, Mode};
use super::step::{GRACE, Step, StepKind};
use crate::change::Hazard;

pub use fleet::Fleet;
pub use machine::{Action, Machine, awaits_routes, lacks_archives, needs_next_image, node_name};
pub use phase::Next;
use phase::{Phase, run};
pub use restore::ABOUT_OLD_DATA;

pub fn next(goal: &Goal, inventory: &Inventory) -> Next {
    let fleet = Fleet::new(goal, inventory);
    let phases = match (&goal.aim, inventory.mode) {
        (Aim::Deploy(rollout), Mode::Going) => fleet.deploy(rollout),
        (Aim::Deploy(rollout), _) => fleet.wind_down(rollout),
        (Aim::Restore(restoration), Mode::Going) => fleet.restore(restoration),
        (Aim::Salvage(salvage), Mode::Going) => fleet.salvage(salvage),
        (Aim::Salvage(_) | Aim::Restore(_), _) => fleet.abandon_restore(),
        (Aim::Reboot(reboot), Mode::Going) => fleet.reboot(reboot),
        (Aim::Defrag, Mode::Going) => fleet.defrag(),
        (Aim::Reboot(_) | Aim::Defrag, _) => fleet.uncordon_drained(),
    };
    phases.err().unwrap_or(Next::Done)
}

impl Fleet<'_> {
    fn deploy(&self, rollout: &Rollout) -> Phase {
        self.look_at_hosts()?;
        self.await_suspects()?;
        self.soak(rollout)?;
        self.look_at_cluster()?;
        self.read_data_without_quorum()?;
        self.plan_objects()?;
        self.refuse(self.hazards())?;
        self.accept_objects_plan()?;
        self.copy_archives(self.due())?;
        self.back_up_before_upgrade()?;
        self.hold_archives()?;

        self.found()?;
        self.write_objects_early()?;
        self.follow_addresses()?;
        self.mend_servers(|server| !self.votes(server))?;
        self.remove_dead_members()?;
        self.add_servers()?;
        self.mend_servers(|_| true)?;
        self.await_new_servers()?;
        self.uncordon_finished(|machine| !machine.host.is_unwell())?;
        self.await_workloads()?;
        self.drain_leavers_while_routed()?;
        self.change_servers()?;
        self.await_new_nodes()?;
        self.remove_old_servers()?;
        self.create_tokens()?;
        self.change_and_add_workers(rollout)?;
        self.write_objects()?;
        self.remove_leavers()?;

        self.await_the_rest()?;
        self.uncordon_finished(|_| true)?;
        self.watch_to_the_end()?;
        self.delete_objects()?;
        self.tidy()
    }

    /// Copies the archives, all of them before any host changes.
    fn copy_archives<'m>(&self, machines: impl Iterator<Item = &'m Machine<'m>>) -> Phase {
        run(machines.filter_map(|machine| machine.task_unless_empty(machine.copies())))
    }

    /// Hosts that were applied to with no watch must show that they are well.
    fn await_new_nodes(&self) -> Phase {
        let new = self
            .machines
            .iter()
            .filter(|machine| machine.host.is_unproven);
        run(new.map(|machine| {
            // A host can join etcd while no API server serves, and is then still barred if it once was removed.
            let is_barred =
                machine.has_tried(StepKind::Join) && !machine.has_tried(StepKind::Unbar);
            let unbar = is_barred.then_some(Step::Unbar).into_iter();
            machine.task(unbar.chain([Step::AwaitWell(self.goal.timeout)]))
        }))?;
        let founders = self
            .due()
            .filter(|machine| machine.is_founder() && machine.action == Action::Finish);
        run(founders
            .map(|machine| machine.task([Step::AwaitWell(self.goal.timeout), Step::UnmarkFounder])))
    }

    /// Uncordons the nodes that an earlier run has changed and left cordoned.
    fn uncordon_finished(&self, is_meant: impl Fn(&Machine<'_>) -> bool) -> Phase {
        let finished = self
            .due()
            .filter(|machine| machine.action == Action::Finish && machine.is_cordoned());
        let steps = [Step::AwaitWell(self.goal.timeout), Step::Uncordon];
        run(finished
            .filter(|machine| is_meant(machine))
            .map(|machine| machine.task(steps.clone())))
    }

    /// A run succeeds only if the nodes that needed no change are well too, and nothing is unknown.
    fn await_the_rest(&self) -> Phase {
        let is_in_doubt = |machine: &&Machine<'_>| {
            machine.host.is_chosen
                && machine.host.is_unwell()
                && !machine.has_tried(StepKind::AwaitWell)
        };
        let step = Step::AwaitWell(GRACE.min(self.goal.timeout));
        run(self
            .machines
            .iter()
            .filter(is_in_doubt)
            .map(|machine| machine.task([step.clone()])))?;
        self.await_api()
    }

    fn tidy(&self) -> Phase {
        let has_files = |machine: &&Machine<'_>| {
            let has_received = machine.look.is_some_and(|look| !look.received.is_empty());
            let has_journal = machine.has_tried(StepKind::WriteObjects);
            ((has_received && machine.host.is_chosen) || has_journal)
                && !machine.has_tried(StepKind::Tidy)
        };
        let untidy = self.machines.iter().filter(|_| self.inventory.has_changed);
        run(untidy
            .filter(has_files)
            .map(|machine| machine.task([Step::Tidy])))
    }

    fn refuse(&self, mut hazards: Vec<Hazard>) -> Phase {
        hazards.retain(|hazard| !self.goal.waiver.covers(hazard.name));
        if hazards.is_empty() {
            Ok(())
        } else {
            Err(Next::Refuse(hazards))
        }
    }
}
