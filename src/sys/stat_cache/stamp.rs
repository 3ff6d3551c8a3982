//! A stamp is the metadata that shows whether a file has changed, without reading the file.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The kernel dates a change by its latest tick, which is at most 10 ms old. A second change within that tick
/// would leave the stamp as it is.
pub const TICK: Duration = Duration::from_millis(50);

/// A device and an inode.
pub type Inode = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: Inode,
    pub size: u64,
    /// The mtime, in seconds and nanoseconds.
    modified: (i64, i64),
    /// The ctime, which no program can set.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            inode: (file.dev(), file.ino()),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn at(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        file.is_file().then(|| Self::of(&file))
    }

    /// Whether the two differ in no more than a new name or mode would make them.
    pub fn has_content_of(self, earlier: Self) -> bool {
        let changed = earlier.changed;
        Self { changed, ..self } == earlier
    }

    /// A file system that keeps whole seconds cannot tell two changes in one second apart.
    pub fn is_precise(self) -> bool {
        self.changed.1 != 0
    }

    /// Whether any change from `now` on must give another stamp. `now` counts from 1970.
    pub fn is_settled(self, now: Duration) -> bool {
        let due = now.saturating_sub(TICK);
        let due = (due.as_secs().cast_signed(), i64::from(due.subsec_nanos()));
        self.is_precise() && self.changed < due
    }
}

/// Whether this machine's kernel dates each change to the file. A server has a clock of its own, FAT keeps no time
/// of change, and two images of a file system may give different files one stamp.
pub fn is_dated_here(path: &Path) -> bool {
    const EXT4: u32 = 0xef53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683e;
    const ZFS: u32 = 0x2fc1_2fc1;
    const F2FS: u32 = 0xf2f5_2010;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794c_7630;
    rustix::fs::statfs(path).is_ok_and(|system| {
        [EXT4, XFS, BTRFS, ZFS, F2FS, TMPFS, OVERLAY].contains(&(system.f_type as u32))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed_at(changed: (i64, i64)) -> Stamp {
        Stamp {
            inode: (1, 2),
            size: 3,
            modified: (4, 5),
            changed,
        }
    }

    #[test]
    fn a_stamp_settles_only_once_the_clock_has_left_it_behind() {
        let now = Duration::from_millis(100_500);
        assert!(changed_at((100, 400_000_000)).is_settled(now));
        assert!(!changed_at((100, 490_000_000)).is_settled(now));
        assert!(!changed_at((101, 1)).is_settled(now));
        assert!(!changed_at((90, 0)).is_settled(now));
    }
}
