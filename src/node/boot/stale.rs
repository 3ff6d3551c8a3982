//! The archives that were held in advance, and that the node's later changes have overtaken.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::choice::{Candidate, Past};
use super::{contract, etcd_data_minor, read_state};
use crate::change::Hazard;
use crate::model::Version;
use crate::node::generation::Shipped;
use crate::node::root::Root;
use crate::node::state::{Held, State};

#[derive(Serialize)]
pub struct StaleArchive {
    pub message: String,
    /// The boot would refuse it, and no archive was held after it.
    pub is_fault: bool,
}

pub fn stale_archives(root: &Path) -> Result<Vec<StaleArchive>> {
    let root = Root::at(root)?;
    Ok(find(&root, &read_state(&root)?))
}

pub(in crate::node) fn find(root: &Root, state: &State) -> Vec<StaleArchive> {
    let current = state.current();
    let Some(running) = &current.node else {
        return Vec::new();
    };
    let base = current.base.as_ref().map(|base| base.entry().sha256);
    let version = |node: &Shipped| node.manifest.kubernetes.parse::<Version>().ok();
    // An archive for an image that the host has passed over is no longer awaited.
    let is_awaited = |held: &&Held| {
        held.ahead.as_ref().is_some_and(|ahead| {
            base.as_ref() == Some(&ahead.on_base)
                || held.generation.node.as_ref().and_then(version) > version(running)
        })
    };
    let judge = |(position, held): (usize, &Held)| {
        let node = contract(held.generation.node.as_ref()?);
        let past = Past {
            current: &contract(running),
            unfinished: None,
            etcd_data: etcd_data_minor(root, running),
        };
        let obstacles = past.obstacles(&Candidate {
            node: &node,
            is_due: true,
            waiver: &held.ahead.as_ref()?.waiver,
        });
        let effect = match Vec::from_iter(obstacles.iter().map(Hazard::to_string)) {
            all if all.is_empty() => "may undo that change".to_owned(),
            all => format!("would refuse it, because of {}", all.join(", and ")),
        };
        Some(StaleArchive {
            message: format!(
                "the archive for {} was held before the node's last change, and a boot into that image {effect}. \
                 Build it anew and hold it again",
                node.base_title()
            ),
            is_fault: position == 0 && !obstacles.is_empty(),
        })
    };
    let awaited = state.held().iter().rev().filter(is_awaited).enumerate();
    let overtaken = awaited.filter(|(_, held)| !held.is_ahead_of(&current));
    overtaken.filter_map(judge).collect()
}
