//! One node that has left the spec, and is still part of the cluster.

use crate::api::nodes::{Absence, Node};
use crate::fleet::operator::inventory::{Drain, Host};
use crate::fleet::operator::step::{Step, StepKind, Task};
use crate::model::Destination;
use crate::node::etcd::Member;

pub struct Leaver<'a> {
    pub name: String,
    pub is_chosen: bool,
    pub node: Option<&'a Node>,
    pub member: Option<&'a Member>,
    /// What the run has done to its host.
    pub host: Option<&'a Host>,
    /// While the Nodes cannot be listed, a name that the roster once had may still be a node.
    pub is_certain: bool,
    pub(super) destination: Option<Destination>,
}

impl Leaver<'_> {
    pub fn may_be_server(&self) -> bool {
        self.member.is_some()
            || self
                .node
                .map_or(!self.is_certain, |node| node.is_control_plane)
    }

    pub fn task(&self, steps: impl IntoIterator<Item = Step>) -> Task {
        Task {
            host: self.name.clone(),
            node: self.name.clone(),
            destination: self.destination.clone(),
            steps: steps.into_iter().collect(),
        }
    }

    pub fn has_tried(&self, kind: StepKind) -> bool {
        self.host.is_some_and(|host| host.tried.contains(&kind))
    }

    pub(super) fn drain(&self) -> Option<Task> {
        let is_drained = self
            .host
            .is_some_and(|host| host.drain == Some(Drain::Done));
        (self.node.is_some() && !is_drained).then(|| self.task([Step::Drain(Absence::ForGood)]))
    }
}
