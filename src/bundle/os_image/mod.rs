//! `export --base`: turns a base that lies below `/usr` into a part of an OS image. The output holds no secret, and its
//! bytes depend on the base alone.

mod oci;
mod sysext;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Bundle;
use crate::model::{
    Arch, INDEX, ImageRecord, Index, Listing, Manifest, ManifestEntry, suits_an_os_image,
};
use crate::pki::seal::Identities;
use crate::sys::scratch::Scratch;
use crate::sys::staging::NewFolder;
use crate::sys::{disk, sha256};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OsImageFormat {
    Oci,
    Sysext,
}

#[derive(Serialize)]
pub struct ExportedBase {
    pub output: String,
    pub format: OsImageFormat,
    pub path: String,
    /// An OCI image's digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// An OCI image's layers, the lowest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<oci::Layer>,
}

/// Files that change together: the programs, or one image archive.
#[derive(Default)]
struct Group {
    images: Vec<String>,
    files: Vec<ManifestEntry>,
}

/// A base's files, which lie in a temporary folder under their hashes.
struct Unpacked {
    store: Scratch,
    arch: Arch,
    /// The group of the programs comes first.
    groups: Vec<Group>,
}

pub fn export_base(
    result: &Path,
    name: &str,
    format: OsImageFormat,
    out: &Path,
) -> Result<ExportedBase> {
    let (output, listing) = find_base(result, name)?;
    let extension = match format {
        OsImageFormat::Oci => None,
        OsImageFormat::Sysext => Some(sysext::name_of(out)?),
    };
    let archive = result.join(&listing.file);
    require_usr(&Bundle::skim(&archive)?.manifest)?;
    let folder = NewFolder::for_path(out)?;
    let base = Unpacked::of(&archive, &listing, Scratch::beside(out)?)?;
    let written = match extension {
        Some(name) => sysext::write(base, name, folder.path()).map(|()| (None, Vec::new())),
        None => oci::write(&base, folder.path()).map(|(digest, layers)| (Some(digest), layers)),
    };
    let (digest, layers) = written.with_context(|| format!("cannot write {}", out.display()))?;
    folder.publish()?;
    Ok(ExportedBase {
        output,
        format,
        path: out.display().to_string(),
        digest,
        layers,
    })
}

/// Finds a base in a result. `name` may lack the prefix `base-`, and also the architecture if the result has only one.
fn find_base(result: &Path, name: &str) -> Result<(String, Listing)> {
    let folder = result.display();
    let index = Index::read(result)?.with_context(|| {
        format!("{folder} has no {INDEX}: name a folder that `kubebale build` wrote")
    })?;
    let mut bases = index.outputs;
    bases.retain(|output, _| output.starts_with("base-"));
    let fix = match bases.is_empty() {
        true => "build one".to_owned(),
        false => format!(
            "name one of {}",
            Vec::from_iter(bases.keys().cloned()).join(", ")
        ),
    };
    let wanted = format!("base-{}", name.trim().trim_start_matches("base-"));
    bases.retain(|output, _| {
        *output == wanted
            || output
                .rsplit_once('-')
                .is_some_and(|(role, _)| role == wanted)
    });
    let only = bases.pop_first().filter(|_| bases.is_empty());
    only.with_context(|| format!("{folder} holds no single base {name:?}: {fix}"))
}

fn require_usr(base: &Manifest) -> Result<()> {
    ensure!(
        base.is_os_base(),
        "{} has files outside /usr, which an OS upgrade would not replace: set `host.layout = \"usr\"`, and build again",
        base.output
    );
    for file in &base.files {
        ensure!(
            suits_an_os_image(&format!("/{}", file.path)),
            "an OS image cannot bring /{}: move it, as the rule `base-outside-usr` says",
            file.path
        );
    }
    Ok(())
}

impl Unpacked {
    fn of(archive: &Path, listing: &Listing, store: Scratch) -> Result<Self> {
        let mut keep = |file: &ManifestEntry, content: &mut dyn Read| {
            let copy = File::create(store.path().join(&file.sha256))?;
            let mut copy = io::BufWriter::with_capacity(256 << 10, copy);
            io::copy(content, &mut copy)?;
            io::Write::flush(&mut copy)
        };
        let bundle = Bundle::open_into(archive, &Identities::default(), &mut keep)?;
        ensure!(
            bundle.sha256 == listing.sha256,
            "{} has another hash than {INDEX} lists: build again",
            listing.file
        );
        let mut manifest = bundle.manifest;
        require_usr(&manifest)?;
        let mut base = Self {
            store,
            arch: manifest.arch.context("the base names no architecture")?,
            groups: Vec::new(),
        };
        let archives = manifest.files.iter().filter_map(ImageRecord::stem);
        for stem in BTreeSet::from_iter(archives.map(str::to_owned)) {
            let list = manifest
                .files
                .iter()
                .find(|file| file.path == format!("{stem}.list"));
            let list = base.content(list.with_context(|| format!("{stem}.tar has no list"))?);
            let list = disk::read_text(&list, crate::model::limits::FILE_BYTES)?;
            let names = Vec::from_iter(list.split_whitespace().skip(1));
            let record = ImageRecord::take_from(&mut manifest, &stem, &names);
            let entry = base.add_json(format!("{stem}{}", ImageRecord::ENDING), &record)?;
            base.groups.push(Group {
                images: record.images,
                files: [record.files, vec![entry]].concat(),
            });
        }
        let entry = base.add_json(manifest.path(), &manifest)?;
        let files = [manifest.files, vec![entry]].concat();
        base.groups.insert(
            0,
            Group {
                files,
                ..Group::default()
            },
        );
        Ok(base)
    }

    fn content(&self, file: &ManifestEntry) -> PathBuf {
        self.store.path().join(&file.sha256)
    }

    fn add(&self, path: String, text: &str) -> Result<ManifestEntry> {
        let entry = ManifestEntry {
            path,
            mode: "0644".into(),
            size: text.len() as u64,
            sha256: sha256(text),
        };
        fs::write(self.content(&entry), text)?;
        Ok(entry)
    }

    fn add_json(&self, path: String, value: &impl Serialize) -> Result<ManifestEntry> {
        self.add(path, &(serde_json::to_string_pretty(value)? + "\n"))
    }
}

/// Returns the files by path, together with their folders, which end in `/`. Each folder comes before what it holds.
fn with_folders<'a>(
    files: impl IntoIterator<Item = &'a ManifestEntry>,
) -> BTreeMap<&'a str, Option<&'a ManifestEntry>> {
    let mut all = BTreeMap::new();
    for file in files {
        let folders = file.path.match_indices('/');
        all.extend(folders.map(|(end, _)| (&file.path[..=end], None)));
        all.insert(file.path.as_str(), Some(file));
    }
    all
}
