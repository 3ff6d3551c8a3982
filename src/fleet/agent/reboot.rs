//! A host's part in `reboot`: the operator's command, the reboot itself, and the mark that lets a second run continue.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::fleet::protocol::{Boot, RebootMark};
use crate::model::limits;
use crate::node::{Unit, limit_wait_for_api_server, place};
use crate::sys::process::{self, SLOW};
use crate::sys::{disk, poll};

const MARK: &str = "/var/lib/kubebale/reboot.json";
const UNIT: &str = "kubebale-run";
/// The command may hold a password, so it stays off the disk and out of the list of processes.
const SCRIPT_FOLDER: &str = "/run/kubebale-run";

pub fn boot() -> Result<Boot> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let mark = disk::read(Path::new(MARK), limits::FILE_BYTES).ok();
    Ok(Boot {
        id: id.context("cannot read the id of this boot")?.trim().into(),
        mark: mark.and_then(|bytes| serde_json::from_slice(&bytes).ok()),
    })
}

/// The command runs under systemd, since a lost connection must not interrupt a package manager.
pub fn run_command(command: &str, timeout: Duration) -> Result<()> {
    let deadline = Instant::now() + timeout;
    poll::until(deadline, Duration::from_secs(1), || {
        let is_alive = Unit::show(UNIT)?.is_alive();
        ensure!(!is_alive, "an earlier command still runs as {UNIT}.service");
        Ok(())
    })?;
    // This fails unless an earlier command has failed.
    drop(process::run(SLOW, "systemctl", &["reset-failed", UNIT]));
    disk::create_private_folder(Path::new(SCRIPT_FOLDER))
        .with_context(|| format!("cannot create {SCRIPT_FOLDER}"))?;
    let script = format!("{SCRIPT_FOLDER}/command");
    place::text(Path::new(&script), command, 0o600)?;
    let arguments = [
        "--quiet",
        "--service-type=oneshot",
        "--uid=root",
        "--unit",
        UNIT,
        "/bin/sh",
        &script,
    ];
    let Err(error) = process::run(timeout, "systemd-run", &arguments) else {
        return Ok(fs::remove_dir_all(SCRIPT_FOLDER)?);
    };
    let unit = Unit::show(UNIT)?;
    let fault = match (unit.has_failed, unit.is_alive()) {
        (true, _) => unit.explain("the command has failed"),
        (false, true) => format!("the command still runs after {}s", timeout.as_secs()),
        (false, false) => return Err(error),
    };
    Err(anyhow!("{fault}. `journalctl -u {UNIT}` has its output"))
}

pub fn reboot(mark: &RebootMark) -> Result<()> {
    place::text(Path::new(MARK), &serde_json::to_string(mark)?, 0o600)?;
    // A host whose containerd is broken must still reboot.
    if let Err(error) = limit_wait_for_api_server() {
        log::debug!("systemd may wait long for the API server: {error:#}");
    }
    process::run(SLOW, "systemctl", &["--no-block", "reboot"]).map(drop)
}

pub fn unmark() -> Result<()> {
    place::remove(Path::new(MARK))
}
