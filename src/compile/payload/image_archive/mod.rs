//! Reads OCI and docker image archives, and builds new ones from some of their images. A layer is never loaded: it is
//! only referred to by its place in a file.

mod assemble;
mod files;
mod image;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

pub use assemble::assemble;
pub use image::{ArchivedImage, Form, saved_names_of, stored};

use self::files::{Lookup, blob, blob_path, list_files, normalize, read_json};
use super::integrity::{DigestCheck, Expected, hash_in_name};
use crate::format::yaml;
use crate::model::{Entry, Part};
use crate::store::oci::{self, MANIFEST_TYPES};
use crate::sys::{disk, stat_cache};

#[derive(Clone)]
pub struct ImageArchive {
    pub images: Vec<ArchivedImage>,
    pub whole: Entry,
    /// The digests that the archive's files must have. Layers are too large to read here, so a build checks them
    /// later.
    pub digest_checks: Vec<DigestCheck>,
    files: BTreeMap<String, Part>,
}

impl ImageArchive {
    /// Opens an archive. Its headers are read only once for all outputs and specs.
    pub fn open(path: &Path) -> Result<Self> {
        // The key includes the path, because the result names its file and a hard link has another name.
        let cache_key = format!("the images of {:?}", path.canonicalize().ok());
        let archive = stat_cache::value(path, &cache_key, || Self::read(path))?;
        Ok(Self::clone(&archive))
    }

    fn read(path: &Path) -> Result<Self> {
        let mut magic = Vec::new();
        disk::open(path)?.take(4).read_to_end(&mut magic)?;
        let compressed = [oci::GZIP, oci::ZSTD, b"\xfd7zX"]
            .iter()
            .any(|start| magic.starts_with(start));
        ensure!(
            !compressed,
            "it is compressed: decompress it, as kubebale compresses the whole bundle"
        );
        let size = path.metadata()?.len();
        let files = list_files(path, size)?;
        let lookup = |name: &str| files.get(&normalize(Path::new(name))).cloned();
        let images: Vec<ArchivedImage> = if files.contains_key("oci-layout") {
            let index = read_json(&lookup, "index.json")?;
            for descriptor in yaml::items(&index["manifests"]) {
                check_descriptor(descriptor, &lookup)?;
            }
            yaml::items(&index["manifests"])
                .iter()
                .map(|descriptor| ArchivedImage::oci(descriptor, &lookup))
                .collect::<Result<_>>()?
        } else {
            let manifest = read_json(&lookup, "manifest.json")
                .context("it is neither an OCI nor a docker archive")?;
            yaml::items(&manifest)
                .iter()
                .map(|record| ArchivedImage::docker(record, &lookup))
                .collect::<Result<_>>()?
        };
        Ok(Self {
            digest_checks: digest_checks(path, &files, &images),
            images,
            whole: Entry {
                mode: 0o644,
                parts: vec![Part::File {
                    path: path.to_owned(),
                    offset: 0,
                    size,
                }],
            },
            files,
        })
    }

    pub fn blob(&self, digest: &str) -> Option<&Part> {
        self.files
            .get(&blob_path(digest))
            .filter(|_| oci::is_digest(digest))
    }

    /// Whether the archive has this blob, and the blob's bytes match its digest.
    pub fn is_sound(&self, digest: &str) -> Result<bool> {
        let Some((part, hash)) = self.blob(digest).zip(hash_in_name(digest)) else {
            return Ok(false);
        };
        Ok(Expected::Stored(hash.to_owned()).is_met_by(part)?)
    }
}

fn digest_checks(
    archive: &Path,
    files: &BTreeMap<String, Part>,
    images: &[ArchivedImage],
) -> Vec<DigestCheck> {
    let mut expected = BTreeSet::new();
    for (name, hash) in images.iter().flat_map(|image| &image.diff_ids) {
        expected.insert((name, Expected::Unpacked(hash.clone())));
    }
    for name in files.keys() {
        if let Some(hash) = hash_in_name(name)
            && !expected.contains(&(name, Expected::Unpacked(hash.to_owned())))
            && (name.starts_with("blobs/")
                || images.iter().any(|image| image.files.contains_key(name)))
        {
            expected.insert((name, Expected::Stored(hash.to_owned())));
        }
    }
    let check = |(name, expected): (&String, Expected)| {
        Some(DigestCheck {
            archive: archive.to_owned(),
            name: name.clone(),
            part: files.get(name)?.clone(),
            expected,
        })
    };
    expected.into_iter().filter_map(check).collect()
}

/// No digest covers index.json, so each of its entries is compared with the file that it describes.
fn check_descriptor(descriptor: &Json, lookup: &Lookup<'_>) -> Result<()> {
    let damaged = "its index.json is damaged";
    let path = blob(descriptor).context(damaged)?;
    let Some(part) = lookup(&path) else {
        // An entry for one platform may stand for an image that was left out.
        ensure!(
            descriptor["platform"].is_object(),
            "{damaged}, or it lacks {path}"
        );
        return Ok(());
    };
    ensure!(
        descriptor["size"] == part.size(),
        "{damaged}: it misstates the size of {path}"
    );
    let document = read_json(lookup, &path)?;
    let stated = &descriptor["mediaType"];
    let is_known = MANIFEST_TYPES.iter().any(|known| stated == known);
    ensure!(
        is_known || *stated == document["mediaType"],
        "{damaged}: it misstates the type of {path}"
    );
    Ok(())
}
