//! What one look at a node has found.

use std::collections::{BTreeMap, BTreeSet};

use crate::node::containers::Container;
use crate::node::unit::Unit;
use jiff::Timestamp;

use super::problem::{Part, Problem};

/// One look at the node, with what is needed to compare it with the next.
#[derive(Default)]
pub struct Look {
    /// The problems are sorted, so that a cause comes before its effects.
    pub problems: Vec<Problem>,
    pub pods: Vec<PodLook>,
    /// Static pods' containers that run from a file that has changed or gone.
    pub outdated: Vec<Container>,
    pub units: BTreeMap<Part, Unit>,
}

impl Look {
    pub fn has(&self, part: Part) -> bool {
        self.problems.iter().any(|problem| problem.part == part)
    }

    /// Returns the ids of the running containers and services, which change once anything has restarted.
    pub fn processes(&self) -> BTreeSet<String> {
        let containers = self.pods.iter().flat_map(|pod| pod.running.iter().cloned());
        let services = self.units.values().map(|unit| unit.pid.to_string());
        containers.chain(services).collect()
    }
}

pub struct PodLook {
    pub name: String,
    pub part: Part,
    /// The ids of the containers that come from the file as it is.
    pub running: BTreeSet<String>,
    pub failed: BTreeSet<String>,
    /// The pod's entry in the look's problems, if that is a container's exit.
    pub crash: Option<Problem>,
    /// An outdated container that has closed its port, and has not exited yet.
    pub lingering: Option<String>,
    pub queued: Option<Queued>,
    /// Whether the runtime still lists a pod that may come from an earlier file, running or not.
    pub has_predecessor: bool,
    /// Whether a sandbox runs that may come from the current file.
    pub has_sandbox: bool,
}

/// A pod that has not started, though no earlier one is in its way.
pub struct Queued {
    pub file: String,
    pub written: Timestamp,
}
