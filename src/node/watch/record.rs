//! What a watch keeps on disk: its unit, a copy of this program, how far it has got, and its verdict.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::way_back::WayBack;
use crate::api::application::Application;
use crate::model::layout::{GENERATIONS, UNITS};
use crate::node::excuses::Excuses;
use crate::node::objects::set_change::Stage;
use crate::node::watch_files::{path, read, save};
use crate::node::{place, runnable};
use crate::sys::process::{self, SLOW};

pub const UNIT: &str = "kubebale-watch";
/// The first argument with which the unit runs this program.
pub const WATCH_COMMAND: &str = "__watch";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub id: u64,
    pub timeout: Duration,
    pub confirm_within: Option<Duration>,
    /// A watch that only changes objects has no switch to go back from.
    pub way_back: Option<WayBack>,
    /// What is left to do, in order.
    pub duties: Vec<Duty>,
    /// The set came with this switch, and not from a rollout.
    pub owns_set: bool,
    /// A set has been begun, so a failure undoes it.
    pub has_begun_set: bool,
    pub excuses: Excuses,
    /// No kubelet was set up here before.
    pub is_first: bool,
    /// The Node was Ready before.
    pub needs_network: bool,
    /// The API server was not ready before.
    pub was_down: bool,
    pub restarted: BTreeSet<String>,
    /// The new API server has been ready, so it may have written.
    pub has_served: bool,
    /// What an appliance's update adds to the watch.
    pub update: Option<Update>,
    /// How often the watcher has started.
    pub starts: u32,
    pub phase: Phase,
}

/// What an update needs in order to judge its application, and to go back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Update {
    /// The snapshot to go back to. This is `None` once it has been restored.
    pub backup: Option<PathBuf>,
    pub start_from: Option<PathBuf>,
    /// How the application was before, if the API server could tell.
    pub application: Option<Application>,
    /// The bootstrap unit brings the objects, and keeps no journal to undo them from.
    pub is_seeded: bool,
    /// Undoing the objects has failed.
    pub keeps_new_objects: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Duty {
    JudgeNode,
    Objects(Stage),
    /// etcd takes the data that an update has brought for it.
    StartFromSnapshot,
    JudgeApplication,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Switching,
    Watching,
    AwaitingConfirmation,
    Confirmed,
    Failed(String),
    /// The files are back after this failure, and etcd's data is yet to follow.
    Restoring(String),
    /// The files are back, after this failure.
    WentBack(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// All that the watch was for is undone, and the node is well again.
    pub reverted: bool,
}

fn unit_file() -> PathBuf {
    Path::new(UNITS).join(format!("{UNIT}.service"))
}

fn boot_file() -> PathBuf {
    Path::new(UNITS).join(format!("multi-user.target.d/{UNIT}.conf"))
}

fn copy_program() -> Result<PathBuf> {
    let place = runnable::runnable_place(path("kubebale"), "watch")?;
    place::program(Path::new("/proc/self/exe"), &place, 0o700).map(|()| place)
}

impl Record {
    pub fn read() -> Result<Option<Self>> {
        read("record.json")
    }

    pub fn save(&self) -> Result<()> {
        save("record.json", self)
    }

    /// Installs the watcher, which starts now and at each boot, and waits for the node's lock.
    pub fn arm(&self) -> Result<()> {
        let arm = || -> Result<()> {
            // SELinux lets systemd run `env`, and no file under /var/lib.
            let unit = format!(
                "[Unit]\nDescription=Watch a new generation, and go back unless it is well\n\
                 RequiresMountsFor={GENERATIONS} {program}\n\
                 Before=kubebale-firstboot.service kubebale-update.service\n\n\
                 [Service]\nExecStart=/usr/bin/env {program} {WATCH_COMMAND}\nRestart=on-failure\nRestartSec=3\n",
                program = copy_program()?.display()
            );
            place::text(&unit_file(), &unit, 0o644)?;
            let wanted = format!("[Unit]\nWants={UNIT}.service\n");
            place::text(&boot_file(), &wanted, 0o644)?;
            self.save()?;
            process::run(SLOW, "systemctl", &["daemon-reload"])?;
            process::run(SLOW, "systemctl", &["restart", UNIT]).map(drop)
        };
        let armed = arm();
        if armed.is_err() {
            drop(disarm());
        }
        armed.context("nothing was changed, since the watch cannot be set up")
    }
}

/// Removes the watch, and leaves only its verdict.
pub fn disarm() -> Result<()> {
    let files = [path("record.json"), boot_file(), unit_file()];
    for path in files
        .into_iter()
        .chain(runnable::places(path("kubebale"), "watch"))
        .filter(|path| path.exists())
    {
        place::remove(&path)?;
    }
    process::run(SLOW, "systemctl", &["daemon-reload"]).map(drop)
}

impl Verdict {
    pub(super) fn read(id: u64) -> Result<Option<Self>> {
        let last: Option<(u64, Self)> = read("verdict.json")?;
        Ok(last.filter(|last| last.0 == id).map(|last| last.1))
    }

    pub(super) fn save(&self, id: u64) -> Result<()> {
        save("verdict.json", &(id, self))
    }
}
