//! A manifest with every field that a node relies on, whichever release wrote it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::legacy::{self, Content};
use crate::bundle::Bundle;
use crate::model::{Manifest, Restart};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contract(Manifest);

impl Contract {
    /// `content` is called only for a manifest of the first release, which recorded less.
    pub fn new(manifest: &Manifest, content: &Content<'_>) -> Self {
        let mut manifest = manifest.clone();
        if manifest.restarts.is_none() {
            legacy::complete(&mut manifest, content);
        }
        Self(manifest)
    }

    pub fn of(bundle: &Bundle) -> Self {
        Self::new(&bundle.manifest, &|file| {
            bundle.files.get(&file.path).cloned()
        })
    }

    /// Returns what a change of these files restarts. `contracts` go from the newest to the oldest, and the first that
    /// lists a file decides for it.
    pub fn restarts<'a>(
        contracts: impl IntoIterator<Item = &'a Self>,
        paths: &BTreeSet<String>,
    ) -> BTreeSet<Restart> {
        let mut undecided = paths.clone();
        let mut restarts = BTreeSet::new();
        for contract in contracts {
            for trigger in contract.restarts.iter().flatten() {
                if trigger.files.iter().any(|path| undecided.contains(path)) {
                    restarts.insert(trigger.restart.clone());
                }
            }
            for file in &contract.files {
                undecided.remove(&file.path);
            }
        }
        restarts
    }
}

impl std::ops::Deref for Contract {
    type Target = Manifest;
    fn deref(&self) -> &Manifest {
        &self.0
    }
}
