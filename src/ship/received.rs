//! Applies a delta on a machine that has no old result, but only the content of its archives.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::delta::Contents;
use super::parts::Parts;
use super::recipe::SourceStore;
use crate::pki::seal::Identities;

pub struct Received {
    contents: Contents,
    store: SourceStore,
}

impl Received {
    /// Checks the delta's parts, and unpacks at most `room` bytes of it into a nameless file in `folder`.
    pub fn open(delta: &Path, identities: &Identities, folder: &Path, room: u64) -> Result<Self> {
        let parts = Parts::open(delta, identities)?;
        let (contents, store) = SourceStore::receive_at_most(parts, folder, room)
            .with_context(|| format!("cannot use {}", delta.display()))?;
        Ok(Self { contents, store })
    }

    /// Returns the names of the old result's archives that the delta copies from.
    pub fn sources(&self) -> &[String] {
        &self.contents.sources
    }

    /// Takes one file for each of [`Self::sources`], which holds that archive as an uncompressed tar.
    pub fn draw_on(&mut self, tars: Vec<PathBuf>) {
        self.store.add_in_place(tars);
    }

    /// Whether the delta can make this file. It can make each file of the new result that the old one lacks.
    pub fn gives(&self, name: &str) -> bool {
        self.contents.made.contains_key(name)
    }

    /// Writes one of the new result's files into `folder`, unless it has more than `most` bytes before it is compressed.
    pub fn make(&self, name: &str, folder: &Path, most: u64) -> Result<()> {
        let made = self.contents.made.get(name);
        let recipe = &made.with_context(|| format!("it has no {name}"))?.recipe;
        ensure!(recipe.size() <= most, "its {name} is too large");
        let mut file = BufWriter::new(File::create(folder.join(name))?);
        self.store.make(recipe, &mut file)?;
        Ok(file.flush()?)
    }
}
