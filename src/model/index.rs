//! The two files that list what a result holds: `index.json` and `SHA256SUMS`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Release, limits};
use crate::sys::disk;

pub const INDEX: &str = "index.json";
pub const SUMS: &str = "SHA256SUMS";

/// Maps each upstream registry host to the `host[/path]` of each mirror that nodes ask instead.
pub type Mirrors = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub format: u32,
    pub kubebale: String,
    pub cluster: String,
    pub kubernetes: String,
    /// The version that the user gave in `cluster.release`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// The `--set` arguments that a rebuild needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<String>,
    /// The registry mirrors, which `push` needs. Earlier releases did not record them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirrors: Option<Mirrors>,
    pub outputs: BTreeMap<String, Listing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sbom: Option<Listing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Listing>,
    /// An HMAC of `outputs` under the cluster's secret. It proves to a later build that these archives were made with
    /// the same secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub file: String,
    pub sha256: String,
    pub size: u64,
    pub secret: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The outputs of the image sets that a node or pool gets.
    #[serde(default, rename = "image-sets", skip_serializing_if = "Vec::is_empty")]
    pub image_sets: Vec<String>,
    /// The SHA-256 of the archive's manifest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// The SHA-256 of a node's or pool's outline in `sealed.json`. Through it, a signature covers the outline too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outline: Option<String>,
    /// The public key that `seal` encrypts the archive to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient: Option<String>,
}

impl Index {
    pub const FORMAT: u32 = 1;

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(INDEX);
        let read = || {
            disk::optional(disk::read(&path, limits::FILE_BYTES))?
                .map(|bytes| Self::parse(&bytes))
                .transpose()
        };
        read().with_context(|| {
            format!(
                "{} is not an index that this kubebale reads",
                path.display()
            )
        })
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let index: Self = serde_json::from_slice(bytes)?;
        ensure!(
            index.format == Self::FORMAT,
            "its format is {}",
            index.format
        );
        // kubebale opens and removes the files that an index names, so it may name only outputs.
        let is_output = |file: &str| {
            !file.contains('/')
                && file.starts_with(&format!("{}-", index.cluster))
                && [".tar.gz", ".cdx.json", ".intoto.json"]
                    .iter()
                    .any(|end| file.ends_with(end))
        };
        ensure!(
            index.listings().all(|listing| is_output(&listing.file)),
            "it names a file that is no output"
        );
        Ok(index)
    }

    pub fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.outputs.values().chain(self.documents())
    }

    /// Lists the SBOM and the provenance, which describe the archives.
    pub fn documents(&self) -> impl Iterator<Item = &Listing> {
        self.sbom.iter().chain(&self.provenance)
    }

    /// Finds the cluster's archives in `folder` that this index does not name. `--only` and `--public` leave such
    /// archives behind.
    pub fn unlisted_archives(&self, folder: &Path) -> Vec<String> {
        let names = folder
            .read_dir()
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut found: BTreeSet<String> = names
            .filter(|name| name.starts_with(&self.cluster) && name.ends_with(".tar.gz"))
            .collect();
        for listing in self.listings() {
            found.remove(&listing.file);
        }
        found.into_iter().collect()
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok([serde_json::to_vec_pretty(self)?, b"\n".to_vec()].concat())
    }

    /// Returns the text of `SHA256SUMS`.
    pub fn sums(&self) -> Result<String> {
        Ok(self.sums_with(&self.to_bytes()?))
    }

    /// The text of `SHA256SUMS`, for a caller that already has [`Self::to_bytes`].
    pub fn sums_with(&self, bytes: &[u8]) -> String {
        use sha2::Digest;
        let sha256 = hex::encode(sha2::Sha256::digest(bytes));
        sum_lines(
            self.listings()
                .map(|listing| (&*listing.file, &*listing.sha256))
                .chain([(INDEX, &*sha256)]),
        )
    }
}

pub fn sum_lines<'a>(files: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    files
        .collect::<BTreeMap<_, _>>()
        .iter()
        .map(|(file, sha256)| format!("{sha256}  {file}\n"))
        .collect()
}
