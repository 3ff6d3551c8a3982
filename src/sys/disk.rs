//! Bounded reads, atomic writes and folder locks.

use std::borrow::Cow;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use rustix::fs::{Mode, OFlags};

pub use super::paths::{folder_of, optional};
use super::scratch::Scratch;

const STAGED: &str = "file";

/// Reads all of `reader`, unless it holds more than `limit` bytes.
pub fn read_limited(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} KiB",
            limit >> 10
        )));
    }
    Ok(bytes)
}

/// Refuses a pipe or a device, which might never open or never end.
pub fn open(path: &Path) -> io::Result<File> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_file() || kind.is_dir() {
        return File::open(path);
    }
    Err(io::Error::other(
        "it is a pipe, socket or device, and not a plain file",
    ))
}

/// Opens a file that is read only once, so it may also be a pipe from the shell, as in `<(command)`.
pub fn open_once(path: &Path) -> io::Result<File> {
    let handed_over = ["/dev/fd", "/proc/self/fd", "/dev/stdin", "/dev/null"];
    if handed_over.iter().any(|place| path.starts_with(place)) {
        File::open(path)
    } else {
        open(path)
    }
}

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_limited(open_once(path)?, limit)
}

/// Reads a key, which may come through a named pipe so that it stays off the disk.
pub fn read_piped(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.file_type().is_fifo() {
        return read(path, limit);
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let pipe = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    rustix::fs::fcntl_setfl(&pipe, OFlags::empty())?;
    // A read waits for a writer that has the pipe open. One that has not gets two seconds.
    for _ in 0..100 {
        let bytes = read_limited(&pipe, limit)?;
        if !bytes.is_empty() {
            return Ok(bytes);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Err(io::Error::other("it is a pipe that nothing writes to"))
}

pub fn read_piped_text(path: &Path, limit: u64) -> io::Result<String> {
    text(&read_piped(path, limit)?)
}

/// Converts a text to LF if all its lines end in CRLF, as git's `core.autocrlf` checks it out.
pub fn without_crlf(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    let is_line = |line: &str| {
        !line.contains(|letter: char| letter.is_ascii_control() && !"\t\x0c\x1b".contains(letter))
    };
    (text.contains("\r\n") && text.split("\r\n").all(is_line)).then(|| text.replace("\r\n", "\n"))
}

/// Drops UTF-8's byte order mark. A file that one tool after another has saved may have several.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    let mut rest = bytes;
    while let Some((_, length)) = Encoding::for_bom(rest).filter(|(found, _)| *found == UTF_8) {
        rest = &rest[length..];
    }
    rest
}

/// Decodes a text whose lines count one by one, so that a comment in another encoding does no harm.
pub fn lossy_text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(without_bom(bytes))
}

/// Decodes UTF-8 as editors save it: the byte order mark is dropped, and CRLF becomes LF.
pub fn text(bytes: &[u8]) -> io::Result<String> {
    let text = str::from_utf8(without_bom(bytes))
        .map_err(|_| io::Error::other("it is not UTF-8 text: save it as UTF-8"))?;
    Ok(text.replace("\r\n", "\n"))
}

pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    text(&read(path, limit)?)
}

/// Creates a folder and its missing parents, which only their owner may enter.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Fails unless a user other than root could write `bytes` more into `folder`, which need not exist yet.
pub fn require_room(folder: &Path, bytes: u64) -> Result<()> {
    const MB: u64 = 1_000_000;
    let existing = folder.ancestors().find(|path| path.exists());
    let disk = rustix::fs::statvfs(existing.unwrap_or(Path::new(".")))
        .with_context(|| format!("cannot read the free space of {}", folder.display()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    ensure!(
        free >= bytes,
        "{} has {} MB free, and {} MB are needed: make room on its disk",
        folder.display(),
        free / MB,
        bytes.div_ceil(MB)
    );
    Ok(())
}

/// Replaces `path` whole or not at all, even across a power cut.
pub fn write_atomic(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        // A link stays a link: its target is what gets replaced.
        let path = optional(fs::canonicalize(path))?.unwrap_or_else(|| path.to_owned());
        stage(&path, bytes, mode)?.publish(STAGED, &path)?;
        File::open(folder_of(&path))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes like [`write_atomic`], but fails if the file exists.
pub fn write_new(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    stage(path, bytes, mode)?.publish_new(STAGED, path)?;
    File::open(folder_of(path))?.sync_all()
}

fn stage(path: &Path, bytes: &[u8], mode: u32) -> io::Result<Scratch> {
    let scratch = Scratch::beside(path)?;
    let mut file = scratch.create(STAGED)?;
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()?;
    Ok(scratch)
}

/// Locks a file that [`write_atomic`] replaces, until the result is dropped. Returns `None` if there is no file.
pub fn hold(path: &Path) -> io::Result<Option<File>> {
    use std::os::unix::fs::MetadataExt;
    while path.is_file() {
        let file = File::open(path)?;
        file.lock()?;
        // Whoever held it before may have put another file in its place.
        if file.metadata()?.ino() == fs::metadata(path)?.ino() {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// Keeps other kubebale commands out of a folder until it is dropped.
pub struct FolderLock(File);

impl FolderLock {
    pub fn wait_for(folder: &Path) -> Result<Self> {
        let lock = || -> io::Result<File> {
            let file = open(folder)?;
            file.lock()?;
            Ok(file)
        };
        lock()
            .map(Self)
            .with_context(|| format!("cannot lock {}", folder.display()))
    }

    /// Returns `None` while another command has the lock.
    pub fn if_free(folder: &Path) -> Result<Option<Self>> {
        let lock = || -> io::Result<Option<Self>> {
            let file = open(folder)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(Self(file))),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(fs::TryLockError::Error(error)) => Err(error),
            }
        };
        lock().with_context(|| format!("cannot lock {}", folder.display()))
    }

    /// Whether this is the lock of `folder`, in which case a second lock on it would wait for ever.
    pub fn covers(&self, folder: &Path) -> bool {
        use std::os::unix::fs::MetadataExt;
        let identity = |metadata: io::Result<fs::Metadata>| {
            metadata.ok().map(|found| (found.dev(), found.ino()))
        };
        identity(self.0.metadata()) == identity(fs::metadata(folder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_measured_at_the_nearest_folder_that_exists() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("not/yet");
        require_room(&folder, 1).unwrap();
        require_room(Path::new("not/yet"), 1).unwrap();
        let error = require_room(&folder, u64::MAX).unwrap_err().to_string();
        assert!(error.contains("not/yet has "), "{error}");
        assert!(error.contains("18446744073710 MB are needed"), "{error}");
        assert!(!folder.exists());
    }
}
