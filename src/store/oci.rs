//! Finds the blobs that one architecture of an image needs. `fetch` and `build` take the same walk, so
//! what else a cache holds never reaches a bundle.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use super::cache::hex_of;
use crate::format::yaml;
use crate::model::{Arch, Part};
use crate::sys::disk;

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
pub const MANIFEST_TYPES: [&str; 4] = [OCI_INDEX, OCI_MANIFEST, DOCKER_INDEX, DOCKER_MANIFEST];

pub const GZIP: &[u8] = &[0x1f, 0x8b];
pub const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// Digests cannot form a cycle, but a server could make up a long chain.
const MAX_MANIFESTS: usize = 64;

pub struct Blobs {
    pub descriptor: Json,
    /// The blobs, by their paths in an OCI archive.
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
                    count <= MAX_MANIFESTS,
                    "its index lists more than {MAX_MANIFESTS} manifests for linux/{arch}"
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
    let is_opened = |entry: &&Json| {
        let (platform, kind) = (&entry["platform"], &entry["mediaType"]);
        (platform.is_null() || (is_for(platform, arch) && variant(platform).is_empty()))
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
    let os = platform["os"].as_str().unwrap_or_default();
    architecture(platform) == Some(arch) && ["", "linux"].contains(&os)
}

fn architecture(platform: &Json) -> Option<&str> {
    match platform["architecture"].as_str()? {
        "x86_64" | "x86-64" => Some("amd64"),
        "aarch64" => Some("arm64"),
        other => Some(other),
    }
}

/// Returns the platform's variant, which is empty for an architecture's baseline.
fn variant(platform: &Json) -> &str {
    match (architecture(platform), platform["variant"].as_str()) {
        (Some("amd64"), Some("v1")) | (Some("arm64"), Some("8" | "v8" | "v8.0")) => "",
        (_, variant) => variant.unwrap_or_default(),
    }
}

/// Names a platform as `os/architecture[/variant][/os.version]`, in one spelling. An attestation's platform has no
/// name.
pub fn platform_name(platform: &Json) -> Option<String> {
    let arch = architecture(platform).filter(|arch| !["", "unknown"].contains(arch))?;
    let os = platform["os"].as_str().filter(|os| !os.is_empty());
    let version = platform["os.version"].as_str().unwrap_or_default();
    let mut parts = vec![os.unwrap_or("linux"), arch, variant(platform), version];
    parts.retain(|part| !part.is_empty());
    Some(parts.join("/"))
}

/// Returns the platform that an image's configuration states, in the form of an index's `platform`.
pub fn platform_in(config: &[u8]) -> Option<Json> {
    let config: Json = serde_json::from_slice(config).ok()?;
    let mut platform = json!({ "os": "linux", "architecture": architecture(&config)? });
    for field in ["os", "variant", "os.version"] {
        if let Some(value) = config[field].as_str().filter(|value| !value.is_empty()) {
            platform[field] = value.into();
        }
    }
    Some(platform)
}

/// Whether a text is a digest, and so is safe in a URL.
pub fn is_digest(text: &str) -> bool {
    let is_hex = |hash: &str| {
        hash.bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    match text.split_once(':') {
        Some(("sha256", hash)) => hash.len() == 64 && is_hex(hash),
        Some(("sha512", hash)) => hash.len() == 128 && is_hex(hash),
        _ => false,
    }
}

/// Detects how a layer is compressed, and returns the suffix for its media type.
pub fn compression_of(layer: &Part) -> io::Result<Option<&'static str>> {
    let mut head = Vec::new();
    layer.open()?.take(4).read_to_end(&mut head)?;
    let mut kinds = [(GZIP, "gzip"), (ZSTD, "zstd")].into_iter();
    Ok(kinds.find_map(|(magic, name)| head.starts_with(magic).then_some(name)))
}

fn read(path: &Path) -> Result<Json> {
    serde_json::from_slice(&disk::read(path, 4 << 20)?)
        .context("its manifest or configuration is not JSON")
}
