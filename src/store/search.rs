//! Finds the specs in a folder of spec folders.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Lock, Project};
use crate::model::limits;
use crate::sys::disk;

const MAX_DEPTH: usize = 12;

/// Lists each `cluster.toml` below `top`, and each other spec that has its lock, in name order. Hidden folders and
/// `skipped` are left out. A link is followed only if it leads to a spec's folder that no other path reaches.
pub fn find_specs(top: &Path, skipped: Option<&Path>) -> Result<Vec<Project>> {
    let mut seen = BTreeSet::from_iter(skipped.and_then(|path| path.canonicalize().ok()));
    let mut specs = BTreeSet::new();
    let mut links = BTreeSet::new();
    let mut folders = vec![(top.to_owned(), 0)];
    while let Some((folder, depth)) = folders
        .pop()
        .or_else(|| Some((links.pop_first()?, MAX_DEPTH)))
    {
        let unreadable = || format!("cannot read {}", folder.display());
        if !seen.insert(folder.canonicalize().with_context(unreadable)?) && depth > 0 {
            continue;
        }
        for entry in fs::read_dir(&folder).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let path: PathBuf = entry.path();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if entry.file_type().with_context(unreadable)?.is_dir() {
                folders.extend((depth < MAX_DEPTH).then_some((path, depth + 1)));
            } else if path.join("cluster.toml").is_file() {
                links.extend((depth < MAX_DEPTH).then_some(path));
            } else if is_spec(&path) {
                specs.insert(path);
            }
        }
    }
    Ok(specs.iter().map(|spec| Project::at(spec)).collect())
}

/// The lock's content is checked, since other tools keep a .lock beside a .toml too.
fn is_spec(path: &Path) -> bool {
    let has_lock = || {
        let text = disk::read_text(&path.with_extension("lock"), limits::FILE_BYTES);
        text.is_ok_and(|text| Lock::is_lock_text(&text))
    };
    let ending = path.extension().unwrap_or_default();
    path.ends_with("cluster.toml") || (ending.eq_ignore_ascii_case("toml") && has_lock())
}
