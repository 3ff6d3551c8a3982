//! Records the steps that have failed, or that got no answer.

use super::call::{SentAt, StepError};
use crate::fleet::operator::inventory::{Inventory, Mode, Observed, State};
use crate::fleet::operator::step::{GRACE, Step, StepKind};
use crate::fleet::operator::transport::Failure;

impl Inventory {
    /// Records a step that has failed for good. Returns a warning if the run goes on all the same.
    pub fn give_up(
        &mut self,
        name: &str,
        step: &Step,
        asked: SentAt,
        words: String,
    ) -> Option<String> {
        fn unknown<T>(asked: SentAt, words: &str) -> Observed<T> {
            let (value, round) = (Err(words.to_owned()), Some(asked.round));
            Observed { value, round }
        }
        let host = self.hosts.get_mut(name)?;
        match step {
            Step::Open | Step::Look => host.look = unknown(asked, &words),
            Step::ListMembers => host.members = unknown(asked, &words),
            Step::ReadData => host.data = unknown(asked, &words),
            Step::ListNodes => self.nodes = unknown(asked, &words),
            Step::ListWorkloads => {
                self.workloads = unknown(asked, &words);
                self.workloads_stale_until = self.now + 2 * GRACE;
            }
            Step::PlanObjects => self.set.plan = unknown(asked, &words),
            Step::CheckHealth if host.watch.is_some_and(|watch| asked.at < watch.since) => {}
            Step::CheckHealth => {
                host.health = unknown(asked, &words);
                self.suspect(name, words, false);
            }
            // A leader that stays only costs an election, and an unconfirmed node goes back by itself.
            Step::MoveLeader | Step::ConfirmEarlier => {}
            // Every host names the same holder, so one failure is enough.
            Step::Lock if !self.failures.is_empty() => {}
            Step::BackUp => return Some(format!("{name}: {words}")),
            Step::Tidy => return Some(format!("{name} keeps the files that it was sent: {words}")),
            Step::AwaitBoot => {
                host.state = Some(State::Failed);
                self.fail(format!(
                    "{name} has not come back from its reboot, and stays cordoned: {words}"
                ));
            }
            Step::Uncordon => {
                host.drain = None;
                self.fail(format!("{name} stays cordoned: {words}"));
            }
            _ => {
                host.is_stuck |= self.mode == Mode::TakingBack && step.kind() == StepKind::Drain;
                if step.kind() == StepKind::TakeBack {
                    host.state = Some(State::Failed);
                }
                self.fail(format!("{name}: {words}"));
            }
        }
        None
    }

    /// Records that a host does not answer. Returns true for the steps that the plan can do without, for which that is
    /// no failure.
    pub fn record_absence(&mut self, name: &str, step: &Step, asked: SentAt, why: &str) -> bool {
        let Some(host) = self.hosts.get_mut(name) else {
            return false;
        };
        match step {
            Step::Lock => {
                host.look = Observed {
                    value: Err(why.to_owned()),
                    round: Some(asked.round),
                }
            }
            Step::Reset => host.reset_fault = Some(why.to_owned()),
            // A host may go down before its answer is out.
            Step::Reboot => {}
            _ => return false,
        }
        true
    }
}

pub(super) fn step_error(step: &Step, failure: Failure) -> StepError {
    const LOST: &str = "The node goes back by itself: run deploy again";
    match (step, failure) {
        (Step::Confirm | Step::ConfirmEarlier, Failure::Failed(words)) => StepError::Final(words),
        (Step::Switch(_) | Step::Confirm, Failure::NoAnswer(words)) => {
            StepError::NotYet(format!("{words}. {LOST}"))
        }
        (Step::WriteObjects | Step::DeleteObjects, Failure::NoAnswer(words)) => {
            StepError::Final(format!(
                "{words}. The host undoes its changes to the cluster's objects unless the cluster is healthy with them: run deploy again"
            ))
        }
        (_, failure) => StepError::NotYet(failure.to_string()),
    }
}
