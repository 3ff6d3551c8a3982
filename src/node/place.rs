//! Writes files on a node. Each is whole or absent after a kill or a power cut, whatever the umask.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink,
};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags};

use crate::sys::{Hashing, disk, interrupt, sha256_of_file};

/// A file has this name while it is written. It is fixed, so that the next run finds what a kill left, and hidden, so
/// that the kubelet ignores it.
pub const PARTIAL: &str = ".kubebale-partial";

#[derive(Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

impl Attributes {
    pub fn roots(mode: u32) -> Self {
        Self {
            mode,
            user: 0,
            group: 0,
        }
    }

    fn of(found: &fs::Metadata) -> Self {
        Self {
            mode: found.mode() & 0o7777,
            user: found.uid(),
            group: found.gid(),
        }
    }
}

/// Only root may change a file's owner, and under --root anyone may install.
fn may_chown() -> bool {
    rustix::process::geteuid().is_root()
}

/// Makes a folder and its missing parents. None of those that exist is changed.
pub fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = disk::folder_of(folder);
    make_folder(parent, 0o755)?;
    // The rename comes last, so that even after a kill the folder never has the wrong mode.
    let partial = parent.join(PARTIAL);
    clear_partial(parent)?;
    DirBuilder::new().mode(0o700).create(&partial)?;
    fs::set_permissions(&partial, Permissions::from_mode(mode))?;
    fs::rename(&partial, folder)?;
    sync_folder(parent)
}

pub fn clear_partial(folder: &Path) -> io::Result<()> {
    let partial = folder.join(PARTIAL);
    match partial.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir(partial),
        Ok(_) => fs::remove_file(partial),
        Err(_) => Ok(()),
    }
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Has `fill` write beside `path`, and renames the result.
fn replace(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = disk::folder_of(path);
    let partial = folder.join(PARTIAL);
    let write = || -> Result<()> {
        make_folder(folder, 0o755)?;
        clear_partial(folder)?;
        fill(&partial)?;
        Ok(fs::rename(&partial, path)?)
    };
    // The partial file may hold a key, so a signal must not leave it.
    let written = interrupt::deferred(|| write().inspect_err(|_| drop(clear_partial(folder))));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Works like [`place`], but a power cut may still bring back the previous file.
pub fn place_unsynced(
    path: &Path,
    content: &mut dyn Read,
    attributes: Attributes,
    sha256: &str,
) -> Result<()> {
    replace(path, |partial| {
        let file = create_private(partial)?;
        let mut hashing = Hashing::new(&file);
        io::copy(
            &mut io::BufReader::with_capacity(128 << 10, content),
            &mut hashing,
        )?;
        ensure!(hashing.finish().0 == sha256, "its source has changed");
        finish(&file, attributes)
    })
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600).open(path)
}

fn finish(file: &File, attributes: Attributes) -> Result<()> {
    if may_chown() {
        fchown(file, Some(attributes.user), Some(attributes.group))?;
    }
    file.set_permissions(Permissions::from_mode(attributes.mode))?;
    Ok(file.sync_all()?)
}

/// Puts `content` at `path`, only if it has the hash that is expected.
pub fn place(
    path: &Path,
    content: &mut dyn Read,
    attributes: Attributes,
    sha256: &str,
) -> Result<()> {
    place_unsynced(path, content, attributes, sha256)?;
    sync_parent(path)
}

/// Opens a file on the folder's disk that is deleted when it is closed, unless it has been given a [`name`].
pub fn nameless(folder: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Links a [`nameless`] file into its folder. The file must have been synced.
pub fn name(file: &File, path: &Path) -> Result<()> {
    let open = format!("/proc/self/fd/{}", file.as_raw_fd());
    replace(path, |partial| {
        rustix::fs::linkat(CWD, open, CWD, partial, AtFlags::SYMLINK_FOLLOW)?;
        // This makes the new link count durable.
        Ok(file.sync_all()?)
    })?;
    sync_parent(path)
}

/// Makes a hard link, and sets the attributes that both names share.
pub fn link(from: &Path, to: &Path, attributes: Attributes) -> Result<()> {
    replace(to, |partial| {
        fs::hard_link(from, partial)?;
        finish(&File::open(partial)?, attributes)
    })?;
    // A rename does nothing if both names are links to one file.
    clear_partial(disk::folder_of(to))?;
    sync_parent(to)
}

pub fn text(path: &Path, text: &str, mode: u32) -> Result<()> {
    let sha256 = crate::sys::sha256(text);
    place(path, &mut text.as_bytes(), Attributes::roots(mode), &sha256)
}

/// Copies a program, and makes root its owner.
pub fn program(from: &Path, to: &Path, mode: u32) -> Result<()> {
    let sha256 = sha256_of_file(from)?;
    place(to, &mut File::open(from)?, Attributes::roots(mode), &sha256)
}

fn sync_parent(path: &Path) -> Result<()> {
    sync_folder(disk::folder_of(path)).with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a link or a plain file, with its owner and mode.
pub fn duplicate(from: &Path, to: &Path) -> Result<()> {
    let found = from
        .symlink_metadata()
        .with_context(|| format!("cannot read {}", from.display()))?;
    if !found.is_symlink() {
        return place(
            to,
            &mut File::open(from)?,
            Attributes::of(&found),
            &sha256_of_file(from)?,
        );
    }
    replace(to, |partial| {
        symlink(fs::read_link(from)?, partial)?;
        if may_chown() {
            lchown(partial, Some(found.uid()), Some(found.gid()))?;
        }
        Ok(())
    })?;
    sync_parent(to)
}

/// Swaps a file with a copy of itself. Whoever watches the folder sees it leave and come back, yet it is never absent.
pub fn retrigger(path: &Path) -> Result<()> {
    let folder = disk::folder_of(path);
    let partial = folder.join(PARTIAL);
    let swap = || -> Result<()> {
        let found = path.symlink_metadata()?;
        ensure!(found.is_file(), "it is not a plain file");
        clear_partial(folder)?;
        let mut copy = create_private(&partial)?;
        io::copy(&mut File::open(path)?, &mut copy)?;
        finish(&copy, Attributes::of(&found))?;
        // In this order, the last event is the file's return.
        rustix::fs::renameat_with(CWD, path, CWD, &partial, RenameFlags::EXCHANGE)?;
        Ok(())
    };
    interrupt::deferred(|| {
        let swapped = swap();
        clear_partial(folder)?;
        swapped
    })
}

/// Removes a file, a link or an empty folder.
pub fn remove(path: &Path) -> Result<()> {
    let remove = || -> io::Result<()> {
        match disk::optional(path.symlink_metadata())? {
            None => return Ok(()),
            Some(found) if found.is_dir() => fs::remove_dir(path)?,
            Some(_) => fs::remove_file(path)?,
        }
        sync_folder(disk::folder_of(path))
    };
    remove().with_context(|| format!("cannot remove {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::mem::MaybeUninit;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

    use super::*;

    #[test]
    fn a_file_that_is_retriggered_leaves_and_returns_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("pod.yaml");
        text(&path, "kind: Pod\n", 0o640).unwrap();
        let watch = inotify::init(CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&watch, folder.path(), WatchFlags::MOVE | WatchFlags::DELETE).unwrap();

        retrigger(&path).unwrap();

        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut reader = Reader::new(&watch, &mut buffer);
        let mut events = Vec::new();
        while let Ok(event) = reader.next() {
            if event.file_name() == Some(c"pod.yaml") {
                events.push(event.events());
            }
        }
        assert_eq!(events, [ReadFlags::MOVED_FROM, ReadFlags::MOVED_TO]);
        assert_eq!(fs::read_to_string(&path).unwrap(), "kind: Pod\n");
        assert_eq!(path.metadata().unwrap().mode() & 0o7777, 0o640);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
