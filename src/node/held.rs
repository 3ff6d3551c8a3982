//! Restarts that have been put off. The notes are under /run, since a boot makes up for any restart.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::place;
use super::root::Root;
use super::unit::{BOOTSTRAP, KUBELET};
use crate::model::{Restart, Stage};

const FOLDER: &str = "/run/kubebale/held";

/// The units whose restart can be put off.
pub const HOLDABLE: [&str; 2] = [KUBELET, BOOTSTRAP];

pub fn restart_of(unit: &str) -> Option<Restart> {
    match unit {
        KUBELET => Some(Restart::new(Stage::Kubelet, unit)),
        BOOTSTRAP => Some(Restart::new(Stage::Bootstrap, unit)),
        _ => None,
    }
}

pub fn list(root: &Root) -> BTreeSet<String> {
    let mut names = root.list(FOLDER);
    names.retain(|name| HOLDABLE.contains(&name.as_str()));
    names
}

pub fn note(unit: &str) -> Result<()> {
    place::text(&Path::new(FOLDER).join(unit), "", 0o644)
}

pub fn forget(unit: &str) -> Result<()> {
    place::remove(&Path::new(FOLDER).join(unit))
}
