//! Goes from one generation to another: survey the disk, plan, and carry the plan out. The intent is recorded before
//! the first change, so that the next `apply` or `rollback` completes or undoes whatever a kill or a full disk has
//! left.

mod images;
mod plan;
mod sides;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::generation::Generation;
use super::place::{self, Attributes};
use super::root::{Location, Root};
use super::services;
use super::state::State;
use crate::bundle::Bundle;
use crate::change::Contract;
use crate::model::{Kind, ManifestEntry, Restart, Stage, below, layout};
use crate::objects::Action;
use crate::sys::{disk, sha256};
use plan::Plan;
use sides::Sides;
use survey::Survey;

/// A pool's kubelet gets these files by itself. Under a new CA it must ask for them again.
const POOL_CREDENTIALS: [&str; 3] = [
    "etc/kubernetes/kubelet.conf",
    "var/lib/kubelet/pki/kubelet-client-current.pem",
    "var/lib/kubelet/pki/kubelet-server-current.pem",
];

fn is_pod(file: &ManifestEntry) -> bool {
    below(&file.path, &layout::MANIFESTS[1..]).is_some()
}

pub struct Switch<'a> {
    pub root: &'a Root,
    pub state: State,
    pub target: Generation,
    pub restarts: services::Restarts,
    /// Whether the previous generation is kept even if it holds retired keys, since the node may have to go back to it.
    pub keeps_previous: bool,
    /// The archives that are being applied. A rollback has none.
    bundles: &'a [Bundle],
    survey: Survey,
    plan: Plan,
}

#[derive(Default, Serialize)]
pub struct Switched {
    pub generation: u32,
    pub written: Vec<String>,
    pub removed: Vec<String>,
    /// The paths of the copies that were saved of the host's files and of edited ones.
    pub saved: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edited: Vec<String>,
    /// The host's own files that have been put back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restored: Vec<String>,
    pub restarts: Vec<String>,
    /// Each output that the node has had before, with the generation in which it last did.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replayed: BTreeMap<String, u32>,
    /// What became of the cluster's objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Action>,
    #[serde(skip)]
    pub is_live: bool,
    #[serde(skip)]
    pub lacks_base: bool,
    #[serde(skip)]
    pub missing_image_sets: Vec<String>,
}

impl<'a> Switch<'a> {
    /// Works out the changes, and writes nothing.
    pub fn plan(
        root: &'a Root,
        state: State,
        target: Generation,
        bundles: &'a [Bundle],
    ) -> Result<Self> {
        let sides = Sides::of(&state, &target);
        let survey = Survey::take(root, &state, &sides)?;
        let brought = bundles.iter().flat_map(|bundle| &bundle.manifest.files);
        let mut at_hand: BTreeSet<String> = brought.map(|file| file.sha256.clone()).collect();
        at_hand.extend(target.parts().map(|part| part.entry().sha256));
        let plan = Plan::new(&sides, &survey, &at_hand)?;
        let mut written = plan.writes.iter().filter(|_| target.is_image_based());
        if let Some((location, file)) =
            written.find(|(location, _)| below(location, "usr").is_some())
        {
            bail!(
                "nothing was changed: /{} is /{location} on this host, and only the OS image writes below /usr. \
                 Choose another place in the spec",
                file.path
            );
        }
        Ok(Self {
            root,
            state,
            target,
            restarts: services::Restarts::default(),
            keeps_previous: false,
            bundles,
            survey,
            plan,
        })
    }

    pub fn is_rollback(&self) -> bool {
        self.bundles.is_empty()
    }

    /// Files in the way that kubebale does not own.
    pub fn foreign(&self) -> &BTreeSet<Location> {
        &self.plan.foreign
    }

    /// A listed file's content, from the archives that are being applied or from the node.
    pub fn content(&self, file: &ManifestEntry) -> Option<Vec<u8>> {
        let bundles = self.bundles.iter();
        let mut brought = bundles.filter_map(|bundle| bundle.files.get(&file.path));
        let brought = brought.find(|bytes| sha256(bytes) == file.sha256);
        brought
            .cloned()
            .or_else(|| self.state.content(self.root, file))
    }

    /// A generation's manifests, the node's first.
    pub fn contracts(&self, generation: &Generation) -> Vec<Contract> {
        let content = |file: &ManifestEntry| self.content(file);
        generation
            .parts()
            .rev()
            .map(|part| Contract::new(&part.manifest, &content))
            .collect()
    }

    /// Saves all that the switch replaces, and records the intent. The archives' files must be kept by now.
    pub fn begin(mut self) -> Result<Begun<'a>> {
        for part in self.target.parts() {
            self.state
                .keep(&part.entry().sha256, &mut part.text.as_bytes())?;
        }
        for (location, sha256) in &self.plan.keeps {
            let file = File::open(self.root.join(location));
            self.state.keep(
                sha256,
                &mut file.with_context(|| format!("cannot read /{location}"))?,
            )?;
        }
        let mut copies = self.state.take_over(self.root, &self.plan.take_overs)?;
        copies.extend(self.state.set_aside(self.root, &self.plan.edits)?);

        let written: BTreeSet<String> = self
            .plan
            .writes
            .values()
            .map(|file| file.path.clone())
            .collect();
        let removed = self.paths_at(&self.plan.removals);
        let mut changed = self.state.touched();
        changed.extend(written.iter().chain(&removed).cloned());
        let mut restarts = self.restarts_after(&changed);
        let report = Switched {
            generation: self.target.number,
            written: written.into_iter().collect(),
            removed: removed.into_iter().collect(),
            saved: copies
                .iter()
                .map(|copy| copy.display().to_string())
                .collect(),
            edited: self.plan.edits.iter().cloned().collect(),
            restored: self.plan.restores.iter().cloned().collect(),
            restarts: restarts
                .iter()
                .map(|restart| restart.name.clone())
                .collect(),
            replayed: self.replayed(),
            objects: Vec::new(),
            is_live: self.root.is_live(),
            lacks_base: self.target.base.is_none() && self.target.node.is_some(),
            missing_image_sets: self.target.missing_image_sets(),
        };
        // This unit only imports and then ends, so the report does not call that a restart.
        if changed
            .iter()
            .any(|path| below(path, &layout::IMAGE_SETS[1..]).is_some())
        {
            restarts.insert(Restart::new(Stage::Images, layout::IMAGE_IMPORTER));
        }
        self.state
            .begin(&self.target, self.is_rollback(), changed.clone())?;
        Ok(Begun {
            switch: self,
            changed,
            restarts,
            report,
        })
    }

    /// The paths by which generations know the files at these locations.
    fn paths_at(&self, locations: &BTreeSet<Location>) -> BTreeSet<String> {
        let is_file = |location: &Location| *self.survey.at(location) != super::root::Found::Folder;
        let listed = self
            .survey
            .locations
            .iter()
            .filter(|(_, location)| locations.contains(*location) && is_file(location));
        let unlisted = self.survey.unpacked.intersection(locations);
        listed
            .map(|(path, _)| path)
            .chain(unlisted)
            .cloned()
            .collect()
    }

    fn restarts_after(&self, changed: &BTreeSet<String>) -> BTreeSet<Restart> {
        let generations = [self.target.clone(), self.state.current()]
            .into_iter()
            .chain(self.state.leftovers());
        let contracts: Vec<Contract> = generations
            .flat_map(|generation| self.contracts(&generation))
            .collect();
        Contract::restarts(&contracts, changed)
    }

    fn replayed(&self) -> BTreeMap<String, u32> {
        let current = self.state.current();
        let new = self
            .target
            .parts()
            .filter(|part| !current.parts().any(|installed| installed == *part));
        let applied = new.filter(|_| !self.is_rollback());
        applied
            .filter_map(|part| Some((part.manifest.output.clone(), self.state.last_had(part)?)))
            .collect()
    }
}

/// A switch whose intent is on disk.
pub struct Begun<'a> {
    switch: Switch<'a>,
    changed: BTreeSet<String>,
    restarts: BTreeSet<Restart>,
    report: Switched,
}

impl Begun<'_> {
    pub fn finish(mut self) -> Result<Switched> {
        let root = self.switch.root;
        self.remove_and_restore()?;
        self.write(|file| !is_pod(file))?;
        let Switch {
            state,
            target,
            survey,
            ..
        } = &self.switch;
        images::tidy(root, state, target, survey);
        self.drop_stale_pool_credentials()?;
        services::reload(root, &self.changed)?;
        self.write_pods_and_restart()?;
        // On an appliance, one of the user's units may wait for a link that never comes.
        let waits = !self.switch.target.is_appliance();
        self.switch.restarts.start_target(root, waits)?;

        let Switch {
            survey,
            plan,
            state,
            keeps_previous,
            ..
        } = &mut self.switch;
        let released = plan
            .releases
            .iter()
            .filter_map(|location| survey.originals.get(location));
        let released = released.map(|original| original.path.clone()).collect();
        state.commit(&released, *keeps_previous)?;
        Ok(self.report)
    }

    fn write_pods_and_restart(&self) -> Result<()> {
        let Switch { root, restarts, .. } = &self.switch;
        let restart = |stages: &dyn Fn(Stage) -> bool| {
            restarts.make(root, self.restarts.iter().filter(|due| stages(due.stage)))
        };
        restart(&|stage| stage < Stage::Images)?;
        if restarts.may_be_first_start(root) {
            // No kubelet reads them yet.
            self.write(is_pod)?;
            let has_started = restarts.run_first_start()?;
            return restart(&|stage| {
                stage >= Stage::User || (stage >= Stage::Images && !has_started)
            });
        }
        restart(&|stage| stage == Stage::Images)?;
        self.write(is_pod)?;
        restart(&|stage| stage > Stage::Pod)
    }

    fn remove_and_restore(&self) -> Result<()> {
        let Switch {
            root, survey, plan, ..
        } = &self.switch;
        let folders = survey
            .found
            .iter()
            .filter(|(_, found)| **found == super::root::Found::Folder);
        for folder in folders
            .map(|(location, _)| root.join(location))
            .chain([root.join("")])
        {
            place::clear_partial(&folder)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        // In reverse order, a folder comes after the files that it holds.
        for location in plan.removals.iter().rev() {
            let is_replaced =
                plan.restores.contains(location) && survey.at(location).sha256().is_some();
            if !is_replaced {
                place::remove(&root.join(location))?;
            }
        }
        for (location, original) in &survey.originals {
            if plan.restores.contains(location) {
                place::duplicate(&original.copy, &root.join(location))?;
            }
        }
        Ok(())
    }

    fn write(&self, is_chosen: impl Fn(&ManifestEntry) -> bool) -> Result<()> {
        let Switch {
            root, state, plan, ..
        } = &self.switch;
        let mut folders = BTreeSet::new();
        for (location, file) in plan.writes.iter().filter(|(_, file)| is_chosen(file)) {
            let attributes = Attributes::roots(file.mode());
            let path = root.join(location);
            if images::is_archive(file)
                && place::link(&state.object(&file.sha256), &path, attributes).is_ok()
            {
                continue;
            }
            let mut content = state.open(&file.sha256)?;
            place::place_unsynced(&path, &mut content, attributes, &file.sha256)?;
            folders.insert(disk::folder_of(&path).to_owned());
        }
        for folder in folders {
            place::sync_folder(&folder)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
        }
        services::restore_labels(root, &self.changed)
    }

    fn drop_stale_pool_credentials(&self) -> Result<()> {
        let pools_issuer = |generation: &Generation| {
            let pool = generation
                .node
                .as_ref()
                .filter(|node| node.manifest.kind == Kind::Pool)?;
            pool.manifest
                .identity
                .as_ref()?
                .trust
                .get("kubernetes")?
                .active
                .clone()
        };
        let Switch {
            root,
            state,
            target,
            ..
        } = &self.switch;
        let Some(issuer) = pools_issuer(target) else {
            return Ok(());
        };
        let before = state.leftovers().into_iter().chain([state.current()]);
        if before
            .filter_map(|generation| pools_issuer(&generation))
            .any(|old| old != issuer)
        {
            for path in POOL_CREDENTIALS {
                disk::optional(fs::remove_file(root.path(path)?))
                    .with_context(|| format!("cannot remove /{path}"))?;
            }
        }
        Ok(())
    }
}
