//! Two results side by side: what changes, in which order to roll it out, and its hazards.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;

use super::difference::Difference;
use super::{Hazard, HazardName};
use crate::bundle::Bundle;
use crate::model::{INDEX, Index, Listing};
use crate::sys::sha256_of_file;

#[derive(Serialize)]
pub struct Comparison {
    /// By output.
    pub changes: BTreeMap<String, Vec<String>>,
    pub rollout: Vec<Turn>,
    /// The hazards' messages.
    pub dangers: Vec<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hazards: BTreeSet<Hazard>,
}

/// One machine's place in a rollout.
#[derive(Serialize)]
pub struct Turn {
    pub output: String,
    pub new: bool,
    pub restarts: Vec<String>,
}

struct Side<'a> {
    folder: &'a Path,
    index: Index,
}

impl<'a> Side<'a> {
    fn open(folder: &'a Path) -> Result<Self> {
        let missing = || format!("{} has no {INDEX}: name an output folder", folder.display());
        Ok(Self {
            folder,
            index: Index::read(folder)?.with_context(missing)?,
        })
    }

    /// The index speaks for an archive only while the two agree.
    fn listing(&self, output: &str) -> Result<Option<&Listing>> {
        let Some(listing) = self.index.outputs.get(output) else {
            return Ok(None);
        };
        let path = self.folder.join(&listing.file);
        let sha256 =
            sha256_of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            sha256 == listing.sha256,
            "{} has another hash than {INDEX} lists: copy or build it again",
            path.display()
        );
        Ok(Some(listing))
    }

    fn bundle(&self, listing: &Listing) -> Result<Bundle> {
        Bundle::open(&self.folder.join(&listing.file))
    }
}

pub fn compare_results(old: &Path, new: &Path) -> Result<Comparison> {
    let old = Side::open(old)?;
    let new = Side::open(new)?;
    let outputs: BTreeSet<&String> = old
        .index
        .outputs
        .keys()
        .chain(new.index.outputs.keys())
        .collect();
    let differences: BTreeMap<String, Difference> = outputs
        .into_par_iter()
        .map(|output| Ok((output.clone(), compare_output(&old, &new, output)?)))
        .collect::<Result<_>>()?;

    let mut hazards: BTreeSet<Hazard> = differences
        .values()
        .flat_map(|own| own.hazards.clone())
        .collect();
    if old.index.cluster != new.index.cluster {
        let message = format!(
            "another cluster: {} in place of {}",
            new.index.cluster, old.index.cluster
        );
        hazards.insert(HazardName::OtherCluster.because(message));
    }
    let rollout = rollout(&old.index, &new.index, &differences);
    let changed = differences
        .into_iter()
        .filter(|(_, own)| !own.changes.is_empty());
    Ok(Comparison {
        changes: changed.map(|(output, own)| (output, own.changes)).collect(),
        rollout,
        dangers: hazards
            .iter()
            .map(|hazard| hazard.message.clone())
            .collect(),
        hazards,
    })
}

fn compare_output(old: &Side<'_>, new: &Side<'_>, output: &str) -> Result<Difference> {
    let only = |change: &str| Difference {
        changes: vec![change.into()],
        ..Difference::default()
    };
    Ok(match (old.listing(output)?, new.listing(output)?) {
        (Some(before), Some(after)) if before.sha256 == after.sha256 => Difference::default(),
        (Some(before), Some(after)) => {
            Difference::between(&old.bundle(before)?, &new.bundle(after)?)
        }
        (Some(_), None) => only("removed"),
        (None, _) => only("added"),
    })
}

fn rollout(old: &Index, new: &Index, differences: &BTreeMap<String, Difference>) -> Vec<Turn> {
    let mut turns = Vec::new();
    for (output, listing) in &new.outputs {
        let Some(base) = &listing.base else { continue };
        let own: Vec<&Difference> = [output, base]
            .iter()
            .filter_map(|name| differences.get(*name))
            .collect();
        let is_new = !old.outputs.contains_key(output);
        if !is_new && !own.iter().any(|difference| difference.has_changed_files) {
            continue;
        }
        let restarts: BTreeSet<_> = own
            .iter()
            .flat_map(|difference| &difference.restarts)
            .collect();
        let restarts = restarts
            .iter()
            .filter(|_| !is_new)
            .map(|restart| restart.name.clone());
        let is_worker = !base.starts_with("base-control-plane");
        turns.push((
            is_worker,
            Turn {
                output: output.clone(),
                new: is_new,
                restarts: restarts.collect(),
            },
        ));
    }
    // The control plane before any newer kubelet, and running members before one that joins them.
    turns.sort_by_key(|(is_worker, turn)| (*is_worker, turn.new));
    turns.into_iter().map(|(_, turn)| turn).collect()
}
