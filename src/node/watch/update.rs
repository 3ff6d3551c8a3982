//! What an appliance's update adds to a watch: the application is judged too, and a backup of etcd leads back
//! where the files alone cannot.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::application;
use super::arming::Watch;
use super::options::WaitOptions;
use super::progress::{POLL, Watched, await_verdict};
use super::record::{self, Record, Update, Verdict};
use super::way_back::WayBack;
use crate::api::Client;
use crate::node::etcd::restore;
use crate::node::health::Observer;
use crate::node::incoming::{self, ApplyOptions};
use crate::node::root::Root;
use crate::sys::poll;
use crate::sys::process::{self, SLOW};

pub use application::await_startup;

pub(super) const RESTORED: &str = "etcd's data is restored from the backup that the update took";
/// An API server that restarts is back within this time.
const API_WAIT: Duration = Duration::from_secs(120);
const RESTORE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Safeguards {
    /// The caller records this first, so that it can ask for the verdict after a power cut.
    pub id: u64,
    pub timeout: Duration,
    /// A snapshot of etcd as it is now.
    pub backup: Option<PathBuf>,
    /// A snapshot that the new generation is to run on, in place of etcd's data.
    pub start_from: Option<PathBuf>,
}

/// Switches to the archives, and returns once the node and its application are well there or have gone back.
pub fn apply(options: &ApplyOptions, safeguards: Safeguards) -> Result<Watched> {
    let wait = WaitOptions {
        timeout: safeguards.timeout,
        may_revert: true,
        confirm_within: None,
    };
    let has_backup = safeguards.backup.is_some();
    // An appliance whose API server stays down must still get its fix.
    let look = || Client::of_this_node()?.application();
    let application = poll::until(
        Instant::now() + safeguards.timeout.min(API_WAIT),
        POLL,
        look,
    )
    .ok();
    let mut watch = Watch::prepare(&options.root, &wait)?;
    watch.id = safeguards.id;
    watch.update = Some(Update {
        backup: safeguards.backup,
        start_from: safeguards.start_from,
        application,
        is_seeded: false,
        keeps_new_objects: false,
    });
    let switched = incoming::with_switch(
        &watch.root,
        options,
        super::progress::ensure_no_watch,
        |lock, switch, objects| {
            let way_back = WayBack::of(&watch.root, &switch, true, has_backup);
            watch.carry_out(lock, switch, way_back, objects)
        },
    )?;
    Ok(Watched {
        switched,
        verdict: await_verdict(&watch.root, watch.id, false)?,
    })
}

/// Waits for the watch with this id, and starts it again if it was stopped. Returns `None` if it was never armed.
pub fn verdict(id: u64) -> Result<Option<Verdict>> {
    if Record::read()?.is_none_or(|record| record.id != id) {
        return Verdict::read(id);
    }
    process::run(SLOW, "systemctl", &["start", record::UNIT])?;
    await_verdict(&Root::at(Path::new("/"))?, id, false).map(Some)
}

pub(super) fn has_backup(record: &Record) -> bool {
    record.update.iter().any(|update| update.backup.is_some())
}

/// Whether the generation before cannot run on etcd's data as it is now, and there is a backup for it.
pub(super) fn needs_backup(record: &Record) -> bool {
    let (
        Some(update),
        Some(WayBack::Open {
            lacks_key,
            has_other_etcd,
            ..
        }),
    ) = (&record.update, &record.way_back)
    else {
        return false;
    };
    // An API server writes before it is ready, and whether or not a watcher is there to see it.
    let may_have_written =
        *lacks_key || update.keeps_new_objects || (update.is_seeded && record.has_served);
    update.backup.is_some() && (*has_other_etcd || update.start_from.is_some() || may_have_written)
}

pub(super) fn give_up_objects(record: &mut Record) {
    if let Some(update) = &mut record.update {
        update.keeps_new_objects = true;
    }
}

pub(super) fn restore_backup(record: &mut Record) -> Result<()> {
    let update = record.update.as_mut().context("there is no backup")?;
    let backup = update.backup.as_ref().context("there is no backup")?;
    restore::as_only_member(backup, RESTORE_TIMEOUT)
        .with_context(|| format!("etcd could not be restored from {}", backup.display()))?;
    update.backup = None;
    Ok(())
}

pub(super) fn start_from_snapshot(record: &Record) -> Result<()> {
    let snapshot = record.update.as_ref().and_then(|it| it.start_from.as_ref());
    restore::as_only_member(snapshot.context("there is no snapshot")?, RESTORE_TIMEOUT)
}

/// A watch that is no update's has no application to judge.
pub(super) fn judge_application(
    observer: &mut Observer,
    record: &Record,
    timeout: Duration,
) -> Result<()> {
    match record
        .update
        .as_ref()
        .and_then(|it| it.application.as_ref())
    {
        Some(before) => application::await_well(observer, before, &record.excuses, timeout),
        None => Ok(()),
    }
}
