//! What each release of Kubernetes and etcd accepts. A catalog has names and values, and no help text.

pub mod apis;
pub mod containerd;
pub mod extract;
pub mod immutable;
pub mod kinds;
pub mod pruning;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::model::Version;
use crate::report::Invalid;
pub use tables::{
    CONTROLLERS_KNOWN_UNTIL, Controller, DefaultImages, controllers, etcd_flag, etcd_flag_names,
    resources,
};

pub const MINORS: RangeInclusive<u16> = 29..=37;

macro_rules! built_in {
    ($($minor:literal),*) => { [$(include_str!(concat!("../../schema/catalog/1.", $minor, ".json"))),*] };
}
const BUILT_IN: [&str; 9] = built_in!(29, 30, 31, 32, 33, 34, 35, 36, 37);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Catalog {
    pub format: u32,
    /// The `x` of Kubernetes 1.x.
    pub minor: u16,
    /// Whether the catalog was made from the release's own binaries.
    pub verified: bool,
    /// The flags by program, and then by name.
    pub flags: BTreeMap<String, BTreeMap<String, Flag>>,
    pub gates: BTreeMap<String, Gate>,
    pub admission_plugins: BTreeSet<String>,
    /// The leaf fields of KubeletConfiguration, by dotted path.
    pub kubelet_fields: BTreeMap<String, FieldType>,
    pub kube_proxy_fields: BTreeMap<String, FieldType>,
    /// kubeadm's default images. They are used only for a minor that is newer than images.tsv.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<DefaultImages>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flag {
    /// The type as `--help` spells it, such as `bool`, `int32`, `duration`, `strings` or `ip`. `unknown` takes any
    /// value.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether a second occurrence of the flag adds to the first, and does not replace it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeats: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Gate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<bool>,
    /// Whether only the default value is accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub locked: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// The programs that refuse the gate's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_to: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldType {
    Bool,
    Int,
    Float,
    String,
    Duration,
    List,
    Map,
    /// The field has a custom decoder, which takes several forms.
    Any,
}

impl Catalog {
    pub const FORMAT: u32 = 1;

    /// Returns the built-in catalog of a minor, or the nearest one if it has none. Each is parsed when it is first
    /// needed.
    pub fn built_in(minor: u16) -> &'static Arc<Self> {
        static PARSED: [OnceLock<Arc<Catalog>>; BUILT_IN.len()] =
            [const { OnceLock::new() }; BUILT_IN.len()];
        let index = usize::from(minor.clamp(*MINORS.start(), *MINORS.end()) - MINORS.start());
        PARSED[index]
            .get_or_init(|| Arc::new(serde_json::from_str(BUILT_IN[index]).unwrap_or_default()))
    }

    pub fn parse(text: &str, version: Version) -> Result<Arc<Self>, Invalid> {
        let fix = format!(
            "make it with `kubebale catalog BIN_DIR`, from the binaries of 1.{}",
            version.minor
        );
        match serde_json::from_str::<Self>(text) {
            Ok(catalog) if catalog.format != Self::FORMAT => {
                Err(Invalid::new("this catalog has another format", fix))
            }
            Ok(catalog) if catalog.minor != version.minor => Err(Invalid::new(
                format!("this catalog is for 1.{}", catalog.minor),
                fix,
            )),
            Ok(catalog) => Ok(catalog.into()),
            Err(error) => Err(Invalid::new(
                format!("this is not a catalog (line {})", error.line()),
                fix,
            )),
        }
    }

    /// Returns the images that kubeadm picks for this version, except where its etcd could not be restored or safely
    /// upgraded.
    pub fn default_images(&self, version: Version) -> DefaultImages {
        let extracted = self
            .images
            .clone()
            .filter(|_| version.minor > *MINORS.end());
        extracted.unwrap_or_else(|| tables::default_images(version))
    }
}
