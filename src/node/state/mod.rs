//! A node's state on disk: the record of its generations, their files' content, and copies of the files that
//! they replaced. docs/reference/formats.md describes it.

mod copies;
mod held;
mod objects;
mod record;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::generation::{Generation, Shipped};
use super::os_base;
use super::place::{self, Attributes};
use super::root::{Location, Root};
use crate::change::{HazardName, Waiver};
use crate::model::Manifest;
use crate::model::layout::GENERATIONS;
use crate::sys::{disk, sha256};
use copies::Copies;
pub use held::{Ahead, Held};
use objects::ObjectStore;
pub use record::Pending;
use record::{FORMAT, Record};

pub struct State {
    folder: PathBuf,
    record: Record,
    objects: ObjectStore,
    taken_over: Copies,
    edited: Copies,
    /// The generations that plain `tar` has unpacked the current one over. `touched` has their unfinished paths.
    overlaid: Vec<Generation>,
    touched: BTreeSet<String>,
    /// The record could not be read, and is made anew from the manifests on the node.
    pub is_rebuilt: bool,
    /// The base that the OS image has now. It is that of every generation, since no switch can bring another.
    pub os_base: Option<Shipped>,
    /// The next switch is made by `boot`.
    pub is_at_boot: bool,
}

pub fn folder(root: &Root) -> Result<PathBuf> {
    let file = root.path(&format!("{GENERATIONS}/state.json"))?;
    Ok(disk::folder_of(&file).to_owned())
}

pub fn objects(root: &Root) -> Result<PathBuf> {
    Ok(ObjectStore::within(&folder(root)?).folder)
}

const RECORD: &str = "state.json";

/// Whether any switch has begun on this node.
pub fn is_recorded(root: &Root) -> Result<bool> {
    Ok(folder(root)?.join(RECORD).exists())
}

impl State {
    /// Reads the state, and writes nothing. What plain `tar` has installed counts as a generation too.
    pub fn read(root: &Root, waiver: &Waiver) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let folder = folder(root)?;
        let mut state = Self {
            objects: ObjectStore::within(&folder),
            taken_over: Copies::taken_over(&folder),
            edited: Copies::edited(&folder),
            folder,
            record: Record::new(),
            overlaid: Vec::new(),
            touched: BTreeSet::new(),
            is_rebuilt: false,
            os_base: os_base::find(root),
            is_at_boot: false,
        };
        let path = state.file();
        let shown = path.display();
        let bytes = disk::optional(fs::read(&path));
        if let Some(bytes) =
            bytes.with_context(|| format!("cannot read {shown}: run this as root"))?
        {
            if let Ok(Versioned {
                format: format @ 2..,
            }) = serde_json::from_slice(&bytes)
            {
                bail!("{shown} has the format {format}: use a newer kubebale");
            }
            match serde_json::from_slice::<Record>(&bytes) {
                Ok(record) if record.format == FORMAT => state.record = record,
                _ if waiver.covers(HazardName::DamagedState) => state.is_rebuilt = true,
                _ => bail!(
                    "{shown} is damaged. Run `apply` with the node's archives and `--allow {}`: it moves that file \
                     away and starts from the manifests in /etc/kubebale, without the earlier generations",
                    HazardName::DamagedState
                ),
            }
        }
        let is_unrecorded = state.record.history.is_empty() && state.record.pending.is_none();
        for generation in state.record.generations_mut() {
            generation.put_on(state.os_base.as_ref());
        }
        state.follow_tar(root);
        if is_unrecorded {
            state.find_saved_copies(root)?;
        }
        Ok(state)
    }

    fn follow_tar(&mut self, root: &Root) {
        let current = self.current();
        let unfinished = self.unfinished();
        let mut unpacked = current.clone();
        let mut is_new = false;
        let sets = root.list(Manifest::IMAGE_SETS_FOLDER).into_iter();
        let sets = sets.map(|name| format!("{}/{name}", Manifest::IMAGE_SETS_FOLDER));
        for path in sets.chain([Manifest::BASE_PATH, Manifest::NODE_PATH].map(str::to_owned)) {
            let found = root
                .text(&path)
                .and_then(|text| Shipped::try_from(text).ok());
            let Some(found) = found.filter(|found| found.manifest.path() == path) else {
                continue;
            };
            let mut known = unfinished
                .iter()
                .chain([&current])
                .flat_map(Generation::parts);
            is_new |= !known.any(|part| *part == found);
            unpacked.put(found);
        }
        if is_new {
            unpacked.put_on(self.os_base.as_ref());
            unpacked.number = current.number.saturating_add(1);
            self.overlaid = unfinished.into_iter().chain([current]).collect();
            self.touched.extend(
                self.record
                    .pending
                    .take()
                    .into_iter()
                    .flat_map(|pending| pending.paths),
            );
            self.record.history.push(unpacked);
        }
    }

    /// Without a record, the latest copy of each file that is still kubebale's is the one to put back.
    fn find_saved_copies(&mut self, root: &Root) -> Result<()> {
        let numbers = self.taken_over.numbers();
        for path in self
            .current()
            .files()
            .into_keys()
            .filter(|_| !numbers.is_empty())
        {
            let location = root.locate(&path)?;
            let has_copy = |number: &&u32| self.taken_over.has(**number, &location);
            if let Some(number) = numbers.iter().rfind(has_copy) {
                self.record.saved.insert(location, *number);
            }
        }
        Ok(())
    }

    fn file(&self) -> PathBuf {
        self.folder.join(RECORD)
    }

    pub fn history(&self) -> &[Generation] {
        &self.record.history
    }

    pub fn current(&self) -> Generation {
        let mut current = self.record.current();
        current.put_on(self.os_base.as_ref());
        current
    }

    pub fn held(&self) -> &[Held] {
        &self.record.held
    }

    /// Adds to the record as it is on disk. What `tar` has left is for the next switch to record, and to clear.
    pub fn hold(mut self, new: Held) -> Result<()> {
        let bytes = disk::optional(fs::read(self.file()))?;
        self.record = bytes.map_or(Ok(Record::new()), |bytes| serde_json::from_slice(&bytes))?;
        held::add(&mut self.record.held, new);
        self.save()?;
        place::sync_folder(&self.folder)
            .with_context(|| format!("cannot write {}", self.file().display()))
    }

    pub fn pending(&self) -> Option<&Pending> {
        self.record.pending.as_ref()
    }

    fn unfinished(&self) -> Vec<Generation> {
        let targets = self
            .pending()
            .into_iter()
            .flat_map(|pending| [&pending.target].into_iter().chain(&pending.earlier));
        targets.cloned().collect()
    }

    /// The generations besides the current one whose files may be on the node, the newest first.
    pub fn leftovers(&self) -> Vec<Generation> {
        [self.unfinished(), self.overlaid.clone()].concat()
    }

    /// The paths that unfinished switches may have changed, without the restarts that go with them.
    pub fn touched(&self) -> BTreeSet<String> {
        let pending = self
            .pending()
            .into_iter()
            .flat_map(|pending| &pending.paths);
        pending.chain(&self.touched).cloned().collect()
    }

    /// The generation in which the node last had this manifest.
    pub fn last_had(&self, shipped: &Shipped) -> Option<u32> {
        self.record.last_had(shipped)
    }

    pub fn object(&self, sha256: &str) -> PathBuf {
        self.objects.path(sha256)
    }

    /// A listed file's content, from the store or from its place on the node.
    pub fn content(&self, root: &Root, file: &crate::model::ManifestEntry) -> Option<Vec<u8>> {
        let kept = fs::read(self.object(&file.sha256)).ok();
        let installed = root.text(&file.path).map(String::into_bytes);
        let mut copies = kept.into_iter().chain(installed);
        copies.find(|bytes| sha256(bytes) == file.sha256)
    }

    pub fn holds(&self, sha256: &str) -> bool {
        self.objects.holds(sha256)
    }

    pub fn keep(&self, sha256: &str, content: &mut dyn Read) -> Result<()> {
        self.objects.keep(sha256, content)
    }

    pub fn open(&self, sha256: &str) -> Result<File> {
        self.objects.open(sha256)
    }

    /// Each path that was taken over, and where the host's own file is.
    pub fn originals(&self) -> impl Iterator<Item = (&String, PathBuf)> {
        self.record
            .saved
            .iter()
            .map(|(path, number)| (path, self.taken_over.path(*number, path)))
    }

    /// Saves a file of the host's, to be put back once no generation needs its place.
    pub fn take_over(
        &mut self,
        root: &Root,
        locations: &BTreeSet<Location>,
    ) -> Result<Vec<PathBuf>> {
        let (number, copies) = self.taken_over.save(root, locations)?;
        self.record
            .saved
            .extend(locations.iter().map(|location| (location.clone(), number)));
        Ok(copies)
    }

    pub fn set_aside(&self, root: &Root, locations: &BTreeSet<Location>) -> Result<Vec<PathBuf>> {
        Ok(self.edited.save(root, locations)?.1)
    }

    /// Records a switch, before it changes the first of the node's files.
    pub fn begin(
        &mut self,
        target: &Generation,
        is_rollback: bool,
        paths: BTreeSet<String>,
    ) -> Result<()> {
        if std::mem::take(&mut self.is_rebuilt) {
            place::duplicate(&self.file(), &self.folder.join("state.json.damaged"))?;
        }
        let manifest = target.parts().next_back().filter(|_| is_rollback);
        self.record.went_back_to = manifest.map(|part| sha256(&part.text));
        let mut earlier = self.leftovers();
        earlier.retain(|old| !old.has_same_content(target));
        self.record.pending = Some(Pending {
            target: target.clone(),
            is_rollback,
            is_at_boot: self.is_at_boot,
            paths,
            earlier,
        });
        self.save()?;
        place::sync_folder(&self.folder)
            .with_context(|| format!("cannot write {}", self.file().display()))
    }

    fn save(&self) -> Result<()> {
        let bytes = serde_json::to_vec(&self.record)?;
        place::place_unsynced(
            &self.file(),
            &mut &bytes[..],
            Attributes::roots(0o600),
            &sha256(&bytes),
        )
    }

    /// Ends the pending switch. `released` are the taken-over paths that are the host's again.
    pub fn commit(&mut self, released: &BTreeSet<String>, keeps_previous: bool) -> Result<()> {
        if self.pending().is_none() {
            return Ok(());
        }
        self.record.commit(released);
        if keeps_previous {
            self.save_and_tidy()
        } else {
            self.retire()
        }
    }

    /// Drops the generations whose keys the current one has done away with, and the oldest.
    pub fn retire(&mut self) -> Result<()> {
        self.record.retire();
        self.save_and_tidy()
    }

    fn save_and_tidy(&self) -> Result<()> {
        self.save()?;
        // The switch is over, so nothing may fail it now. Without the sync, a power cut could bring back
        // the pending switch, which needs its objects.
        if place::sync_folder(&self.folder).is_ok() {
            let held = self.held().iter().map(|held| &held.generation);
            let files = self
                .history()
                .iter()
                .chain(held)
                .flat_map(Generation::files);
            self.objects.retain(files.map(|(_, file)| file.sha256));
        }
        Ok(())
    }
}
