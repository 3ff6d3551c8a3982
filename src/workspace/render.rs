//! `render`: one machine's files, unpacked into a folder.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::compile::payload::Demand;
use crate::compile::{Observer, SpecOptions};
use crate::pack;
use crate::pki::seal::Identities;
use crate::spec::Audience;
use crate::store::Cache;
use crate::sys::scratch::Scratch;
use crate::sys::{disk, interrupt};

pub struct RenderOptions {
    pub spec: SpecOptions,
    /// The name of a node or a pool.
    pub machine: String,
    pub out: PathBuf,
    pub cache: Cache,
    pub secret_file: Option<PathBuf>,
    pub identities: Identities,
}

#[derive(Serialize)]
pub struct Rendered {
    pub folder: String,
    pub files: Vec<String>,
}

pub fn render(options: &RenderOptions, observer: &dyn Observer) -> Result<Rendered> {
    let (_folder_lock, loaded) = super::open(&options.spec, Audience::Private)?;
    let loaded = loaded.with_charts(Some(&options.cache))?;
    let project = &loaded.project;
    let locks = loaded.read_locks()?;
    let checked = loaded.check(&locks, Demand::Whole(&options.cache), |_| true)?;
    observer.findings(checked.warnings());
    let place = project.secret_place(options.secret_file.as_deref());
    let secrets = super::read_secret(&place, &options.identities, &project.need_lock()?, observer)?;
    let (machine, outputs) = checked.issue(&secrets)?.machine(&options.machine)?;
    let public = outputs.iter().map(|output| checked.public_archive(output));
    let public = public.collect::<Result<Vec<_>>>()?;

    let folder = options.out.display().to_string();
    let out = std::path::absolute(&options.out)?;
    let entries = disk::optional(fs::read_dir(&out))?;
    ensure!(
        entries.is_none_or(|mut entries| entries.next().is_none()),
        "{folder} is not empty: remove it, or name a new folder"
    );
    fs::create_dir_all(disk::folder_of(&out))?;
    super::ignore_secrets(&loaded, &place, observer);
    let staging = Scratch::beside(&out).with_context(|| format!("cannot create {folder}"))?;
    let tree = staging.path().join("tree");
    fs::create_dir(&tree)?;
    project.ignore_output(&tree, &out)?;
    let mut files = Vec::new();
    for archive in public.into_iter().chain([machine]) {
        interrupt::deferred(|| pack::unpack_into(&archive, &tree))?;
        files.extend(archive.manifest.files.into_iter().map(|file| file.path));
    }
    let changes = super::listed(&locks.changes);
    if locks.has_changed() && options.spec.set.is_empty() {
        // These keys are as real as a build's, so their issue times must be kept.
        project.write_lock(&locks.current)?;
        observer.note(&super::commit_advice(project, &changes));
    } else if locks.has_changed() {
        observer.warning(&format!(
            "with --set, render leaves the lock as it is, so a build may give other keys. It would change: {changes}"
        ));
    }
    staging
        .publish("tree", &out)
        .with_context(|| format!("cannot create {folder}"))?;
    Ok(Rendered { folder, files })
}
