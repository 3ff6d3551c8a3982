//! How the cluster was before a set was written. It holds Secrets, so it is only ever kept where the keys are.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::inventory::{Inventory, reference};
use super::survey::name_of;
use crate::model::ObjectName;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Journal {
    /// The inventory from before the set. It is `None` until the first write is due, and again once all is undone.
    pub(super) inventory: Option<Inventory>,
    /// The objects that may have been written, in that order.
    pub(super) snapshots: Vec<Snapshot>,
    /// Whether more has been done than to lift obstacles.
    pub(super) has_begun: bool,
    /// The objects that the server has refused to put back.
    pub stuck: Vec<ObjectName>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: ObjectName,
    pub reference: Json,
    /// The object as it was, or `None` if it did not exist.
    pub before: Option<Json>,
    pub was_lifted: bool,
    /// How many attempts there have been to put the object back.
    pub tries: u32,
}

impl Journal {
    pub fn has_changed_objects(&self) -> bool {
        !self.snapshots.is_empty()
    }

    /// The objects that did not exist before, as in `Deployment default/shop`.
    pub fn created(&self) -> impl Iterator<Item = String> {
        let new = self
            .snapshots
            .iter()
            .filter(|snapshot| snapshot.before.is_none());
        new.map(|snapshot| snapshot.name.to_string())
    }

    pub fn changed(&self) -> impl Iterator<Item = &ObjectName> {
        self.snapshots.iter().map(|snapshot| &snapshot.name)
    }

    pub fn has_lifted(&self) -> bool {
        self.snapshots.iter().any(|snapshot| snapshot.was_lifted)
    }

    pub(super) fn note_lifted(&mut self, gate: &Json) {
        self.note_live(gate);
        let name = name_of(gate);
        for snapshot in &mut self.snapshots {
            snapshot.was_lifted |= snapshot.name == name;
        }
    }

    pub(super) fn snapshot_of(&self, name: &ObjectName) -> Option<&Snapshot> {
        self.snapshots
            .iter()
            .find(|snapshot| snapshot.name == *name)
    }

    pub(super) fn note_live(&mut self, live: &Json) {
        self.note(name_of(live), live, Some(live));
    }

    /// Takes a snapshot of an object, unless the journal has one already.
    pub(super) fn note(&mut self, name: ObjectName, object: &Json, before: Option<&Json>) {
        if self.snapshot_of(&name).is_none() {
            self.snapshots.push(Snapshot {
                name,
                reference: reference(object),
                before: before.cloned(),
                was_lifted: false,
                tries: 0,
            });
        }
    }
}
