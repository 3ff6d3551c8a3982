//! `delta`: writes the changes between two results to one small file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::parts::{self, WriteOptions};
use super::pieces;
use super::recipe::{self, Planner, Recipe, Wanted};
use crate::bundle::result::{ResultFile, ResultFolder};
use crate::model::INDEX;
use crate::pki::seal::Recipient;
use crate::sys::{disk, sha256_of_file};

pub struct DeltaOptions {
    pub old: PathBuf,
    pub new: PathBuf,
    pub out: PathBuf,
    pub split: Option<u64>,
    pub recipients: Vec<Recipient>,
    pub replaces_sealed: bool,
}

#[derive(Serialize)]
pub struct DeltaWritten {
    pub files: Vec<String>,
    pub size: u64,
    /// Whether the delta holds keys that are not sealed.
    pub secret: bool,
    pub changed: Vec<String>,
}

/// The JSON header of a delta, which says how to make the new result.
#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    /// The SHA-256 of the old result's index. Earlier releases wrote none.
    #[serde(default)]
    pub from: Option<String>,
    /// The old result's archives, whose unpacked bytes the recipes copy from.
    pub sources: Vec<String>,
    /// The old result's files that the new one has too.
    pub kept: Vec<String>,
    pub made: BTreeMap<String, Made>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Made {
    pub secret: bool,
    #[serde(flatten)]
    pub recipe: Recipe,
}

pub fn delta(options: &DeltaOptions) -> Result<DeltaWritten> {
    let old = ResultFolder::open(&options.old)?;
    let new = ResultFolder::open(&options.new)?;
    let out = &options.out;
    let cannot_write = || format!("cannot write {}", out.display());
    let content = tempfile::tempfile_in(disk::folder_of(out)).with_context(cannot_write)?;

    let listed = old.files.iter().filter(|file| file.is_listed);
    let old_files: BTreeSet<(&str, &str)> =
        listed.map(|file| (&*file.name, &*file.sha256)).collect();
    let (kept, changed): (Vec<&ResultFile>, Vec<_>) = new
        .files
        .iter()
        .partition(|file| old_files.contains(&(&*file.name, &*file.sha256)));
    let kept: Vec<String> = kept.into_iter().map(|file| file.name.clone()).collect();

    let mut planner = Planner::default();
    let public = changed.iter().filter(|it| it.is_archive() && !it.is_secret);
    let new_public_bytes = public.map(|file| size_in(&new, file)).sum();
    let sources = add_sources(&old, &kept, new_public_bytes, &mut planner)?;
    let mut made = BTreeMap::new();
    for file in &changed {
        let path = new.path.join(&file.name);
        let wanted = if file.is_archive() {
            Wanted::archive(&path, &file.sha256)
        } else {
            Wanted::whole(&path, &file.sha256)
        };
        let recipe =
            planner.plan(wanted.with_context(|| format!("cannot use {}", path.display()))?);
        made.insert(
            file.name.clone(),
            Made {
                secret: file.is_secret,
                recipe,
            },
        );
    }
    let sources = recipe::drop_unused(sources, made.values_mut().map(|made| &mut made.recipe));
    planner
        .write(
            &Contents {
                from: Some(sha256_of_file(&old.path.join(INDEX))?),
                sources,
                kept,
                made,
            },
            &content,
        )
        .with_context(cannot_write)?;

    let has_secrets = changed.iter().any(|file| file.is_secret);
    let write_options = WriteOptions {
        split: options.split,
        recipients: &options.recipients,
        is_secret: has_secrets,
        replaces_sealed: options.replaces_sealed,
    };
    let files = parts::write(&content, out, &write_options).with_context(cannot_write)?;
    let secret = has_secrets && options.recipients.is_empty();
    let mut size = 0;
    for file in &files {
        size += file.metadata()?.len();
    }
    Ok(DeltaWritten {
        files: files
            .iter()
            .map(|file| file.display().to_string())
            .collect(),
        size,
        secret,
        changed: changed.iter().map(|file| file.name.clone()).collect(),
    })
}

/// Adds the old archives that the recipes may copy from: those that are replaced, and the unchanged public ones that
/// are worth reading.
fn add_sources(
    old: &ResultFolder,
    kept: &[String],
    new_public_bytes: u64,
    planner: &mut Planner,
) -> Result<Vec<String>> {
    let is_useful = |file: &&ResultFile| match kept.binary_search(&file.name) {
        Ok(_) => !file.is_secret && is_worth_reading(size_in(old, file), new_public_bytes),
        Err(_) => file.is_secret || new_public_bytes > 0,
    };
    let mut sources = Vec::new();
    for file in old
        .files
        .iter()
        .filter(|file| file.is_archive())
        .filter(is_useful)
    {
        let path = old.path.join(&file.name);
        let read = || {
            ensure!(
                sha256_of_file(&path)? == file.sha256,
                "it has another hash than its result lists: copy or build it again"
            );
            Ok(pieces::of(&mut recipe::unpacked(&path)?, pieces::ARCHIVE)?)
        };
        planner.add_source(&read().with_context(|| format!("cannot use {}", path.display()))?);
        sources.push(file.name.clone());
    }
    Ok(sources)
}

/// Returns a file's size, or 0 if it cannot be read. The code that reads the file reports that error.
fn size_in(result: &ResultFolder, file: &ResultFile) -> u64 {
    let found = result.path.join(&file.name).metadata();
    found.map_or(0, |found| found.len())
}

/// An unchanged archive may hold a layer that a new one has too. But both sides must unpack all of it, and that saves
/// at most the new archives' size.
fn is_worth_reading(size: u64, new_public_bytes: u64) -> bool {
    const MOST_READ_PER_BYTE_SAVED: u64 = 32;
    const READ_IN_A_MOMENT: u64 = 8 << 20;
    let most = new_public_bytes.saturating_mul(MOST_READ_PER_BYTE_SAVED);
    new_public_bytes > 0 && size <= most.max(READ_IN_A_MOMENT)
}
