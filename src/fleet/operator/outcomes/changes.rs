//! Records what a step has changed on a host or in the cluster's objects, so that no new look is needed.

use std::sync::Arc;

use super::call::StepError;
use crate::fleet::operator::goal::{Aim, Goal};
use crate::fleet::operator::inventory::{Host, Inventory, Mode, PastSwitch, State};
use crate::fleet::operator::step::{Change, Step, StepKind};
use crate::fleet::protocol::{Applied, Look};
use crate::node::{Health, Verdict};

impl Inventory {
    pub(super) fn record_apply(
        &mut self,
        name: &str,
        step: &Step,
        applied: Applied,
    ) -> Result<(), StepError> {
        let Applied {
            generation,
            verdict,
        } = applied;
        let (Some(host), Some(change)) = (self.hosts.get_mut(name), step.change()) else {
            return Ok(());
        };
        let is_watched = step.kind() == StepKind::Switch;
        if verdict.reverted {
            (host.state, host.attempt) = (Some(State::Reverted), None);
        }
        // A mended node may be well only once the others have their fix too.
        let Some(generation) = generation.filter(|_| verdict.error.is_none() || !is_watched) else {
            return Err(StepError::Final(
                verdict.error.unwrap_or("it has failed".into()),
            ));
        };
        let before = host.look.seen().cloned();
        host.take(change, generation);
        host.attempt = None;
        host.is_unproven = !is_watched;
        // A switch that only mends drift makes no generation to go back from.
        let is_new = |before: &Arc<Look>| {
            before
                .installed
                .as_ref()
                .is_none_or(|installed| installed.generation != generation)
        };
        host.unconfirmed = before
            .filter(|before| is_watched && is_new(before))
            .map(|before| PastSwitch {
                host: name.to_owned(),
                change: change.clone(),
                before,
            });
        Ok(())
    }

    /// A new set that has failed takes the run's switches back with it, so that the cluster is one build's again.
    pub(super) fn record_set(&mut self, step: &Step, verdict: Verdict) -> Result<(), StepError> {
        let Some(plan) = self.set.plan.seen() else {
            return Ok(());
        };
        let is_kept = verdict.error.is_none() && step.kind() != StepKind::UndoObjects;
        if plan.has_work() {
            self.last_disruption = self.now;
        }
        if verdict.error.is_some() && plan.is_new_set && self.mode == Mode::Going {
            self.mode = Mode::TakingBack;
        }
        self.set.can_be_undone = is_kept && plan.is_new_set && !plan.has_obstacles();
        self.set.is_written = is_kept;
        verdict
            .error
            .map_or(Ok(()), |error| Err(StepError::Final(error)))
    }

    pub(super) fn record_take_back(
        &mut self,
        name: &str,
        applied: Applied,
    ) -> Result<(), StepError> {
        let last = self.switches.iter().rposition(|switch| switch.host == name);
        let last = last.filter(|_| applied.generation.is_some());
        if let (Some(host), Some(last)) = (self.hosts.get_mut(name), last) {
            host.look.value = Ok(self.switches.remove(last).before);
            let has_more = self.switches.iter().any(|switch| switch.host == name);
            host.state = Some(if has_more {
                State::Changed
            } else {
                State::Reverted
            });
            // It may be well only once its earlier switches, or those of other nodes, are undone too.
            host.is_stuck = false;
            host.health.value = Ok(Health::default());
        }
        applied.verdict.error.map_or(Ok(()), |error| {
            Err(StepError::Final(format!("going back: {error}")))
        })
    }
}

impl Host {
    /// Keeps the look up to date with a step that has no answer of its own.
    pub(super) fn follow(&mut self, goal: &Goal, step: &Step) {
        let (Ok(look), Some(target)) = (&mut self.look.value, &self.target) else {
            return;
        };
        let look = Arc::make_mut(look);
        match (step, &goal.aim) {
            (Step::Copy(output), _) => {
                let archive = target.archive(output);
                look.received.extend(archive.map(|it| it.sha256.clone()));
            }
            (Step::CopySnapshot, Aim::Restore(from)) => {
                look.received.insert(from.sha256.clone());
            }
            (Step::Hold, _) => {
                let held = &mut look.installed.get_or_insert_default().held;
                held.extend(target.applied().map(|it| it.identity.clone()));
            }
            (Step::Tidy, _) => look.received.clear(),
            (Step::Fence, _) => {
                (look.is_fenced, look.is_founder, look.is_asking) = (true, false, false)
            }
            (Step::MarkFounder, _) => look.is_founder = true,
            (Step::UnmarkFounder | Step::Join(_) | Step::StartRestored, _) => {
                (look.is_founder, look.is_fenced, look.is_asking) = (false, false, false);
                look.has_etcd_data = target.etcd_data().is_some();
            }
            _ => {}
        }
    }

    /// Works out what the host has after an `apply`, as the host itself does.
    fn take(&mut self, change: &Change, generation: u32) {
        let (Ok(look), Some(target)) = (&mut self.look.value, &self.target) else {
            return;
        };
        let look = Arc::make_mut(look);
        let installed = look.installed.get_or_insert_default();
        for new in change.outputs.iter().filter_map(|it| target.archive(it)) {
            installed.take(&new.identity, &new.contract, &change.deferred);
        }
        installed.generation = generation;
        (installed.is_unfinished, installed.is_damaged) = (false, false);
        installed.touched.clear();
        installed.drift.clear();
        installed.lost.clear();
        (look.facts.foreign_node, look.facts.is_state_damaged) = (None, false);
        self.hazards.clear();
    }
}
