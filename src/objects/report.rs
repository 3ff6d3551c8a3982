//! A plan as it is shown, and as it travels from a host to the operator. It holds no secret.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::inventory::uid;
use super::plan::{Decisions, Refusal, Write};
use super::set::Set;
use super::survey::{Cluster, Survey, Wanted, name_of};
use crate::change::fields::FieldChange;
use crate::change::{Hazard, HazardName, ObjectAction};

/// The UIDs of the objects whose deletion a plan has shown. No other is ever deleted.
pub type Approval = BTreeSet<String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub hazards: BTreeSet<Hazard>,
    /// The API server's reasons for refusing objects for good.
    pub refusals: Vec<String>,
    /// The cluster's latest set is another one. Otherwise the actions only mend drift, or finish an earlier run.
    pub is_new_set: bool,
    /// No set has been applied to the cluster yet, so the bootstrap unit will seed it.
    pub is_unseeded: bool,
    /// The inventory has yet to list what the bootstrap unit has seeded.
    pub has_unlisted: bool,
    /// The set is for another version of Kubernetes, and so has another kube-proxy.
    pub changes_release: bool,
    pub lacks_tokens: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub object: String,
    pub action: ObjectAction,
    pub fields: Vec<FieldChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// The UID of the live object, if the action deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

impl Plan {
    pub fn make(cluster: &mut Cluster<'_>, set: &Set) -> Result<Self> {
        let survey = Survey::take(cluster, set)?;
        let inventory = &survey.inventory;
        let is_new_set = !inventory.is_latest(set);
        let decisions = Decisions::of(&survey, is_new_set);
        let verdicts = decisions
            .refusals
            .iter()
            .filter(|refusal| !refusal.may_pass);
        let mut plan = Self {
            refusals: verdicts.map(|refusal| refusal.words.clone()).collect(),
            is_new_set,
            is_unseeded: inventory.sets.is_empty(),
            has_unlisted: inventory.has_unlisted,
            changes_release: !inventory.sets.is_empty() && inventory.release != set.release,
            lacks_tokens: (decisions.writes.iter())
                .any(|(wanted, _)| wanted.definition.admits_pools() && wanted.live.is_none()),
            ..Self::default()
        };
        if inventory.has_left(set) {
            let message = "an earlier build: the cluster has had these manifests, and has left them for later ones";
            plan.hazards
                .insert(HazardName::EarlierBuild.because(message));
        }
        for gate in &decisions.obstacles {
            plan.add_deletion(
                ObjectAction::Lift,
                gate,
                Some("it refuses the writes that would mend it"),
            );
        }
        for (wanted, write) in &decisions.writes {
            plan.add_write(&survey, wanted, write);
        }
        for departed in &decisions.deletions {
            plan.add_deletion(ObjectAction::Delete, &departed.live, None);
            plan.guard_data(&survey, &departed.live);
        }
        for (departed, reason) in &decisions.staying {
            let action = Action::new(
                ObjectAction::Leave,
                name_of(&departed.live).to_string(),
                Some(reason),
            );
            plan.actions.push(action);
        }
        Ok(plan)
    }

    fn add_deletion(&mut self, kind: ObjectAction, live: &Json, why: Option<&str>) {
        self.actions.push(Action {
            uid: Some(uid(live).to_owned()),
            ..Action::new(kind, name_of(live).to_string(), why)
        });
    }

    fn add_write(&mut self, survey: &Survey<'_>, wanted: &Wanted<'_>, write: &Write) {
        let name = wanted.name();
        let (kind, fields, drift) = match write {
            Write::Create => (ObjectAction::Create, &[][..], "it has gone"),
            Write::Change(fields) => (ObjectAction::Change, &fields[..], "it has drifted"),
            Write::Replace(fields) => (ObjectAction::Replace, &fields[..], "it has drifted"),
        };
        let mut action = Action::new(
            kind,
            name.to_string(),
            Some(drift).filter(|_| !self.is_new_set),
        );
        action.fields = fields.to_vec();
        (action.fields.iter_mut()).for_each(|field| wanted.definition.hide_secrets(field));
        if let Some(live) = wanted
            .live
            .as_ref()
            .filter(|_| kind == ObjectAction::Replace)
        {
            action.uid = Some(uid(live).to_owned());
            self.guard_data(survey, live);
            if !name.is("batch", "Job") {
                let message =
                    format!("{name} cannot be changed in place, so it is deleted and made again");
                self.hazards
                    .insert(HazardName::ReplacesObject.because(message));
            }
        }
        self.actions.push(action);
    }

    fn guard_data(&mut self, survey: &Survey<'_>, live: &Json) {
        if survey.holds_data(live) {
            let message = format!(
                "{} is deleted, and no manifest brings back what it holds",
                name_of(live)
            );
            self.hazards
                .insert(HazardName::DeletesData.because(message));
        }
    }

    fn has(&self, kinds: &[ObjectAction]) -> bool {
        self.actions
            .iter()
            .any(|action| kinds.contains(&action.action))
    }

    pub fn has_obstacles(&self) -> bool {
        self.has(&[ObjectAction::Lift])
    }

    pub fn deleted(&self) -> impl Iterator<Item = &String> {
        let deletions = self
            .actions
            .iter()
            .filter(|action| action.action == ObjectAction::Delete);
        deletions.map(|action| &action.object)
    }

    pub fn has_work(&self) -> bool {
        self.is_new_set
            || self.has(&[
                ObjectAction::Create,
                ObjectAction::Change,
                ObjectAction::Replace,
                ObjectAction::Delete,
            ])
    }

    /// The deletions that are approved by accepting this plan.
    pub fn approval(&self) -> Approval {
        self.actions
            .iter()
            .flat_map(|action| action.uid.clone())
            .collect()
    }
}

impl Action {
    fn new(action: ObjectAction, object: String, why: Option<&str>) -> Self {
        Self {
            object,
            action,
            fields: Vec::new(),
            why: why.map(str::to_owned),
            uid: None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_FIELDS: usize = 20;
        write!(out, "  {} {}", self.action, self.object)?;
        match &self.why {
            Some(why) if self.action == ObjectAction::Leave => writeln!(out, ": {why}")?,
            Some(why) => writeln!(out, " ({why})")?,
            None => writeln!(out)?,
        }
        (self.fields.iter().take(MOST_FIELDS))
            .try_for_each(|field| writeln!(out, "      {field}"))?;
        match self.fields.len().saturating_sub(MOST_FIELDS) {
            0 => Ok(()),
            more => writeln!(out, "      and {more} more fields"),
        }
    }
}

/// Returns the refusals that a dry run of the set meets.
pub fn refusals(cluster: &mut Cluster<'_>, set: &Set) -> Result<Vec<Refusal>> {
    Ok(Decisions::of(&Survey::take(cluster, set)?, true).refusals)
}

/// Lists the objects that have left the set, and have no reason to stay.
pub fn due_for_deletion(cluster: &mut Cluster<'_>, set: &Set) -> Result<Vec<String>> {
    let survey = Survey::without_dry_runs(cluster, set)?;
    let due = (survey.departed.iter()).filter(|it| survey.reason_to_stay(it).is_none());
    Ok(due.map(|it| name_of(&it.live).to_string()).collect())
}

#[derive(Serialize)]
pub struct LeftBehind {
    pub object: String,
    pub why: &'static str,
}

/// Lists the objects that have left the cluster's latest set, and not the cluster. A node that is behind has another
/// `set`, and can only tell what the inventory says.
pub fn left_behind(cluster: &mut Cluster<'_>, set: &Set) -> Result<Vec<LeftBehind>> {
    let survey = Survey::without_dry_runs(cluster, set)?;
    let is_latest = survey.inventory.is_latest(set);
    let departed = survey.departed.iter();
    let mut all = Vec::from_iter(
        departed
            .filter(|departed| is_latest || departed.has_left_before)
            .map(|departed| LeftBehind {
                object: name_of(&departed.live).to_string(),
                why: (survey.reason_to_stay(departed))
                    .unwrap_or("the next `deploy` or `apply` deletes it"),
            }),
    );
    all.sort_by(|one, other| one.object.cmp(&other.object));
    Ok(all)
}
