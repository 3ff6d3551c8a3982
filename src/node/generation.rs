//! A generation: the manifests of a base, a node archive and its image sets, as they were shipped.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::{Identity, Kind, Manifest, ManifestEntry};
use crate::sys::sha256;

/// What one switch installs. Generation 0 is a bare host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Generation {
    pub number: u32,
    pub base: Option<Shipped>,
    pub node: Option<Shipped>,
    /// The image sets, by their outputs' names.
    #[serde(
        default,
        rename = "image-sets",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub image_sets: BTreeMap<String, Shipped>,
}

/// A manifest with its exact text, which is what gets stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shipped {
    pub text: String,
    pub manifest: Manifest,
}

impl TryFrom<String> for Shipped {
    type Error = anyhow::Error;
    fn try_from(text: String) -> Result<Self> {
        Ok(Self {
            manifest: Manifest::parse(text.as_bytes())?,
            text,
        })
    }
}

impl From<Shipped> for String {
    fn from(shipped: Shipped) -> Self {
        shipped.text
    }
}

impl PartialEq for Shipped {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Shipped {
    pub fn is_os_base(&self) -> bool {
        self.manifest.is_os_base()
    }

    /// The manifest as one of the node's files.
    pub fn entry(&self) -> ManifestEntry {
        ManifestEntry {
            path: self.manifest.path(),
            mode: format!("{:04o}", self.manifest.mode()),
            size: self.text.len() as u64,
            sha256: sha256(&self.text),
        }
    }
}

impl Generation {
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &Shipped> {
        self.image_sets.values().chain(&self.base).chain(&self.node)
    }

    pub fn put(&mut self, shipped: Shipped) {
        match shipped.manifest.kind {
            Kind::Base => self.base = Some(shipped),
            Kind::ImageSet => drop(
                self.image_sets
                    .insert(shipped.manifest.output.clone(), shipped),
            ),
            _ => self.node = Some(shipped),
        }
    }

    /// The image sets that the node's archive names, and that this generation lacks.
    pub fn missing_image_sets(&self) -> Vec<String> {
        let named = self.node.iter().flat_map(|node| &node.manifest.image_sets);
        named
            .filter(|set| !self.image_sets.contains_key(*set))
            .cloned()
            .collect()
    }

    /// Lists the files by path, the manifests among them. The node's file wins where both have one. An OS
    /// image's base is left out, since no switch may touch it.
    pub fn files(&self) -> BTreeMap<String, ManifestEntry> {
        let all = self
            .parts()
            .filter(|part| !part.is_os_base())
            .flat_map(|part| part.manifest.files.iter().cloned().chain([part.entry()]));
        all.map(|file| (file.path.clone(), file)).collect()
    }

    /// Whether the node runs, or would run, on a base that its OS image brings.
    pub fn is_image_based(&self) -> bool {
        let last = self.node.as_ref().or(self.base.as_ref());
        last.is_some_and(|part| part.manifest.layout.is_usr())
    }

    /// Gives the generation the base that the OS image has now, unless it has one that kubebale installed.
    pub fn put_on(&mut self, os_base: Option<&Shipped>) {
        if self.base.as_ref().is_none_or(Shipped::is_os_base) {
            self.base = os_base.cloned();
        }
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.node.as_ref()?.manifest.identity.as_ref()
    }

    /// Whether this generation had a node's archive, on another base or other image sets than `other` has.
    pub fn is_other_release_than(&self, other: &Self) -> bool {
        self.node.is_some()
            && self.base.is_some()
            && (self.base != other.base || self.image_sets != other.image_sets)
    }

    /// Whether the generation is an appliance's, whose base names its release.
    pub fn is_appliance(&self) -> bool {
        (self.base.iter()).any(|base| base.manifest.release.is_some())
    }

    /// A hash of the node's archive and its image sets, which no OS image changes.
    pub fn own_archives(&self) -> String {
        let parts = self.image_sets.values().chain(&self.node);
        sha256(String::from_iter(parts.map(|part| &*part.text)))
    }

    pub fn has_same_content(&self, other: &Self) -> bool {
        self.parts().eq(other.parts())
    }
}
