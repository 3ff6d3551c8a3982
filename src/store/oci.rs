//! The blobs that one architecture of an image needs. `fetch` and `build` take the same walk, so
//! what else a cache holds never reaches a bundle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::cache::hex_of;
use crate::format::yaml;
use crate::model::{Arch, Part};
use crate::sys::disk;

pub const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

/// Digests cannot form a cycle, but a server could make up a long chain.
const MOST_MANIFESTS: usize = 64;

pub struct Blobs {
    pub descriptor: Json,
    /// By their path in an OCI archive.
    pub files: BTreeMap<String, Part>,
}

/// `get` takes a digest and `manifests` or `blobs`, and returns a file with that digest.
pub fn walk(
    digest: &str,
    arch: Arch,
    mut get: impl FnMut(&str, &str) -> Result<PathBuf>,
) -> Result<Blobs> {
    let (arch, mut files) = (arch.to_string(), BTreeMap::new());
    let mut take = |descriptor: &Json, kind: &str| {
        let digest = descriptor["digest"]
            .as_str()
            .context("its manifest is not an OCI or docker schema 2 image's")?;
        let name = format!("blobs/sha256/{}", hex_of(digest)?);
        let path = get(digest, kind)?;
        let size = path.metadata()?.len();
        ensure!(
            descriptor["size"].is_null() || descriptor["size"] == size,
            "its manifest misstates the size of {digest}"
        );
        files.insert(
            name,
            Part::File {
                path: path.clone(),
                offset: 0,
                size,
            },
        );
        Ok(path)
    };
    let top = take(&json!({ "digest": digest }), "manifests")?;
    let document = read(&top)?;
    let kind = if document["manifests"].is_array() {
        "index"
    } else {
        "manifest"
    };
    let implied = format!("application/vnd.oci.image.{kind}.v1+json");
    let media_type = document["mediaType"].as_str().unwrap_or(&implied);
    let descriptor =
        json!({ "mediaType": media_type, "digest": digest, "size": top.metadata()?.len() });
    let lacking = || {
        format!("it has no image for linux/{arch}: name one that has, or use {{arch}} in the name")
    };
    let mut runs_here = None;
    let mut pending = vec![document];
    let mut count = 0;
    while let Some(document) = pending.pop() {
        if document["manifests"].is_array() {
            for entry in imported(&document, &arch).into_iter().rev() {
                count += 1;
                ensure!(
                    count <= MOST_MANIFESTS,
                    "its index lists more than {MOST_MANIFESTS} manifests for linux/{arch}"
                );
                pending.push(read(&take(entry, "manifests")?)?);
            }
            continue;
        }
        let config = take(&document["config"], "blobs")?;
        // containerd runs the first, and the others need not be images at all.
        if runs_here.is_none() {
            runs_here = Some(is_for(&read(&config)?, &arch));
        }
        ensure!(runs_here == Some(true), lacking());
        for layer in yaml::items(&document["layers"]) {
            take(layer, "blobs")?;
        }
    }
    ensure!(runs_here == Some(true), lacking());
    Ok(Blobs { descriptor, files })
}

/// The entries of an index that `ctr images import --platform linux/ARCH` opens, in containerd's order of
/// preference: those for the architecture's baseline, and then those that state no platform.
pub fn imported<'a>(index: &'a Json, arch: &str) -> Vec<&'a Json> {
    let is_baseline = |platform: &Json| {
        let variant = platform["variant"].as_str().unwrap_or_default();
        matches!(
            (arch, variant),
            (_, "") | ("amd64", "v1") | ("arm64", "8" | "v8" | "v8.0")
        )
    };
    let is_opened = |entry: &&Json| {
        let (platform, kind) = (&entry["platform"], &entry["mediaType"]);
        (platform.is_null() || (is_for(platform, arch) && is_baseline(platform)))
            && (kind.is_null() || MANIFEST_TYPES.iter().any(|known| kind == known))
    };
    let mut entries: Vec<&Json> = yaml::items(&index["manifests"])
        .iter()
        .filter(is_opened)
        .collect();
    entries.sort_by_key(|entry| entry["platform"].is_null());
    entries
}

/// Whether a platform, or an image's configuration, is that of Linux on `arch`.
pub fn is_for(platform: &Json, arch: &str) -> bool {
    let stated = match platform["architecture"].as_str() {
        Some("x86_64" | "x86-64") => Some("amd64"),
        Some("aarch64") => Some("arm64"),
        other => other,
    };
    let os = platform["os"].as_str().unwrap_or_default();
    stated == Some(arch) && ["", "linux"].contains(&os)
}

fn read(path: &Path) -> Result<Json> {
    serde_json::from_slice(&disk::read(path, 4 << 20)?)
        .context("its manifest or configuration is not JSON")
}
