//! `build --check`: whether a folder holds what a build has just hashed.

use std::path::Path;

use anyhow::{Result, ensure};

use super::listed;
use crate::compile::Observer;
use crate::model::{INDEX, Index, SUMS, limits};
use crate::sys::{disk, stat_cache};

/// Fails unless the folder has each archive that was built. If the build `is_whole`, the index and sums must match too.
pub fn require_same(
    index: &Index,
    folder: &Path,
    is_whole: bool,
    observer: &dyn Observer,
) -> Result<()> {
    let found = Index::read(folder)?;
    // The bases of a full result can be checked without its secret. It has another index and other documents.
    let is_alike = has_secrets(index) || !found.as_ref().is_some_and(has_secrets);
    let is_all = is_whole && is_alike;

    // A comment changes a spec's digest, and nothing that is built.
    let mut index = index.clone();
    let theirs = found.and_then(|found| found.provenance);
    let has_other_inputs = is_all && theirs.is_some() && theirs != index.provenance;
    if has_other_inputs {
        index.provenance = theirs;
    }

    let mut different = Vec::new();
    let documents = index.documents().filter(|_| is_all);
    for listing in index.outputs.values().chain(documents) {
        // A check starts with an empty stat cache, which only spares it a second reading of a linked file.
        let found = stat_cache::sha256_of(&folder.join(&listing.file));
        if !found.is_ok_and(|sha256| sha256 == listing.sha256) {
            different.push(listing.file.clone());
        }
    }
    if is_all {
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
    if has_other_inputs {
        observer.warning("all that is built is the same, but the provenance is not: it names other inputs, as after an edited comment");
    }
    Ok(())
}

pub fn has_secrets(index: &Index) -> bool {
    index.listings().any(|listing| listing.secret)
}
