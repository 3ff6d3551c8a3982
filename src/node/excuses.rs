//! What was broken before a change is not held against it, so that a sick cluster can still get its fix.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::health::{Part, Problem};

/// Only these parts can be excused. A node's own programs never are, since a change is judged by them.
const EXCUSABLE: [Part; 3] = [Part::Writes, Part::Dns, Part::Certificates];
/// The timer runs when it is due, and a backup that fails during a change is no reason to undo that.
const ALWAYS: [Part; 1] = [Part::Backups];
/// Controllers lose their leases, and kubelets cannot report, while no write succeeds.
const NEED_WRITES: [Part; 4] = [Part::Pod, Part::Node, Part::Bootstrap, Part::Dns];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Excuses(BTreeSet<Part>);

impl Excuses {
    /// Excuses the faults that a node has before its files change.
    pub fn before_switch(problems: &[Problem]) -> Self {
        let parts = problems.iter().map(|problem| problem.part);
        Self(
            parts
                .filter(|part| EXCUSABLE.contains(part))
                .chain(ALWAYS)
                .collect(),
        )
    }

    /// A set changes none of a node's programs, so all that is wrong before it is excused.
    pub fn before_set(problems: &[Problem]) -> Self {
        Self(
            problems
                .iter()
                .map(|problem| problem.part)
                .chain(ALWAYS)
                .collect(),
        )
    }

    pub fn add(&mut self, parts: impl IntoIterator<Item = Part>) {
        self.0.extend(parts);
    }

    pub fn remove(&mut self, part: Part) {
        self.0.remove(&part);
    }

    pub fn has(&self, part: Part) -> bool {
        self.0.contains(&part)
    }

    pub fn merge(&mut self, other: Self) {
        self.add(other.0);
    }

    /// Leaves only the problems that count.
    pub fn drop_from(&self, problems: &mut Vec<Problem>) {
        let lacks_writes = self.0.contains(&Part::Writes)
            && problems.iter().any(|problem| problem.part == Part::Writes);
        let is_excused =
            |part: Part| self.has(part) || (lacks_writes && NEED_WRITES.contains(&part));
        problems.retain(|problem| !is_excused(problem.part));
    }
}
