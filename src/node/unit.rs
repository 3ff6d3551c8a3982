//! What systemd knows of a service.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::format::log::{last_words, plain};
use crate::sys::environment;
use crate::sys::process::{self, QUICK};

pub const KUBELET: &str = "kubelet";
pub const CONTAINERD: &str = "containerd";
pub const BOOTSTRAP: &str = "kubebale-bootstrap";

pub struct Unit {
    name: String,
    /// systemd's `SubState`, such as `running`, `exited`, `auto-restart` or `failed`.
    pub state: String,
    pub is_loaded: bool,
    pub is_queued: bool,
    pub pid: u32,
    /// How often systemd has started it again by itself.
    pub restarts: u32,
    /// The time from the boot to the start of the main process.
    started_after: Duration,
}

impl Unit {
    pub fn show(name: &str) -> Result<Self> {
        let properties = "SubState,LoadState,Job,MainPID,NRestarts,ExecMainStartTimestampMonotonic";
        let service = format!("{name}.service");
        let shown = process::run(QUICK, "systemctl", &["show", "-p", properties, &service])?;
        let value = |property: &str| {
            let mut lines = shown.lines();
            let found = lines.find_map(|line| line.strip_prefix(property)?.strip_prefix('='));
            found.with_context(|| format!("systemd does not show the {property} of {name}"))
        };
        Ok(Self {
            name: name.to_owned(),
            state: value("SubState")?.to_owned(),
            is_loaded: value("LoadState")? == "loaded",
            is_queued: value("Job").is_ok_and(|job| !["", "0"].contains(&job)),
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
    fn log(&self, since: &str) -> Option<String> {
        let filter = format!("_SYSTEMD_UNIT={}.service", self.name);
        let arguments = [since, "--all", "-q", "-o", "cat", "-n", "300", &filter];
        let log = process::run(QUICK, "journalctl", &arguments).ok();
        log.filter(|log| !log.trim().is_empty())
    }

    /// Returns the latest matching line since the service last started.
    pub fn last_line(&self, is_meant: impl Fn(&str) -> bool) -> Option<String> {
        let since = format!("--since=@{}", self.started().ok()?.as_second());
        let log = self.log(&since)?;
        log.lines().rfind(|line| is_meant(line)).map(plain)
    }

    /// Appends the end of the service's log to `fault`.
    pub fn explain(&self, fault: &str) -> String {
        match self.log("--boot") {
            Some(log) => format!("{fault}: {}", last_words(&log)),
            None => fault.to_owned(),
        }
    }
}
