//! The steps of a switch, from the generations' files and a survey of the disk. Nothing here touches the node.
//!
//! kubebale tells its own files from the host's by their hashes, not by how far an earlier switch got. So one plan
//! serves a first try, a second try and the way back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::sides::{Sides, parents};
use super::survey::Survey;
use crate::model::{ManifestEntry, below};
use crate::node::root::{Found, Location};

#[derive(Default)]
pub struct Plan {
    /// The host's files, which are saved now and put back when no generation needs their place.
    pub take_overs: BTreeSet<Location>,
    /// The take-overs whose content changes, which need `--take-over`.
    pub foreign: BTreeSet<Location>,
    /// kubebale's files that somebody has edited. A copy of each is saved.
    pub edits: BTreeSet<Location>,
    /// The current generation's files that go, with their hashes. They are stored for a rollback, as `tar` stores none.
    pub keeps: BTreeMap<Location, String>,
    /// The files that go, and the folders that are in the way.
    pub removals: BTreeSet<Location>,
    /// The locations at which the host's own files are put back.
    pub restores: BTreeSet<Location>,
    /// The places that are the host's again afterwards.
    pub releases: BTreeSet<Location>,
    pub writes: BTreeMap<Location, ManifestEntry>,
}

/// Who wrote what lies at a location.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Nobody,
    /// The file's hash is one that a generation lists.
    Kubebale,
    /// The file is the host's, and a copy has been saved already.
    Saved,
    /// The file lies in the place of a generation's file, and has other content.
    Editor,
    Host,
}

struct Planner<'a> {
    sides: &'a Sides,
    survey: &'a Survey,
    wanted: BTreeMap<&'a str, &'a ManifestEntry>,
    /// Every folder that holds a wanted file.
    folders: BTreeSet<&'a str>,
    current: BTreeMap<&'a str, &'a ManifestEntry>,
    /// The hashes of whatever kubebale may have put at each location.
    written: BTreeMap<&'a str, BTreeSet<&'a String>>,
    plan: Plan,
}

impl Plan {
    /// Plans a switch. `at_hand` holds the hashes of the files that the archives bring.
    pub fn new(sides: &Sides, survey: &Survey, at_hand: &BTreeSet<String>) -> Result<Self> {
        let mut planner = Planner::new(sides, survey)?;
        planner.drop_unwanted();
        for (location, file) in planner.wanted.clone() {
            planner.install(location, file, at_hand)?;
        }
        planner.give_back();
        Ok(planner.plan)
    }
}

impl<'a> Planner<'a> {
    fn new(sides: &'a Sides, survey: &'a Survey) -> Result<Self> {
        let locate = |path: &String| survey.locations.get(path).map(String::as_str);
        let mut planner = Self {
            sides,
            survey,
            wanted: BTreeMap::new(),
            folders: BTreeSet::new(),
            current: sides
                .current
                .values()
                .filter_map(|file| Some((locate(&file.path)?, file)))
                .collect(),
            written: BTreeMap::new(),
            plan: Plan::default(),
        };
        for (location, file) in &planner.current {
            planner
                .written
                .entry(location)
                .or_default()
                .insert(&file.sha256);
        }
        for (path, hashes) in &sides.leftovers {
            if let Some(location) = locate(path) {
                planner.written.entry(location).or_default().extend(hashes);
            }
        }
        for (location, file) in sides
            .wanted
            .values()
            .filter_map(|file| Some((locate(&file.path)?, file)))
        {
            let is_data = |folder: &String| {
                below(location, folder)
                    .or(below(folder, location))
                    .is_some()
            };
            ensure!(
                !survey.data.iter().any(is_data),
                "no archive may write /{}",
                file.path
            );
            if let Some(twin) = planner.wanted.insert(location, file) {
                ensure!(
                    twin.sha256 == file.sha256 && twin.mode == file.mode,
                    "through a link, /{} and /{} are one file on this host: keep one of them in the spec",
                    twin.path,
                    file.path
                );
            }
            planner.folders.extend(parents(location));
        }
        if let Some(both) = planner
            .folders
            .iter()
            .find(|folder| planner.wanted.contains_key(*folder))
        {
            bail!(
                "/{both} would be both a file and a folder on this host: keep one of them in the spec"
            );
        }
        Ok(planner)
    }

    fn owner(&self, location: &str) -> Owner {
        let found = self.survey.at(location);
        let is_listed = |sha256| {
            self.written
                .get(location)
                .is_some_and(|all| all.contains(sha256))
        };
        let is_saved = self
            .survey
            .originals
            .get(location)
            .is_some_and(|original| match found {
                Found::Link(_) => original.found == *found,
                _ => original.found.sha256() == found.sha256(),
            });
        match found {
            Found::Nothing | Found::Folder => Owner::Nobody,
            Found::Special => Owner::Host,
            _ if found.sha256().is_some_and(is_listed) => Owner::Kubebale,
            _ if is_saved => Owner::Saved,
            _ if self.current.contains_key(location) => Owner::Editor,
            _ if self.survey.unpacked.contains(location) => Owner::Editor,
            _ => Owner::Host,
        }
    }

    /// Plans a copy of what lies at `location`, so that nothing is lost when it goes.
    fn preserve(&mut self, location: &str) -> Result<()> {
        let found = self.survey.at(location);
        ensure!(
            *found != Found::Special,
            "/{location} is not a plain file: move it away"
        );
        // If a host's file is saved for this place already, a later one counts as an edit, since the first is the one
        // to put back.
        let has_original = self.survey.originals.contains_key(location);
        match self.owner(location) {
            Owner::Nobody | Owner::Saved => {}
            Owner::Kubebale => self.keep(location),
            Owner::Host if !has_original => {
                self.plan.take_overs.insert(location.to_owned());
                self.plan.foreign.insert(location.to_owned());
            }
            Owner::Editor | Owner::Host => drop(self.plan.edits.insert(location.to_owned())),
        }
        Ok(())
    }

    fn keep(&mut self, location: &str) {
        if let Some(sha256) = self.survey.at(location).sha256() {
            self.plan.keeps.insert(location.to_owned(), sha256.clone());
        }
    }

    fn drop_unwanted(&mut self) {
        let unpacked = self.survey.unpacked.iter().map(String::as_str);
        let all: BTreeSet<&str> = self.written.keys().copied().chain(unpacked).collect();
        for location in all
            .into_iter()
            .filter(|location| !self.wanted.contains_key(location))
            .collect::<Vec<_>>()
        {
            match self.owner(location) {
                Owner::Kubebale => self.keep(location),
                Owner::Editor => drop(self.plan.edits.insert(location.to_owned())),
                Owner::Nobody | Owner::Saved | Owner::Host => continue,
            }
            self.plan.removals.insert(location.to_owned());
        }
    }

    fn install(
        &mut self,
        location: &str,
        file: &ManifestEntry,
        at_hand: &BTreeSet<String>,
    ) -> Result<()> {
        let found = self.survey.at(location);
        let has_content = found.sha256() == Some(&file.sha256);
        if has_content {
            // The host's own copy of the very same file must outlast this generation.
            let is_unpacked = matches!(found, Found::File(present) if present.is_unpacked);
            if self.owner(location) == Owner::Host && !is_unpacked {
                self.plan.take_overs.insert(location.to_owned());
            }
            if found.drift_from(file).is_some() {
                self.keep(location);
                self.plan.writes.insert(location.to_owned(), file.clone());
            }
            return Ok(());
        }
        if !at_hand.contains(&file.sha256) && !self.survey.kept.contains(&file.sha256) {
            // The file has drifted, and the two generations agree on it: that is for `status` to report.
            ensure!(
                self.sides.current.get(&file.path) == Some(file)
                    && self.owner(location) != Owner::Kubebale,
                "/{} of that generation is no longer kept: apply its archives",
                file.path
            );
            return Ok(());
        }
        self.clear_parents(location)?;
        if *found == Found::Folder {
            let Some(folders) = self.emptied(location) else {
                bail!("/{location} is a folder with files that are not kubebale's: move it away");
            };
            self.plan.removals.extend(folders);
        }
        self.preserve(location)?;
        self.plan.writes.insert(location.to_owned(), file.clone());
        Ok(())
    }

    fn clear_parents(&mut self, location: &str) -> Result<()> {
        for parent in parents(location) {
            if !matches!(self.survey.at(parent), Found::Nothing | Found::Folder) {
                self.preserve(parent)?;
                self.plan.removals.insert(parent.to_owned());
            }
        }
        Ok(())
    }

    /// Lists what must be removed with a folder, or returns `None` if that would lose a file.
    fn emptied(&self, folder: &str) -> Option<Vec<Location>> {
        let mut folders = vec![folder.to_owned()];
        for (location, found) in self.survey.below(folder) {
            match found {
                Found::Nothing => {}
                Found::Folder => folders.push(location.clone()),
                _ if self.plan.removals.contains(location) => {}
                _ if self.owner(location) == Owner::Saved => folders.push(location.clone()),
                _ => return None,
            }
        }
        Some(folders)
    }

    /// Puts back each saved file whose place is free. One that has to wait stays saved.
    fn give_back(&mut self) {
        for (location, original) in &self.survey.originals {
            let is_needed =
                self.wanted.contains_key(&**location) || self.folders.contains(&**location);
            if is_needed || parents(location).any(|parent| self.blocks(parent)) {
                continue;
            }
            let found = self.survey.at(location);
            if *found == Found::Folder {
                let Some(folders) = self.emptied(location) else {
                    continue;
                };
                self.plan.removals.extend(folders);
            }
            let is_free = *found == Found::Nothing || self.plan.removals.contains(location);
            if is_free && original.found != Found::Nothing {
                self.plan.restores.insert(location.clone());
            }
            self.plan.releases.insert(location.clone());
        }
    }

    /// Whether something that is not a folder lies there once the switch is over.
    fn blocks(&self, location: &str) -> bool {
        let stays = !matches!(self.survey.at(location), Found::Nothing | Found::Folder)
            && !self.plan.removals.contains(location);
        stays || self.wanted.contains_key(location) || self.plan.restores.contains(location)
    }
}
