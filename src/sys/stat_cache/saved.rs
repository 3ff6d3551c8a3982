//! The file in which facts outlast a run. A fact counts only for the stamp that it was saved with, so a copy of this
//! file says nothing about any file on another machine.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::stamp::Stamp;
use crate::sys::disk;
use crate::sys::scratch::Scratch;

const MAX_BYTES: u64 = 16 << 20;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct SavedFile {
    /// The path at which the file was last seen.
    pub path: PathBuf,
    pub stamp: Stamp,
    pub facts: BTreeMap<String, String>,
}

/// Returns no facts if the file is damaged, or if another user could have written it.
pub fn read(path: &Path) -> Vec<SavedFile> {
    let read = || {
        let file = disk::open(path).ok()?;
        let found = file.metadata().ok()?;
        if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o022 != 0 {
            return None;
        }
        let bytes = disk::read_limited(file, MAX_BYTES).ok()?;
        let (version, sha256, files): (String, String, String) =
            serde_json::from_slice(&bytes).ok()?;
        let is_sound = version == crate::VERSION && sha256 == crate::sys::sha256(&files);
        serde_json::from_str(&files).ok().filter(|_| is_sound)
    };
    read().unwrap_or_default()
}

/// The file is not synced, since the hash in it reveals a write that a power cut has torn.
pub fn write(path: &Path, files: &[SavedFile]) -> io::Result<()> {
    const STAGED: &str = "file";
    let files = serde_json::to_string(files)?;
    let bytes = serde_json::to_vec(&(crate::VERSION, crate::sys::sha256(&files), files))?;
    std::fs::create_dir_all(disk::folder_of(path))?;
    let scratch = Scratch::beside(path)?;
    scratch.create(STAGED)?.write_all(&bytes)?;
    scratch.publish(STAGED, path)
}
