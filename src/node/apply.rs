//! `apply` and `rollback` without `--wait`, and which generation a rollback goes to.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::generation::Generation;
use super::guard::Guard;
use super::incoming::{ApplyOptions, with_switch};
use super::node_lock::NodeLock;
use super::objects::ObjectsBy;
use super::root::Root;
use super::state::State;
use super::switch::{Switch, Switched};
use super::watch;
use crate::change::Waiver;

pub struct RollbackOptions {
    pub root: PathBuf,
    pub objects: ObjectsBy,
    pub waiver: Waiver,
    pub now: Timestamp,
}

pub fn apply(options: &ApplyOptions) -> Result<Switched> {
    let root = Root::at(&options.root)?;
    with_switch(
        &root,
        options,
        watch::ensure_no_watch,
        watch::switch_with_objects,
    )?
    .finish()
}

pub fn rollback(options: &RollbackOptions) -> Result<Switched> {
    let root = Root::at(&options.root)?;
    // Without a record there is at most the one generation that tar has left.
    let lock = NodeLock::if_recorded(&root)?.context(NOTHING_EARLIER)?;
    watch::ensure_no_watch(&root)?;
    let state = State::read(&root, &options.waiver)?;
    let target = way_back(&state, lock.is_marked())?;
    let switch = Switch::plan(&root, state, target, &[])?;
    // A file that the host has put in the place of an earlier generation's is saved like any other.
    let guard = Guard {
        waiver: &options.waiver,
        may_take_over: true,
        root: &root,
        objects: options.objects,
        now: options.now,
    };
    let objects = guard.check(&switch)?;
    objects.tell_unit(&root, &switch)?;
    let underway = watch::switch_with_objects(&lock, switch, objects)?;
    drop(lock);
    underway.finish()
}

const NOTHING_EARLIER: &str = "there is no earlier generation to go back to";

fn way_back(state: &State, has_apply_begun: bool) -> Result<Generation> {
    Ok(match (state.pending(), state.history()) {
        (Some(pending), _) if pending.is_rollback => pending.target.clone(),
        (Some(_), _) => state.current(),
        (None, _) if has_apply_begun => state.current(),
        (None, [.., previous, _]) => previous.clone(),
        // The first generation can give way to the host's own files.
        (None, [first]) if first.number == 1 && state.originals().next().is_some() => {
            Generation::default()
        }
        (None, _) => bail!(NOTHING_EARLIER),
    })
}
