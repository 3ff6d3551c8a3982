//! Compares two builds: what changes, in which order to roll it out, and with which hazards.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::difference::Difference;
use super::objects::{ObjectChange, ObjectChanges};
use super::set::Set;
use super::side::{Listed, Output, Side};
use super::values::{self, ValueChange};
use super::{Hazard, HazardName};

#[derive(Serialize)]
pub struct Comparison {
    /// The changes of each output, by its name.
    pub changes: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<ChangedFile>,
    pub rollout: Vec<Turn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<ValueChange>,
    /// The changes of objects, which concern the cluster as a whole.
    pub objects: Vec<ObjectChange>,
    /// The objects that pruning will delete.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pruned: BTreeSet<String>,
    /// The objects that leave the spec and stay in the cluster, each with the reason.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub left_behind: BTreeSet<String>,
    /// The message of each hazard.
    pub dangers: Vec<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hazards: BTreeSet<Hazard>,
    /// What was not compared at all, or only by its name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<String>,
    /// Whether a sealed archive may hide changes of objects. Their hazards are then missing from `hazards`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub objects_unseen: bool,
}

/// A file that holds no secret, and changes in the same way in each of `outputs`.
#[derive(Serialize)]
pub struct ChangedFile {
    pub path: String,
    pub outputs: Vec<String>,
    /// The changed lines, as in a unified diff.
    pub lines: Vec<String>,
}

/// One machine's place in a rollout.
#[derive(Serialize)]
pub struct Turn {
    pub output: String,
    pub new: bool,
    pub restarts: Vec<String>,
    /// Whether the machine's archive could not be opened. `restarts` then has only what its base restarts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sealed: bool,
}

impl Turn {
    pub fn action(&self) -> String {
        match &self.restarts[..] {
            _ if self.new => "install".into(),
            [] if self.sealed => "what it restarts is sealed".into(),
            some if self.sealed => format!("restarts at least {}", some.join(", ")),
            [] => "restarts nothing".into(),
            restarts => format!("restarts {}", restarts.join(", ")),
        }
    }
}

type Outputs = BTreeMap<String, Listed>;

pub fn compare(old: &dyn Side, new: &dyn Side) -> Result<Comparison> {
    let mut old_outputs = old.outputs();
    let mut new_outputs = new.outputs();
    let mut passed_over = Vec::new();
    if is_public(&old_outputs) || is_public(&new_outputs) {
        old_outputs.retain(|_, listed| !listed.is_secret);
        new_outputs.retain(|_, listed| !listed.is_secret);
        passed_over.push(
            "every node and pool, since a public result holds only bases: their flags, files, certificates, \
             restarts and hazards cannot be seen. Compare the two specs, which needs no secret"
                .to_owned(),
        );
    }

    let compare_output = |output: &String| -> Result<Difference> {
        if !old_outputs.contains_key(output) {
            new.sha256(output)?;
            return on_one_side(new, output, "added", '+');
        }
        let before = old.sha256(output)?;
        if !new_outputs.contains_key(output) {
            return on_one_side(old, output, "removed", '-');
        }
        let after = new.sha256(output)?;
        if before.is_some() && before == after {
            return Ok(Difference::default());
        }
        Ok(Difference::between(&old.open(output)?, &new.open(output)?))
    };
    let outputs: BTreeSet<&String> = old_outputs.keys().chain(new_outputs.keys()).collect();
    let differences: BTreeMap<String, Difference> = outputs
        .into_par_iter()
        .map(|output| Ok((output.clone(), compare_output(output)?)))
        .collect::<Result<_>>()?;

    let mut hazards: BTreeSet<Hazard> = differences
        .values()
        .flat_map(|difference| difference.hazards.clone())
        .collect();
    if old.cluster() != new.cluster() {
        let message = format!(
            "another cluster: {} in place of {}",
            new.cluster(),
            old.cluster()
        );
        hazards.insert(HazardName::OtherCluster.because(message));
    }
    let rollout = rollout(&old_outputs, &new_outputs, &differences);
    let files = changed_files(&differences);
    let before = control_plane(old, &old_outputs)?;
    let after = control_plane(new, &new_outputs)?;
    let is_sealed = before.iter().chain(&after).any(|it| it.sealed.is_some());
    // A result that was built with `--only` may have no control-plane node, and so no bootstrap set.
    let objects = if is_sealed || before.is_empty() || after.is_empty() {
        ObjectChanges::default()
    } else {
        ObjectChanges::between(&Set::of(&before), &Set::of(&after))
    };
    let identities = |nodes: &[Output]| Vec::from_iter(nodes.iter().map(Output::identity));
    let objects_unseen = is_sealed && identities(&before) != identities(&after);
    if objects_unseen || differences.values().any(|difference| difference.is_sealed) {
        passed_over.push(
            "the files, restarts and objects of the sealed archives that changed. Give an --identity that opens them"
                .to_owned(),
        );
    }
    hazards.extend(objects.hazards);
    let changed = differences
        .into_iter()
        .filter(|(_, difference)| !difference.changes.is_empty());
    Ok(Comparison {
        changes: changed
            .map(|(output, difference)| (output, difference.changes))
            .collect(),
        files,
        rollout,
        values: values::between(&old.chart_values(), &new.chart_values()),
        objects: objects.all,
        pruned: objects.pruned,
        left_behind: objects.left_behind,
        dangers: hazards
            .iter()
            .map(|hazard| hazard.message.clone())
            .collect(),
        hazards,
        passed_over,
        objects_unseen,
    })
}

/// Describes an output that only one side has. For an image set, it also lists the images.
fn on_one_side(side: &dyn Side, output: &str, change: &str, sign: char) -> Result<Difference> {
    let mut difference = Difference::only(change);
    if output.starts_with("images-") {
        let images = side.open(output)?.bundle.manifest.images;
        let lines = images.iter().map(|image| format!("images: {sign}{image}"));
        difference.changes.extend(lines);
    }
    Ok(difference)
}

fn control_plane(side: &dyn Side, outputs: &Outputs) -> Result<Vec<Output>> {
    let nodes = outputs.iter().filter(|(_, it)| it.is_control_plane());
    nodes.map(|(name, _)| side.open(name)).collect()
}

fn is_public(outputs: &Outputs) -> bool {
    !outputs.values().any(|listed| listed.is_secret)
}

fn changed_files(differences: &BTreeMap<String, Difference>) -> Vec<ChangedFile> {
    let mut alike: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (output, difference) in differences {
        for change in &difference.lines {
            alike.entry(change).or_default().push(output.clone());
        }
    }
    let file = |((path, lines), outputs): ((&String, &Vec<String>), _)| ChangedFile {
        path: path.clone(),
        outputs,
        lines: lines.clone(),
    };
    alike.into_iter().map(file).collect()
}

fn rollout(old: &Outputs, new: &Outputs, differences: &BTreeMap<String, Difference>) -> Vec<Turn> {
    let mut turns = Vec::new();
    for (output, listing) in new {
        let Some(base) = &listing.base else { continue };
        let of_machine: Vec<&Difference> = [output, base]
            .into_iter()
            .chain(&listing.image_sets)
            .filter_map(|name| differences.get(name))
            .collect();
        let is_new = !old.contains_key(output);
        if !is_new
            && !of_machine
                .iter()
                .any(|difference| difference.has_changed_files)
        {
            continue;
        }
        let restarts: BTreeSet<_> = of_machine
            .iter()
            .flat_map(|difference| &difference.restarts)
            .collect();
        let restarts = restarts
            .iter()
            .filter(|_| !is_new)
            .map(|restart| restart.name.clone());
        let is_worker = !listing.is_control_plane();
        turns.push((
            is_worker,
            Turn {
                output: output.clone(),
                new: is_new,
                restarts: restarts.collect(),
                sealed: of_machine.iter().any(|difference| difference.is_sealed),
            },
        ));
    }
    // The control plane goes before any newer kubelet, and running members go before one that joins them.
    turns.sort_by_key(|(is_worker, turn)| (*is_worker, turn.new));
    turns.into_iter().map(|(_, turn)| turn).collect()
}
