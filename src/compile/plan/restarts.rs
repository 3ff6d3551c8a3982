//! Works out which service or static pod must restart when a file changes.

use std::collections::BTreeMap;

use super::service::Service;
use super::{BasePlan, MachinePlan, features, in_archive};
use crate::model::layout::{MANIFESTS, UNITS};
use crate::model::{FileTree, Restart, Stage, Trigger, below};

impl BasePlan<'_> {
    pub fn triggers(&self, tree: &FileTree) -> Vec<Trigger> {
        let paths = Vec::from_iter(tree.0.keys().map(|path| self.layout.default_place(path)));
        let mut triggers = triggers(paths.iter(), self.bin_dir, &BTreeMap::new());
        for file in triggers.iter_mut().flat_map(|trigger| &mut trigger.files) {
            *file = self.layout.place(&format!("/{file}")).split_off(1);
        }
        triggers
    }
}

impl MachinePlan<'_> {
    pub fn triggers(&self, tree: &FileTree) -> Vec<Trigger> {
        triggers(
            tree.0.keys(),
            &self.context.cluster.host.bin_dir,
            &self.named_by,
        )
    }
}

/// The unit that a file is, or is a drop-in of.
fn unit_of(path: &str) -> Option<&str> {
    let name = below(path, UNITS)?.split('/').nth(1)?;
    Some(name.strip_suffix(".d").unwrap_or(name))
}

fn restart_after(path: &str, bin_dir: &str) -> Option<Restart> {
    if let Some(name) = below(path, MANIFESTS) {
        let name = name.trim_start_matches('/').trim_end_matches(".yaml");
        return Some(Restart::new(Stage::Pod, name));
    }
    if let Some(service) =
        features::services().find(|service| is_restarted_by(service, path, bin_dir))
    {
        return Some(service.restart());
    }
    // A restart of kubebale-firstboot would end the very command that asks for it. Restarting a timer ends nothing,
    // and is needed: a timer that is left running without its file never fires again, even once the file is back.
    let is_restartable = |unit: &&str| {
        unit.ends_with(".timer") || !(unit.ends_with(".target") || unit.starts_with("kubebale-"))
    };
    let unit = unit_of(path).filter(is_restartable)?;
    Some(Restart::new(Stage::User, unit))
}

/// What each of an output's files restarts. `named` has the files that a service's settings name.
fn triggers<'a>(
    paths: impl Iterator<Item = &'a String>,
    bin_dir: &str,
    named: &BTreeMap<String, Restart>,
) -> Vec<Trigger> {
    let mut files: BTreeMap<Restart, Vec<String>> = BTreeMap::new();
    for path in paths {
        if let Some(restart) = restart_after(path, bin_dir).or_else(|| named.get(path).cloned()) {
            files.entry(restart).or_default().push(in_archive(path));
        }
    }
    files
        .into_iter()
        .map(|(restart, files)| Trigger { restart, files })
        .collect()
}

fn is_restarted_by(service: &Service, path: &str, bin_dir: &str) -> bool {
    let within = |places: &[&str]| places.iter().any(|place| below(path, place).is_some());
    let program = below(path, bin_dir).and_then(|rest| rest.strip_prefix('/'));
    let unit = unit_of(path).and_then(|unit| unit.strip_suffix(".service"));
    [program, unit].contains(&Some(service.name))
        || (within(service.reads) && !within(service.reloads))
}
