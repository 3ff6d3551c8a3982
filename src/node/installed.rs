//! What is installed on a node, in enough detail for another machine to plan its change.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::generation::Shipped;
use super::root::Root;
use super::state::State;
use crate::change::{Contract, HazardName, Waiver, staging};
use crate::model::{Deferred, Kind, Roster};
use crate::sys::sha256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Installed {
    pub generation: u32,
    pub base: Option<InstalledArchive>,
    pub node: Option<InstalledArchive>,
    pub image_sets: Vec<InstalledArchive>,
    /// The identities of the archives that it holds for its next OS image.
    #[serde(default)]
    pub held: BTreeSet<String>,
    pub is_unfinished: bool,
    /// The files that unfinished switches may have changed. The next switch restarts what reads them.
    pub touched: BTreeSet<String>,
    /// The record of generations cannot be read, so all this comes from the manifests in `/etc`.
    pub is_damaged: bool,
    /// The files that differ from the generation's, without a leading `/`.
    pub drift: Vec<String>,
    /// The drifted files of which the node keeps no good copy.
    pub lost: Vec<String>,
    pub stray: Vec<String>,
    /// Every named node that a kept generation knows of.
    pub roster: Roster,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstalledArchive {
    /// The SHA-256 of the manifest as it was shipped.
    pub identity: String,
    pub contract: Arc<Contract>,
}

impl Installed {
    /// Lists the archives, the node's first.
    pub fn archives(&self) -> impl Iterator<Item = &InstalledArchive> {
        self.node.iter().chain(&self.base).chain(&self.image_sets)
    }

    /// Works out what an `apply` of one archive leaves, while these parts are deferred.
    pub fn take(&mut self, identity: &str, new: &Arc<Contract>, deferred: &BTreeSet<Deferred>) {
        let old = self
            .archives()
            .find(|old| old.contract.path() == new.path());
        let staged = old.and_then(|old| staging::staged(&old.contract, new, identity, deferred));
        self.put(InstalledArchive {
            identity: identity.to_owned(),
            contract: staged.map_or(new.clone(), |it| Contract::new(&it, &|_| None).into()),
        });
    }

    fn put(&mut self, new: InstalledArchive) {
        let manifest = new.contract.clone();
        match manifest.kind {
            Kind::Base => self.base = Some(new),
            Kind::ImageSet => {
                (self.image_sets).retain(|old| old.contract.output != manifest.output);
                self.image_sets.push(new);
            }
            Kind::Node | Kind::Pool | Kind::Admin => {
                (self.image_sets).retain(|old| manifest.image_sets.contains(&old.contract.output));
                self.node = Some(new);
            }
        }
    }
}

/// Reads what is installed. A host that has nothing gives `None`.
pub fn installed(path: &Path, now: Timestamp) -> Result<Option<Installed>> {
    let root = Root::at(path)?;
    let state = State::read(&root, &Waiver::of([HazardName::DamagedState]))?;
    let current = state.current();
    if current.parts().next().is_none() {
        return Ok(None);
    }
    let archive = |shipped: &Shipped| InstalledArchive {
        identity: match &shipped.manifest.staged {
            Some(staged) => staged.shipped.clone(),
            None => sha256(&shipped.text),
        },
        contract: Contract::new(&shipped.manifest, &|file| state.content(&root, file)).into(),
    };
    let status = super::status::of_files(&root, &state, now)?;
    let drift: Vec<String> = status
        .drift
        .iter()
        .map(|file| file.path.trim_start_matches('/').to_owned())
        .collect();
    let files = current.files();
    let is_lost = |path: &&String| {
        files
            .get(*path)
            .is_some_and(|file| !state.holds(&file.sha256))
    };
    let mut roster = Roster::new();
    for shipped in state.history().iter().flat_map(|kept| &kept.node) {
        roster.extend(shipped.manifest.roster()?);
    }
    Ok(Some(Installed {
        generation: current.number,
        base: current.base.as_ref().map(archive),
        node: current.node.as_ref().map(archive),
        image_sets: current.image_sets.values().map(archive).collect(),
        held: (state
            .held()
            .iter()
            .filter(|held| held.is_ahead_of(&current)))
        .flat_map(|held| held.generation.parts())
        .map(|part| sha256(&part.text))
        .collect(),
        is_unfinished: status.unfinished,
        touched: state.touched(),
        is_damaged: state.is_rebuilt,
        lost: drift.iter().filter(is_lost).cloned().collect(),
        drift,
        stray: status.stray,
        roster,
    }))
}
