//! Predicts what happens to the cluster's objects, as far as two builds can tell without a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::fields::{self, FieldChange};
use super::set::{Set, Shipped};
use super::{Hazard, HazardName, lines};
use crate::catalog::kinds::{ClusterWide, holds_data};
use crate::catalog::{immutable, pruning};
use crate::model::{ObjectName, layout};
use crate::report::redact;

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ObjectAction {
    /// The object is taken out of the way of the other writes.
    Lift,
    Create,
    Change,
    Replace,
    Delete,
    /// The object leaves the spec, and stays in the cluster.
    Leave,
}

#[derive(Serialize)]
pub struct ObjectChange {
    /// The object's kind and name, such as `Deployment kube-system/coredns`.
    pub object: String,
    pub action: ObjectAction,
    pub fields: Vec<FieldChange>,
    pub why: Option<String>,
}

impl ObjectChange {
    pub fn heading(&self) -> String {
        let why = String::from_iter(self.why.iter().map(|why| format!(": {why}")));
        format!("{} {}{why}", self.action, self.object)
    }
}

#[derive(Default)]
pub struct ObjectChanges {
    pub all: Vec<ObjectChange>,
    /// The objects that `bootstrap.prune` deletes.
    pub pruned: BTreeSet<String>,
    /// The objects that leave the spec and stay in the cluster, each with the reason.
    pub left_behind: BTreeSet<String>,
    pub hazards: BTreeSet<Hazard>,
}

impl ObjectChanges {
    pub fn between(old: &Set, new: &Set) -> Self {
        let (old_objects, new_objects) = (by_name(old, new), by_name(new, old));
        let mut changes = Self::default();
        for (name, after) in &new_objects {
            match old_objects.get(name) {
                None => changes.add(name, ObjectAction::Create, Vec::new(), None),
                Some(before) => changes.update(name, before, after, new.minor),
            }
        }
        for (name, before) in old_objects
            .iter()
            .filter(|(name, _)| !new_objects.contains_key(name))
        {
            changes.remove(name, &before.object, new.prunes);
        }
        for chart in old.unrendered_charts.difference(&new.charts) {
            let objects = format!("the objects of the chart {chart}");
            if new.prunes {
                changes.prune(&objects);
                let message = format!("{objects} are deleted, and some may hold data");
                changes.warn(HazardName::DeletesData, &message);
            } else {
                changes.leave(&objects, pruning::IS_OFF);
            }
        }
        changes.all.sort_by_key(|change| change.action as u8);
        changes
    }

    fn update(&mut self, name: &ObjectName, old: &Shipped, new: &Shipped, minor: u16) {
        let is_created_once = new.object["metadata"]["labels"][layout::CREATE_ONCE] == "true";
        if is_created_once || old.object == new.object {
            return;
        }
        let fields = shown_fields(name, old, new);
        if fields.is_empty() {
            return;
        }
        let refused = immutable::refused_fields(name, &old.object, &new.object, minor);
        if refused.is_empty() {
            return self.add(name, ObjectAction::Change, fields, None);
        }
        let mut why = format!("{} cannot change in place", refused.join(", "));
        if name.is("batch", "Job") {
            why = format!("it is made again, since {why}");
        } else {
            let message = format!("{name} is deleted and created anew, since {why}");
            self.warn(HazardName::ReplacesObject, &message);
        }
        if holds_data(name) {
            let message = format!("{name} is replaced, and its data may not come back");
            self.warn(HazardName::DeletesData, &message);
        }
        self.add(name, ObjectAction::Replace, fields, Some(&why));
    }

    fn remove(&mut self, name: &ObjectName, object: &Json, prunes: bool) {
        if pruning::is_pool_token(object) {
            let why = "a pool's token is always deleted";
            return self.add(name, ObjectAction::Delete, Vec::new(), Some(why));
        }
        if let Some(why) = pruning::reason_to_stay(name, object, prunes, true) {
            return self.leave(name, why);
        }
        self.prune(name);
        if holds_data(name) {
            let message = format!("{name} is deleted, and its data may not come back");
            self.warn(HazardName::DeletesData, &message);
        }
    }

    fn prune(&mut self, object: &impl ToString) {
        self.pruned.insert(redact(&object.to_string()));
        self.add(object, ObjectAction::Delete, Vec::new(), None);
    }

    fn leave(&mut self, object: &impl ToString, why: &str) {
        let line = format!("{}: {why}", redact(&object.to_string()));
        self.left_behind.insert(line);
        self.add(object, ObjectAction::Leave, Vec::new(), Some(why));
    }

    fn add(
        &mut self,
        object: &impl ToString,
        action: ObjectAction,
        fields: Vec<FieldChange>,
        why: Option<&str>,
    ) {
        self.all.push(ObjectChange {
            object: redact(&object.to_string()),
            action,
            fields,
            why: why.map(redact),
        });
    }

    fn warn(&mut self, hazard: HazardName, message: &str) {
        self.hazards.insert(hazard.because(redact(message)));
    }
}

/// Indexes a set's objects by name. A CRD in either set tells whether its kind has a namespace. Of two objects with one
/// name, the later wins.
fn by_name<'a>(set: &'a Set, other: &Set) -> BTreeMap<ObjectName, &'a Shipped> {
    let both = set.objects.iter().chain(&other.objects);
    let cluster_wide = ClusterWide::among(both.map(|shipped| &shipped.object));
    let named = |shipped: &'a Shipped| Some((cluster_wide.name_of(&shipped.object)?, shipped));
    set.objects.iter().filter_map(named).collect()
}

/// Lists the changed fields. If either version may hold a secret, it shows only paths, the containers' images and a
/// chart's counts.
fn shown_fields(name: &ObjectName, old: &Shipped, new: &Shipped) -> Vec<FieldChange> {
    let is_quotable = [old, new].iter().all(|shipped| {
        shipped.is_non_secret && lines::is_quotable(&format!("{:#}", shipped.object))
    });
    let mut fields = fields::between(&old.object, &new.object);
    // Both versions are in the same namespace, even if only one spells it out.
    fields.retain(|field| field.path != "metadata.namespace");
    for field in &mut fields {
        let is_image = field.is_image() && !name.is("", "ConfigMap");
        let is_setting = old.is_from_chart && new.is_from_chart && field.is_setting();
        if field.is_checksum() || !(is_quotable || is_image || is_setting) {
            field.hide();
        }
        field.path = redact(&field.path);
    }
    fields
}
