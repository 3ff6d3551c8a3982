//! What systemd knows of a service.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use crate::format::log::{last_words, plain};
use crate::sys::environment;
use crate::sys::process::{self, QUICK};

pub const KUBELET: &str = "kubelet";
pub const CONTAINERD: &str = "containerd";
pub const ETCD_JOIN: &str = "kubebale-etcd-join";
pub const ETCD_BACKUP: &str = "kubebale-etcd-backup";
pub const BOOTSTRAP: &str = "kubebale-bootstrap";

/// A line that is older than this says nothing of a present fault.
const RECENT: SignedDuration = SignedDuration::from_secs(120);

pub struct Unit {
    name: String,
    /// systemd's `SubState`, such as `running`, `exited`, `auto-restart` or `failed`.
    pub state: String,
    pub is_loaded: bool,
    pub is_queued: bool,
    /// Whether its last run has ended in a failure, and no other has begun.
    pub has_failed: bool,
    pub pid: u32,
    /// How often systemd has started it again by itself.
    pub restarts: u32,
    /// The id of the run that has failed. The next may begin before its log is read.
    failed_run: Option<String>,
    /// The time from the boot to the start of the main process.
    started_after: Duration,
}

impl Unit {
    pub fn show(name: &str) -> Result<Self> {
        let properties = "SubState,LoadState,Job,Result,MainPID,NRestarts,InvocationID,ExecMainStartTimestampMonotonic";
        let service = format!("{name}.service");
        let shown = process::run(QUICK, "systemctl", &["show", "-p", properties, &service])?;
        let value = |property: &str| {
            let mut lines = shown.lines();
            let found = lines.find_map(|line| line.strip_prefix(property)?.strip_prefix('='));
            found.with_context(|| format!("systemd does not show the {property} of {name}"))
        };
        let has_failed = value("Result")? != "success";
        let run = value("InvocationID")
            .ok()
            .filter(|id| has_failed && !id.is_empty());
        Ok(Self {
            name: name.to_owned(),
            state: value("SubState")?.to_owned(),
            is_loaded: value("LoadState")? == "loaded",
            is_queued: value("Job").is_ok_and(|job| !["", "0"].contains(&job)),
            has_failed,
            failed_run: run.map(str::to_owned),
            pid: value("MainPID")?.parse()?,
            restarts: value("NRestarts")?.parse()?,
            started_after: Duration::from_micros(
                value("ExecMainStartTimestampMonotonic")?.parse()?,
            ),
        })
    }

    pub fn is_running(&self) -> bool {
        self.state == "running"
    }

    /// Whether it runs, or systemd is going to run it.
    pub fn is_alive(&self) -> bool {
        self.is_queued || !["dead", "failed"].contains(&self.state.as_str())
    }

    pub fn started(&self) -> Result<Timestamp> {
        let uptime = std::fs::read_to_string("/proc/uptime")?;
        let seconds = uptime.split(' ').next().context("no uptime")?;
        let age = Duration::try_from_secs_f64(seconds.parse()?)?.saturating_sub(self.started_after);
        Ok(environment::now().checked_sub(age)?)
    }

    /// Returns the latest lines that the service wrote, without systemd's lines about it.
    fn log(&self, since: Timestamp) -> Option<String> {
        let filter = match &self.failed_run {
            Some(id) => format!("_SYSTEMD_INVOCATION_ID={id}"),
            None => format!("_SYSTEMD_UNIT={}.service", self.name),
        };
        let since = format!("--since=@{}", since.as_second());
        let arguments = [
            &since, "-b", "--all", "-q", "-o", "cat", "-n", "300", &filter,
        ];
        let log = process::run(QUICK, "journalctl", &arguments).ok();
        log.filter(|log| !log.trim().is_empty())
    }

    /// Returns all that the present or the last run has written, however long ago.
    pub fn log_of_last_run(&self) -> Option<String> {
        self.log(self.started().ok()?)
    }

    /// Returns the latest matching line of the present or the last run, if it is recent.
    pub fn last_line(&self, is_meant: impl Fn(&str) -> bool) -> Option<String> {
        let recent = environment::now().checked_sub(RECENT).ok()?;
        let log = self.log(self.started().ok()?.max(recent))?;
        log.lines().rfind(|line| is_meant(line)).map(plain)
    }

    /// Appends the service's last words to `fault`, if it has recent ones.
    pub fn explain(&self, fault: &str) -> String {
        let started = self.started().ok();
        let since = started.and_then(|started| self.last_words_since(started, environment::now()));
        match since.and_then(|since| self.log(since)) {
            Some(log) => format!("{fault}: {}", last_words(&log)),
            None => fault.to_owned(),
        }
    }

    /// Gives the time from which the log may explain a fault. A service that was stopped has nothing to explain.
    fn last_words_since(&self, started: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let recent = now.checked_sub(RECENT).ok()?;
        match self.state.as_str() {
            "dead" if !self.has_failed => None,
            // A program that keeps exiting has not come to its fault yet in this run.
            _ if self.restarts > 0 && !self.has_failed => Some(recent),
            _ => Some(started.max(recent)),
        }
    }
}

pub fn is_timer_active(name: &str) -> Result<bool> {
    let arguments = ["show", "-p", "ActiveState", &format!("{name}.timer")];
    Ok(process::run(QUICK, "systemctl", &arguments)?.trim() == "ActiveState=active")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn last_words_are_recent_and_of_the_present_or_the_failed_run() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (state, has_failed, restarts, started, since) in [
            ("running", false, 0, 100, Some(880)),
            ("running", false, 0, 990, Some(990)),
            ("running", false, 2, 990, Some(880)),
            ("auto-restart", true, 2, 990, Some(990)),
            ("failed", true, 0, 100, Some(880)),
            ("dead", false, 0, 990, None),
        ] {
            let unit = Unit {
                name: KUBELET.to_owned(),
                state: state.to_owned(),
                is_loaded: true,
                is_queued: false,
                has_failed,
                failed_run: None,
                pid: 0,
                restarts,
                started_after: Duration::ZERO,
            };
            let found = unit.last_words_since(at(started), at(1000));
            assert_eq!(found, since.map(at), "{state} since {started}");
        }
    }
}
