//! Writes into the inventory what each step has begun, learnt or done.

mod call;
mod changes;
mod failures;
mod observations;

use std::sync::Arc;

use super::goal::{Aim, Goal};
use super::inventory::{Drain, Host, Inventory, Observed, State};
use super::step::{Step, StepKind, Task};
use super::transport::Failure;
use crate::fleet::protocol::Answer;
use crate::node::Health;
use failures::step_error;

pub use call::{SentAt, StepError};

impl Inventory {
    pub fn begin(&mut self, task: &Task, step: &Step) {
        let kind = step.kind();
        self.has_changed |= kind.changes()
            && ![StepKind::Copy, StepKind::CopySnapshot, StepKind::BackUp].contains(&kind);
        let host = self.hosts.entry(task.host.clone()).or_insert_with(|| Host {
            destination: task.destination.clone(),
            is_chosen: true,
            ..Host::default()
        });
        host.tried.insert(kind);
        host.is_stuck |= kind == StepKind::TakeBack;
        if let Some(change) = step.change() {
            host.attempt = Some(change.clone());
        }
        if let Step::Drain(_) = step {
            host.drain = Some(Drain::Begun);
        }
        if matches!(step, Step::Switch(change) if change.is_risky()) {
            self.first_restart.get_or_insert(self.now);
        }
        // Until its answer says otherwise, the host is in a state that nobody has asked for.
        if kind.disrupts() && (kind != StepKind::RemoveMember || host.target.is_none()) {
            host.state = Some(State::Failed);
            host.watch = None;
            self.suspects.remove(&task.host);
        }
    }

    pub fn record(
        &mut self,
        goal: &Goal,
        name: &str,
        step: &Step,
        asked: SentAt,
        answer: Result<Answer, Failure>,
    ) -> Result<(), StepError> {
        if step.kind().disrupts() {
            self.last_disruption = self.now;
        }
        let answer = answer.map_err(|failure| step_error(step, failure))?;
        let (now, round) = (self.now, Some(asked.round));
        let unknown = || StepError::Final("it is unknown".into());
        let host = self.hosts.get_mut(name).ok_or_else(unknown)?;
        match (step, answer) {
            (_, Answer::Look(look)) => self.record_look(goal, name, *look, asked),
            (_, Answer::Health(health)) => {
                return self.record_health(goal, name, step, health, asked);
            }
            (_, Answer::Describe(description)) => {
                let target = host.target.as_mut().ok_or_else(unknown)?;
                let opened = target.node.opened(*description);
                target.node = opened
                    .map_err(|error| StepError::Final(format!("{error:#}")))?
                    .into();
            }
            (_, Answer::Members(members)) => {
                host.members_at = now;
                host.members = Observed {
                    value: Ok(members),
                    round,
                }
            }
            (_, Answer::Nodes(nodes)) => {
                let is_any_cordoned = nodes.iter().any(|node| node.is_cordoned_by_us);
                self.has_found_cordon |= is_any_cordoned && !self.has_changed;
                let by_name = nodes.into_iter().map(|node| (node.name.clone(), node));
                let value = Ok(Arc::new(by_name.collect()));
                self.nodes = Observed { value, round };
            }
            (_, Answer::Workloads(workloads)) => {
                if now >= self.workloads_stale_until {
                    self.first_workloads.add_new(&workloads);
                }
                if let Aim::Reboot(_) = goal.aim {
                    self.first_workloads.add_recovered(&workloads);
                }
                let value = Ok(workloads);
                self.workloads = Observed { value, round };
            }
            (_, Answer::PlanObjects(plan)) => {
                let value = Ok(*plan);
                (self.set.plan, self.set.planned_at) = (Observed { value, round }, now);
            }
            (
                _,
                Answer::WriteObjects(verdict)
                | Answer::DeleteObjects(verdict)
                | Answer::UndoObjects(verdict),
            ) => {
                return self.record_set(step, verdict);
            }
            (_, Answer::Apply(applied)) => return self.record_apply(name, step, applied),
            (_, Answer::TakeBack(applied)) => return self.record_take_back(name, applied),
            (_, Answer::Evict(staying)) if staying.is_empty() => host.drain = Some(Drain::Done),
            (_, Answer::Evict(staying)) => {
                let words = format!(
                    "it cannot be drained, since these pods stay: {}",
                    staying.join("; ")
                );
                return Err(StepError::NotYet(words));
            }
            (_, Answer::StopControlPlane(old_data)) => host.old_data = old_data,
            (_, Answer::ReadData(data)) => {
                let value = Ok(data);
                host.data = Observed { value, round };
            }
            (_, Answer::KeepBackup(path)) => host.backup = Some(path),
            (_, Answer::Defragment(shrinkage)) => host.database = Some(shrinkage),
            (_, Answer::ClearAlarms(has_cleared)) => host.has_cleared_alarm = has_cleared,
            (_, Answer::ReadBoot(boot)) => return host.see_boot(boot),
            (Step::Confirm, _) => {
                self.switches.extend(host.unconfirmed.take());
                host.health = Observed {
                    value: Ok(Health::default()),
                    round,
                };
                host.start_watching(now);
            }
            (Step::Uncordon, _) => host.drain = None,
            (Step::DeleteNode, _) => host.state = Some(State::Removed),
            (Step::Reset, _)
                if !self
                    .nodes
                    .seen()
                    .is_some_and(|nodes| nodes.contains_key(name)) =>
            {
                host.state = Some(State::Removed);
            }
            (Step::Join(_), _) => {
                host.is_unproven = true;
                host.follow(goal, step);
            }
            _ => host.follow(goal, step),
        }
        Ok(())
    }
}
