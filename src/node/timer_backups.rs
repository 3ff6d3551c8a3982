//! What the backup timer is set to do, and the last backup that it has made.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Serialize;

use super::root::Root;
use crate::model::layout::{ETCD_BACKUP_VARIABLES, UNITS};

#[derive(Serialize)]
pub struct TimerBackups {
    pub interval_seconds: u64,
    /// The time of the last backup. The timer gives a file its name only once it has verified it.
    pub last: Option<Timestamp>,
}

impl TimerBackups {
    /// Reads the timer's settings and its folder. A node without the timer gives `None`.
    pub fn read(root: &Root, cluster: &str, now: Timestamp) -> Option<Self> {
        let timer = root.text(&format!("{UNITS}/kubebale-etcd-backup.timer"))?;
        let mut lines = timer.lines();
        let interval = lines.find_map(|line| line.strip_prefix("OnUnitActiveSec="))?;
        let folder = backup_folder(&root.text(ETCD_BACKUP_VARIABLES)?)?;
        let names = root.list(&folder);
        let times = names.iter().filter_map(|name| time_of(name, cluster));
        Some(Self {
            interval_seconds: interval.trim_end_matches('s').parse().ok()?,
            // A file from when the clock was ahead would hide that no backup has followed it.
            last: times.filter(|time| *time <= now).max(),
        })
    }
}

/// The folder that the timer's `etcd-backup.env` names.
pub fn backup_folder(variables: &str) -> Option<String> {
    let word = variables
        .lines()
        .find_map(|line| line.strip_prefix("DIR="))?;
    Some(word.trim().trim_matches(['\'', '"']).replace(r"'\''", "'"))
}

/// The timer names a backup `CLUSTER-20260101T000000Z.tar`. It may have been compressed or sealed since.
fn time_of(name: &str, cluster: &str) -> Option<Timestamp> {
    let (time, _) = name.strip_prefix(cluster)?.split_once("Z.tar")?;
    let time = DateTime::strptime("-%Y%m%dT%H%M%S", time).ok()?;
    Offset::UTC.to_timestamp(time).ok()
}
