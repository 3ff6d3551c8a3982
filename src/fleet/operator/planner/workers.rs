//! The workers' part of a rollout: first one worker alone, and then the others in batches.

use super::{Action, Fleet, Machine, Phase, run};
use crate::api::nodes::Absence;
use crate::fleet::operator::goal::Rollout;
use crate::fleet::operator::step::{Change, Step};
use crate::model::Deferred;

/// A worker with the change that it gets, or that is undone.
pub type Changing<'a> = (&'a Machine<'a>, Change);

impl Fleet<'_> {
    /// Workers whose change restarts nothing come first, since it may be the route to a new worker. New workers come
    /// next, to take the pods of those that are drained. But during an upgrade they wait for the new set.
    pub(super) fn change_and_add_workers(&self, rollout: &Rollout) -> Phase {
        let due = |action: Action| {
            self.workers()
                .filter(move |worker| worker.host.is_chosen && worker.action == action)
        };
        let changing = due(Action::Change).map(|worker| (worker, worker.change()));
        let (quiet, restarting): (Vec<_>, Vec<_>) =
            changing.partition(|(_, change)| change.restarts.is_empty());
        let arrive = |worker: &Machine<'_>| {
            let install = Step::Install(worker.change());
            worker.task([Step::Unbar, install, Step::AwaitWell(self.goal.timeout)])
        };
        let is_upgrade = restarting
            .iter()
            .any(|(machine, _)| machine.is_behind_in(Deferred::Kubelet));

        self.change_workers(rollout, quiet)?;
        if !is_upgrade && !self.awaits_new_proxy() && due(Action::Install).next().is_some() {
            self.await_api()?;
            run(due(Action::Install).map(arrive))?;
        }
        self.change_workers(rollout, restarting)
    }

    fn change_workers(&self, rollout: &Rollout, mut changing: Vec<Changing<'_>>) -> Phase {
        let Some((_, sample)) = changing.first() else {
            return Ok(());
        };
        self.await_api()?;
        let is_tried = self.inventory.switches.iter().any(|switch| {
            let is_worker = self.servers().all(|server| server.name() != switch.host);
            is_worker && switch.change.restarts.is_empty() == sample.restarts.is_empty()
        });
        // The workers that are cordoned or unwell go first, since they serve the least.
        changing.sort_by_key(|(worker, _)| (!worker.is_cordoned(), !worker.host.is_unwell()));
        changing.truncate(if is_tried {
            self.batch_size(rollout)
        } else {
            1
        });
        self.switch_workers(changing, |change| vec![Step::Switch(change), Step::Confirm])
    }

    pub(super) fn batch_size(&self, rollout: &Rollout) -> usize {
        rollout.batch.of(self.workers().count())
    }

    /// Takes the steps that carry out or undo each change, and drains first where that is called for.
    pub(super) fn switch_workers(
        &self,
        mut batch: Vec<Changing<'_>>,
        steps: impl Fn(Change) -> Vec<Step>,
    ) -> Phase {
        let mut has_room = false;
        if batch.iter().any(|(_, change)| change.disturbs_pods) {
            has_room =
                self.has_room_besides(&Vec::from_iter(batch.iter().map(|(machine, _)| *machine)))?;
            // A batch that holds every node that takes pods leaves one of them out, to take the others' pods.
            let takes_pods =
                |(machine, _): &Changing<'_>| machine.node.is_some_and(|node| node.takes_pods);
            let spare = batch
                .iter()
                .rposition(takes_pods)
                .filter(|_| !has_room && batch.len() > 1);
            if let Some(spare) = spare {
                batch.remove(spare);
                has_room = true;
            }
            // Undrained workers all start at once, since a node may become schedulable while one waits for its turn.
            if !has_room {
                batch.truncate(self.goal.parallel);
            }
        }
        run(batch.into_iter().map(|(worker, change)| {
            let is_drained = change.disturbs_pods && has_room;
            let drain = is_drained.then_some(Step::Drain(Absence::Brief));
            let uncordon = (is_drained || worker.is_cordoned()).then_some(Step::Uncordon);
            worker.task(drain.into_iter().chain(steps(change)).chain(uncordon))
        }))
    }
}
