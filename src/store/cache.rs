//! Files named by their SHA-256. Nothing in it is trusted: each use checks the content.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::model::{is_sha256, limits};
use crate::sys::http::Transient;
use crate::sys::{disk, sha256_of_file};

/// It may have no folder, which matters only once something is needed from it.
pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self(folder)
    }

    pub fn folder(&self) -> Result<&PathBuf> {
        self.0
            .as_ref()
            .context("there is no home folder for the cache: name one with --cache")
    }

    /// Digests come from servers and from the lock, so they are checked before they become paths.
    fn path(&self, digest: &str) -> Result<PathBuf> {
        Ok(self.folder()?.join("blobs/sha256").join(hex_of(digest)?))
    }

    pub fn get(&self, digest: &str) -> Result<PathBuf> {
        let path = self.path(digest)?;
        ensure!(
            path.is_file(),
            "{digest} is not in the cache {}",
            self.folder()?.display()
        );
        let found =
            sha256_of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(found == hex_of(digest)?, "{} is damaged", path.display());
        Ok(path)
    }

    /// Stores all of `body` or nothing, and returns its digest. `expected` is a digest and who gave it.
    pub fn put(&self, body: impl Read, expected: Option<(&str, &str)>) -> Result<String> {
        let folder = self.folder()?.join("blobs/sha256");
        let unwritable = || {
            format!(
                "cannot write to {}: name another cache with --cache",
                folder.display()
            )
        };
        let create = || {
            tempfile::Builder::new()
                .prefix(".partial")
                .tempfile_in(&folder)
        };
        let mut file = fs::create_dir_all(&folder)
            .and_then(|()| create())
            .with_context(unwritable)?;
        let (mut body, mut hash, mut size) = (body, Sha256::new(), 0);
        let mut buffer = vec![0; 128 << 10];
        loop {
            let length = body
                .read(&mut buffer)
                .map_err(|error| Transient(error.to_string()))?;
            if length == 0 {
                break;
            }
            size += length as u64;
            ensure!(
                size <= limits::ARCHIVE_BYTES,
                "it is larger than a bundle can be"
            );
            hash.update(&buffer[..length]);
            file.write_all(&buffer[..length]).with_context(unwritable)?;
        }
        let digest = format!("sha256:{}", hex::encode(hash.finalize()));
        if let Some((expected, witness)) = expected {
            ensure!(
                digest == expected,
                "its bytes have the digest {digest}, which differs from {expected} in {witness}"
            );
        }
        let path = self.path(&digest)?;
        let keep = || -> io::Result<()> {
            file.as_file()
                .set_permissions(Permissions::from_mode(0o644))?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            fs::File::open(disk::folder_of(&path))?.sync_all()
        };
        keep().with_context(unwritable)?;
        Ok(digest)
    }
}

pub fn hex_of(digest: &str) -> Result<&str> {
    digest
        .strip_prefix("sha256:")
        .filter(|hex| is_sha256(hex))
        .with_context(|| format!("{digest:?} is not a SHA-256 digest"))
}
