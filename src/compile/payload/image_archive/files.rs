//! Finds the files inside an image archive, and reads its JSON documents.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use crate::compile::payload::integrity::{Expected, hash_in_name};
use crate::model::{Part, limits};
use crate::sys::disk;

/// Finds a file of an archive or of the cache, by the path that it has in an archive.
pub type Lookup<'a> = dyn Fn(&str) -> Option<Part> + 'a;

pub fn list_files(path: &Path, length: u64) -> Result<BTreeMap<String, Part>> {
    let (mut files, mut links) = (BTreeMap::new(), Vec::new());
    for entry in tar::Archive::new(File::open(path)?)
        .entries_with_seek()?
        .take(limits::ARCHIVE_ENTRIES)
    {
        // The library's message would quote the file's bytes.
        let entry = entry.ok().context("it is not a whole tar archive")?;
        let (name, offset, size) = (
            normalize(&entry.path()?),
            entry.raw_file_position(),
            entry.size(),
        );
        ensure!(offset.saturating_add(size) <= length, "it is cut short");
        match (entry.header().entry_type(), entry.link_name()?) {
            // `docker save` links the layers that images share.
            (tar::EntryType::Symlink, Some(target)) => {
                links.push((normalize(&Path::new(&name).with_file_name(&*target)), name))
            }
            (tar::EntryType::Link, Some(target)) => links.push((normalize(&target), name)),
            (tar::EntryType::Regular, _) => drop(files.insert(
                name,
                Part::File {
                    path: path.to_owned(),
                    offset,
                    size,
                },
            )),
            _ => {}
        }
    }
    let linked: Vec<_> = links
        .into_iter()
        .filter_map(|(target, name)| Some((name, files.get(&target)?.clone())))
        .collect();
    files.extend(linked);
    Ok(files)
}

pub fn normalize(path: &Path) -> String {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_string_lossy()),
            Component::ParentDir => drop(parts.pop()),
            _ => {}
        }
    }
    parts.join("/")
}

pub fn read_json(lookup: &Lookup<'_>, name: &str) -> Result<Json> {
    let part = lookup(name).with_context(|| format!("it lacks {name}"))?;
    let bytes = disk::read_limited(part.open()?, 4 << 20)?;
    if let Some(hash) = hash_in_name(name) {
        ensure!(
            Expected::Stored(hash.to_owned()).is_met_by(&part)?,
            "its {name} is damaged: it does not match its digest"
        );
    }
    serde_json::from_slice(&bytes).with_context(|| format!("its {name} is damaged"))
}

/// Returns the path of the blob that a descriptor names, if it has a digest.
pub fn blob(descriptor: &Json) -> Option<String> {
    descriptor["digest"].as_str().map(blob_path)
}

pub fn blob_path(digest: &str) -> String {
    format!("blobs/{}", digest.replacen(':', "/", 1))
}
