//! The specs that a run must refuse because of other specs. All are looked at before any is worked on, so that the
//! verdict does not depend on their order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{Out, SecretSource};
use crate::compile::{Loaded, SpecOptions};
use crate::model::Index;
use crate::pki::RootId;
use crate::report::Origin;
use crate::spec::Audience;
use crate::store::{Lock, Project};
use crate::sys::disk;

/// What a run is about to do.
#[derive(Default)]
pub struct Intent<'a> {
    /// Where the secret is, or `None` if the run issues no keys.
    pub secret: Option<&'a SecretSource>,
    /// Whether the run gives a lock to each spec that has none.
    pub founds: bool,
    pub out: Option<&'a Out>,
}

/// The reason for each refusal, by the spec's path as it was given.
pub struct Conflicts(BTreeMap<PathBuf, String>);

/// The name and the roots that a spec uses. Every key derives from those, so no two specs may share both.
struct Claim {
    spec: PathBuf,
    name: String,
    roots: BTreeSet<RootId>,
    /// Whether keys have been issued under this name and root.
    is_in_use: bool,
}

impl Claim {
    fn of(spec: PathBuf, name: String, lock: &Lock) -> Self {
        Self {
            spec,
            name,
            roots: lock.reading_roots().cloned().collect(),
            is_in_use: !lock.is_unused(),
        }
    }

    /// Whether this claim is refused because of `other`. A cluster that has its keys wins against a new one.
    fn yields_to(&self, other: &Self) -> bool {
        self.spec != other.spec
            && self.name == other.name
            && !self.roots.is_disjoint(&other.roots)
            && (other.is_in_use || !self.is_in_use)
    }
}

impl Conflicts {
    pub fn among(specs: &[SpecOptions], intent: &Intent<'_>) -> Self {
        let names_a_secret = intent.secret.is_some_and(|it| it.named().is_some());
        if let [only] = specs
            && (!names_a_secret || is_in_use(only))
        {
            return Self(BTreeMap::new());
        }
        let claim = |spec| Some((spec, claim(spec, intent)?));
        let claims: Vec<(&SpecOptions, Claim)> = specs.iter().filter_map(claim).collect();
        let newcomers = claims.iter().map(|(_, claim)| claim);
        let newcomers = newcomers.filter(|claim| names_a_secret && !claim.is_in_use);
        let neighbours = neighbours(newcomers, specs);

        let conflict = |claim: &Claim| {
            let others = claims.iter().map(|(_, other)| other);
            let outside = neighbours.iter().filter(|_| !claim.is_in_use);
            if let Some(other) = others.clone().chain(outside).find(|it| claim.yields_to(it)) {
                return Some(format!(
                    "{} and {} both name the cluster {:?} under one secret, so they would get the same keys: give a \
                     new site its own `cluster.name`, and no copy of another's lock",
                    claim.spec.display(),
                    other.spec.display(),
                    claim.name
                ));
            }
            let others = Vec::from_iter(others.filter(|it| it.spec != claim.spec));
            taken_folder(claim, &others, intent)
                .or_else(|| lost_secret(claim, &others, intent))
                .or_else(|| lost_lock(claim, intent))
        };
        let found = claims
            .iter()
            .filter_map(|(spec, claim)| Some((spec.path.clone(), conflict(claim)?)));
        Self(found.collect())
    }

    pub fn refuse(&self, spec: &SpecOptions) -> Result<()> {
        match self.0.get(&spec.path) {
            Some(reason) => bail!("{reason}"),
            None => Ok(()),
        }
    }
}

fn is_in_use(spec: &SpecOptions) -> bool {
    let lock = Project::at(&spec.path).read_lock();
    lock.is_ok_and(|lock| lock.is_some_and(|lock| !lock.is_unused()))
}

/// Returns `None` for a spec with a fault, which is reported when that spec is worked on.
fn claim(spec: &SpecOptions, intent: &Intent<'_>) -> Option<Claim> {
    let loaded = Loaded::read(spec, Audience::Public).ok()?;
    let (project, name) = (loaded.project, loaded.cluster.name);
    let name = (name.origin != Origin::Rejected).then(|| name.to_string())?;
    if let Some(lock) = project.read_lock().ok()? {
        let is_this_clusters = lock.is_unused() || lock.cluster == name;
        return is_this_clusters.then(|| Claim::of(project.spec, name, &lock));
    }
    let shared = intent
        .secret
        .filter(|it| intent.founds && it.named().is_some());
    let roots = match shared.map(|secret| secret.read(&project)) {
        Some(Ok(Some(secrets))) => secrets.ids().cloned().collect(),
        // The empty id stands for the root that this run will make.
        Some(Ok(None)) => [RootId::default()].into(),
        Some(Err(_)) | None => BTreeSet::new(),
    };
    Some(Claim {
        spec: project.spec,
        name,
        roots,
        is_in_use: false,
    })
}

/// With several specs, `--out` has one folder for each name.
fn taken_folder(claim: &Claim, others: &[&Claim], intent: &Intent<'_>) -> Option<String> {
    let Some(Out::Within(out)) = intent.out else {
        return None;
    };
    let spec = claim.spec.display();
    if let Some(other) = others.iter().find(|it| it.name == claim.name) {
        return Some(format!(
            "{spec} and {} both name the cluster {:?}, and --out has one folder for each name: build them apart",
            other.spec.display(),
            claim.name
        ));
    }
    let folder = out.join(&claim.name).canonicalize().ok()?;
    let lies_there = |it: &&&Claim| {
        disk::folder_of(&it.spec)
            .canonicalize()
            .is_ok_and(|it| it == folder)
    };
    let other = others.iter().find(lies_there)?.spec.display();
    Some(format!(
        "the result of {spec} would go into the folder of {other}: give --out another folder"
    ))
}

/// A new secret in the named place would be lost, with its cluster, once the old one is restored.
fn lost_secret(claim: &Claim, others: &[&Claim], intent: &Intent<'_>) -> Option<String> {
    let makes_one = |it: &Claim| it.roots.contains(&RootId::default());
    let secret = intent
        .secret
        .filter(|it| !it.is_output && makes_one(claim))?;
    let other = others
        .iter()
        .find(|it| !makes_one(it) && !it.roots.is_empty())?;
    Some(format!(
        "{} does not exist, and {} needs it: restore it before you add a site",
        secret.named()?.display(),
        other.spec.display()
    ))
}

/// A secret that serves several clusters does not show whether this one is new. Its result does.
fn lost_lock(claim: &Claim, intent: &Intent<'_>) -> Option<String> {
    let project = Project::at(&claim.spec);
    if project.lock_path().exists() || claim.roots.iter().all(|root| *root == RootId::default()) {
        return None;
    }
    let named = intent.out.map(|out| out.folder(&project, &claim.name));
    let has_keys = |folder: &PathBuf| {
        let index = Index::read(folder).ok().flatten();
        index.is_some_and(|it| it.cluster == claim.name && it.listings().any(|it| it.secret))
    };
    let folder = named.into_iter().chain([project.result_folder()]);
    let folder = folder.into_iter().find(has_keys)?;
    Some(format!(
        "{} holds this cluster's keys, but {} is missing. Restore the lock from git, or with \
         `kubebale init --recover NODE_JSON`. To start another cluster, move that folder away",
        folder.display(),
        project.lock_path().display()
    ))
}

/// Finds the clusters in use that are no part of the run, in the new clusters' folders and in the folders beside those.
fn neighbours<'a>(newcomers: impl Iterator<Item = &'a Claim>, run: &[SpecOptions]) -> Vec<Claim> {
    let entries = |folder: &Path| {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries.map(|entry| entry.path())
    };
    let folders: BTreeSet<PathBuf> = newcomers
        .filter_map(|claim| disk::folder_of(&claim.spec).canonicalize().ok())
        .collect();
    let parents: BTreeSet<&Path> = folders.iter().filter_map(|it| it.parent()).collect();
    let within = folders.iter().flat_map(|folder| entries(folder));
    let within = within.filter(|path| path.extension().is_some_and(|end| end == "toml"));
    let beside = parents.into_iter().flat_map(entries);
    let mut specs: BTreeSet<PathBuf> = within
        .chain(beside.map(|folder| folder.join("cluster.toml")))
        .filter(|spec| spec.is_file())
        .map(|spec| Project::at(&spec).real_spec())
        .collect();
    if !specs.is_empty() {
        for spec in run {
            specs.remove(&Project::at(&spec.path).real_spec());
        }
    }
    let claim = |spec: PathBuf| {
        let lock = Project::at(&spec).read_lock().ok()??;
        (!lock.is_unused()).then(|| Claim::of(spec, lock.cluster.clone(), &lock))
    };
    specs.into_iter().filter_map(claim).collect()
}
