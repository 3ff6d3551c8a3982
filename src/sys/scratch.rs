//! The one place for a temporary file that has a name, since any of them may hold a secret.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::{interrupt, paths};

const SUFFIX: &str = ".partial.secret";
const RANDOM_LETTERS: usize = 6;
const GITIGNORE: &str = ".gitignore";

/// A folder that only its owner can enter and that git ignores. It goes when it is dropped, or when a signal ends
/// the process. After SIGKILL or a power cut, the next one that is made beside it removes it.
pub struct Scratch {
    path: PathBuf,
    /// Its lock tells other runs that the folder is in use.
    _lock: File,
}

impl Scratch {
    pub fn within(folder: &Path) -> io::Result<Self> {
        remove_abandoned(folder);
        let scratch = interrupt::deferred(|| {
            loop {
                // Another run may take a new folder for abandoned before it is locked.
                if let Some(scratch) = Self::try_within(folder)? {
                    return io::Result::Ok(scratch);
                }
            }
        })?;
        fs::write(scratch.path.join(GITIGNORE), "*\n")?;
        Ok(scratch)
    }

    /// Makes the folder on the file system of `path`, so that a rename can put a file there.
    pub fn beside(path: &Path) -> io::Result<Self> {
        Self::within(paths::folder_of(path))
    }

    pub fn temporary() -> io::Result<Self> {
        Self::within(&std::env::temp_dir())
    }

    fn try_within(folder: &Path) -> io::Result<Option<Self>> {
        let made = tempfile::Builder::new()
            .prefix(".")
            .rand_bytes(RANDOM_LETTERS)
            .suffix(SUFFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(folder)?;
        let Some(lock) = paths::optional(File::open(made.path()))? else {
            return Ok(None);
        };
        // Where the file system has no locks, no other run gets one either.
        let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        if is_taken || !made.path().exists() {
            return Ok(None);
        }
        let path = made.keep();
        interrupt::remove_on_signal(&path, remove);
        Ok(Some(Self { path, _lock: lock }))
    }

    /// Whatever makes folders below this path must do so in [`interrupt::deferred`], or it may make this one anew.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates a file with the mode 0600.
    pub fn create(&self, name: &str) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        options.open(self.path.join(name))
    }

    /// Moves an entry out, over whatever is at `to`.
    pub fn publish(&self, name: &str, to: &Path) -> io::Result<()> {
        interrupt::deferred(|| fs::rename(self.path.join(name), to))
    }

    /// Moves a file out like [`Self::publish`], but fails if `to` exists.
    pub fn publish_new(&self, name: &str, to: &Path) -> io::Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        let from = self.path.join(name);
        interrupt::deferred(|| {
            // NFS lacks this kind of rename, and FAT lacks links.
            let moved = renameat_with(CWD, &from, CWD, to, RenameFlags::NOREPLACE);
            match moved.or_else(|_| fs::hard_link(&from, to)) {
                Err(_) if to.symlink_metadata().is_err() => fs::rename(&from, to),
                outcome => outcome,
            }
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        interrupt::deferred(|| {
            remove(&self.path);
            interrupt::forget(&self.path);
        });
    }
}

/// The `.gitignore` goes last. What cannot be removed now is left to the next run.
fn remove(path: &Path) {
    /// Removal is repeated, since another thread may still add a file.
    const TRIES: usize = 100;
    let remove_any = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    for _ in 0..TRIES {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let mut content = entries.filter(|entry| entry.file_name() != GITIGNORE);
        let removed = content.try_for_each(|entry| remove_any(&entry.path()));
        match removed.and_then(|()| remove_any(path)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            _ => return,
        }
    }
}

/// Removes what killed runs of this user have left in a folder.
pub fn remove_abandoned(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_str().is_some_and(is_scratch)) {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(found) = rustix::fs::open(entry.path(), flags, Mode::empty()).map(File::from) else {
            continue;
        };
        let user = rustix::process::geteuid().as_raw();
        if found.metadata().is_ok_and(|found| found.uid() == user) && found.try_lock().is_ok() {
            remove(&entry.path());
        }
    }
}

/// Earlier releases built in `.kubebale-staging`.
fn is_scratch(name: &str) -> bool {
    let random = name
        .strip_prefix('.')
        .and_then(|rest| rest.strip_suffix(SUFFIX));
    random.is_some_and(|random| random.len() == RANDOM_LETTERS) || name == ".kubebale-staging"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_run_holds_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let in_use = Scratch::within(folder.path()).unwrap();
        let [abandoned, users_file] =
            [".aaaaaa.partial.secret", "my.partial.secret"].map(|name| folder.path().join(name));
        fs::create_dir_all(abandoned.join("tree")).unwrap();
        fs::write(&users_file, "").unwrap();
        remove_abandoned(folder.path());
        assert!(in_use.path().exists() && users_file.exists() && !abandoned.exists());
    }

    #[test]
    fn a_new_file_replaces_none_that_has_appeared_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        let out = folder.path().join("out");
        let scratch = Scratch::beside(&out).unwrap();
        scratch.create("new").unwrap();
        fs::write(&out, "theirs").unwrap();
        scratch.publish_new("new", &out).unwrap_err();
        assert_eq!(fs::read(&out).unwrap(), b"theirs");
    }
}
