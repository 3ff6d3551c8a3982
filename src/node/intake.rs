//! Takes an archive's files into the node's store, and inflates it only once where that is possible.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};

use super::place;
use super::state::State;
use crate::bundle::{Bundle, LARGEST_IN_MEMORY};
use crate::model::ManifestEntry;
use crate::pki::seal::Identities;
use crate::sys::disk;

/// Each staged object costs an open file and a thread.
const MOST_STAGED: usize = 200;

/// An archive that has been checked.
pub struct Intake {
    pub bundle: Bundle,
    pub staged: StagedObjects,
}

/// Large files that were written while the archive was checked, by hash. They have no name until they are kept, so a
/// refusal or a kill leaves nothing. Whatever fails here is left to a second reading, which reports it.
#[derive(Default)]
pub struct StagedObjects(BTreeMap<String, JoinHandle<io::Result<File>>>);

impl Intake {
    /// `objects` is the node's store. It is given only if the archive is trusted enough to take up room there.
    pub fn read(path: &Path, identities: &Identities, objects: Option<PathBuf>) -> Result<Self> {
        let mut staged = StagedObjects::default();
        let mut stage = |file: &ManifestEntry, content: &mut dyn Read| {
            if let Some(objects) = &objects {
                drop(staged.write(file, content, objects));
            }
            Ok(())
        };
        let bundle = Bundle::open_into(path, identities, &mut stage)?;
        Ok(Self { bundle, staged })
    }
}

impl StagedObjects {
    fn write(
        &mut self,
        file: &ManifestEntry,
        content: &mut dyn Read,
        objects: &Path,
    ) -> Result<()> {
        let is_known = self.0.contains_key(&file.sha256) || objects.join(&file.sha256).exists();
        if is_known || file.size <= LARGEST_IN_MEMORY || self.0.len() >= MOST_STAGED {
            return Ok(());
        }
        let nearest = objects.ancestors().find(|folder| folder.is_dir());
        let nameless = place::nameless(nearest.context("no folder")?)?;
        let mut writer = BufWriter::with_capacity(256 << 10, nameless);
        ensure!(io::copy(content, &mut writer)? == file.size, "cut short");
        let written = writer.into_inner()?;
        // The disk works while the next file is inflated.
        let synced = thread::Builder::new().spawn(move || written.sync_all().map(|()| written))?;
        self.0.insert(file.sha256.clone(), synced);
        Ok(())
    }

    fn name(&mut self, sha256: &str, state: &State) -> Option<()> {
        let written = self.0.remove(sha256)?.join().ok()?.ok()?;
        place::name(&written, &state.object(sha256)).ok()
    }

    /// Afterwards the store holds every file of the archive.
    pub fn keep_all(
        mut self,
        path: &Path,
        bundle: &Bundle,
        identities: &Identities,
        state: &State,
    ) -> Result<()> {
        let mut is_whole = true;
        for file in &bundle.manifest.files {
            match bundle.files.get(&file.path) {
                Some(bytes) => state.keep(&file.sha256, &mut &bytes[..])?,
                None => {
                    is_whole &=
                        self.name(&file.sha256, state).is_some() || state.holds(&file.sha256);
                }
            }
        }
        if is_whole {
            return Ok(());
        }
        read_again(path, bundle, identities, state)
    }
}

/// Trusts the archive only where it has the hashes of the manifest that was verified.
fn read_again(path: &Path, bundle: &Bundle, identities: &Identities, state: &State) -> Result<()> {
    let mut keep = |file: &ManifestEntry, content: &mut dyn Read| {
        state
            .keep(&file.sha256, content)
            .map_err(|error| io::Error::other(format!("{error:#}")))
    };
    let again = Bundle::read(identities.open(disk::open_once(path)?)?, &mut keep)?;
    ensure!(
        again.sha256 == bundle.sha256,
        "{} changed while it was being read",
        path.display()
    );
    Ok(())
}
