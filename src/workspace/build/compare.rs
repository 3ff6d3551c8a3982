//! `build --check`: whether a folder holds what a build has just hashed.

use std::path::Path;

use anyhow::{Result, ensure};

use super::{has_secrets, listed};
use crate::model::{INDEX, Index, SUMS, limits};
use crate::sys::{disk, sha256_of_file};

/// A build that `is_whole` must also have the same index and sums.
pub fn require_same(index: &Index, folder: &Path, is_whole: bool) -> Result<()> {
    // The bases of a full result can be checked without its secret. It has another index, and no SBOM.
    let is_alike = has_secrets(index) || !Index::read(folder)?.as_ref().is_some_and(has_secrets);
    let sbom = index.sbom.as_ref().filter(|_| is_alike);

    let mut different = Vec::new();
    for listing in index.outputs.values().chain(sbom) {
        let found = sha256_of_file(&folder.join(&listing.file));
        if !found.is_ok_and(|sha256| sha256 == listing.sha256) {
            different.push(listing.file.clone());
        }
    }
    if is_whole && is_alike {
        let sums = index.sums()?.into_bytes();
        for (name, expected) in [(INDEX, index.to_bytes()?), (SUMS, sums)] {
            let found = disk::read(&folder.join(name), limits::FILE_BYTES);
            if !found.is_ok_and(|bytes| bytes == expected) {
                different.push(name.to_owned());
            }
        }
    }
    ensure!(
        different.is_empty(),
        "{} is not what this spec builds. Missing or different: {}",
        folder.display(),
        listed(&different)
    );
    Ok(())
}
