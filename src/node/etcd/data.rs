//! A member's data folder. `member` in it is etcd's own folder, or else the fence: a file, on which etcd
//! cannot start. One takes the other's place in a single step, so no crash leaves room for an empty cluster.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::model::limits;
use crate::sys::disk;

const FENCE: &str = "\
kubebale put this file in the place of etcd's data, and etcd cannot start while it is here.
Without it, this host might found a new, empty cluster.
`kubebale deploy` replaces it with the running cluster's data, and `kubebale restore` with a backup's.
To found an empty cluster after all, delete it.
";

/// `kubebale-etcd-join` starts the text of its own fence with this.
const ASKING: &[u8] = b"kubebale-etcd-join";

const SET_ASIDE: &str = "member-before-";

fn member(data_dir: &str) -> PathBuf {
    Path::new(data_dir).join("member")
}

pub fn has_data(data_dir: &str) -> bool {
    let member = member(data_dir);
    // A member whose log is on another disk is known by its database.
    member.join("wal").is_dir() || member.join("snap/db").is_file()
}

pub fn is_fenced(data_dir: &str) -> bool {
    member(data_dir).is_file()
}

/// Whether the fence is that of `kubebale-etcd-join`, which lifts it once it has asked the other nodes.
pub fn is_asking(data_dir: &str) -> bool {
    disk::read(&member(data_dir), limits::FILE_BYTES).is_ok_and(|text| text.starts_with(ASKING))
}

/// The folder with the member's files. Behind a fence, it is the one that a restore has set aside last.
pub(super) fn latest(data_dir: &str) -> Option<PathBuf> {
    if !is_fenced(data_dir) {
        return has_data(data_dir).then(|| member(data_dir));
    }
    let entries = fs::read_dir(data_dir).ok()?.flatten();
    let aside = entries.filter(|it| it.file_name().to_string_lossy().starts_with(SET_ASIDE));
    let written = |path: PathBuf| {
        let time = path.join("snap/db").metadata().ok()?.modified().ok()?;
        Some((time, path))
    };
    Some(aside.filter_map(|entry| written(entry.path())).max()?.1)
}

/// Keeps etcd from starting on a host that has no data.
pub fn fence(data_dir: &str) -> Result<()> {
    ensure!(
        !has_data(data_dir),
        "{data_dir} has etcd's data, which a fence would hide"
    );
    let member = member(data_dir);
    if member.is_dir() {
        // An etcd that never got as far as writing its log has left this folder.
        remove(&member)?;
    }
    write_fence(&member)
}

/// Fences a host whose etcd has stopped. Returns the new place of its data, if it had any.
pub(super) fn set_aside(data_dir: &str, label: &str) -> Result<Option<String>> {
    if !has_data(data_dir) {
        fence(data_dir)?;
        return Ok(None);
    }
    let aside = format!("{data_dir}/{SET_ASIDE}{label}");
    write_fence(Path::new(&aside))?;
    exchange(data_dir, Path::new(&aside))?;
    Ok(Some(aside))
}

/// Removes what [`set_aside`] has left under labels that start with `prefix`, except `spared`.
pub(super) fn remove_set_aside(data_dir: &str, prefix: &str, spared: &Path) -> Result<()> {
    let start = format!("{SET_ASIDE}{prefix}");
    for entry in fs::read_dir(data_dir)?.flatten() {
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with(&start)
            && path.is_dir()
            && path != spared
        {
            remove(&path)?;
        }
    }
    Ok(())
}

fn write_fence(path: &Path) -> Result<()> {
    let folder = disk::folder_of(path);
    let create = || {
        fs::create_dir_all(disk::folder_of(folder))?;
        disk::create_private_folder(folder)
    };
    create().with_context(|| format!("cannot create {}", folder.display()))?;
    disk::write_atomic(path, FENCE.as_bytes(), 0o600)
}

fn exchange(data_dir: &str, other: &Path) -> Result<()> {
    let member = member(data_dir);
    renameat_with(CWD, &member, CWD, other, RenameFlags::EXCHANGE)
        .with_context(|| format!("cannot swap {} for {}", member.display(), other.display()))?;
    Ok(File::open(data_dir)?.sync_all()?)
}

fn remove(folder: &Path) -> Result<()> {
    disk::optional(fs::remove_dir_all(folder))
        .map(drop)
        .with_context(|| format!("cannot remove {}", folder.display()))
}

/// A data folder that is being prepared. It is inside the real one, which may be a disk of its own.
pub(super) struct Staged<'a> {
    data_dir: &'a str,
    pub path: String,
}

impl<'a> Staged<'a> {
    pub fn within(data_dir: &'a str) -> Self {
        Self {
            data_dir,
            path: format!("{data_dir}/kubebale-staged"),
        }
    }

    pub fn clear(&self) -> Result<()> {
        remove(Path::new(&self.path))
    }

    /// Removes the folder if `fill` fails, so that it does not take the room of a member that runs.
    pub fn fill_or_clear(&self, fill: impl FnOnce() -> Result<()>) -> Result<()> {
        fill().map_err(|error| match self.clear() {
            Ok(()) => error,
            Err(left) => anyhow!("{error:#}. Also, {left:#}"),
        })
    }

    /// Puts the staged data in the place of the fence.
    pub fn install(&self) -> Result<()> {
        ensure!(has_data(&self.path), "{} has no data", self.path);
        ensure!(is_fenced(self.data_dir), "{} is in use", self.data_dir);
        exchange(self.data_dir, &member(&self.path))?;
        self.clear()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_leaves_no_staged_folder() {
        let host = tempfile::tempdir().unwrap();
        let staged = Staged::within(host.path().to_str().unwrap());
        let write = || Ok(fs::create_dir_all(member(&staged.path))?);
        let failed = staged.fill_or_clear(|| write().and(Err(anyhow!("the disk is full"))));
        assert_eq!(failed.unwrap_err().to_string(), "the disk is full");
        assert!(!Path::new(&staged.path).exists());
        staged.fill_or_clear(write).unwrap();
        assert!(Path::new(&staged.path).exists());
    }

    #[test]
    fn staged_data_takes_the_place_of_a_fence_and_of_nothing_else() {
        let host = tempfile::tempdir().unwrap();
        let data = format!("{}/var/etcd", host.path().display());
        fence(&data).unwrap();
        fence(&data).unwrap();
        assert!(is_fenced(&data) && !has_data(&data));

        let staged = Staged::within(&data);
        assert!(staged.install().is_err());
        fs::create_dir_all(member(&staged.path).join("wal")).unwrap();
        staged.install().unwrap();
        assert!(has_data(&data) && !is_fenced(&data));

        fs::create_dir_all(member(&staged.path).join("wal")).unwrap();
        assert!(staged.install().is_err());
        assert!(fence(&data).is_err());
        assert!(has_data(&data));

        let aside = set_aside(&data, "today").unwrap().unwrap();
        assert!(is_fenced(&data) && Path::new(&aside).join("wal").is_dir());
        assert_eq!(set_aside(&data, "tomorrow").unwrap(), None);
    }
}
