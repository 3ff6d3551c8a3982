//! The archives that a node keeps for the bases of other OS images: one for each set of needs.

use serde::{Deserialize, Serialize};

use crate::change::Waiver;
use crate::node::generation::Generation;

/// bootc keeps one image to go back to, and a system extension may have a few more.
const MOST_OF_A_KIND: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    pub generation: Generation,
    /// This is `None` for an archive that the node has run and left, and so did not get in advance.
    pub ahead: Option<Ahead>,
}

/// How an archive was held in advance.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Ahead {
    /// The hash of the base's manifest at that time.
    pub on_base: String,
    /// The hash that [`Generation::own_archives`] gave at that time.
    #[serde(default)]
    pub beside: String,
    pub waiver: Waiver,
    /// The bootstrap unit seeds its set, since no rollout will write it.
    pub seeds: bool,
}

impl Held {
    pub fn left(generation: Generation) -> Self {
        Self {
            generation,
            ahead: None,
        }
    }

    /// Whether it was held in advance, and the node has got no other archive since.
    pub fn is_ahead_of(&self, current: &Generation) -> bool {
        (self.ahead.as_ref()).is_some_and(|ahead| ahead.beside == current.own_archives())
    }

    pub fn seeds(&self) -> bool {
        self.ahead.as_ref().is_some_and(|ahead| ahead.seeds)
    }
}

/// Whether the same bases fit both generations.
fn has_same_needs(one: &Generation, other: &Generation) -> bool {
    let nodes = one.node.as_ref().zip(other.node.as_ref());
    nodes.is_some_and(|(one, other)| one.manifest.needs_same_base(&other.manifest))
}

/// Adds an archive as the latest. It replaces any that has the same needs, and the oldest if there are too many.
pub fn add(all: &mut Vec<Held>, new: Held) {
    all.retain(|old| !has_same_needs(&old.generation, &new.generation));
    all.push(new);
    for is_ahead in [false, true] {
        let is_of_kind = |held: &Held| held.ahead.is_some() == is_ahead;
        if all.iter().filter(|held| is_of_kind(held)).count() > MOST_OF_A_KIND
            && let Some(oldest) = all.iter().position(is_of_kind)
        {
            all.remove(oldest);
        }
    }
}

/// Updates the list after a switch. What the node leaves is kept for an OS rollback, however many generations come
/// after it.
pub fn follow(all: &mut Vec<Held>, left: Generation, target: &Generation) {
    let is_usr = |it: &Generation| it.node.is_some() && it.is_image_based();
    if is_usr(&left) {
        add(all, Held::left(left));
    }
    all.retain(|held| is_usr(target) && !has_same_needs(&held.generation, target));
}
