//! How a node differs from its generation. Nothing here changes it.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::admission::{Build, Facts, admit, no_os_base};
use super::boot::stale::{self, StaleArchive};
use super::etcd::Usage;
use super::fitness::NodeSettings;
use super::generation::{Generation, Shipped};
use super::health::{self, Health};
use super::root::Root;
use super::state::State;
use super::timer_backups::TimerBackups;
use super::{boot, live_health, objects, os_base};
use crate::change::{Contract, Hazard, HazardName, Waiver};
use crate::model::{Deferred, Kind, Period, Release, layout};
use crate::objects::LeftBehind;

#[derive(Serialize)]
pub struct Status {
    pub generation: u32,
    pub generations: Vec<u32>,
    #[serde(skip)]
    pub title: String,
    /// A host that has only public archives belongs to no cluster.
    pub cluster: Option<String>,
    pub output: String,
    pub kubernetes: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub image_sets: Vec<String>,
    /// The image sets that the node's archive names, and that are not installed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_image_sets: Vec<String>,
    /// The base of the OS image, where that brings it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_base: Option<String>,
    /// The bases of other OS images, for which the node holds an archive.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_for: Vec<String>,
    /// The held archives that later changes have overtaken, and that must be held again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stale_archives: Vec<StaleArchive>,
    /// What is wrong with the OS image's base, or keeps the node from taking an archive that fits it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub os_faults: Vec<String>,
    pub unfinished: bool,
    /// The parts that a rollout has left as they were, for now.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deferred: Vec<Deferred>,
    pub expires: Option<Timestamp>,
    /// The hazards that `apply` would have refused, on a node that `tar` or user data set up, or whose clock has gone
    /// back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hazards: Vec<Hazard>,
    pub drift: Vec<Drift>,
    /// Files that act on the cluster, and that the generation does not list.
    pub stray: Vec<String>,
    /// The objects that have left the spec and not the cluster. Only a running control-plane node lists them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<LeftBehind>,
    /// The error that kept `left_behind` from being listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_behind_unknown: Option<String>,
    /// Only a running node has a health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// The use of etcd's quota, on a node whose member answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Usage>,
    /// The state of the backups, on a node that has the backup timer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backups: Option<TimerBackups>,
    /// Whether a certificate ends within the time that the caller has asked it to last.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub expires_too_soon: bool,
    #[serde(skip)]
    pub is_pool: bool,
    #[serde(skip)]
    pub has_expired: bool,
    #[serde(skip)]
    pub expires_soon: bool,
}

#[derive(Serialize)]
pub struct Drift {
    pub path: String,
    pub how: &'static str,
}

pub fn status(root: &Path, now: Timestamp) -> Result<Status> {
    let root = Root::at(root)?;
    let state = State::read(&root, &Waiver::default())?;
    let mut status = of_files(&root, &state, now)?;
    if let Some(base) = state.current().base.filter(Shipped::is_os_base) {
        status.stale_archives = stale::find(&root, &state);
        status.os_base = Some(base.manifest.base_title());
        status.os_faults = os_base::faults(&root, &base.manifest)?;
        status
            .os_faults
            .extend(boot::decide(&root, &state, &base).err());
    }
    if health::can_be_observed(&root) {
        status.health = Some(live_health::health()?);
        if root.has(&layout::static_pod("etcd")) {
            // A member that does not answer is among the health's problems.
            status.etcd = Usage::of_local_member().ok();
        }
    }
    status.backups = (status.cluster.as_ref()).and_then(|it| TimerBackups::read(&root, it, now));
    if root.is_live() && root.has(&layout::kubeconfig("super-admin")) {
        match objects::left_behind(&root, &state) {
            Ok(objects) => status.left_behind = objects,
            Err(error) => status.left_behind_unknown = Some(format!("{error:#}")),
        }
    }
    Ok(status)
}

/// Reports everything except the health, which takes seconds to read on a node that is not well.
pub(super) fn of_files(root: &Root, state: &State, now: Timestamp) -> Result<Status> {
    let generation = state
        .pending()
        .map_or_else(|| state.current(), |pending| pending.target.clone());
    let shipped = generation
        .parts()
        .next_back()
        .context("nothing is installed here: see `kubebale apply --help`")?;
    let manifest = &shipped.manifest;
    let files = generation.files();

    // This comes before the slow hashing, during which a switch could begin whose files would look stray.
    let mut stray = Vec::new();
    for folder in [layout::MANIFESTS, layout::BOOTSTRAP] {
        // The kubelet reads all but hidden files, and the bootstrap unit only YAML.
        let is_read = |name: &String| {
            !name.starts_with('.') && (folder == layout::MANIFESTS || name.ends_with(".yaml"))
        };
        let paths = root
            .list(folder)
            .into_iter()
            .filter(is_read)
            .map(|name| format!("{folder}/{name}"));
        stray.extend(paths.filter(|path| !files.contains_key(&path[1..])));
    }
    let mut drift = Vec::new();
    for (path, file) in &files {
        if let Some(how) = root.find(path)?.drift_from(file) {
            drift.push(Drift {
                path: format!("/{path}"),
                how,
            });
        }
    }
    let expires = generation.identity().and_then(|identity| identity.expires);
    // A pool's node needs its token only to join.
    let needed_until = expires.filter(|_| manifest.kind == Kind::Node);
    Ok(Status {
        generation: generation.number,
        generations: state
            .history()
            .iter()
            .map(|generation| generation.number)
            .collect(),
        title: manifest.title(),
        image_sets: generation.image_sets.keys().cloned().collect(),
        missing_image_sets: generation.missing_image_sets(),
        cluster: manifest.cluster.clone(),
        output: manifest.output.clone(),
        kubernetes: manifest.kubernetes.clone(),
        release: manifest.release.clone(),
        os_base: None,
        held_for: (state.held().iter().flat_map(|held| &held.generation.node))
            .map(|node| node.manifest.base_title())
            .collect(),
        stale_archives: Vec::new(),
        os_faults: Vec::new(),
        unfinished: state.pending().is_some(),
        deferred: (manifest.staged.iter())
            .flat_map(|staged| staged.deferred.keys().copied())
            .collect(),
        expires,
        hazards: hazards(root, state, &generation, now),
        drift,
        stray,
        left_behind: Vec::new(),
        left_behind_unknown: None,
        health: None,
        etcd: None,
        backups: None,
        expires_too_soon: false,
        is_pool: manifest.kind == Kind::Pool,
        has_expired: needed_until.is_some_and(|end| end <= now),
        expires_soon: needed_until.is_some_and(|end| end < Period::days(30).after(now)),
    })
}

/// Finds the hazards that a node can have unnoticed: a base that does not go with its archive, and certificates that
/// are not valid yet.
fn hazards(root: &Root, state: &State, generation: &Generation, now: Timestamp) -> Vec<Hazard> {
    let contract =
        |shipped: &Shipped| Contract::new(&shipped.manifest, &|file| state.content(root, file));
    let contracts = Vec::from_iter(generation.parts().map(contract));
    let settings = NodeSettings::default();
    let build = Build::of(&contracts, &settings);
    let facts = Facts {
        is_base_swapped: os_base::is_base_swapped(root),
        ..Facts::at(now)
    };
    let absent = build.node.and_then(|node| no_os_base(node, build.base));
    let all = admit(&facts, &[], &build).into_iter().chain(absent);
    all.filter(|hazard| matches!(hazard.name, HazardName::OtherBase | HazardName::NotYetValid))
        .collect()
}

impl Status {
    /// Makes the status unsound if a certificate ends by then. A pool's host no longer needs its token.
    pub fn require_validity_until(&mut self, until: Timestamp) {
        self.expires_too_soon = !self.is_pool && self.expires.is_some_and(|end| end <= until);
    }

    /// Counts what is wrong with the archives that are installed or held.
    pub fn faults(&self) -> usize {
        let stale = self.stale_archives.iter().filter(|stale| stale.is_fault);
        self.hazards.len() + self.missing_image_sets.len() + stale.count() + self.os_faults.len()
    }

    pub fn is_sound(&self) -> bool {
        self.health.as_ref().is_none_or(Health::is_well)
            && !self.unfinished
            && !self.has_expired
            && !self.expires_too_soon
            && self.faults() == 0
            && self.drift.is_empty()
            && self.stray.is_empty()
    }
}
