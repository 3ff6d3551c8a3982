//! The object store: the content of the generations' files, each under its hash.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::node::place::{self, Attributes};
use crate::sys::sha256_of_file;

pub struct ObjectStore {
    pub folder: PathBuf,
}

impl ObjectStore {
    pub fn within(state_folder: &Path) -> Self {
        Self {
            folder: state_folder.join("objects"),
        }
    }

    pub fn path(&self, sha256: &str) -> PathBuf {
        self.folder.join(sha256)
    }

    /// Whether the store has this content. A damaged object counts as absent.
    pub fn holds(&self, sha256: &str) -> bool {
        sha256_of_file(&self.path(sha256)).is_ok_and(|found| found == sha256)
    }

    pub fn keep(&self, sha256: &str, content: &mut dyn Read) -> Result<()> {
        if self.holds(sha256) {
            return Ok(());
        }
        place::place(
            &self.path(sha256),
            content,
            Attributes::roots(0o600),
            sha256,
        )
    }

    pub fn open(&self, sha256: &str) -> Result<File> {
        let path = self.path(sha256);
        File::open(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Removes every other object. One that cannot be removed now is left to the next switch.
    pub fn retain(&self, hashes: impl Iterator<Item = String>) {
        let needed: BTreeSet<PathBuf> = hashes.map(|sha256| self.path(&sha256)).collect();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if !needed.contains(&entry.path()) {
                drop(fs::remove_file(entry.path()));
            }
        }
    }
}
