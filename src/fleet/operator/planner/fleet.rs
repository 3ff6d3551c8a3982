//! Compares the inventory with the goal, to find what each host needs now, and what holds for the cluster as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::leaver::Leaver;
use super::machine::{Action, Machine, lacks_held, node_name};
use super::{Next, Phase};
use crate::api::nodes::Node;
use crate::fleet::operator::goal::{Aim, Goal};
use crate::fleet::operator::inventory::{Drain, Inventory, WaitReason, has_quorum};
use crate::model::{Deferred, minor_of};
use crate::node::etcd::Member;

pub struct Fleet<'a> {
    pub goal: &'a Goal,
    pub inventory: &'a Inventory,
    /// The goal's hosts, with the control plane first.
    pub machines: Vec<Machine<'a>>,
    /// etcd's members. This is `None` while no member answers, and where etcd is external.
    pub members: Option<&'a [Member]>,
    /// The Nodes by name. This is `None` while no API server answers.
    pub nodes: Option<&'a BTreeMap<String, Node>>,
    pub leavers: Vec<Leaver<'a>>,
    /// The names of the nodes that run an API server of an earlier minor version, or may do so.
    pub old_servers: Vec<String>,
    /// The set has the new kube-proxy, which some node is not yet ready for.
    pub set_waits: bool,
    /// Some control-plane host has been part of a cluster.
    pub has_cluster: bool,
}

impl<'a> Fleet<'a> {
    pub fn new(goal: &'a Goal, inventory: &'a Inventory) -> Self {
        let nodes = inventory.nodes.seen().map(|nodes| &**nodes);
        let machine = |name: &String| {
            let host = inventory.hosts.get(name)?;
            let node_name = node_name(host, nodes)?;
            Some(Machine {
                target: host.target.as_ref()?,
                host,
                look: host.look.seen().map(|look| &**look),
                node_name,
                node: nodes.and_then(|nodes| nodes.get(node_name)),
                deferred: BTreeSet::new(),
                action: Action::None,
            })
        };
        let mut fleet = Self {
            goal,
            inventory,
            machines: goal
                .targets
                .iter()
                .filter_map(|target| machine(&target.name))
                .collect(),
            members: inventory.members(goal),
            nodes,
            leavers: Vec::new(),
            old_servers: Vec::new(),
            set_waits: false,
            has_cluster: false,
        };
        let has_cluster = fleet.servers().any(has_been_in_a_cluster);
        fleet.has_cluster = has_cluster;
        if let Aim::Deploy(_) = goal.aim {
            fleet.leavers = fleet.find_leavers();
            fleet.old_servers = fleet.find_old_servers();
            fleet.defer();
        }
        let actions = Vec::from_iter(fleet.machines.iter().map(|machine| fleet.action(machine)));
        for (machine, action) in fleet.machines.iter_mut().zip(actions) {
            machine.action = action;
        }
        fleet
    }

    pub fn servers(&self) -> impl Iterator<Item = &Machine<'a>> {
        self.machines
            .iter()
            .take_while(|machine| machine.is_control_plane())
    }

    pub fn workers(&self) -> impl Iterator<Item = &Machine<'a>> {
        self.machines
            .iter()
            .skip_while(|machine| machine.is_control_plane())
    }

    /// The hosts that this run has work for now.
    pub fn due(&self) -> impl Iterator<Item = &Machine<'a>> {
        self.machines
            .iter()
            .filter(|machine| machine.host.is_chosen && machine.action != Action::None)
    }

    pub fn due_servers(&self, action: Action) -> impl Iterator<Item = &Machine<'a>> {
        self.servers()
            .filter(move |server| server.host.is_chosen && server.action == action)
    }

    pub fn member_of(&self, machine: &Machine<'_>) -> Option<&'a Member> {
        self.members?
            .iter()
            .find(|member| machine.target.is_member(member))
    }

    pub fn has_quorum(&self) -> bool {
        self.members.is_some_and(has_quorum)
    }

    /// No cluster runs yet, so bare hosts start together.
    pub fn is_founding(&self) -> bool {
        let is_continued = self.goal.has_stacked_etcd() && self.servers().any(Machine::is_founder);
        !self.has_cluster || (is_continued && !self.has_quorum())
    }

    /// Whether a Node's kubelet is of an earlier minor version than the goal's.
    pub fn is_old(&self, node: &Node) -> bool {
        let minor = node.kubelet.as_deref().and_then(minor_of);
        minor.is_some_and(|minor| Some(minor) < self.goal.minor())
    }

    fn find_old_servers(&self) -> Vec<String> {
        let is_upgrading = self
            .machines
            .iter()
            .any(|machine| machine.is_behind_in(Deferred::Kubelet));
        // A host that cannot be looked at has an API server no older than its kubelet.
        let may_be_old = |node: Option<&Node>| match self.nodes {
            Some(_) => node.is_some_and(|node| self.is_old(node)),
            None => is_upgrading,
        };
        let is_old = |server: &&Machine<'_>| match server.look {
            Some(_) => server.is_behind(),
            None => may_be_old(server.node),
        };
        let leaving = self
            .leavers
            .iter()
            .filter(|leaver| leaver.may_be_server() && may_be_old(leaver.node));
        let staying = self
            .servers()
            .filter(is_old)
            .map(|server| server.name().to_owned());
        staying
            .chain(leaving.map(|leaver| leaver.name.clone()))
            .collect()
    }

    fn defer(&mut self) {
        let has_old_server = !self.old_servers.is_empty();
        let has_old_node = self
            .nodes
            .is_none_or(|nodes| nodes.values().any(|node| self.is_old(node)));
        // A worker that does not answer holds nothing up, since the run is allowed to leave it out.
        let has_old_worker = self.workers().any(|worker| match worker.look {
            Some(_) => worker.is_behind_in(Deferred::Kubelet),
            None if worker.is_unreachable() => false,
            // Only the host knows which Node it is, so any may be its own.
            None if worker.target.is_of_pool() => has_old_node,
            None => self.nodes.is_none() || worker.node.is_some_and(|node| self.is_old(node)),
        });
        let may_have_pods = |leaver: &Leaver<'_>| {
            let is_drained = leaver
                .host
                .is_some_and(|host| host.drain == Some(Drain::Done));
            !is_drained && (self.nodes.is_none() || leaver.node.is_some_and(|node| node.is_ready))
        };
        // Only the control plane knows the former nodes, so without it any of them may still have pods.
        let is_roster_unknown = self.servers().all(Machine::is_unreachable);
        let keeps_routes = self.goal.routes_pods()
            && (is_roster_unknown || self.leavers.iter().any(may_have_pods));
        let set = &self.inventory.set;
        let is_upgrade = set.plan.seen().is_none_or(|plan| plan.changes_release);
        // The set may name images that only the next OS image has.
        self.set_waits = (is_upgrade && (has_old_server || has_old_worker))
            || self.machines.iter().any(Machine::needs_next_image);
        for machine in &mut self.machines {
            let is_server = machine.is_control_plane();
            let waits = [
                (
                    Deferred::Kubelet,
                    is_server && has_old_server && !machine.target.has_os_base(),
                ),
                (
                    Deferred::Bootstrap,
                    is_server && (has_old_server || has_old_worker),
                ),
            ];
            for (part, waits) in waits {
                if waits && machine.is_behind_in(part) {
                    machine.deferred.insert(part);
                }
            }
            if keeps_routes && machine.host.manifest().is_some() {
                machine.deferred.insert(Deferred::Routes);
            }
        }
    }

    fn action(&self, machine: &Machine<'_>) -> Action {
        let Some(look) = machine.look else {
            return Action::None;
        };
        let is_node = machine.host.is_node();
        // A founder may found a cluster, unless the others have one that it can join.
        let may_found = !self.has_cluster || (look.is_founder && (is_node || !self.has_quorum()));
        let is_outside = || {
            !look.has_etcd_data
                || self
                    .member_of(machine)
                    .is_some_and(|member| member.is_learner)
        };
        if machine.target.etcd_data().is_some() && !may_found && is_outside() {
            Action::Join
        } else if !is_node {
            Action::Install
        } else if lacks_held(machine.host) && matches!(self.goal.aim, Aim::Deploy(_)) {
            Action::Hold
        } else if machine.has_change() {
            Action::Change
        } else if machine.is_cordoned() || look.is_founder {
            Action::Finish
        } else {
            Action::None
        }
    }

    /// Waits, and fails once the same wait has lasted longer than `limit`.
    pub(super) fn wait(&self, reason: WaitReason, limit: Duration, why: String) -> Next {
        let since = self.inventory.waits.get(&reason);
        if since.is_some_and(|since| self.inventory.now.saturating_sub(*since) > limit) {
            return Next::Fail(why);
        }
        Next::Wait(reason, why)
    }

    /// Waits for the list of Nodes, if there is a host that could give it.
    pub(super) fn await_api(&self) -> Phase {
        if self.servers().any(|server| server.host.is_node()) {
            self.known_nodes()?;
        }
        Ok(())
    }

    pub(super) fn known_nodes(&self) -> Result<&'a BTreeMap<String, Node>, Next> {
        let why = match &self.inventory.nodes.value {
            Ok(nodes) => return Ok(nodes),
            Err(why) => format!("the Nodes cannot be listed: {why}"),
        };
        if !self.servers().any(|server| server.host.is_node()) {
            let why = "no control-plane host answers, so no node can be drained";
            return Err(Next::Fail(why.into()));
        }
        Err(self.wait(WaitReason::Api, self.goal.timeout, why))
    }

    /// Whether a node other than these could take their pods. Where none can, a drain would only stop them.
    pub(super) fn has_room_besides(&self, leaving: &[&Machine<'_>]) -> Result<bool, Next> {
        let leaving = BTreeSet::from_iter(leaving.iter().map(|machine| machine.node_name));
        let mut nodes = self.known_nodes()?.values();
        Ok(nodes.any(|node| node.takes_pods && !leaving.contains(&*node.name)))
    }
}

/// A founder that has no data yet is still starting its first cluster, and a node that is asking has had none.
fn has_been_in_a_cluster(server: &Machine<'_>) -> bool {
    server.look.is_some_and(|look| {
        let is_starting = look.is_founder && server.target.etcd_data().is_some();
        let has_trace = look.is_fenced || (server.host.is_node() && !is_starting);
        look.has_etcd_data || (has_trace && !look.is_asking)
    })
}
