//! A download under way. Its bytes outlast the run, so that the next run can resume it.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags};

use super::Cache;
use crate::model::limits;
use crate::sys::http::Transient;
use crate::sys::{disk, sha256, sha256_digest, sha256_of_file};

pub struct Partial<'a> {
    cache: &'a Cache,
    path: PathBuf,
    /// The file is locked, as two runs may share a cache.
    file: File,
}

impl Cache {
    /// Opens the download that `key` names. A later run that gives the same key resumes it.
    pub fn partial(&self, key: &str) -> Result<Partial<'_>> {
        let folder = self.folder()?.join("partial");
        let blobs = self.folder()?.join("blobs/sha256");
        let path = folder.join(sha256(key));
        let file = fs::create_dir_all(&folder)
            .and_then(|()| fs::create_dir_all(blobs))
            .and_then(|()| open_locked(&path))
            .with_context(|| unwritable(&path))?;
        Ok(Partial {
            cache: self,
            path,
            file,
        })
    }

    /// Stores a small document, and returns its digest.
    pub fn put(&self, bytes: &[u8]) -> Result<String> {
        let digest = sha256_digest(bytes);
        let mut partial = self.partial(&digest)?;
        partial.restart(None)?;
        partial.append(bytes)?;
        partial.keep(&digest)?;
        Ok(digest)
    }
}

impl Partial<'_> {
    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn digest(&self) -> Result<String> {
        Ok(format!("sha256:{}", sha256_of_file(&self.path)?))
    }

    /// Returns the ETag or the date that the server sent with these bytes.
    pub fn validator(&self) -> Option<String> {
        let text = disk::read_text(&self.validator_path(), 1024).ok()?;
        (!text.contains(char::is_control)).then_some(text)
    }

    pub fn restart(&mut self, validator: Option<&str>) -> Result<()> {
        self.file
            .set_len(0)
            .with_context(|| unwritable(&self.path))?;
        let path = self.validator_path();
        match validator {
            Some(validator) => disk::write_atomic(&path, validator.as_bytes(), 0o644)?,
            None => drop(disk::optional(fs::remove_file(&path))?),
        }
        Ok(())
    }

    pub fn append(&mut self, mut body: impl Read) -> Result<()> {
        let mut size = self.size()?;
        let mut buffer = vec![0; 128 << 10];
        loop {
            let length = body.read(&mut buffer).map_err(Transient::new)?;
            if length == 0 {
                return Ok(());
            }
            size += length as u64;
            if size > limits::ARCHIVE_BYTES {
                self.restart(None)?;
                bail!("it is larger than a bundle can be");
            }
            self.file
                .write_all(&buffer[..length])
                .with_context(|| unwritable(&self.path))?;
        }
    }

    /// Moves the finished download to its place in the cache.
    pub fn keep(&mut self, digest: &str) -> Result<()> {
        let target = self.cache.path(digest)?;
        let keep = || -> io::Result<()> {
            self.file.set_permissions(Permissions::from_mode(0o644))?;
            self.file.sync_all()?;
            disk::optional(fs::remove_file(self.validator_path()))?;
            fs::rename(&self.path, &target)?;
            File::open(disk::folder_of(&target))?.sync_all()
        };
        keep().with_context(|| unwritable(&target))
    }

    fn validator_path(&self) -> PathBuf {
        self.path.with_extension("validator")
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        if self.size().is_ok_and(|size| size == 0) && is_at(&self.file, &self.path) {
            drop(fs::remove_file(self.validator_path()));
            drop(fs::remove_file(&self.path));
        }
    }
}

fn open_locked(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    loop {
        let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?);
        file.lock()?;
        // The run that held the lock may have finished the file and moved it.
        if is_at(&file, path) {
            return Ok(file);
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

fn unwritable(path: &Path) -> String {
    format!(
        "cannot write to {}: name another cache with --cache",
        disk::folder_of(path).display()
    )
}
