//! systemd and SELinux. Under any root but the running system's, nothing here is done.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::root::Root;
use super::unit::{self, Unit};
use crate::model::layout::{self, UNITS, usr};
use crate::model::{Restart, Stage};
use crate::sys::process;

/// False too while an image is being made in a chroot.
pub fn has_systemd(root: &Root) -> bool {
    root.is_live() && root.has("run/systemd/system")
}

pub fn reload(root: &Root, paths: &BTreeSet<String>) -> Result<()> {
    let has_units = paths.iter().any(|path| path.starts_with(&UNITS[1..]));
    if has_units && has_systemd(root) {
        process::run_to_its_end("systemctl", &["daemon-reload"])
    } else {
        Ok(())
    }
}

/// How a switch restarts what it has changed.
#[derive(Default)]
pub struct Restarts {
    /// How long each restart may take.
    pub limit: Option<Duration>,
    /// The caller stops and starts the units itself.
    pub is_skipped: bool,
    /// The units wait for the caller to end, so it may not wait for them. Only those that run already are restarted.
    pub is_queued: bool,
}

impl Restarts {
    fn systemctl(&self, verb: &str, unit: &str) -> Result<()> {
        let arguments = match (self.is_queued, verb) {
            (true, "restart") => vec!["try-restart", "--no-block", "--", unit],
            (true, _) => vec![verb, "--no-block", "--", unit],
            (false, _) => vec![verb, "--", unit],
        };
        match self.limit {
            Some(limit) => process::run(limit, "systemctl", &arguments).map(drop),
            None => process::run_to_its_end("systemctl", &arguments),
        }
    }

    pub fn make<'a>(&self, root: &Root, due: impl Iterator<Item = &'a Restart>) -> Result<()> {
        for restart in due.filter(|_| has_systemd(root) && !self.is_skipped) {
            let Some(unit) = restart.unit() else { continue };
            let systemctl = |verb: &str| self.systemctl(verb, &unit);
            // A unit of the host's may have come out from under the one that was removed.
            match (systemctl("cat").is_ok(), restart.stage) {
                (true, Stage::User) => systemctl("try-restart")?,
                (true, _) => {
                    // One that has failed too often would be refused. One that is not loaded has not.
                    drop(systemctl("reset-failed"));
                    systemctl("restart")?;
                }
                // Its file is gone, and systemd refuses to stop a unit that no longer runs either.
                (false, _) => drop(systemctl("stop")),
            }
        }
        Ok(())
    }

    /// Whether this may be a new cluster's first start, whose order `kubebale-first-start` keeps. That unit decides.
    pub fn may_be_first_start(&self, root: &Root) -> bool {
        has_systemd(root)
            && !self.is_skipped
            && !self.is_queued
            && root.has(layout::FIRST_START_VARIABLES)
            && self.systemctl("cat", layout::FIRST_START).is_ok()
            && is_kubelet_stopped()
    }

    /// Waits for that unit to end, so that no other command finds the manifests that it hides. Tells whether it has
    /// started the node.
    pub fn run_first_start(&self) -> Result<bool> {
        let start = Instant::now();
        self.systemctl("start", layout::FIRST_START)?;
        // The unit imports twice and starts the kubelet, and the limit is for one such step.
        let is_late = || {
            self.limit
                .is_some_and(|limit| start.elapsed() > limit.saturating_mul(3))
        };
        // `systemctl start --wait` would need D-Bus, which a host may lack.
        let mut unit = Unit::show(layout::FIRST_START)?;
        while unit.is_alive() {
            if is_late() {
                self.systemctl("stop", layout::FIRST_START)?;
                bail!("the node's first start has not ended in time");
            }
            std::thread::sleep(Duration::from_millis(300));
            unit = Unit::show(layout::FIRST_START)?;
        }
        ensure!(
            !unit.has_failed,
            unit.explain("the node's first start has failed")
        );
        Ok(!is_kubelet_stopped())
    }

    /// Starts whatever is new, and leaves what runs alone.
    pub fn start_target(&self, root: &Root, waits: bool) -> Result<()> {
        let has_target = [UNITS, usr::UNITS]
            .iter()
            .any(|units| root.has(&format!("{units}/kubebale.target")));
        if has_systemd(root) && has_target && !self.is_skipped {
            let restarts = Self {
                is_queued: self.is_queued || !waits,
                ..*self
            };
            restarts.systemctl("start", "kubebale.target")?;
        }
        Ok(())
    }
}

fn is_kubelet_stopped() -> bool {
    Unit::show(unit::KUBELET).is_ok_and(|kubelet| !kubelet.is_alive())
}

pub fn restore_labels(root: &Root, paths: &BTreeSet<String>) -> Result<()> {
    if !root.is_live() || !root.has("sys/fs/selinux/enforce") || paths.is_empty() {
        return Ok(());
    }
    // The folders too, since some are new.
    let with_parents = paths.iter().flat_map(|path| {
        path.match_indices('/')
            .map(|(end, _)| &path[..end])
            .chain([path.as_str()])
    });
    let all: BTreeSet<String> = with_parents.map(|path| format!("/{path}")).collect();
    let mut arguments = vec!["-i"];
    arguments.extend(all.iter().map(String::as_str));
    process::run_to_its_end("restorecon", &arguments)
}
