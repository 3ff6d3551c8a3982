//! `apply --wait`. The command makes the switch. A unit of systemd's, armed before that, judges the node
//! and takes it back, so that neither a lost connection nor a reboot can leave a bad generation in place.

mod application;
mod arming;
mod health_wait;
mod leadership;
mod options;
mod pod_replacer;
mod progress;
mod record;
pub mod update;
mod watcher;
mod way_back;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::incoming::{self, ApplyOptions};
use super::node_lock::NodeLock;
use super::objects::ObjectsChange;
use super::objects::set_change::{ApprovedSet, Stage};
use super::root::Root;
use super::switch::{Switch, Switched};
use super::{services, state};
use crate::change::Waiver;
use crate::sys::process::{self, SLOW};
use arming::Watch;
pub use options::WaitOptions;
use progress::await_verdict;
pub use progress::{Progress, Watched, ensure_no_watch, progress};
use record::{Duty, Phase, Record};
pub use record::{Verdict, WATCH_COMMAND, disarm};
pub use watcher::watch;
use way_back::WayBack;
pub(super) use way_back::revocations;

/// Ends a watch with no verdict, even one whose unit has yet to start.
pub fn abandon(root: &Root) -> Result<()> {
    if services::has_systemd(root) && Record::read()?.is_some() {
        // systemd refuses to stop a unit whose file is gone.
        drop(process::run(SLOW, "systemctl", &["stop", record::UNIT]));
        disarm()?;
    }
    Ok(())
}

pub fn apply_and_wait(options: &ApplyOptions, wait: &WaitOptions) -> Result<Watched> {
    let watch = Watch::prepare(&options.root, wait)?;
    let switched = incoming::with_switch(
        &watch.root,
        options,
        ensure_no_watch,
        |lock, switch, objects| {
            if switch.target.base.is_none() || switch.target.node.is_none() {
                lock.unmark()?;
                bail!(
                    "nothing was changed: --wait needs a base archive and a node or pool archive"
                );
            }
            let way_back = WayBack::of(&watch.root, &switch, wait.may_revert, false);
            watch.carry_out(lock, switch, way_back, objects)
        },
    )?;
    Ok(Watched {
        switched,
        verdict: await_verdict(&watch.root, watch.id, true)?,
    })
}

/// Returns to a generation that the node ran before a rollout changed it, and waits until it is well there.
pub fn take_back(generation: u32, timeout: Duration) -> Result<Watched> {
    let wait = WaitOptions::without_way_back(timeout);
    let watch = Watch::prepare(Path::new("/"), &wait)?;
    let lock = NodeLock::wait_for(&watch.root)?;
    ensure_no_watch(&watch.root)?;
    let switch = way_back::switch_to(&watch.root, generation)?;
    way_back::ensure_safe(&watch.root, &switch)?;
    let closed = WayBack::Closed("it has gone back already".into());
    let switched = watch.carry_out(&lock, switch, closed, ObjectsChange::None)?;
    drop(lock);
    Ok(Watched {
        switched,
        verdict: await_verdict(&watch.root, watch.id, false)?,
    })
}

/// A switch without `--wait`. It has a watch only if it changes the cluster's objects.
pub enum Underway {
    Done(Switched),
    Watched(Option<Switched>, u64),
}

pub fn switch_with_objects(
    lock: &NodeLock,
    switch: Switch<'_>,
    objects: ObjectsChange,
) -> Result<Underway> {
    let ObjectsChange::Planned(planned) = &objects else {
        return lock.carry_out(switch).map(Underway::Done);
    };
    let wait = WaitOptions::without_way_back(planned.timeout);
    let watch = Watch::prepare(Path::new("/"), &wait)?;
    let closed = WayBack::Closed("only `apply --wait` takes a node back".into());
    let switched = watch.carry_out(lock, switch, closed, objects)?;
    Ok(Underway::Watched(switched, watch.id))
}

impl Underway {
    /// The caller must have released the node's lock, which the watch needs.
    pub fn finish(self) -> Result<Switched> {
        let (switched, id) = match self {
            Self::Done(switched) => return Ok(switched),
            Self::Watched(switched, id) => (switched, id),
        };
        match await_verdict(&Root::at(Path::new("/"))?, id, false)?.error {
            Some(error) => bail!(error),
            None => switched.context("the switch has failed"),
        }
    }
}

/// Carries out one stage of a rollout's set. The first stage brings the set, and the later ones go on with it.
pub fn change_objects(
    stage: Stage,
    approved: Option<ApprovedSet>,
    timeout: Duration,
) -> Result<Verdict> {
    let root = Root::at(Path::new("/"))?;
    let lock = NodeLock::wait_for(&root)?;
    ensure_no_watch(&root)?;
    approved.iter().try_for_each(ApprovedSet::begin)?;
    let record = Record {
        id: getrandom::u64()?,
        timeout,
        duties: vec![Duty::Objects(stage)],
        phase: Phase::Watching,
        ..Record::default()
    };
    record.arm()?;
    drop(lock);
    await_verdict(&root, record.id, false)
}

/// Keeps the generation that awaits confirmation, if one does. Fails unless the node is then on `expected`:
/// its watch may have given up and ended.
pub fn confirm(expected: Option<u32>) -> Result<()> {
    let root = Root::at(Path::new("/"))?;
    confirm_watch(&root)?;
    let current = state::State::read(&root, &Waiver::default())?
        .current()
        .number;
    ensure!(
        expected.is_none_or(|expected| expected == current),
        "it is too late to confirm: the node has gone back to generation {current}"
    );
    Ok(())
}

fn confirm_watch(root: &Root) -> Result<()> {
    if !state::folder(root)?.exists() || progress(root)?.is_none() {
        return Ok(());
    }
    let lock = NodeLock::wait_for(root)?;
    let Some(mut record) = Record::read()? else {
        return Ok(());
    };
    match &record.phase {
        Phase::AwaitingConfirmation | Phase::Confirmed => record.phase = Phase::Confirmed,
        Phase::Failed(reason) | Phase::Restoring(reason) | Phase::WentBack(reason) => {
            bail!("it is too late to confirm: {reason}")
        }
        Phase::Switching | Phase::Watching => return Ok(()),
    }
    record.save()?;
    drop(lock);
    match await_verdict(root, record.id, false)?.error {
        Some(error) => bail!(error),
        None => Ok(()),
    }
}
