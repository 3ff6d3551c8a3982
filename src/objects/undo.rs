//! Puts back what a journal has noted: what was added goes, and what was changed or deleted returns.

use anyhow::{Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::attempt::{Attempt, setback};
use super::inventory::{Entry, uid};
use super::journal::{Journal, Snapshot};
use super::managers::{is_managed_by_us, was_created_by_us, without_theirs};
use super::plan::{essence, is_gate};
use super::survey::is_ending;
use crate::api::{Reply, Store, Verb};
use crate::catalog::kinds::holds_data;

/// Each object that is back leaves the journal. The inventory goes back last.
pub fn attempt(store: &mut dyn Store, journal: &mut Journal) -> Result<Attempt> {
    let mut due = std::mem::take(&mut journal.snapshots);
    let count = due.len();
    due.reverse();
    // The set's gates may refuse all other writes, so they go first. One that was lifted did so too, and returns last.
    let (gates, others): (Vec<_>, Vec<_>) = due
        .into_iter()
        .partition(|snapshot| is_gate(&snapshot.name));
    let (returning, leaving): (Vec<_>, Vec<_>) = gates.into_iter().partition(|gate| {
        let was_lifted = |before: &Json| {
            store
                .get(before)
                .is_ok_and(|live| live.is_none_or(|live| uid(&live) != uid(before)))
        };
        gate.before.as_ref().is_some_and(was_lifted)
    });
    let mut refusals = Vec::new();
    let mut put_all_back =
        |snapshots: Vec<Snapshot>, journal: &mut Journal, store: &mut dyn Store| {
            for snapshot in snapshots {
                match put_back(store, &snapshot) {
                    Ok(live) => follow(journal, &snapshot, live.as_ref()),
                    Err(error) => {
                        refusals.push(setback(Some(snapshot.name.clone()), &error));
                        journal.snapshots.insert(0, snapshot);
                    }
                }
            }
        };
    put_all_back(leaving, journal, store);
    put_all_back(others, journal, store);
    let is_rest_back = journal.snapshots.is_empty();
    journal.snapshots.extend(returning);
    if is_rest_back {
        if let Some(inventory) = &mut journal.inventory {
            // A gate that returns gets a new UID, and may then refuse the write that would list it.
            inventory.has_unlisted |= !journal.snapshots.is_empty();
            inventory.write(store)?;
        }
        journal.inventory = None;
        put_all_back(std::mem::take(&mut journal.snapshots), journal, store);
    }
    Ok(match journal.snapshots.len() {
        0 => Attempt::Done,
        left if left < count => Attempt::Advanced,
        _ => Attempt::Blocked(refusals),
    })
}

/// An object that was made again has a new UID.
fn follow(journal: &mut Journal, snapshot: &Snapshot, live: Option<&Json>) {
    let Some(((inventory, before), live)) = journal
        .inventory
        .as_mut()
        .zip(snapshot.before.as_ref())
        .zip(live)
    else {
        return;
    };
    let entries = inventory.entries.iter_mut().flatten();
    for entry in entries.filter(|entry| entry.uid == uid(before)) {
        *entry = Entry::of(live, entry.is_ours, entry.has_left_the_set);
    }
}

/// Gives the object as it then is.
fn put_back(store: &mut dyn Store, snapshot: &Snapshot) -> Result<Option<Json>> {
    let live = store.get(&snapshot.reference)?;
    let (before, live) = match (&snapshot.before, live) {
        (None, Some(live)) if is_managed_by_us(&live) || was_created_by_us(&live) => {
            return store.write(Verb::Delete, &live).map(|_| None);
        }
        (None, _) => return Ok(None),
        (Some(before), None) => return make_again(store, before).map(Some),
        (Some(before), Some(live)) => (before, live),
    };
    let name = &snapshot.name;
    ensure!(!is_ending(&live), "{name} is still being deleted");
    let is_same_object = uid(before) == uid(&live);
    if essence(before) == essence(&live) {
        return Ok(Some(live));
    }
    let mut update = before.clone();
    for field in ["uid", "resourceVersion", "creationTimestamp", "generation"] {
        if let Some(value) = live["metadata"].get(field) {
            update["metadata"][field] = value.clone();
        }
    }
    match store.request(Verb::Update, &update, false)? {
        Reply::Done(updated) => restore_managers(store, before, updated).map(Some),
        Reply::Refused { status: 422, .. } if !is_same_object || !holds_data(name) => {
            store.write(Verb::Delete, &live)?;
            make_again(store, before).map(Some)
        }
        Reply::Refused { message, .. } => bail!("{name} cannot go back: {message}"),
        Reply::UnknownKind => bail!("{name} cannot go back, since its API version is not served"),
    }
}

fn make_again(store: &mut dyn Store, before: &Json) -> Result<Json> {
    let mut object = essence(before);
    let mut remove = |place: &str, keys: &[&str]| {
        if let Some(fields) = object.pointer_mut(place).and_then(Json::as_object_mut) {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    };
    remove("/metadata", &["uid", "creationTimestamp"]);
    // The server ties a Job to its pods by its UID.
    if before["kind"] == "Job" && before["spec"]["manualSelector"] != true {
        remove("/spec", &["selector"]);
        for place in ["/metadata/labels", "/spec/template/metadata/labels"] {
            remove(
                place,
                &["controller-uid", "batch.kubernetes.io/controller-uid"],
            );
        }
    }
    let created = store.write(Verb::Create, &object)?;
    restore_managers(store, before, created)
}

/// The write that has put an object back now manages its fields, so no later apply could remove one.
fn restore_managers(store: &mut dyn Store, before: &Json, live: Json) -> Result<Json> {
    let Some(mut managers) = before["metadata"]["managedFields"].as_array().cloned() else {
        return Ok(live);
    };
    // A date from before the object was made would mark it as somebody's copy.
    for manager in managers.iter_mut().filter(|_| uid(before) != uid(&live)) {
        manager["time"] = live["metadata"]["creationTimestamp"].clone();
    }
    let metadata = &live["metadata"];
    let metadata = json!({ "namespace": metadata["namespace"], "name": metadata["name"], "managedFields": managers });
    let patch =
        json!({ "apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata });
    store.write(Verb::Patch, &patch)
}

/// Brings a lifted gate back with what others had filled in, and then gives it its new content.
pub fn reinstate(store: &mut dyn Store, before: &Json, wanted: &Json) -> Result<Json> {
    let live = make_again(store, before)?;
    store.write(Verb::Apply, &without_theirs(wanted, &live))
}
