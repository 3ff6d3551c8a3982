//! Records what a host says of itself: its files, its health and its boot.

use std::time::Duration;

use super::call::{SentAt, StepError};
use crate::change::{Contract, HazardName};
use crate::fleet::operator::goal::{Aim, Goal};
use crate::fleet::operator::inventory::{
    Host, Inventory, Observed, State, Suspect, Watch, has_problem, is_down, words_of,
};
use crate::fleet::operator::planner::{awaits_routes, needs_next_image};
use crate::fleet::operator::step::{Step, StepKind};
use crate::fleet::protocol::{Boot, Look};
use crate::node::admission::{Build, Facts, admit, no_os_base};
use crate::node::{Excuses, Health, Installed, Part};

impl Inventory {
    pub(super) fn record_look(&mut self, goal: &Goal, name: &str, mut look: Look, asked: SentAt) {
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
        // The next OS image may bring another kernel, containerd or tools, so the present ones say nothing about its
        // fitness.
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

    pub(super) fn record_health(
        &mut self,
        goal: &Goal,
        name: &str,
        step: &Step,
        health: Health,
        asked: SentAt,
    ) -> Result<(), StepError> {
        let counted = self.without_excused(goal, &health);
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
            Step::AwaitEarlier => Err(StepError::NotYet(
                "it is still switching: `kubebale status` there says more".into(),
            )),
            _ => Err(StepError::NotYet(format!("it is not well: {words}"))),
        }
    }

    /// Removes the problems that the run is not to blame for. A run that has changed nothing excuses nothing.
    fn without_excused(&self, goal: &Goal, health: &Health) -> Health {
        let mut health = health.clone();
        if self.has_changed {
            let mut excuses = self.excuses.clone();
            let is_too_early = has_problem(&health, &[Part::Dns]) && self.has_dns_to_come(goal);
            excuses.add(is_too_early.then_some(Part::Dns));
            excuses.drop_from(&mut health.problems);
        }
        health
    }

    /// Whether the run has yet to bring something that DNS may need: the set, or the route by which the DNS pods answer
    /// a node that is new or has moved. The run looks at each changed node again when it has brought them.
    fn has_dns_to_come(&self, goal: &Goal) -> bool {
        let is_deploy = matches!(goal.aim, Aim::Deploy(_));
        self.set.is_pending() || (is_deploy && self.hosts.values().any(awaits_routes))
    }

    pub(super) fn suspect(&mut self, name: &str, words: String, is_own_fault: bool) {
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
}

impl Host {
    fn see(&mut self, health: Health, asked: SentAt, now: Duration) {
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

    pub(super) fn see_boot(&mut self, boot: Boot) -> Result<(), StepError> {
        match &self.look.value {
            Ok(look) if look.boot.id == boot.id => {
                return Err(StepError::NotYet("it has not booted anew".into()));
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

    pub(super) fn start_watching(&mut self, now: Duration) {
        self.state = Some(State::Changed);
        self.watch = Some(Watch {
            since: now,
            last_seen_well: now,
        });
    }
}
