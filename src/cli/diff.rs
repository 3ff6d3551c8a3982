use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde_json::{Value as Json, json};

use super::console::Console;
use crate::bundle::Bundle;
use crate::change::difference::Difference;
use crate::change::hazard::Restart;
use crate::model::Index;

#[derive(clap::Args)]
pub struct Args {
    /// The result that the cluster runs
    old: PathBuf,
    /// The result to roll out
    new: PathBuf,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let index = |folder: &Path| {
        Index::read(folder)?.with_context(|| {
            format!(
                "{} has no index.json: name an output folder",
                folder.display()
            )
        })
    };
    let (old, new) = (index(&args.old)?, index(&args.new)?);
    let is_server = |base: &str| base.starts_with("base-control-plane");
    let servers = old
        .outputs
        .values()
        .filter(|listing| listing.base.as_deref().is_some_and(is_server))
        .count();
    let compare = |name: &String| {
        let difference = match (old.outputs.get(name), new.outputs.get(name)) {
            (Some(before), Some(after)) if before.sha256 == after.sha256 => Difference::default(),
            (Some(before), Some(after)) => Difference::between(
                &Bundle::open(&args.old.join(&before.file))?,
                &Bundle::open(&args.new.join(&after.file))?,
                servers > 1,
            ),
            (before, _) => Difference {
                changes: vec![if before.is_some() { "removed" } else { "added" }.into()],
                ..Difference::default()
            },
        };
        Ok((name.clone(), difference))
    };
    let names: BTreeSet<&String> = old.outputs.keys().chain(new.outputs.keys()).collect();
    let differences: BTreeMap<String, Difference> =
        names.into_par_iter().map(compare).collect::<Result<_>>()?;
    let mut dangers: BTreeSet<String> = differences
        .values()
        .flat_map(|difference| difference.dangers.clone())
        .collect();
    dangers.extend((old.cluster != new.cluster).then(|| {
        format!(
            "another cluster: {} in place of {}",
            new.cluster, old.cluster
        )
    }));

    let mut rollout = Vec::new();
    for (name, base) in new
        .outputs
        .iter()
        .filter_map(|(name, listing)| Some((name, listing.base.as_ref()?)))
    {
        let paths: Vec<&String> = [name, base]
            .into_iter()
            .filter_map(|output| differences.get(output))
            .flat_map(|own| &own.paths)
            .collect();
        let is_new = !old.outputs.contains_key(name);
        if is_new || !paths.is_empty() {
            let restarts: Vec<String> = Restart::after(paths)
                .iter()
                .filter(|_| !is_new)
                .map(ToString::to_string)
                .collect();
            // The control plane before any newer kubelet, and running members before one that joins them.
            rollout.push((!is_server(base), is_new, name, restarts));
        }
    }
    rollout.sort();

    let changed = differences
        .iter()
        .filter(|(_, difference)| !difference.changes.is_empty());
    let mut text: String = changed
        .clone()
        .map(|(name, difference)| format!("{name}\n  {}\n", difference.changes.join("\n  ")))
        .collect();
    text += if text.is_empty() {
        "No changes.\n"
    } else if rollout.is_empty() {
        ""
    } else {
        "\nRoll out in this order. After each control-plane node, wait until it is ready:\n"
    };
    for (number, (_, is_new, name, restarts)) in (1..).zip(&rollout) {
        let action = if *is_new {
            "install".into()
        } else if restarts.is_empty() {
            "restarts nothing".into()
        } else {
            format!("restarts {}", restarts.join(", "))
        };
        text += &format!("  {number}. {name}: {action}\n");
    }
    text.extend(
        dangers
            .iter()
            .map(|danger| format!("DANGEROUS: {danger}\n")),
    );
    let facts = json!({
        "changes": changed.map(|(name, difference)| (name.clone(), json!(difference.changes))).collect::<Json>(),
        "rollout": rollout.iter().map(|(_, is_new, name, restarts)| json!({ "output": name, "new": is_new, "restarts": restarts })).collect::<Json>(),
        "dangers": dangers,
    });
    console.verdict(true, &text, facts)
}
