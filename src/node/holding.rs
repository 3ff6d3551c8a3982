//! What a node holds, told in full, so that another machine can plan for it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::generation::Shipped;
use super::root::Root;
use super::state::State;
use crate::change::{Contract, Waiver};
use crate::model::{Manifest, ManifestEntry};
use crate::sys::sha256;

#[derive(Serialize, Deserialize)]
pub struct Holding {
    pub generation: u32,
    pub base: Option<Held>,
    pub node: Option<Held>,
    pub is_unfinished: bool,
    /// Without a leading `/`.
    pub drift: Vec<String>,
    /// Those of `drift` of which the node keeps no good copy.
    pub lost: Vec<String>,
    pub stray: Vec<String>,
    /// Every named node that a kept generation knows of, and its `ssh` if it had one.
    pub roster: BTreeMap<String, Option<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    /// The SHA-256 of the manifest as it was shipped.
    pub identity: String,
    manifest: Manifest,
}

impl Held {
    pub fn contract(&self) -> Contract {
        Contract::new(&self.manifest, &|_| None)
    }
}

/// `None` on a host with nothing installed.
pub fn holding(path: &Path, now: Timestamp) -> Result<Option<Holding>> {
    let root = Root::at(path)?;
    let state = State::read(&root, &Waiver::default())?;
    let current = state.current();
    if current.parts().next().is_none() {
        return Ok(None);
    }
    let content = |file: &ManifestEntry| {
        let copies = [
            fs::read(state.object(&file.sha256)).ok(),
            root.text(&file.path).map(String::into_bytes),
        ];
        copies
            .into_iter()
            .flatten()
            .find(|bytes| sha256(bytes) == file.sha256)
    };
    let held = |shipped: &Shipped| Held {
        identity: sha256(&shipped.text),
        manifest: Manifest::clone(&Contract::new(&shipped.manifest, &content)),
    };
    let status = super::status::of_files(&root, &state, now)?;
    let drift: Vec<String> = status
        .drift
        .iter()
        .map(|file| file.path.trim_start_matches('/').to_owned())
        .collect();
    let files = current.files();
    let is_lost = |path: &&String| {
        files
            .get(*path)
            .is_some_and(|file| !state.holds(&file.sha256))
    };
    let kept = state
        .history()
        .iter()
        .chain([&current])
        .filter_map(|generation| generation.node.as_ref());
    Ok(Some(Holding {
        generation: current.number,
        base: current.base.as_ref().map(held),
        node: current.node.as_ref().map(held),
        is_unfinished: status.unfinished,
        lost: drift.iter().filter(is_lost).cloned().collect(),
        drift,
        stray: status.stray,
        roster: kept.flat_map(|shipped| shipped.manifest.roster()).collect(),
    }))
}
