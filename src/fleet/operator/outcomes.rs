//! Writes into the inventory what each step has begun, learnt or done.

use std::sync::Arc;
use std::time::Duration;

use super::goal::{Aim, Goal};
use super::inventory::{
    Drain, Host, Inventory, Mode, Observed, PastSwitch, State, Suspect, Watch, has_problem,
    is_down, words_of,
};
use super::planner::needs_next_image;
use super::step::{Change, GRACE, Step, StepKind, Task};
use super::transport::Failure;
use crate::change::{Contract, HazardName};
use crate::fleet::protocol::{Answer, Applied, Boot, Look};
use crate::node::admission::{Build, Facts, admit, no_os_base};
use crate::node::{Excuses, Health, Installed, Part, Verdict};

/// When a call was sent.
#[derive(Clone, Copy)]
pub struct Asked {
    pub at: Duration,
    pub round: u32,
}

/// Why a step is not done.
pub enum Setback {
    /// Trying again may help, while the step has patience left.
    NotYet(String),
    Final(String),
}

impl Setback {
    pub fn words(&self) -> &str {
        let (Self::NotYet(words) | Self::Final(words)) = self;
        words
    }
}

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
        asked: Asked,
        answer: Result<Answer, Failure>,
    ) -> Result<(), Setback> {
        if step.kind().disrupts() {
            self.last_disruption = self.now;
        }
        let answer = answer.map_err(|failure| setback(step, failure))?;
        let (now, round) = (self.now, Some(asked.round));
        let unknown = || Setback::Final("it is unknown".into());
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
                    .map_err(|error| Setback::Final(format!("{error:#}")))?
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
                return Err(Setback::NotYet(words));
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

    /// Records a step that has failed for good. Gives a warning if the run goes on all the same.
    pub fn give_up(
        &mut self,
        name: &str,
        step: &Step,
        asked: Asked,
        words: String,
    ) -> Option<String> {
        fn unknown<T>(asked: Asked, words: &str) -> Observed<T> {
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
            // Every host tells of the same holder.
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

    /// A host that does not answer is no failure for these steps, since the plan can do without it.
    pub fn record_absence(&mut self, name: &str, step: &Step, asked: Asked, why: &str) -> bool {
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

    fn record_look(&mut self, goal: &Goal, name: &str, mut look: Look, asked: Asked) {
        let base = look
            .installed
            .as_mut()
            .and_then(|installed| installed.base.as_mut());
        if let Some(base) = base.filter(|base| base.contract.staged.is_none()) {
            let shared = self.bases.entry(base.identity.clone());
            base.contract = shared.or_insert(base.contract.clone()).clone();
        }
        let health = look.health.take();
        if let Some(health) = health.as_ref().filter(|_| !self.has_changed) {
            self.excuses.merge(Excuses::before_switch(&health.problems));
        }
        if let Aim::Defrag = goal.aim {
            self.excuses.remove(Part::Writes);
        }
        let Some(host) = self.hosts.get_mut(name) else {
            return;
        };
        let Some(target) = &host.target else { return };
        let archives = look.installed.iter().flat_map(Installed::archives);
        let installed: Vec<&Contract> = archives.map(|archive| &*archive.contract).collect();
        let wanted = target.archives().map(|archive| &*archive.contract);
        let mut build = Build::of(wanted, &target.node.settings);
        // An archive that is applied now meets the base that the OS image has now.
        let is_held = needs_next_image(target, look.installed.as_ref());
        if target.has_os_base() && !is_held {
            build.base = installed.iter().copied().find(|it| it.is_os_base());
        }
        host.hazards = admit(&look.facts, &installed, &build);
        // The next OS image may bring another kernel, containerd or tools, so this one's say nothing of it.
        (host.hazards).retain(|hazard| !is_held || hazard.name != HazardName::Unfit);
        (host.hazards).extend(no_os_base(&target.node.contract, build.base));
        // A host whose clock is slow would take certificates that the others refuse.
        let by_own_clock = admit(&Facts::at(goal.now), &[], &build).into_iter();
        (host.hazards).extend(by_own_clock.filter(|hazard| hazard.name == HazardName::Expired));
        // The data is in the folder that the node has used so far, and its owner moves it.
        look.has_etcd_data |= host
            .hazards
            .iter()
            .any(|hazard| hazard.name == HazardName::EtcdFolder);
        host.look = Observed {
            value: Ok(look.into()),
            round: Some(asked.round),
        };
        if let Some(health) = health {
            host.see(health, asked, self.now);
        }
    }

    fn record_health(
        &mut self,
        goal: &Goal,
        name: &str,
        step: &Step,
        health: Health,
        asked: Asked,
    ) -> Result<(), Setback> {
        let counted = self.without_excused(&health);
        let Some(host) = self.hosts.get_mut(name) else {
            return Ok(());
        };
        // The node has been changed again since the question was asked.
        if host.watch.is_some_and(|watch| asked.at < watch.since) {
            return Ok(());
        }
        let words = words_of(&counted).join("; ");
        let is_well = counted.is_well();
        let is_own_fault = has_problem(&health, &[Part::Kubelet, Part::Runtime]);
        let is_satisfied = match step {
            Step::AwaitEarlier => !health.is_switching || health.awaits_confirmation,
            Step::AwaitServing => !is_down(&health),
            Step::AwaitWell(_) => is_well,
            _ => true,
        };
        host.see(health, asked, self.now);
        if is_well && step.kind() == StepKind::AwaitWell && std::mem::take(&mut host.is_unproven) {
            host.start_watching(self.now);
            host.watch = host.watch.filter(|_| matches!(goal.aim, Aim::Deploy(_)));
        }
        match &mut host.watch {
            Some(watch) if is_well => {
                watch.last_seen_well = watch.last_seen_well.max(asked.at);
                self.suspects.remove(name);
            }
            _ => self.suspect(name, words.clone(), is_own_fault),
        }
        match step {
            _ if is_satisfied => Ok(()),
            Step::AwaitEarlier => Err(Setback::NotYet(
                "it is still switching: `kubebale status` there says more".into(),
            )),
            _ => Err(Setback::NotYet(format!("it is not well: {words}"))),
        }
    }

    fn suspect(&mut self, name: &str, words: String, is_own_fault: bool) {
        if self
            .hosts
            .get(name)
            .is_some_and(|host| host.watch.is_some())
        {
            let since = self
                .suspects
                .get(name)
                .map_or(self.now, |known| known.since);
            let suspect = Suspect {
                since,
                words,
                is_own_fault,
            };
            self.suspects.insert(name.to_owned(), suspect);
        }
    }

    fn record_apply(&mut self, name: &str, step: &Step, applied: Applied) -> Result<(), Setback> {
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
            return Err(Setback::Final(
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
    fn record_set(&mut self, step: &Step, verdict: Verdict) -> Result<(), Setback> {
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
            .map_or(Ok(()), |error| Err(Setback::Final(error)))
    }

    fn record_take_back(&mut self, name: &str, applied: Applied) -> Result<(), Setback> {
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
            Err(Setback::Final(format!("going back: {error}")))
        })
    }
}

fn setback(step: &Step, failure: Failure) -> Setback {
    const LOST: &str = "The node goes back by itself: run deploy again";
    match (step, failure) {
        (Step::Confirm | Step::ConfirmEarlier, Failure::Failed(words)) => Setback::Final(words),
        (Step::Switch(_) | Step::Confirm, Failure::NoAnswer(words)) => {
            Setback::NotYet(format!("{words}. {LOST}"))
        }
        (Step::WriteObjects | Step::DeleteObjects, Failure::NoAnswer(words)) => {
            Setback::Final(format!(
                "{words}. The host undoes the set by itself unless the cluster is well with it: run deploy again"
            ))
        }
        (_, failure) => Setback::NotYet(failure.to_string()),
    }
}

impl Host {
    fn see(&mut self, health: Health, asked: Asked, now: Duration) {
        self.has_served |= !is_down(&health);
        self.down_since = self
            .down_since
            .or(Some(asked.at))
            .filter(|_| !self.has_served);
        if self.health.round <= Some(asked.round) {
            (self.health_at, self.is_rechecked) = (now, self.health.round == Some(asked.round));
            self.health = Observed {
                value: Ok(health),
                round: Some(asked.round),
            };
        }
    }

    fn see_boot(&mut self, boot: Boot) -> Result<(), Setback> {
        match &self.look.value {
            Ok(look) if look.boot.id == boot.id => {
                return Err(Setback::NotYet("it has not booted anew".into()));
            }
            Ok(_) => (self.has_booted, self.is_unproven) = (true, true),
            // The run begins anew with a host that it has not seen so far.
            Err(_) => {
                self.look = Observed::default();
                self.tried.remove(&StepKind::Lock);
            }
        }
        Ok(())
    }

    fn start_watching(&mut self, now: Duration) {
        self.state = Some(State::Changed);
        self.watch = Some(Watch {
            since: now,
            last_seen_well: now,
        });
    }

    /// Keeps the look up to date with a step that has no answer of its own.
    fn follow(&mut self, goal: &Goal, step: &Step) {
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
