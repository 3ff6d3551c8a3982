//! Where a copy of kubebale can run from, on a host that mounts some of its disks `noexec`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::model::layout::{self, RUN_FOLDERS};

/// Lists `first`, and then `name` in each of kubebale's other folders. A cache may be emptied at boot, so it is not
/// among them.
pub fn places(first: PathBuf, name: &'static str) -> impl Iterator<Item = PathBuf> {
    let others = layout::run_folders(Path::new(layout::usr::MANIFEST).exists()).skip(1);
    [first]
        .into_iter()
        .chain(others.map(move |folder| Path::new(folder).join(name)))
}

/// The first of the [`places`] that can be written to and run from.
pub fn runnable_place(first: PathBuf, name: &'static str) -> Result<PathBuf> {
    let can_run = |place: &PathBuf| {
        let mount = place.ancestors().find_map(|above| statvfs(above).ok());
        mount.is_some_and(|it| {
            !it.f_flag
                .intersects(StatVfsMountFlags::NOEXEC | StatVfsMountFlags::RDONLY)
        })
    };
    places(first, name).find(can_run).with_context(|| {
        format!(
            "kubebale can run from none of {}: mount one without noexec",
            RUN_FOLDERS.join(", ")
        )
    })
}
