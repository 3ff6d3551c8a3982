//! `build`: checks a spec, packs its outputs, and publishes them together with the lock.

mod compare;
mod packing;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::conflicts::{Conflicts, Intent};
use super::founding::Founding;
use super::{Out, SecretSource, listed};
use crate::bundle::signature;
use crate::compile::attest::{self, Inventory};
use crate::compile::payload::Demand;
use crate::compile::{Expiries, Findings, Loaded, Locks, Observer, SpecOptions};
use crate::model::{Index, SUMS};
use crate::pack::{OutputFolder, Reuse, Scope, SharedArchives};
use crate::spec::{Audience, recorded_assignments};
use crate::store::{Cache, Lock, Project, Secrets};
use compare::has_secrets;
use packing::Packer;

pub struct BuildOptions {
    pub out: Out,
    pub audience: Audience,
    /// The outputs to build. Without a pattern, all are.
    pub only: Vec<glob::Pattern>,
    /// Give the cluster a lock and a secret if it has no lock.
    pub init: bool,
    /// Fail if the lock would change.
    pub locked: bool,
    /// Compare with the output folder, and write nothing.
    pub compare: bool,
    pub cache: Cache,
    pub secret: SecretSource,
}

/// The builds of one or more specs, which pack each distinct archive once.
pub struct BuildRun {
    options: BuildOptions,
    conflicts: Conflicts,
    archives: SharedArchives,
    is_for_several: bool,
}

impl BuildRun {
    pub fn new(options: BuildOptions, specs: &[SpecOptions]) -> Self {
        // `--check` must read every file that it reports on, so it uses no saved stat cache.
        if !options.compare {
            options.cache.keep_stat_cache();
        }
        let intent = Intent {
            secret: (options.audience != Audience::Public).then_some(&options.secret),
            founds: options.init,
            out: Some(&options.out),
        };
        Self {
            conflicts: Conflicts::among(specs, &intent),
            options,
            archives: SharedArchives::default(),
            is_for_several: specs.len() > 1,
        }
    }

    pub fn build(&self, spec: &SpecOptions, observer: &dyn Observer) -> Result<BuildReport> {
        self.conflicts.refuse(spec)?;
        build(self, spec, observer)
    }
}

#[derive(Serialize)]
pub struct BuildReport {
    #[serde(flatten)]
    pub index: Index,
    #[serde(serialize_with = "super::lossy")]
    pub folder: PathBuf,
    #[serde(flatten)]
    pub expiries: Expiries,
    pub findings: Findings,
    /// The folder held all this already, and was only compared.
    #[serde(skip)]
    pub compared: bool,
    /// No output was left out by `--only`.
    #[serde(skip)]
    pub is_whole: bool,
    /// The hosts get their base with their OS image.
    #[serde(skip)]
    pub has_os_base: bool,
}

fn build(run: &BuildRun, spec: &SpecOptions, observer: &dyn Observer) -> Result<BuildReport> {
    let options = &run.options;
    let (folder_lock, loaded) = super::open(spec, options.audience)?;
    let loaded = loaded.with_charts(Some(&options.cache))?;
    let project = &loaded.project;
    let cluster = &loaded.cluster;
    let place = options.secret.place(project);
    let (locks, founding) = open_lock(run, &loaded)?;

    let checked = loaded.check(&locks, Demand::Whole(&options.cache), |output| {
        packing::is_chosen(&options.only, &output.to_string())
    })?;
    observer.findings(checked.warnings());
    checked.payload().warn_of_omissions(observer);
    if let Some(image) = checked.unpack_baked(spec.now)? {
        let locks = loaded.throwaway_locks()?;
        let demand = Demand::Whole(&options.cache);
        image.first_boot(&locks, &locks.throwaway_secrets()?, demand)?;
    }

    let secrets = match (options.audience, &founding) {
        (Audience::Public, _) => None,
        (_, Some(Founding::New(founder))) => Some(founder.secrets.clone()),
        (_, Some(Founding::Resumed(secrets, _))) => Some(secrets.clone()),
        (_, None) => Some(open_secret(options, project, &locks, observer)?),
    };
    let built = match &secrets {
        Some(secrets) => Some(checked.issue(secrets)?),
        None => None,
    };

    let path = options.out.folder(project, &cluster.name);
    let folder = if options.compare {
        None
    } else {
        if secrets.is_some() {
            super::ignore_secrets(&loaded, &place, observer);
            fs::create_dir_all(&path)
                .with_context(|| format!("cannot create {}", path.display()))?;
            project.ignore_output(&path, &path)?;
        }
        Some(OutputFolder::open(&path, &cluster.name, &folder_lock)?)
    };
    let previous = folder.as_ref().and_then(OutputFolder::previous);
    let trusts_previous = match built.as_ref().zip(previous) {
        Some((built, index)) => index.checksum == Some(packing::checksum(built, &index.outputs)?),
        None => false,
    };
    let packer = Packer {
        folder: folder.as_ref(),
        reuse: Reuse {
            trusts_previous,
            shared: &run.archives,
        },
        only: &options.only,
        observer,
    };
    let packed = packer.pack_all(&checked, built.as_ref())?;
    let inventory = Inventory::new(&checked, &packed.bases);
    let sbom = attest::sbom(&inventory);
    let mut index = Index {
        format: Index::FORMAT,
        kubebale: crate::VERSION.into(),
        cluster: cluster.name.to_string(),
        kubernetes: cluster.version.to_string(),
        release: cluster.release.clone(),
        // Any key reaches an appliance's base.
        set: recorded_assignments(&spec.set, loaded.left_files_unread()),
        mirrors: Some(crate::spec::mirrors(&cluster.registries)),
        outputs: packed.listings,
        sbom: Some(sbom.listing.clone()),
        provenance: None,
        checksum: None,
    };
    for machine in &cluster.machines {
        if let Some(listing) = index.outputs.get_mut(&machine.output()) {
            listing.recipient = machine.recipient.as_ref().map(ToString::to_string);
        }
    }
    if let Some(built) = &built {
        index.checksum = Some(packing::checksum(built, &index.outputs)?);
    }
    let provenance = attest::provenance(&loaded, &inventory, built.as_ref(), &index)?;
    index.provenance = Some(provenance.listing.clone());

    if let Some(folder) = folder {
        for document in [sbom, provenance] {
            folder.stage_public(&document.listing.file, &document.bytes)?;
        }
        folder.stage_index(&index)?;
        // The lock goes first: a result must never hold an issue time that the lock lacks.
        if secrets.is_some() {
            save_lock(options, &loaded, &locks, founding.as_ref(), observer)?;
        }
        publish(options, folder, &path, &index, observer)?;
    } else {
        compare::require_same(&index, &path, options.only.is_empty(), observer)?;
    }
    Ok(BuildReport {
        index,
        folder: path,
        expiries: checked.expiries(),
        findings: checked.warnings().clone(),
        compared: options.compare,
        is_whole: options.only.is_empty(),
        has_os_base: loaded.cluster.host.layout.is_usr(),
    })
}

/// Reads the lock, or prepares the first one if this build founds the cluster.
fn open_lock(run: &BuildRun, loaded: &Loaded) -> Result<(Locks, Option<Founding>)> {
    let options = &run.options;
    if !options.init || loaded.project.read_lock()?.is_some() {
        return Ok((loaded.read_locks()?, None));
    }
    let founding = Founding::prepare(&loaded.project, &options.secret, run.is_for_several)?;
    let locks = match &founding {
        Founding::New(founder) => loaded.first_lock(founder.root.clone()),
        Founding::Resumed(_, lock) => loaded.follow(Lock::clone(lock)),
    };
    Ok((locks, Some(founding)))
}

fn open_secret(
    options: &BuildOptions,
    project: &Project,
    locks: &Locks,
    observer: &dyn Observer,
) -> Result<Arc<Secrets>> {
    if locks.recorded.is_none() {
        // These two are called for their errors: the first fails if there is a secret, and the second if there is none.
        Founding::prepare(project, &options.secret, false)?;
        project.need_lock()?;
        bail!("an interrupted `init` has now been completed: run this again");
    }
    let may_change = !options.locked && !options.compare;
    ensure!(
        may_change || !locks.has_changed(),
        "the lock would change ({}): build without --locked or --check, and commit it",
        listed(&locks.changes)
    );
    options.secret.read_for(project, &locks.current, observer)
}

fn save_lock(
    options: &BuildOptions,
    loaded: &Loaded,
    locks: &Locks,
    founding: Option<&Founding>,
    observer: &dyn Observer,
) -> Result<()> {
    let project = &loaded.project;
    let mut lock = locks.current.clone();
    lock.ignored_manifests = loaded.ignored_manifests();
    let unlisted = &lock.ignored_manifests - &locks.current.ignored_manifests;
    if let Some(Founding::New(founder)) = founding {
        founder.found(project, &lock, &options.secret, observer)?;
    } else if options.locked && !unlisted.is_empty() {
        // The list changes no byte of the result, so it is no reason to refuse.
        observer.warning(&format!(
            "git ignores {}, and a clone would build without it: build once without --locked, and commit the lock",
            listed(&Vec::from_iter(unlisted))
        ));
    } else if !options.locked && locks.recorded.as_ref() != Some(&lock) {
        let mut changes = locks.changes.clone();
        if lock != locks.current {
            changes.push("the manifests that git ignores".into());
        }
        project.write_lock(&lock)?;
        observer.note(&super::commit_advice(project, &listed(&changes)));
    }
    Ok(())
}

/// Moves what was staged into place, and warns of what else the folder holds.
fn publish(
    options: &BuildOptions,
    folder: OutputFolder,
    path: &Path,
    index: &Index,
    observer: &dyn Observer,
) -> Result<()> {
    let scope = match options.audience {
        _ if !options.only.is_empty() => Scope::Chosen,
        Audience::Public => Scope::Public,
        Audience::Private | Audience::Review => Scope::Everything,
    };
    if options.audience == Audience::Public && folder.previous().is_some_and(has_secrets) {
        observer.warning(&format!(
            "{} still holds secret archives: publish only what {SUMS} lists",
            path.display()
        ));
    }
    folder.publish(index, scope)?;

    if scope == Scope::Everything {
        let strays = index.unlisted_archives(path);
        if !strays.is_empty() {
            observer.warning(&format!(
                "{} also holds older archives, which a glob may match: delete {}",
                path.display(),
                listed(&strays)
            ));
        }
    }
    if let Some(warning) = signature::stale_warning(path) {
        observer.warning(&warning);
    }
    Ok(())
}
