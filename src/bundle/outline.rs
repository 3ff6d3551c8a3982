//! An outline is what `deploy` must know of a machine's archive. `sealed.json` lists the outlines, so that they can be
//! read without the key.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::Bundle;
use super::validity::Validity;
use crate::format::yaml;
use crate::model::{Kind, Listing, Manifest, layout, limits};
use crate::pack::Archive;
use crate::sys::{disk, sha256};

pub const SEALED: &str = "sealed.json";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Outline {
    pub manifest: Manifest,
    /// The first address of a named node.
    pub address: Option<IpAddr>,
    pub allows_swap: bool,
}

impl Outline {
    /// `manifest` is the bundle's manifest, completed with any fields that an earlier release left out.
    pub fn of(bundle: &Bundle, manifest: Manifest) -> Self {
        let file = |path: &str| Some(&bundle.files.get(path.trim_start_matches('/'))?[..]);
        Self::new(
            manifest,
            file(layout::KUBELET_DROP_IN),
            file(layout::KUBELET_CONFIG),
        )
    }

    /// Returns the outline's hash, which an index lists for a node or a pool. The archive need not have been packed.
    pub fn sha256_for(archive: &Archive) -> Result<Option<String>> {
        if !matches!(archive.manifest.kind, Kind::Node | Kind::Pool) {
            return Ok(None);
        }
        let outline = Self::new(
            archive.manifest.clone(),
            archive.file(layout::KUBELET_DROP_IN)?.as_deref(),
            archive.file(layout::KUBELET_CONFIG)?.as_deref(),
        );
        outline.without_files().sha256().map(Some)
    }

    fn new(manifest: Manifest, kubelet_unit: Option<&[u8]>, kubelet_config: Option<&[u8]>) -> Self {
        let text = |bytes: Option<&[u8]>| disk::text(bytes?).ok();
        // Few nodes set `failSwapOn`, and a build need not parse the YAML of thousands that do not.
        let config = text(kubelet_config).filter(|text| text.contains("failSwapOn"));
        let config = config.and_then(|text| yaml::read(&text).ok()?.pop());
        Self {
            manifest,
            address: text(kubelet_unit).and_then(|unit| first_node_ip(&unit)),
            allows_swap: config.is_some_and(|config| config["failSwapOn"] == false),
        }
    }

    fn sha256(&self) -> Result<String> {
        Ok(canonical_sha256(&mut serde_json::to_value(self)?))
    }

    /// Removes the files and the charts' pins. A short secret can be guessed from its file's hash, and a chart's
    /// password from a pin that has no salt.
    pub fn without_files(mut self) -> Self {
        let lock = self
            .manifest
            .identity
            .iter_mut()
            .flat_map(|it| &mut it.lock);
        for inputs in lock.filter_map(|lock| lock.get_mut("inputs")?.as_object_mut()) {
            inputs.remove("charts");
        }
        self.manifest.files.clear();
        self.manifest.restarts = Some(Vec::new());
        self
    }
}

/// Hashes JSON with sorted keys and no white space. Signed indexes hold these hashes, so the form must never change.
fn canonical_sha256(json: &mut Json) -> String {
    json.sort_all_objects();
    sha256(json.to_string().as_bytes())
}

/// Reads the address from the kubelet's `--node-ip`, where every release has written it.
fn first_node_ip(unit: &str) -> Option<IpAddr> {
    let (_, rest) = unit.split_once("--node-ip=")?;
    let first = rest.split([',', ' ', '"', '\n']).next()?;
    first
        .parse()
        .ok()
        .filter(|address: &IpAddr| !address.is_unspecified())
}

/// The content of `sealed.json`. Sealing comes after signing, so a signature covers only the outlines, through their
/// hashes in the index.
#[derive(Serialize, Deserialize)]
pub struct SealedIndex {
    pub format: u32,
    /// Each sealed archive, by the name of its output.
    pub outputs: BTreeMap<String, SealedOutput>,
    /// When each output's credentials are valid. This includes certificates that the user supplied, whose dates no
    /// manifest has. Earlier releases did not record it.
    #[serde(default)]
    pub validity: BTreeMap<String, Validity>,
}

#[derive(Serialize, Deserialize)]
#[serde(try_from = "Map<String, Json>")]
pub struct SealedOutput {
    /// The hash of the sealed file, so that damage in transit shows without a key.
    pub sha256: String,
    #[serde(flatten)]
    pub outline: Outline,
    /// The hash of the outline as it was written, which does not depend on the fields that this release knows.
    #[serde(skip)]
    outline_sha256: String,
}

impl SealedOutput {
    /// `sha256` is the hash of the sealed file.
    pub fn new(sha256: String, outline: Outline) -> Result<Self> {
        let outline = outline.without_files();
        Ok(Self {
            sha256,
            outline_sha256: outline.sha256()?,
            outline,
        })
    }

    /// Whether the index lists this outline's hash. Returns `None` if the listing has no such hash, as in earlier
    /// releases.
    pub fn is_listed_by(&self, listing: &Listing) -> Option<bool> {
        Some(*listing.outline.as_ref()? == self.outline_sha256)
    }
}

impl TryFrom<Map<String, Json>> for SealedOutput {
    type Error = serde_json::Error;

    /// The outline is read from the very value that is hashed, so a repeated key cannot make the two differ.
    fn try_from(mut fields: Map<String, Json>) -> Result<Self, Self::Error> {
        let sha256 = fields.remove("sha256");
        let sha256 = sha256.ok_or_else(|| serde::de::Error::missing_field("sha256"))?;
        let mut outline = Json::Object(fields);
        Ok(Self {
            sha256: serde_json::from_value(sha256)?,
            outline_sha256: canonical_sha256(&mut outline),
            outline: serde_json::from_value(outline)?,
        })
    }
}

impl SealedIndex {
    pub const FORMAT: u32 = 1;

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(SEALED);
        let read = || {
            let Some(bytes) = disk::optional(disk::read(&path, limits::ATTACHED_BYTES))? else {
                return Ok(None);
            };
            let index: Self = serde_json::from_slice(&bytes)?;
            ensure!(
                index.format == Self::FORMAT,
                "its format is {}: use a newer kubebale",
                index.format
            );
            Ok(Some(index))
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }
}
