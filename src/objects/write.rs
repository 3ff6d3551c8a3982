//! Carries a plan out. Each attempt surveys the cluster anew and does what it can, so any may be repeated.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use serde_json::Value as Json;

use super::attempt::{Attempt, passing_refusal};
use super::inventory::{Entry, Inventory, uid};
use super::journal::Journal;
use super::managers::is_managed_by_us;
use super::plan::{Decisions, Refusal, Write};
use super::report::Approval;
use super::set::Set;
use super::survey::{Cluster, Departed, DryRun, Survey, Wanted, is_ending};
use super::undo;
use crate::api::{Store, Verb};

pub struct Writer<'a, 'cluster> {
    pub cluster: Cluster<'cluster>,
    pub journal: &'a mut Journal,
    /// Saves the journal. It is called before each write that the journal has newly noted.
    pub save: &'a dyn Fn(&Journal) -> Result<()>,
}

/// Creates what a pool's host needs to join, ahead of the rest of its set.
pub fn create_tokens(cluster: &mut Cluster<'_>, set: &Set) -> Result<()> {
    let survey = Survey::without_dry_runs(cluster, set)?;
    let inventory = Inventory {
        has_unlisted: true,
        ..survey.listed(|departed| departed.has_left_before)
    };
    inventory.write(cluster.store)?;
    let mut lacking = survey
        .wanted
        .iter()
        .filter(|wanted| wanted.definition.admits_pools() && wanted.live.is_none());
    lacking.try_for_each(|wanted| cluster.store.write(Verb::Apply, &wanted.body).map(drop))
}

impl Writer<'_, '_> {
    /// Creates, changes and replaces, and then records the set as the cluster's latest.
    pub fn write(&mut self, set: &Set, approval: &Approval) -> Result<Attempt> {
        let survey = Survey::take(&mut self.cluster, set)?;
        let before = self.journal.inventory.as_ref().unwrap_or(&survey.inventory);
        let decisions = Decisions::of(&survey, !before.is_latest(set));
        if let Some(attempt) = self.clear_the_way(&decisions, approval)? {
            return Ok(attempt);
        }
        let mut inventory = survey.listed(|_| true);
        inventory.make_latest(set);
        if !self.journal.has_begun {
            // From here on no bootstrap unit seeds another set, and a run that is cut off loses track of nothing.
            inventory.has_unlisted = true;
            inventory.write(self.cluster.store)?;
            self.journal.has_begun = true;
        }
        for (wanted, _) in &decisions.writes {
            let before = wanted.live.as_ref().filter(|live| !is_ending(live));
            self.journal.note(wanted.name(), &wanted.body, before);
        }
        (self.save)(self.journal)?;

        let (written, refusals) = self.write_all(&decisions);
        if !refusals.is_empty() {
            return Ok(if written.is_empty() {
                Attempt::Blocked(refusals)
            } else {
                Attempt::Advanced
            });
        }
        inventory.add(
            written
                .iter()
                .map(|(live, is_ours)| Entry::of(live, *is_ours, false)),
        );
        inventory.has_unlisted = false;
        inventory.write(self.cluster.store)?;
        Ok(Attempt::Done)
    }

    /// Deletes what has left the set, the newest first.
    pub fn delete(&mut self, set: &Set, approval: &Approval) -> Result<Attempt> {
        let survey = Survey::take(&mut self.cluster, set)?;
        let mut decisions = Decisions::of(&survey, false);
        decisions.writes.clear();
        decisions
            .deletions
            .retain(|departed| approval.contains(uid(&departed.live)));
        self.journal
            .inventory
            .get_or_insert_with(|| survey.inventory.clone());
        for departed in &decisions.deletions {
            self.journal.note_live(&departed.live);
        }
        (self.save)(self.journal)?;
        let mut inventory = survey.listed(|_| true);
        for departed in &decisions.deletions {
            self.cluster.store.write(Verb::Delete, &departed.live)?;
            inventory.remove(uid(&departed.live));
        }
        inventory.write(self.cluster.store)?;
        Ok(Attempt::Done)
    }

    pub fn undo(&mut self) -> Result<Attempt> {
        let attempt = undo::attempt(self.cluster.store, self.journal);
        // A full disk must not keep the objects from going back.
        drop((self.save)(self.journal));
        attempt
    }

    /// Lifts the obstacles. Returns an outcome if the writes cannot begin yet.
    fn clear_the_way(
        &mut self,
        decisions: &Decisions<'_>,
        approval: &Approval,
    ) -> Result<Option<Attempt>> {
        self.journal
            .inventory
            .get_or_insert_with(|| decisions.survey.inventory.clone());
        let departed = &decisions.survey.departed;
        let is_leaving = |gate: &Json| {
            departed
                .iter()
                .any(|departed| uid(&departed.live) == uid(gate))
        };
        // A webhook that this very set has brought or mended is waited for.
        let lifted = decisions.obstacles.iter().filter(|gate| {
            (!self.journal.has_begun || is_leaving(gate)) && approval.contains(uid(gate))
        });
        let lifted = Vec::from_iter(lifted);
        lifted
            .iter()
            .for_each(|gate| self.journal.note_lifted(gate));
        (self.save)(self.journal)?;
        for gate in &lifted {
            self.cluster.store.write(Verb::Delete, gate)?;
        }
        if !lifted.is_empty() {
            return Ok(Some(Attempt::Advanced));
        }

        let mut verdicts = Vec::from_iter(
            decisions
                .refusals
                .iter()
                .filter(|refusal| !refusal.may_pass)
                .cloned(),
        );
        for (wanted, write) in &decisions.writes {
            let is_approved = wanted
                .live
                .as_ref()
                .is_some_and(|live| approval.contains(uid(live)));
            if matches!(write, Write::Replace(_)) && !is_approved {
                let name = wanted.name();
                verdicts.push(Refusal {
                    words: format!("{name} would have to be replaced, which the plan did not list"),
                    object: Some(name),
                    may_pass: false,
                });
            }
        }
        Ok((!verdicts.is_empty()).then_some(Attempt::Blocked(verdicts)))
    }

    /// One failure does not stop the rest, since a later object may be what an earlier one needs. Returns each written
    /// object with whether it is ours.
    fn write_all(&mut self, decisions: &Decisions<'_>) -> (Vec<(Json, bool)>, Vec<Refusal>) {
        let store = &mut *self.cluster.store;
        let lifted_gate = |wanted: &Wanted<'_>| {
            let snapshot = self.journal.snapshot_of(&wanted.name())?;
            let before = snapshot.before.as_ref();
            before.filter(|_| snapshot.was_lifted && wanted.live.is_none())
        };
        let (last, first): (Vec<_>, Vec<_>) = decisions
            .writes
            .iter()
            .partition(|(wanted, _)| lifted_gate(wanted).is_some());
        let reasons = decisions
            .refusals
            .iter()
            .filter_map(|refusal| Some((refusal.object.as_ref()?, refusal)));
        let reasons = BTreeMap::from_iter(reasons);
        let unread = decisions
            .survey
            .wanted
            .iter()
            .filter(|wanted| matches!(wanted.dry_run, DryRun::Unread(_)));
        let mut refusals = Vec::from_iter(
            unread.filter_map(|wanted| reasons.get(&wanted.name()).copied().cloned()),
        );
        let mut written = Vec::new();
        for (wanted, write) in first {
            match write_one(store, wanted) {
                Ok(live) => {
                    written.push((live, wanted.is_ours || matches!(write, Write::Replace(_))))
                }
                Err(error) => {
                    let known = reasons
                        .get(&wanted.name())
                        .map(|refusal| (*refusal).clone());
                    let words = wanted.definition.redact(&format!("{error:#}"));
                    refusals.push(
                        known.unwrap_or_else(|| {
                            passing_refusal(Some(wanted.name()), &anyhow!(words))
                        }),
                    );
                }
            }
        }
        for (wanted, _) in if refusals.is_empty() {
            last
        } else {
            Vec::new()
        } {
            match lifted_gate(wanted)
                .map(|before| undo::reinstate(store, before, &wanted.definition.json))
            {
                Some(Ok(live)) => written.push((live, true)),
                Some(Err(error)) => refusals.push(passing_refusal(Some(wanted.name()), &error)),
                None => {}
            }
        }
        // An object that needs no change must still have us as a manager, or no later set could remove a field.
        for wanted in &decisions.survey.wanted {
            let is_new_to_us = wanted
                .live
                .as_ref()
                .is_some_and(|live| !is_managed_by_us(live));
            if is_new_to_us && matches!(wanted.dry_run, DryRun::Accepted(_)) {
                drop(store.write(Verb::Apply, &wanted.body));
            }
        }
        (written, refusals)
    }
}

/// An object is replaced only if the server's dry run has shown that it cannot be changed.
fn write_one(store: &mut dyn Store, wanted: &Wanted<'_>) -> Result<Json> {
    let body = match (&wanted.dry_run, &wanted.live) {
        (DryRun::Immutable, Some(live)) => {
            store.write(Verb::Delete, live)?;
            &wanted.definition.json
        }
        _ => &wanted.body,
    };
    let live = store.write(Verb::Apply, body)?;
    if is_ending(&live) {
        bail!("{} is still being deleted", wanted.name());
    }
    Ok(live)
}

impl Survey<'_> {
    /// The inventory with an entry for each live object of the set, and for each that has left it.
    fn listed(&self, has_left: impl Fn(&Departed) -> bool) -> Inventory {
        let mut inventory = self.inventory.clone();
        let wanted = self
            .wanted
            .iter()
            .filter_map(|wanted| Some(Entry::of(wanted.live.as_ref()?, wanted.is_ours, false)));
        let departed = self.departed.iter().rev();
        let departed = departed
            .map(|departed| Entry::of(&departed.live, departed.is_ours, has_left(departed)));
        for uid in &self.gone {
            inventory.remove(uid);
        }
        inventory.add(departed.chain(wanted));
        inventory
    }
}
