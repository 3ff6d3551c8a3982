//! Puts back what a journal has noted: what was added goes, and what was changed or deleted returns.

use anyhow::{Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::attempt::{Attempt, passing_refusal};
use super::inventory::{Entry, uid};
use super::journal::{Journal, Snapshot};
use super::managers::{is_managed_by_us, our_part, was_created_by_us, without_theirs};
use super::plan::{Refusal, is_gate, without_server_fields};
use super::survey::is_ending;
use crate::api::{Reply, Store, Verb};
use crate::catalog::kinds::is_built_in;

/// A policy that has just gone may still deny a write for this many attempts.
const TRIES_OF_A_CHANGE: u32 = 8;
/// An operator gets this many attempts to finalise its custom resource, before it goes too.
const TRIES_OF_A_FINALIZER: u32 = 60;

/// The order in which the snapshots are put back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// The set's webhooks and policies may refuse all other writes.
    Gate,
    /// A new custom resource goes before its operator, which must still run to finalise it.
    NewCustomResource,
    Other,
    /// A lifted gate returns last, since it refused writes before the set and will do so again.
    LiftedGate,
}

/// Makes one attempt to undo the journal. Each object that is put back leaves it.
pub fn attempt(store: &mut dyn Store, journal: &mut Journal) -> Result<Attempt> {
    let count = journal.snapshots.len();
    for turn in [
        Turn::Gate,
        Turn::NewCustomResource,
        Turn::Other,
        Turn::LiftedGate,
    ] {
        if turn == Turn::LiftedGate {
            if let Some(inventory) = &mut journal.inventory {
                // A gate that returns gets a new UID, and may then refuse the write that would list it.
                inventory.has_unlisted |= !journal.snapshots.is_empty();
                inventory.write(store)?;
            }
            journal.inventory = None;
        }
        let refusals = take_turn(store, journal, turn);
        if !refusals.is_empty() {
            return Ok(match journal.snapshots.len() < count {
                true => Attempt::Advanced,
                false => Attempt::Blocked(refusals),
            });
        }
    }
    Ok(Attempt::Done)
}

fn turn_of(snapshot: &Snapshot) -> Turn {
    match &snapshot.before {
        _ if snapshot.was_lifted => Turn::LiftedGate,
        _ if is_gate(&snapshot.name) => Turn::Gate,
        None if !is_built_in(&snapshot.name.group) => Turn::NewCustomResource,
        _ => Turn::Other,
    }
}

fn take_turn(store: &mut dyn Store, journal: &mut Journal, turn: Turn) -> Vec<Refusal> {
    let due = journal
        .snapshots
        .extract_if(.., |snapshot| turn_of(snapshot) == turn);
    let mut refusals = Vec::new();
    for mut snapshot in Vec::from_iter(due).into_iter().rev() {
        snapshot.tries = snapshot.tries.saturating_add(1);
        match put_back(store, &snapshot) {
            Ok(Outcome::Back(live)) => follow(journal, &snapshot, &live),
            Ok(Outcome::Gone) => {}
            Ok(Outcome::Stuck) => journal.stuck.push(snapshot.name),
            Err(error) => {
                refusals.push(passing_refusal(Some(snapshot.name.clone()), &error));
                journal.snapshots.insert(0, snapshot);
            }
        }
    }
    refusals
}

/// Updates the inventory's entry for an object that is back, which has a new UID if it was made again.
fn follow(journal: &mut Journal, snapshot: &Snapshot, live: &Json) {
    let Some((inventory, before)) = journal.inventory.as_mut().zip(snapshot.before.as_ref()) else {
        return;
    };
    let entries = inventory.entries.iter_mut().flatten();
    for entry in entries.filter(|entry| entry.uid == uid(before)) {
        *entry = Entry::of(live, entry.is_ours, entry.has_left_the_set);
    }
}

enum Outcome {
    Back(Json),
    Gone,
    /// The server does not let the object go back, as with a claim that has grown. That must not hold up the rest.
    Stuck,
}

fn put_back(store: &mut dyn Store, snapshot: &Snapshot) -> Result<Outcome> {
    let name = &snapshot.name;
    let (before, live) = match (&snapshot.before, store.get(&snapshot.reference)?) {
        (None, Some(live)) if is_managed_by_us(&live) || was_created_by_us(&live) => {
            store.write(Verb::Delete, &live)?;
            let is_awaited = turn_of(snapshot) == Turn::NewCustomResource
                && snapshot.tries < TRIES_OF_A_FINALIZER;
            ensure!(
                !is_awaited || store.get(&live)?.is_none(),
                "{name} is still being deleted"
            );
            return Ok(Outcome::Gone);
        }
        (None, _) => return Ok(Outcome::Gone),
        (Some(before), None) => return make_again(store, before).map(Outcome::Back),
        (Some(before), Some(live)) => (before, live),
    };
    ensure!(!is_ending(&live), "{name} is still being deleted");
    if without_server_fields(before) == without_server_fields(&live) || !is_managed_by_us(&live) {
        return Ok(Outcome::Back(live));
    }
    // Only our own fields go back, so what others have written since then stays.
    match store.request(Verb::Apply, &our_part(before, &live), false)? {
        Reply::Done(live) => Ok(Outcome::Back(live)),
        // Only an object that the set has made in the other's place is deleted, and only if that can return.
        Reply::Refused { status: 422, .. }
            if uid(before) != uid(&live) && can_be_made(store, before)? =>
        {
            store.write(Verb::Delete, &live)?;
            make_again(store, before).map(Outcome::Back)
        }
        Reply::Refused { status: 422, .. } if snapshot.tries >= TRIES_OF_A_CHANGE => {
            Ok(Outcome::Stuck)
        }
        Reply::Refused { status, .. } => {
            bail!("{name} cannot go back: the API server answers {status}")
        }
        Reply::UnknownKind => bail!("{name} cannot go back, since its API version is not served"),
    }
}

/// The server validates a new object before it finds that the name is taken.
fn can_be_made(store: &mut dyn Store, before: &Json) -> Result<bool> {
    let reply = store.request(Verb::Create, &as_new(before), true)?;
    Ok(matches!(reply, Reply::Refused { status: 409, .. }))
}

fn as_new(before: &Json) -> Json {
    let mut object = without_server_fields(before);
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
    object
}

/// The write that makes an object again manages all its fields, so no later apply could remove one. Hence the
/// earlier managers are put back too.
fn make_again(store: &mut dyn Store, before: &Json) -> Result<Json> {
    let live = store.write(Verb::Create, &as_new(before))?;
    let Some(mut managers) = before["metadata"]["managedFields"].as_array().cloned() else {
        return Ok(live);
    };
    // A date from before the object was made would mark it as somebody's copy.
    for manager in managers.iter_mut().filter_map(Json::as_object_mut) {
        manager.insert("time".into(), live["metadata"]["creationTimestamp"].clone());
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
