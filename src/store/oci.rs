//! The blobs that one architecture of an image needs. `fetch` and `build` take the same walk, so
//! what else a cache holds never reaches a bundle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::cache::hex_of;
use crate::format::yaml;
use crate::model::{Arch, Part};
use crate::sys::disk;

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
    let mut document = read(&top)?;
    let kind = if document["manifests"].is_array() {
        "index"
    } else {
        "manifest"
    };
    let implied = format!("application/vnd.oci.image.{kind}.v1+json");
    let media_type = document["mediaType"].as_str().unwrap_or(&implied);
    let descriptor =
        json!({ "mediaType": media_type, "digest": digest, "size": top.metadata()?.len() });
    let fits =
        |platform: &Json| platform["os"] == "linux" && platform["architecture"] == arch.as_str();
    let lacking = || {
        format!("it has no image for linux/{arch}: name one that has, or use {{arch}} in the name")
    };
    // Digests cannot form a cycle, but a server could make up a long chain.
    for _ in 0..8 {
        let Some(listed) = document["manifests"].as_array() else {
            break;
        };
        let fitting = listed.iter().filter(|item| fits(&item["platform"]));
        // The lowest variant runs on every CPU of the architecture.
        let chosen = fitting.min_by_key(|item| item["platform"]["variant"].as_str());
        let chosen = chosen.or(listed.iter().find(|item| item["platform"].is_null()));
        document = read(&take(chosen.with_context(lacking)?, "manifests")?)?;
    }
    if !fits(&read(&take(&document["config"], "blobs")?)?) {
        bail!(lacking());
    }
    for layer in yaml::items(&document["layers"]) {
        take(layer, "blobs")?;
    }
    Ok(Blobs { descriptor, files })
}

fn read(path: &Path) -> Result<Json> {
    serde_json::from_slice(&disk::read(path, 4 << 20)?)
        .context("its manifest or configuration is not JSON")
}
