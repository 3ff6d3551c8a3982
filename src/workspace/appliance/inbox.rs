//! Finds the releases in a folder that people copy things into.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::ledger::Source;
use super::receipt;
use crate::model::{INDEX, SUMS};
use crate::ship;
use crate::sys::{disk, sha256};

/// Hidden files are left out: copying programs and other operating systems make them.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = found.map(|entry| {
        (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        )
    });
    let shown =
        named.filter(|(name, _)| !name.starts_with('.') && !name.ends_with(receipt::ENDING));
    let mut paths = Vec::from_iter(shown.map(|(_, path)| path));
    paths.sort();
    paths
}

/// Returns the path without its number, if the file is one of a delta's parts.
fn whole_of(path: &Path) -> Option<PathBuf> {
    let number = path.extension()?.as_encoded_bytes();
    let is_numbered = number.len() >= 3 && number.iter().all(u8::is_ascii_digit);
    (is_numbered && path.with_extension("001").exists()).then(|| path.with_extension(""))
}

/// Returns the release at a path, with a fingerprint of all its files.
pub fn source(path: &Path) -> Result<Source> {
    let cannot_read = || format!("cannot read {}", path.display());
    let path = match path.file_name() {
        Some(name) => disk::folder_of(path)
            .canonicalize()
            .with_context(cannot_read)?
            .join(name),
        None => path.canonicalize().with_context(cannot_read)?,
    };
    let path = whole_of(&path).unwrap_or(path);
    let mut files = entries(if path.is_dir() {
        &path
    } else {
        disk::folder_of(&path)
    });
    if !path.is_dir() && !path.ends_with(INDEX) {
        files.retain(|file| *file == path || whole_of(file).as_ref() == Some(&path));
    }
    if files.is_empty() {
        path.metadata().with_context(cannot_read)?;
    }
    let stamp = |file: &PathBuf| {
        let found = file.metadata().ok()?;
        // A copy may keep the times of its source, but not that of its own last change.
        let changed = (found.ctime(), found.ctime_nsec());
        Some(format!("{file:?} {} {changed:?}\n", found.len()))
    };
    Ok(Source {
        fingerprint: sha256(String::from_iter(files.iter().filter_map(stamp))),
        path,
    })
}

/// Lists each folder of a result and each delta, in name order. A result's files may also lie directly in the inbox.
pub fn sources(inbox: &Path) -> Vec<Source> {
    let is_release = |path: &PathBuf| {
        [INDEX, SUMS].iter().any(|name| path.join(name).exists())
            || path.ends_with(INDEX)
            || ship::may_be_delta(path)
    };
    let releases = entries(inbox).into_iter().filter(is_release);
    // A file may go while it is being looked at.
    let mut sources = Vec::from_iter(releases.filter_map(|path| source(&path).ok()));
    sources.dedup_by(|one, other| one.path == other.path);
    sources
}
