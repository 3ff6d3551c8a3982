//! The archives that a node holds: those that are installed, and those of the base before. An appliance keeps no
//! copy of an archive, and makes one again from here.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};

use super::generation::{Generation, Shipped};
use super::root::Root;
use super::state::State;
use crate::change::Waiver;
use crate::model::{Manifest, ManifestEntry};
use crate::pack;
use crate::sys::{sha256, sha256_of_file};

pub struct Holdings {
    root: Root,
    state: State,
}

/// One archive of a generation.
#[derive(Clone)]
pub struct HeldArchive(Shipped);

impl HeldArchive {
    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    /// The SHA-256 of the manifest, as an index lists it.
    pub fn identity(&self) -> String {
        sha256(&self.0.text)
    }
}

/// The archives of one generation.
pub struct HeldGeneration {
    pub number: u32,
    pub base: Option<HeldArchive>,
    pub node: Option<HeldArchive>,
    pub image_sets: Vec<HeldArchive>,
}

impl HeldGeneration {
    fn of(generation: Generation) -> Self {
        Self {
            number: generation.number,
            base: generation.base.map(HeldArchive),
            node: generation.node.map(HeldArchive),
            image_sets: Vec::from_iter(generation.image_sets.into_values().map(HeldArchive)),
        }
    }

    /// Lists the base, and then the image sets.
    pub fn public(&self) -> impl Iterator<Item = &HeldArchive> {
        self.base.iter().chain(&self.image_sets)
    }
}

impl Holdings {
    pub fn read(root: &Root, waiver: &Waiver) -> Result<Self> {
        Ok(Self {
            state: State::read(root, waiver)?,
            root: root.clone(),
        })
    }

    pub fn current(&self) -> HeldGeneration {
        HeldGeneration::of(self.state.current())
    }

    /// The latest generation that ran on another base or other image sets than the current one.
    pub fn previous_release(&self) -> Option<HeldGeneration> {
        let current = self.state.current();
        let mut earlier = self.state.history().iter().rev();
        let previous = earlier.find(|old| old.is_other_release_than(&current));
        previous.cloned().map(HeldGeneration::of)
    }

    pub fn is_unfinished(&self) -> bool {
        self.state.pending().is_some()
    }

    /// Writes the bytes that the archive inflates to.
    pub fn write_tar(&self, archive: &HeldArchive, out: &mut dyn Write) -> Result<()> {
        let HeldArchive(Shipped { text, manifest }) = archive;
        pack::installed::write_tar(manifest, text, &|file| self.open(file), out)
    }

    /// Opens a good copy of a file. One that `tar` has installed lies only at its path, and not in the store.
    fn open(&self, file: &ManifestEntry) -> Result<File> {
        let places = [self.state.object(&file.sha256), self.root.path(&file.path)?];
        let mut sound = (places.iter())
            .filter(|path| sha256_of_file(path).is_ok_and(|found| found == file.sha256));
        let path = sound.next().with_context(|| {
            format!(
                "/{} has been changed or removed, and no copy of it is kept",
                file.path
            )
        })?;
        File::open(path).with_context(|| format!("cannot read {}", path.display()))
    }
}
