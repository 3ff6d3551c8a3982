//! The public archives that one run has made so far, for every output folder that needs one of them.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;

use super::archive::Archive;
use crate::sys::memo::Memo;

/// The key is the archive's identity.
#[derive(Default)]
pub struct SharedArchives(pub(super) Memo<String, Shared>);

#[derive(Clone)]
pub(super) struct Shared {
    pub sha256: String,
    pub size: u64,
    /// The paths where the archive lies or will lie. Another command may change any of them, so each use checks the hash.
    pub paths: Vec<PathBuf>,
}

impl SharedArchives {
    /// Works out the SHA-256 and the size of an archive without writing it anywhere.
    pub fn hash(
        &self,
        archive: &Archive,
        progress: &dyn Fn() -> ProgressBar,
    ) -> Result<(String, u64)> {
        if archive.is_secret() {
            return archive.write(io::sink(), &progress());
        }
        let shared = self.0.get_or_try(archive.identity(), || {
            let (sha256, size) = archive.write(io::sink(), &progress())?;
            anyhow::Ok(Shared {
                sha256,
                size,
                paths: Vec::new(),
            })
        })?;
        Ok((shared.sha256, shared.size))
    }
}
