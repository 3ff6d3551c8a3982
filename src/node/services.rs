//! systemd and SELinux. Under any root but the running system's, nothing here is done.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::root::Root;
use crate::change::hazard::Restart;
use crate::model::layout::UNITS;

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
    root.is_live() && root.path("run/systemd/system").exists()
}

pub fn reload(root: &Root, paths: &BTreeSet<String>) -> Result<()> {
    let has_units = paths.iter().any(|path| path.starts_with(&UNITS[1..]));
    if has_units && has_systemd(root) {
        run(Command::new("systemctl").arg("daemon-reload"))
    } else {
        Ok(())
    }
}

pub fn restart(root: &Root, restarts: &[&Restart]) -> Result<()> {
    for (restart, unit) in restarts
        .iter()
        .filter(|_| has_systemd(root))
        .filter_map(|restart| Some((restart, restart.unit()?)))
    {
        let is_installed = root.path(&format!("{UNITS}/{unit}")).exists();
        match restart {
            Restart::Unit(_) if is_installed => {
                run(Command::new("systemctl").args(["try-restart", "--", &unit]))?
            }
            _ if is_installed || **restart == Restart::Containerd => {
                run(Command::new("systemctl").args(["restart", &unit]))?
            }
            // Its file is gone, or only a drop-in is ours, so systemd may not know it.
            Restart::Unit(_) => drop(run(Command::new("systemctl").args([
                "try-restart",
                "--",
                &unit,
            ]))),
            _ => drop(run(Command::new("systemctl").args(["stop", &unit]))),
        }
    }
    Ok(())
}

/// Starts whatever is new, and leaves what runs alone.
pub fn start_target(root: &Root) -> Result<()> {
    if has_systemd(root) && root.path(&format!("{UNITS}/kubebale.target")).exists() {
        run(Command::new("systemctl").args(["start", "kubebale.target"]))?;
    }
    Ok(())
}

pub fn restore_labels(root: &Root, paths: &BTreeSet<String>) -> Result<()> {
    if !root.is_live() || !root.path("sys/fs/selinux/enforce").exists() || paths.is_empty() {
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
