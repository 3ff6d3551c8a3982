//! The cache of fetched files, which are named by their SHA-256. Nothing in it is trusted: each use checks the content.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::gitignore;
use crate::model::is_sha256;
use crate::sys::{disk, sha256_digest, stat_cache};

/// A cache may have no folder, which is an error only once something is needed from it.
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

    /// Keeps the stat cache in this folder, so that a run need not read again the files that have not changed.
    pub fn keep_stat_cache(&self) {
        if let Some(folder) = &self.0 {
            stat_cache::keep_in(folder.join("stat-cache.json"));
        }
    }

    /// Digests come from servers and from the lock, so they are checked before they become paths.
    pub(super) fn path(&self, digest: &str) -> Result<PathBuf> {
        Ok(self.folder()?.join("blobs/sha256").join(hex_of(digest)?))
    }

    /// Stores what may hold a secret, and returns its digest.
    pub fn put_private(&self, bytes: &[u8]) -> Result<String> {
        let digest = sha256_digest(bytes);
        let path = self.path(&digest)?;
        if self.get(&digest).is_ok() {
            return Ok(digest);
        }
        let folder = disk::folder_of(&path);
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        gitignore::ignore_all(disk::folder_of(folder))?;
        disk::write_atomic(&path, bytes, 0o600)?;
        Ok(digest)
    }

    pub fn get(&self, digest: &str) -> Result<PathBuf> {
        let path = self.path(digest)?;
        ensure!(
            path.is_file(),
            "{digest} is not in the cache {}",
            self.folder()?.display()
        );
        let found = stat_cache::sha256_of(&path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(found == hex_of(digest)?, "{} is damaged", path.display());
        Ok(path)
    }
}

pub fn hex_of(digest: &str) -> Result<&str> {
    digest
        .strip_prefix("sha256:")
        .filter(|hex| is_sha256(hex))
        .with_context(|| format!("{digest:?} is not a SHA-256 digest"))
}
