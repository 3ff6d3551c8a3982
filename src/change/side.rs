//! One side of a comparison, and the outputs that it has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::bundle::Bundle;
use crate::sys::sha256;

/// One side of a comparison: a result, or a spec that is built in memory.
pub trait Side: Sync {
    fn cluster(&self) -> &str;

    fn outputs(&self) -> BTreeMap<String, Listed>;

    /// Returns the hash of an output's archive, if it has been packed.
    fn sha256(&self, output: &str) -> Result<Option<&str>>;

    fn open(&self, output: &str) -> Result<Output>;

    /// Returns each chart's values by the chart's name. A result has none, since it holds only the rendered objects.
    fn chart_values(&self) -> BTreeMap<String, serde_json::Value> {
        BTreeMap::new()
    }
}

pub struct Listed {
    pub is_secret: bool,
    /// The base that a node or a pool goes with.
    pub base: Option<String>,
    pub image_sets: Vec<String>,
}

impl Listed {
    pub(super) fn is_control_plane(&self) -> bool {
        let base = self.base.as_ref();
        base.is_some_and(|base| base.starts_with("base-control-plane"))
    }
}

pub struct Output {
    pub bundle: Bundle,
    /// The files that do not come from a secret. Their text is still searched for one.
    pub non_secret_files: BTreeSet<String>,
    /// For each item of the payload that was not read, its source or its pin.
    pub payload: BTreeMap<String, String>,
    /// The hash of the manifest of a sealed archive that no identity opens. `bundle` then has only the archive's
    /// outline.
    pub sealed: Option<String>,
}

impl Output {
    /// Returns the hash of the output's manifest, which lists every file.
    pub(super) fn identity(&self) -> String {
        let sealed = self.sealed.clone();
        sealed.unwrap_or_else(|| sha256(&self.bundle.manifest_bytes))
    }
}
