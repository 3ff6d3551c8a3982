//! A systemd service that a feature owns or configures, and which files restart it.

use std::collections::BTreeMap;

use super::features;
use crate::model::layout::{MANIFESTS, UNITS};
use crate::model::{Restart, Stage, Trigger, below};

pub struct Service {
    /// Of the unit, and of its program in `host.bin-dir`.
    pub name: &'static str,
    pub stage: Stage,
    pub runs: Runs,
    /// A template that sees `program`, and `network` for the target to wait for. `None` is a unit that the host brings.
    pub unit: Option<&'static str>,
    /// `None` is a program that the payload or the host brings.
    pub script: Option<&'static str>,
    /// Files and folders that it reads only at start, besides its unit and its program.
    pub reads: &'static [&'static str],
    /// Folders among those that it reads again by itself.
    pub reloads: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    Everywhere,
    OnControlPlane,
}

impl Runs {
    pub fn on(self, role: crate::model::Role) -> bool {
        self == Self::Everywhere || role == crate::model::Role::ControlPlane
    }
}

impl Service {
    pub fn restart(&self) -> Restart {
        Restart::new(self.stage, self.name)
    }

    fn is_restarted_by(&self, path: &str, bin_dir: &str) -> bool {
        let within = |places: &[&str]| places.iter().any(|place| below(path, place).is_some());
        let program = below(path, bin_dir).and_then(|rest| rest.strip_prefix('/'));
        let service = unit_of(path).and_then(|unit| unit.strip_suffix(".service"));
        [program, service].contains(&Some(self.name))
            || (within(self.reads) && !within(self.reloads))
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
    if let Some(service) = features::services().find(|own| own.is_restarted_by(path, bin_dir)) {
        return Some(service.restart());
    }
    // A restart of kubebale-firstboot would end the very command that asks for it. A timer's ends nothing, and one
    // that is left running without its file never fires again, even once the file is back.
    let is_restartable = |unit: &&str| {
        unit.ends_with(".timer") || !(unit.ends_with(".target") || unit.starts_with("kubebale-"))
    };
    let unit = unit_of(path).filter(is_restartable)?;
    Some(Restart::new(Stage::User, unit))
}

/// What each of an output's files restarts. `named` has the files that a service's settings name.
pub fn triggers<'a>(
    paths: impl Iterator<Item = &'a String>,
    bin_dir: &str,
    named: &BTreeMap<String, Restart>,
) -> Vec<Trigger> {
    let mut files: BTreeMap<Restart, Vec<String>> = BTreeMap::new();
    for path in paths {
        if let Some(restart) = restart_after(path, bin_dir).or_else(|| named.get(path).cloned()) {
            let in_archive = path.trim_start_matches('/').to_owned();
            files.entry(restart).or_default().push(in_archive);
        }
    }
    files
        .into_iter()
        .map(|(restart, files)| Trigger { restart, files })
        .collect()
}
