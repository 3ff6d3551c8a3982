//! The record of a node's generations, as `state.json` holds it. Nothing here touches the disk.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::held::{self, Held};
use crate::format::yaml::texts;
use crate::model::Identity;
use crate::node::generation::{Generation, Shipped};
use crate::sys::sha256;

pub const FORMAT: u32 = 1;
const KEPT_GENERATIONS: usize = 5;
const REMEMBERED_MANIFESTS: usize = 1000;

/// A switch that has begun. Until it ends, the node holds a mixture of two generations' files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub target: Generation,
    pub is_rollback: bool,
    /// `boot` began it, so nothing has run from its files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_at_boot: bool,
    /// Every path that this switch, or an unfinished one before it, may have touched.
    pub paths: BTreeSet<String>,
    /// Other generations whose files may still be there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Generation>,
}

/// A manifest that the node has had.
#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    sha256: String,
    generation: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// The kept generations, from the oldest to the current one.
    pub history: Vec<Generation>,
    pub pending: Option<Pending>,
    /// The archives for other OS images, from the oldest to the latest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<Held>,
    /// Each path that was taken over, with the number of the folder that holds the host's own file.
    pub saved: BTreeMap<String, u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    seen: Vec<Seen>,
    /// The hash of the node's manifest, if the last switch was a rollback. A kept generation may have
    /// an earlier release's bootstrap unit, which reads this, and then prunes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub went_back_to: Option<String>,
}

impl Record {
    pub fn new() -> Self {
        Self {
            format: FORMAT,
            ..Self::default()
        }
    }

    pub fn current(&self) -> Generation {
        self.history.last().cloned().unwrap_or_default()
    }

    pub fn generations_mut(&mut self) -> impl Iterator<Item = &mut Generation> {
        let pending = self.pending.iter_mut();
        let pending = pending.flat_map(|it| it.earlier.iter_mut().chain([&mut it.target]));
        let held = self.held.iter_mut().map(|held| &mut held.generation);
        self.history.iter_mut().chain(pending).chain(held)
    }

    pub fn last_had(&self, shipped: &Shipped) -> Option<u32> {
        let kept = self
            .history
            .iter()
            .rfind(|old| old.parts().any(|part| part == shipped));
        let sha256 = sha256(&shipped.text);
        let seen = self.seen.iter().rfind(|seen| seen.sha256 == sha256);
        kept.map(|old| old.number)
            .or(seen.map(|seen| seen.generation))
    }

    /// Makes the pending switch's target the current generation.
    pub fn commit(&mut self, released: &BTreeSet<String>) {
        let Some(Pending { target, .. }) = self.pending.take() else {
            return;
        };
        let left = self.current();
        self.remember(&left);
        held::follow(&mut self.held, left, &target);
        self.saved.retain(|path, _| !released.contains(path));

        let history = &mut self.history;
        history.retain(|generation| generation.number < target.number);
        if target.number > 0 {
            history.push(target);
        }
    }

    pub fn retire(&mut self) {
        let history = &mut self.history;
        if let [earlier @ .., current] = &history[..] {
            (self.held).retain(|held| !holds_retired_keys(&held.generation, earlier, current));
            let retired = earlier
                .iter()
                .rposition(|old| holds_retired_keys(old, earlier, current));
            history.drain(..retired.map_or(0, |last| last + 1));
        }
        history.drain(..history.len().saturating_sub(KEPT_GENERATIONS));
        // An appliance has a small disk, and its renewals must not push out the release that it can go back to.
        if let [earlier @ .., current] = &history[..]
            && current.is_appliance()
        {
            let mut releases = earlier.iter().rev();
            let previous = releases.find(|old| old.is_other_release_than(current));
            *history = previous.into_iter().chain([current]).cloned().collect();
        }
    }

    fn remember(&mut self, generation: &Generation) {
        let seen = &mut self.seen;
        for part in generation.parts() {
            let sha256 = sha256(&part.text);
            seen.retain(|known| known.sha256 != sha256);
            seen.push(Seen {
                sha256,
                generation: generation.number,
            });
        }
        seen.drain(..seen.len().saturating_sub(REMEMBERED_MANIFESTS));
    }
}

/// Whether `old` has private keys that a finished rotation, or `rotate --forget`, has done away with. A
/// switch that was forced across two unrelated CAs retires nothing, so that it can be undone.
fn holds_retired_keys(old: &Generation, history: &[Generation], new: &Generation) -> bool {
    let (Some(old), Some(new)) = (old.identity(), new.identity()) else {
        return false;
    };
    let is_rotated_out = |name: &String| {
        let (Some(before), Some(after)) = (old.trust.get(name), new.trust.get(name)) else {
            return false;
        };
        let mut steps = history
            .iter()
            .filter_map(|step| step.identity()?.trust.get(name));
        !after.accepts(before) && steps.any(|step| step.accepts(before) && step.accepts(after))
    };
    let retired_roots = |identity: &Identity| -> Vec<String> {
        identity
            .lock
            .iter()
            .flat_map(|lock| texts(&lock["retired"]))
            .map(str::to_owned)
            .collect()
    };
    let still_read = retired_roots(new);
    let has_forgotten_key = new.revision > old.revision
        && new.trust == old.trust
        && retired_roots(old)
            .iter()
            .any(|root| !still_read.contains(root));
    has_forgotten_key || old.trust.keys().any(is_rotated_out)
}
