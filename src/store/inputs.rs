//! The lock's `inputs` table: what `fetch` has pinned.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{PublicOutput, Role};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inputs {
    /// Each program's digest, as `sha256:…`, by its URL.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub binaries: BTreeMap<String, String>,
    /// Each image's pin, by the name that nodes use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, ImagePin>,
    /// Each chart's pin, by its release's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub charts: BTreeMap<String, ChartPin>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ChartPin {
    /// Where the chart comes from, including the version.
    pub source: String,
    /// The chart's name and version are those in its Chart.yaml.
    pub name: String,
    pub version: String,
    /// The digest of what was downloaded. A local chart has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<String>,
    /// The digest of all that the spec gave helm. A salted pin's leaves out what may be a password.
    pub recipe: String,
    /// The digest of the objects as the cache holds them, which is with the salt if there is one.
    pub digest: String,
    /// The digest of the salt that keeps a guess at the values from being tested against `digest`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salted: Option<String>,
    /// The version of helm that rendered the objects.
    pub helm: String,
    /// The APIs of the spec's manifests and other charts, which helm was told. An earlier release's pin has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_apis: Option<BTreeSet<String>>,
    /// The APIs that the objects define.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub defines: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImagePin {
    /// The upstream name.
    pub source: String,
    /// The digest that the upstream name resolved to. An index pins every architecture at once.
    pub digest: String,
    /// For each architecture, the roles that need the image only because of the user's files, which a public build
    /// cannot open.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub roles: BTreeMap<String, BTreeSet<Role>>,
    /// For each architecture, the image sets that need the image because of their charts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sets: BTreeMap<String, BTreeSet<String>>,
}

/// A lock's note of where its pins are, so that they are still found once the spec names another file or has moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinsPlace {
    /// The path of the shared file, relative to the lock's folder.
    pub file: String,
    /// The spec's name in that file.
    pub site: String,
}

impl ImagePin {
    pub fn lists(&self, output: &PublicOutput) -> bool {
        let arch = output.arch().to_string();
        match output {
            PublicOutput::Base(platform) => {
                (self.roles.get(&arch)).is_some_and(|roles| roles.contains(&platform.role))
            }
            PublicOutput::ImageSet { name, .. } => {
                (self.sets.get(&arch)).is_some_and(|sets| sets.contains(name))
            }
        }
    }
}

impl Inputs {
    pub fn is_empty(&self) -> bool {
        self.binaries.is_empty() && self.images.is_empty() && self.charts.is_empty()
    }

    /// Returns each digest, by a program's URL or by an image's upstream name.
    pub fn digests(&self) -> BTreeMap<&String, &String> {
        let images = self.images.values().map(|pin| (&pin.source, &pin.digest));
        self.binaries.iter().chain(images).collect()
    }
}
