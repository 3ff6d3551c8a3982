//! A node's record of what has been installed, and the files needed to go back. docs/formats.md describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::root::{Root, duplicate, place};
use crate::model::layout::GENERATIONS;
use crate::model::{Kind, Manifest, ManifestEntry};
use crate::sys::disk;

const KEPT: usize = 5;

/// The manifests of a base and a node archive, as they were shipped.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Generation {
    pub number: u32,
    pub base: Option<String>,
    pub node: Option<String>,
}

impl Generation {
    pub fn manifests(&self) -> Result<[Option<Manifest>; 2]> {
        let parse = |text: &Option<String>| {
            text.as_ref()
                .map(|text| Manifest::parse(text.as_bytes()))
                .transpose()
        };
        Ok([parse(&self.base)?, parse(&self.node)?])
    }

    /// By path, the manifests among them. The node's file wins where both have one.
    pub fn files(&self) -> Result<BTreeMap<String, ManifestEntry>> {
        let mut files = BTreeMap::new();
        for text in self.base.iter().chain(&self.node) {
            let manifest = Manifest::parse(text.as_bytes())?;
            let (path, sha256) = (
                manifest.kind.path().to_owned(),
                hex::encode(Sha256::digest(text)),
            );
            let own = ManifestEntry {
                path,
                mode: "0644".into(),
                size: text.len() as u64,
                sha256,
            };
            files.extend(
                manifest
                    .files
                    .into_iter()
                    .chain([own])
                    .map(|file| (file.path.clone(), file)),
            );
        }
        Ok(files)
    }

    pub fn has_same_content(&self, other: &Self) -> bool {
        (&self.base, &self.node) == (&other.base, &other.node)
    }
}

/// A switch that has begun. Until it ends, the node holds a mixture.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub target: Generation,
    pub is_rollback: bool,
    /// Every path that it, or an unfinished switch before it, may have touched.
    pub paths: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    history: Vec<Generation>,
    pending: Option<Pending>,
    saved: BTreeMap<String, u32>,
}

pub struct Generations {
    folder: PathBuf,
    /// From the oldest to the current one.
    pub history: Vec<Generation>,
    pub pending: Option<Pending>,
    /// Each path that was taken over, with the number of the folder that holds the host's own file.
    saved: BTreeMap<String, u32>,
    /// The last recorded generation, if plain `tar` has since unpacked another over it.
    pub overlaid: Generation,
}

impl Generations {
    /// Writes nothing. What plain `tar` has installed counts as a generation too.
    pub fn read(root: &Root) -> Result<Self> {
        let path = root.path(&format!("{GENERATIONS}/state.json"));
        let read = || {
            anyhow::Ok(
                disk::optional(fs::read(&path))?
                    .map(|bytes| serde_json::from_slice::<Record>(&bytes))
                    .transpose()?,
            )
        };
        let record = read().with_context(|| format!("cannot read {}", path.display()))?;
        let Record {
            format,
            history,
            pending,
            saved,
        } = record.unwrap_or(Record {
            format: 1,
            ..Record::default()
        });
        ensure!(
            format == 1,
            "{} has the format {format}: use a newer kubebale",
            path.display()
        );
        let mut generations = Self {
            folder: disk::folder_of(&path).to_owned(),
            history,
            pending,
            saved,
            overlaid: Generation::default(),
        };

        let current = generations.current();
        let found = |kind: Kind| {
            Some(root.text(kind.path())).filter(|text| Manifest::parse(text.as_bytes()).is_ok())
        };
        let (base, node) = (
            found(Kind::Base).or(current.base.clone()),
            found(Kind::Node).or(current.node.clone()),
        );
        let unpacked = Generation {
            number: current.number.saturating_add(1),
            base,
            node,
        };
        if generations.pending.is_none() && !unpacked.has_same_content(&current) {
            generations.history.push(unpacked);
            generations.overlaid = current;
        }
        Ok(generations)
    }

    /// Number 0 is a bare host.
    pub fn current(&self) -> Generation {
        self.history.last().cloned().unwrap_or_default()
    }

    /// The folder holds every key of the node, so it is closed before anything goes into it.
    pub fn create(&self) -> Result<()> {
        let create = || {
            fs::create_dir_all(&self.folder)
                .and_then(|()| fs::set_permissions(&self.folder, Permissions::from_mode(0o700)))
        };
        create()
            .with_context(|| format!("cannot create {}: run this as root", self.folder.display()))
    }

    pub fn save(&self) -> Result<()> {
        let record = Record {
            format: 1,
            history: self.history.clone(),
            pending: self.pending.clone(),
            saved: self.saved.clone(),
        };
        let bytes = serde_json::to_vec(&record)?;
        place(
            &self.folder.join("state.json"),
            &mut &bytes[..],
            0o600,
            &hex::encode(Sha256::digest(&bytes)),
        )
    }

    fn object(&self, sha256: &str) -> PathBuf {
        self.folder.join("objects").join(sha256)
    }

    pub fn holds(&self, file: &ManifestEntry) -> bool {
        crate::sys::sha256_of_file(&self.object(&file.sha256))
            .is_ok_and(|sha256| sha256 == file.sha256)
    }

    pub fn keep(&self, file: &ManifestEntry, content: &mut dyn Read) -> Result<()> {
        if self.holds(file) {
            Ok(())
        } else {
            place(&self.object(&file.sha256), content, 0o600, &file.sha256)
        }
    }

    pub fn open(&self, file: &ManifestEntry) -> Result<File> {
        Ok(File::open(self.object(&file.sha256))?)
    }

    /// Saves a file that kubebale does not own. An earlier copy is never replaced.
    pub fn take_over(&mut self, root: &Root, path: &str) -> Result<PathBuf> {
        let number = (1..u32::MAX)
            .find(|number| self.copy_of(path, *number).symlink_metadata().is_err())
            .unwrap_or(0);
        duplicate(&root.path(path), &self.copy_of(path, number))?;
        self.saved.insert(path.to_owned(), number);
        Ok(self.copy_of(path, number))
    }

    /// The host's own file, if the path was taken over and the copy is still there.
    pub fn taken_over(&self, path: &str) -> Option<PathBuf> {
        Some(self.copy_of(path, *self.saved.get(path)?))
            .filter(|copy| copy.symlink_metadata().is_ok())
    }

    fn copy_of(&self, path: &str, number: u32) -> PathBuf {
        self.folder.join(format!("taken-over/{number}/{path}"))
    }

    /// Ends the pending switch, and lets go of what only the oldest generations needed.
    pub fn commit(&mut self) -> Result<()> {
        if let Some(Pending { target, .. }) = self.pending.take() {
            let files = target.files()?;
            self.saved.retain(|path, _| files.contains_key(path));
            self.history
                .retain(|generation| generation.number < target.number);
            self.history.extend((target.number > 0).then_some(target));
            self.history
                .drain(..self.history.len().saturating_sub(KEPT));
        }
        self.save()?;
        let mut needed = BTreeSet::new();
        for generation in &self.history {
            needed.extend(
                generation
                    .files()?
                    .into_values()
                    .map(|file| self.object(&file.sha256)),
            );
        }
        let objects = fs::read_dir(self.folder.join("objects"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        // What cannot be removed now, the next switch removes.
        objects
            .filter(|path| !needed.contains(path))
            .for_each(|path| drop(fs::remove_file(path)));
        Ok(())
    }
}
