//! systemd and SELinux. Under any root but the running system's, nothing here is done.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::root::Root;
use crate::model::layout::UNITS;
use crate::model::{Restart, Stage};

fn run(command: &mut Command) -> Result<()> {
    let done = command
        .output()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(
        done.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&done.stderr).trim()
    );
    Ok(())
}

/// False too while an image is being made in a chroot.
fn has_systemd(root: &Root) -> bool {
    root.is_live() && root.has("run/systemd/system")
}

pub fn reload(root: &Root, paths: &BTreeSet<String>) -> Result<()> {
    let has_units = paths.iter().any(|path| path.starts_with(&UNITS[1..]));
    if has_units && has_systemd(root) {
        run(Command::new("systemctl").arg("daemon-reload"))
    } else {
        Ok(())
    }
}

pub fn restart<'a>(root: &Root, restarts: impl Iterator<Item = &'a Restart>) -> Result<()> {
    for restart in restarts.filter(|_| has_systemd(root)) {
        let Some(unit) = restart.unit() else { continue };
        let systemctl = |verb: &str| run(Command::new("systemctl").args([verb, "--", &unit]));
        // A unit of the host's may have come out from under the one that was removed.
        match (systemctl("cat").is_ok(), restart.stage) {
            (true, Stage::User) => systemctl("try-restart")?,
            (true, _) => systemctl("restart")?,
            // Its file is gone, and systemd refuses to stop a unit that no longer runs either.
            (false, _) => drop(systemctl("stop")),
        }
    }
    Ok(())
}

/// Starts whatever is new, and leaves what runs alone.
pub fn start_target(root: &Root) -> Result<()> {
    if has_systemd(root) && root.has(&format!("{UNITS}/kubebale.target")) {
        run(Command::new("systemctl").args(["start", "kubebale.target"]))?;
    }
    Ok(())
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
    run(Command::new("restorecon").arg("-i").args(all))
}
