//! Three ways to duplicate a public file. Each makes a new file, and leaves none if it fails.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use super::{disk, stat_cache};

const MODE: u32 = 0o644;

/// Makes a file that shares its blocks with `from` until one is written to. btrfs and XFS can do this, and ext4 cannot.
pub fn reflink(from: &Path, to: &Path) -> io::Result<()> {
    fill(from, to, |from, to| {
        Ok(rustix::fs::ioctl_ficlone(to, from)?)
    })
}

/// Gives the file a second name. Both have one owner, mode and content, so either may be replaced but never edited.
pub fn hard_link(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    let is_this_users = found.uid() == rustix::process::geteuid().as_raw();
    if !found.is_file() || !is_this_users || found.mode() & 0o7777 != MODE {
        return Err(io::Error::other("it is not this user's own public file"));
    }
    stat_cache::hard_link(from, to)
}

pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fill(from, to, |mut from, mut to| {
        io::copy(&mut from, &mut to).map(drop)
    })
}

fn fill(from: &Path, to: &Path, fill: fn(&File, &File) -> io::Result<()>) -> io::Result<()> {
    let (source, file) = (disk::open(from)?, File::create_new(to)?);
    let filled = fill(&source, &file);
    let filled = filled.and_then(|()| file.set_permissions(Permissions::from_mode(MODE)));
    filled.inspect_err(|_| drop(fs::remove_file(to)))
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let inode = |path: &Path| path.symlink_metadata().map(|it| (it.dev(), it.ino()));
    matches!((inode(one), inode(other)), (Ok(one), Ok(other)) if one == other)
}
