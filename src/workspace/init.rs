//! `init`: writes whichever are missing of a spec, its add-ons, its lock, its secret and a `.gitignore`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::conflicts::{Conflicts, Intent};
use super::founding::Founding;
use super::{SecretSource, addons, templates};
use crate::compile::{Loaded, Observer, SpecOptions};
use crate::model::{Manifest, limits};
use crate::pki::RootId;
use crate::pki::seal::Identities;
use crate::spec::Audience;
use crate::store::{Lock, Project};
use crate::sys::disk::{self, FolderLock};

pub struct InitOptions {
    pub template: Option<String>,
    pub addons: Vec<String>,
    pub secret_file: Option<PathBuf>,
    pub identities: Identities,
    pub secret_out: Option<PathBuf>,
}

/// One run of `init`, on one or more specs. If the user names a secret, they all share it.
pub struct InitRun {
    template: Option<String>,
    addons: Vec<String>,
    secret: SecretSource,
    conflicts: Conflicts,
    has_one_spec: bool,
}

impl InitRun {
    pub fn new(options: InitOptions, specs: &[SpecOptions]) -> Self {
        let secret = match options.secret_out {
            Some(path) => SecretSource::to_write(path, options.identities),
            None => SecretSource::new(options.secret_file, options.identities),
        };
        let intent = Intent {
            secret: Some(&secret),
            founds: true,
            out: None,
        };
        Self {
            conflicts: Conflicts::among(specs, &intent),
            has_one_spec: specs.len() == 1,
            template: options.template,
            addons: options.addons,
            secret,
        }
    }

    pub fn init(&self, spec: &SpecOptions, observer: &dyn Observer) -> Result<Initialised> {
        self.conflicts.refuse(spec)?;
        let template = self.template.as_deref();
        let mut initialised = init(spec, template, &self.addons, &self.secret, observer)?;
        if self.has_one_spec {
            // A spec with mistakes may name downloads too, and a needless `fetch` does no harm.
            let names_downloads = || Loaded::read(spec, Audience::Review)?.names_downloads();
            initialised.needs_fetch = names_downloads().unwrap_or(true);
        }
        Ok(initialised)
    }
}

#[derive(Serialize)]
pub struct Initialised {
    pub written: Vec<String>,
    #[serde(skip)]
    pub spec: PathBuf,
    /// The spec names downloads, so `fetch` must run before `build`. This is not worked out for one of several specs.
    #[serde(skip)]
    pub needs_fetch: bool,
    /// The result goes into a machine image, so it is built with `--public`.
    #[serde(skip)]
    pub is_baked: bool,
}

fn init(
    spec: &SpecOptions,
    named_template: Option<&str>,
    addons: &[String],
    secret: &SecretSource,
    observer: &dyn Observer,
) -> Result<Initialised> {
    let project = Project::at(&spec.path);
    fs::create_dir_all(project.folder())
        .with_context(|| format!("cannot create {}", project.folder().display()))?;
    let _held = FolderLock::wait_for(project.folder())?;

    let mut written = Vec::new();
    let is_new = !project.spec.exists();
    let template = named_template.unwrap_or("single-node");
    if is_new {
        written = templates::write(&project, template)?;
        if !spec.set.is_empty() {
            observer.warning("--set is not written into the new spec: edit it, or pass the same --set to each command");
        }
    } else if named_template.is_some() {
        let spec = project.spec.display();
        observer.warning(&format!("{spec} exists, so the template is not used"));
    }
    for path in addons::add(spec, addons, observer)? {
        if !written.contains(&path) {
            written.push(path);
        }
    }

    let place = secret.place(&project);
    // A spec that has its lock may have mistakes here. `check` reports those.
    let loaded = Loaded::read(spec, Audience::Private);
    // The request for such a certificate needs the secret that is made here.
    let awaits_certificate = loaded
        .as_ref()
        .is_ok_and(|loaded| loaded.cluster.pki.awaits_certificate());
    let is_appliance = (loaded.as_ref()).is_ok_and(|loaded| loaded.cluster.appliance.is_some());
    let secret_files = loaded.map_or(Vec::new(), |loaded| loaded.secret_files);
    if let Some(lock) = project.read_lock()? {
        ensure!(
            !secret.is_output,
            "this cluster has a secret already, and init makes no second one"
        );
        // Whoever edits a spec need not hold its secret.
        if addons.is_empty() {
            secret.read_for(&project, &lock, observer)?;
        }
    } else {
        if let Founding::New(founder) = Founding::prepare(&project, secret, true)? {
            let root = founder.root.clone();
            let lock = if is_new || awaits_certificate {
                blank_lock(spec, root, observer)?
            } else {
                checked_lock(spec, root, observer)?
            };
            written.extend(project.ignore_in_git(&place, &secret_files)?);
            written.extend(founder.found(&project, &lock, secret, observer)?);
        }
        written.push(project.lock_path());
    }
    let ignored = project.ignore_in_git(&place, &secret_files)?;
    written.extend(ignored);

    let written = written.iter().map(|path| path.display().to_string());
    Ok(Initialised {
        written: written.collect(),
        spec: project.spec,
        needs_fetch: false,
        is_baked: is_appliance || (is_new && templates::is_baked(template)),
    })
}

/// A fresh template is yet to be edited, so the lock records nothing of it, and its files may be missing.
fn blank_lock(spec: &SpecOptions, root: RootId, observer: &dyn Observer) -> Result<Lock> {
    let loaded = Loaded::read(spec, Audience::Public)?;
    observer.findings(&loaded.warnings()?);
    Ok(loaded.blank_lock(root))
}

fn checked_lock(spec: &SpecOptions, root: RootId, observer: &dyn Observer) -> Result<Lock> {
    let loaded = Loaded::read(spec, Audience::Private)?;
    let locks = loaded.first_lock(root);
    observer.findings(loaded.check_without_payload(&locks)?.warnings());
    Ok(locks.current)
}

#[derive(Serialize)]
pub struct Recovered {
    /// The path of the lock.
    pub written: [String; 1],
    pub revision: u32,
}

/// Restores a lost lock from a control-plane node's manifest.
pub fn recover(
    spec: &SpecOptions,
    options: &InitOptions,
    manifest: &Path,
    observer: &dyn Observer,
) -> Result<Recovered> {
    let project = Project::existing(&spec.path)?;
    let _held = FolderLock::wait_for(project.folder())?;
    let path = project.lock_path();
    ensure!(
        !path.exists(),
        "{} exists: if it is damaged, move it away first",
        path.display()
    );
    let mut lock =
        lock_in(manifest).with_context(|| format!("cannot recover from {}", manifest.display()))?;
    let place = project.secret_place(options.secret_file.as_deref());
    super::read_secret(&place, &options.identities, &lock, observer)?;
    if let Ok(loaded) = Loaded::read(spec, Audience::Public) {
        loaded.note_pins_file(&mut lock);
    }
    project.write_lock(&lock)?;
    Ok(Recovered {
        written: [path.display().to_string()],
        revision: lock.revision,
    })
}

fn lock_in(manifest: &Path) -> Result<Lock> {
    let bytes = disk::read(manifest, limits::FILE_BYTES)?;
    // The parser's own message would quote the file, which might be a secret.
    let manifest = disk::text(&bytes)
        .ok()
        .and_then(|text| Manifest::parse(text.as_bytes()).ok())
        .context("name a node's /etc/kubebale/node.json, or unpack it from the node's archive")?;
    let lock = manifest.identity.and_then(|identity| identity.lock);
    let lock = lock.context("only a control-plane node's holds the lock")?;
    Ok(serde_json::from_value(lock)?)
}
