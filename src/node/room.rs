//! Whether a node's disk has room for a change.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::kubelet::Settings;
use super::root::Root;
use super::services;

/// A kubelet that is left to its defaults evicts pods when less than this percentage of a disk is free.
const DEFAULT_PERCENT: f64 = 15.0;

/// How many bytes fit into a folder, before the disk is full or the kubelet evicts pods for it.
pub fn room(root: &Root, folder: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(folder)
        .with_context(|| format!("cannot read the free space of {}", folder.display()))?;
    let percent = match services::has_systemd(root) {
        true => reserved_percent(Settings::read(root).disk_thresholds()),
        false => 0.0,
    };
    let reserved = (disk.f_blocks as f64 * percent / 100.0) as u64;
    Ok((disk.f_bavail.saturating_sub(reserved)).saturating_mul(disk.f_frsize))
}

pub fn require_room(root: &Root, folder: &Path, bytes: u64) -> Result<()> {
    const MB: u64 = 1_000_000;
    let room = room(root, folder)?;
    ensure!(
        bytes <= room,
        "{} MB are needed, and {} has {} MB besides what the kubelet keeps free: make room on its disk",
        bytes.div_ceil(MB),
        folder.display(),
        room / MB
    );
    Ok(())
}

/// A threshold in bytes is small beside the margin of an estimate, so only percentages count.
fn reserved_percent(thresholds: Option<Vec<String>>) -> f64 {
    thresholds.map_or(DEFAULT_PERCENT, |all| {
        let shares = all
            .iter()
            .filter_map(|it| it.strip_suffix('%')?.parse().ok());
        // The kubelet takes 100% to turn a threshold off.
        shares.filter(|share| *share < 100.0).fold(0.0, f64::max)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_is_the_kubelets_highest_share() {
        let of =
            |all: &[&str]| reserved_percent(Some(all.iter().map(|it| it.to_string()).collect()));
        assert_eq!(reserved_percent(None), 15.0);
        assert_eq!(of(&["5%", "7.5%"]), 7.5);
        assert_eq!(of(&["100%", "1Gi"]), 0.0);
    }
}
