//! What the disk holds wherever a switch could act. This is all that the plan learns about the node.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::sides::{Sides, parents};
use crate::model::{ManifestEntry, layout};
use crate::node::place::PARTIAL;
use crate::node::root::{Found, Location, Root};
use crate::node::state::State;

/// Every file in these folders acts on the cluster, or is a key. So a file that `tar` has left there must not stay,
/// even if a later archive has overwritten the manifest that listed it.
const SWEPT: [&str; 5] = [
    layout::MANIFESTS,
    layout::BOOTSTRAP,
    layout::PKI,
    "/etc/kubebale/node-labels",
    "/etc/containerd/kubebale",
];

/// A folder with more in it than this is not one that a generation made.
const MOST_ENTRIES: usize = crate::model::limits::ARCHIVE_ENTRIES;

#[derive(Default)]
pub struct Survey {
    /// The location of every path that a generation lists.
    pub locations: BTreeMap<String, Location>,
    /// What lies at those locations, at their parents, at the originals' places, and within any that is a folder.
    pub found: BTreeMap<Location, Found>,
    /// The host's own files that were saved, by the place that they go back to.
    pub originals: BTreeMap<Location, Original>,
    /// Files in the swept folders that still have the archives' date.
    pub unpacked: BTreeSet<Location>,
    /// The hashes of the wanted files that the node lacks and has a copy of.
    pub kept: BTreeSet<String>,
    /// The folders that hold the node's own data.
    pub data: BTreeSet<Location>,
}

pub struct Original {
    /// The path as the state records it.
    pub path: String,
    pub copy: PathBuf,
    pub found: Found,
}

impl Survey {
    pub fn take(root: &Root, state: &State, sides: &Sides) -> Result<Self> {
        let mut survey = Self::default();
        survey.locate(root, sides)?;
        for (path, copy) in state.originals() {
            let found =
                Found::at(&copy).with_context(|| format!("cannot read {}", copy.display()))?;
            let original = Original {
                path: path.clone(),
                copy,
                found,
            };
            survey.originals.insert(root.locate(path)?, original);
        }
        let places: Vec<Location> = survey
            .locations
            .values()
            .chain(survey.originals.keys())
            .cloned()
            .collect();
        for location in &places {
            for parent in parents(location) {
                survey.look(root, parent)?;
            }
            survey.look_within(root, location)?;
        }
        survey.sweep(root)?;

        let is_lacking =
            |file: &&ManifestEntry| survey.at_path(&file.path).sha256() != Some(&file.sha256);
        let lacking = sides
            .wanted
            .values()
            .filter(is_lacking)
            .map(|file| file.sha256.clone());
        survey.kept = lacking.filter(|sha256| state.holds(sha256)).collect();
        for folder in &sides.data {
            let inside = root.locate(&format!("{folder}/x"))?;
            survey
                .data
                .extend(parents(&inside).last().map(str::to_owned));
        }
        Ok(survey)
    }

    /// A link in the place of a file of the current generation is about to go, so no path leads through it.
    fn locate(&mut self, root: &Root, sides: &Sides) -> Result<()> {
        for path in sides.current.keys() {
            self.locations.insert(path.clone(), root.locate(path)?);
        }
        let files: BTreeSet<PathBuf> = self.locations.values().map(PathBuf::from).collect();
        let others = sides.wanted.keys().chain(sides.leftovers.keys());
        for path in others.filter(|path| !sides.current.contains_key(*path)) {
            let location = root.locate_past(path, &|parent: &Path| files.contains(parent))?;
            self.locations.insert(path.clone(), location);
        }
        Ok(())
    }

    pub fn at(&self, location: &str) -> &Found {
        self.found.get(location).unwrap_or(&Found::Nothing)
    }

    pub fn at_path(&self, path: &str) -> &Found {
        self.locations
            .get(path)
            .map_or(&Found::Nothing, |location| self.at(location))
    }

    /// What was found below a folder, each folder before its content.
    pub fn below(&self, folder: &str) -> impl DoubleEndedIterator<Item = (&Location, &Found)> {
        // In ASCII, `0` follows `/`, so this range holds exactly the folder's descendants.
        self.found.range(format!("{folder}/")..format!("{folder}0"))
    }

    fn look(&mut self, root: &Root, location: &str) -> Result<()> {
        let parent = parents(location)
            .last()
            .and_then(|parent| self.found.get(parent));
        let can_exist = parent.is_none_or(|parent| *parent == Found::Folder);
        if !self.found.contains_key(location) {
            let path = root.join(location);
            let found = if can_exist {
                Found::at(&path)
            } else {
                Ok(Found::Nothing)
            };
            let found = found.with_context(|| format!("cannot read {}", path.display()))?;
            self.found.insert(location.to_owned(), found);
        }
        Ok(())
    }

    fn look_within(&mut self, root: &Root, location: &str) -> Result<()> {
        let mut pending = vec![location.to_owned()];
        let mut count = 0;
        while let Some(location) = pending.pop() {
            self.look(root, &location)?;
            count += 1;
            anyhow::ensure!(
                count <= MOST_ENTRIES,
                "/{location} lies in a folder that must go: move that away"
            );
            if *self.at(&location) == Found::Folder {
                pending.extend(
                    names_in(&root.join(&location))?
                        .iter()
                        .map(|name| format!("{location}/{name}")),
                );
            }
        }
        Ok(())
    }

    fn sweep(&mut self, root: &Root) -> Result<()> {
        for folder in SWEPT {
            let inside = root.locate(&format!("{folder}/x"))?;
            let Some(folder) = parents(&inside).last() else {
                continue;
            };
            self.look_within(root, folder)?;
            let is_unpacked =
                |found: &Found| matches!(found, Found::File(file) if file.is_unpacked);
            let unpacked = self.below(folder).filter(|(_, found)| is_unpacked(found));
            let unpacked: Vec<Location> = unpacked.map(|(location, _)| location.clone()).collect();
            self.unpacked.extend(unpacked);
        }
        Ok(())
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let list = || -> std::io::Result<Vec<String>> {
        let names = fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect()
    };
    let mut names = list().with_context(|| format!("cannot read {}", folder.display()))?;
    names.retain(|name| name != PARTIAL);
    Ok(names)
}
