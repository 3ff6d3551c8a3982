//! The manifests and blobs of all of a result's images, by their digests. What one archive lacks, another may have.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};

use crate::format::yaml;
use crate::model::Arch;
use crate::store::oci::{self, DOCKER_INDEX, DOCKER_MANIFEST, OCI_INDEX, OCI_MANIFEST};
use crate::sys::sha256_digest;

/// A manifest or an index.
#[derive(Clone)]
pub struct Document {
    pub digest: String,
    pub bytes: Vec<u8>,
    pub json: Json,
}

impl Document {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        Ok(Self {
            digest: sha256_digest(&bytes),
            json: serde_json::from_slice(&bytes).context("a manifest is not JSON")?,
            bytes,
        })
    }

    pub fn of(json: Json) -> Self {
        let bytes = json.to_string().into_bytes();
        let digest = sha256_digest(&bytes);
        Self {
            digest,
            bytes,
            json,
        }
    }

    /// Some registries refuse an index of one format with entries of the other.
    pub fn index_of(entries: &[Json]) -> Self {
        let is_dockers = entries.iter().all(|it| it["mediaType"] == DOCKER_MANIFEST);
        let media_type = if is_dockers { DOCKER_INDEX } else { OCI_INDEX };
        Self::of(json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": entries }))
    }

    pub fn is_index(&self) -> bool {
        self.json["manifests"].is_array()
    }

    pub fn media_type(&self) -> &str {
        let implied = if self.is_index() {
            OCI_INDEX
        } else {
            OCI_MANIFEST
        };
        self.json["mediaType"].as_str().unwrap_or(implied)
    }

    pub fn descriptor(&self) -> Json {
        json!({ "mediaType": self.media_type(), "digest": self.digest, "size": self.bytes.len() })
    }

    pub fn entries(&self) -> &[Json] {
        yaml::items(&self.json["manifests"])
    }

    pub fn config(&self) -> Option<&str> {
        self.json["config"]["digest"].as_str()
    }

    /// The digests of its layers and its configuration.
    pub fn blobs(&self) -> impl Iterator<Item = &str> {
        let layers = yaml::items(&self.json["layers"]).iter().map(digest_in);
        layers.chain(self.config())
    }
}

pub fn digest_in(descriptor: &Json) -> &str {
    descriptor["digest"].as_str().unwrap_or_default()
}

/// Where a blob lies in the result.
#[derive(Clone)]
pub struct Blob {
    /// The SHA-256 of the image archive.
    pub archive: String,
    pub offset: u64,
    pub stored_size: u64,
    /// The archive has an uncompressed layer of `docker save`, and the blob is its compressed form.
    pub needs_gzip: bool,
    pub size: u64,
}

#[derive(Default)]
pub struct Graph {
    pub documents: BTreeMap<String, Document>,
    pub blobs: BTreeMap<String, Blob>,
    /// The platform that each image configuration states, in the form of an index's `platform`.
    pub platforms: BTreeMap<String, Json>,
}

/// What the result has of one image. In each list of documents, an index comes after its entries.
#[derive(Default)]
pub struct Tree<'a> {
    /// The documents for which the result has everything that they refer to.
    pub whole: Vec<&'a Document>,
    /// The indexes that also list what the result lacks.
    pub sparse: Vec<&'a Document>,
    /// An index's entry for each whole manifest that a machine can run, each with its platform.
    pub runnable: Vec<Json>,
}

impl Graph {
    pub fn tree(&self, top: &str) -> Tree<'_> {
        let mut tree = Tree::default();
        let (mut seen, mut whole) = (BTreeSet::new(), BTreeSet::new());
        let mut pending =
            Vec::from_iter(self.documents.get(top).map(|it| (it, &Json::Null, false)));
        while let Some((document, entry, is_expanded)) = pending.pop() {
            if !is_expanded {
                if seen.insert(&document.digest) {
                    pending.push((document, entry, true));
                    let entries = document.entries().iter().rev();
                    pending.extend(entries.filter_map(|entry| {
                        Some((self.documents.get(digest_in(entry))?, entry, false))
                    }));
                }
            } else if document.blobs().all(|blob| self.blobs.contains_key(blob))
                && (document.entries().iter()).all(|entry| whole.contains(digest_in(entry)))
            {
                whole.insert(document.digest.as_str());
                tree.whole.push(document);
                tree.runnable.extend(self.runnable_entry(document, entry));
            } else if document.is_index() {
                tree.sparse.push(document);
            }
        }
        tree
    }

    fn runnable_entry(&self, manifest: &Document, listed: &Json) -> Option<Json> {
        let configured = self.platforms.get(manifest.config()?)?;
        let stated = Some(&listed["platform"]).filter(|platform| platform.is_object());
        let mut entry = manifest.descriptor();
        entry["platform"] = stated.unwrap_or(configured).clone();
        oci::platform_name(&entry["platform"]).map(|_| entry)
    }

    /// Returns the manifest at which containerd arrives when it pulls `top`, or else the first on its way that the
    /// result lacks.
    pub fn pulled<'a>(&'a self, top: &'a str, arch: Arch) -> &'a str {
        let next = |digest: &&'a str| {
            let entries = oci::imported(&self.documents.get(*digest)?.json, &arch.to_string());
            entries.first().map(|entry| digest_in(entry))
        };
        std::iter::successors(Some(top), next).last().unwrap_or(top)
    }
}
