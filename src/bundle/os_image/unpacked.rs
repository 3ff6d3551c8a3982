//! A base that has been unpacked, with its files grouped into the layers of an OS image.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::bundle::Bundle;
use crate::model::{Arch, INDEX, ImageRecord, Listing, Manifest, ManifestEntry, suits_an_os_image};
use crate::pki::seal::Identities;
use crate::sys::scratch::Scratch;
use crate::sys::{disk, sha256};

/// Files that change together: the programs, or one image archive.
#[derive(Default)]
pub(super) struct Group {
    pub images: Vec<String>,
    pub files: Vec<ManifestEntry>,
}

/// A base's files, which lie in a temporary folder under their hashes.
pub(super) struct Unpacked {
    store: Scratch,
    pub arch: Arch,
    /// The group of the programs comes first.
    pub groups: Vec<Group>,
}

pub(super) fn require_usr(base: &Manifest) -> Result<()> {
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
    pub fn of(archive: &Path, listing: &Listing, store: Scratch) -> Result<Self> {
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

    pub fn content(&self, file: &ManifestEntry) -> PathBuf {
        self.store.path().join(&file.sha256)
    }

    pub fn add(&self, path: String, text: &str) -> Result<ManifestEntry> {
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
pub(super) fn with_folders<'a>(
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
