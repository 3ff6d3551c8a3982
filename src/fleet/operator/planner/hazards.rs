//! The hazards of a rollout: each host's own, and those that only the whole fleet shows. They are found anew before
//! each step, since a cluster that was down at the start shows some only later.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Fleet, Machine, lacks_archives};
use crate::change::{Hazard, HazardName};
use crate::model::{Deferred, Identity, KUBELET_SKEW, Trust, minor_of};
use crate::node::etcd::Member;

#[derive(Default)]
pub struct HazardSet(pub BTreeSet<Hazard>);

impl HazardSet {
    pub fn about(&mut self, name: &str, hazard: HazardName, message: &str) {
        self.0.insert(hazard.because(format!("{name}: {message}")));
    }

    /// Adds what `admit` has said of the host.
    pub fn on_host(&mut self, machine: &Machine<'_>) {
        for hazard in &machine.host.hazards {
            self.about(machine.name(), hazard.name, &hazard.message);
        }
    }
}

impl Fleet<'_> {
    pub fn hazards(&self) -> Vec<Hazard> {
        let mut found = HazardSet::default();
        for machine in self
            .machines
            .iter()
            .filter(|machine| machine.host.is_chosen)
        {
            match &machine.host.look.value {
                Err(why) => {
                    let message = format!("{why}. Fix that, or leave the host out with --only");
                    found.about(machine.name(), HazardName::Unreachable, &message);
                }
                Ok(_) if lacks_archives(machine.host) => found.on_host(machine),
                Ok(_) => {}
            }
        }
        let plan = self.objects_plan().into_iter();
        found.0.extend(plan.flat_map(|plan| plan.hazards.clone()));
        self.find_shared_names(&mut found);
        self.find_empty_cluster(&mut found);
        self.find_quorum_beyond_repair(&mut found);
        self.find_lost_quorum(&mut found);
        self.find_skew(&mut found);
        self.find_rotation_behind(&mut found);
        for leaver in self.leaving() {
            let what = "has left the spec, so it is drained, taken out of the cluster and reset";
            (found.0).insert(HazardName::RemoveNode.because(format!("{} {what}", leaver.name)));
        }
        found.0.into_iter().collect()
    }

    /// Finds hosts that would be one Node. A pool's host registers under its host name. Clones of one image may share a
    /// machine id, but must not share their host name too.
    fn find_shared_names(&self, found: &mut HazardSet) {
        if !self.workers().any(|worker| worker.target.is_of_pool()) {
            return;
        }
        let (mut nodes, mut hosts) = (BTreeMap::new(), BTreeMap::new());
        for machine in &self.machines {
            let same_node = nodes.insert(machine.node_name, machine);
            let identity = machine.look.map(|look| (&look.hostname, &look.machine_id));
            let same_host = identity.and_then(|identity| hosts.insert(identity, machine));
            if let Some(other) = same_node
                .or(same_host)
                .filter(|_| machine.target.is_of_pool())
            {
                let message = format!(
                    "its host name {} is also that of {}, so both would be one Node: give each host its own",
                    machine.node_name,
                    other.name()
                );
                found.about(machine.name(), HazardName::OtherHost, &message);
            }
        }
    }

    fn find_empty_cluster(&self, found: &mut HazardSet) {
        if !self.founds_etcd() {
            return;
        }
        let is_continued = self.servers().any(Machine::is_founder);
        let marks_more = self
            .servers()
            .any(|server| server.look.is_some() && !server.is_founder());
        for machine in &self.machines {
            let is_asking = machine.look.is_some_and(|look| look.is_asking);
            let message = if machine.host.manifest().is_some() && !is_continued && !is_asking {
                "it is a node already, and no control-plane host has etcd's data. `kubebale restore` brings the cluster back"
            } else if machine.is_control_plane() && machine.is_unreachable() && marks_more {
                "it does not answer, and may hold the cluster's data, in which case these hosts would start a second cluster"
            } else {
                continue;
            };
            found.about(machine.name(), HazardName::EmptyCluster, message);
        }
    }

    /// Refuses early if a member is down that this run will not mend. The quorum is checked again before each node.
    fn find_lost_quorum(&self, found: &mut HazardSet) {
        let is_handled = |member: &Member| {
            self.leaving().any(|leaver| leaver.member == Some(member))
                || self
                    .due()
                    .any(|it| it.action != Action::Hold && it.target.is_member(member))
        };
        let stops_one = || {
            self.due_servers(Action::Change)
                .any(|server| server.host.serves() && server.change().is_risky())
                || self
                    .leaving()
                    .any(|leaver| leaver.member.is_some_and(|member| member.is_healthy))
        };
        let members = self.members.filter(|_| !self.inventory.has_changed);
        if let Some(why) = members
            .and_then(|_| self.missing_voters(is_handled))
            .filter(|_| stops_one())
        {
            let message = format!("{why}. Mend it, or take it out of the spec");
            found.0.insert(HazardName::Quorum.because(message));
        }
    }

    fn find_skew(&self, found: &mut HazardSet) {
        let Some(minor) = self.goal.minor() else {
            return;
        };
        // While the Nodes cannot be listed, nothing is started that depends on which servers are old.
        let is_handled = |name: &&String| {
            self.servers().any(|server| {
                server.name() == *name
                    && server.host.is_chosen
                    && server.look.is_some()
                    && !server.needs_next_image()
            }) || self
                .leavers
                .iter()
                .any(|leaver| leaver.name == **name && (leaver.is_chosen || !leaver.is_certain))
        };
        let stays_old = self.old_servers.iter().find(|name| !is_handled(name));
        for machine in self.due().filter(|it| it.action != Action::Hold) {
            let upgrades = !machine.is_control_plane() && machine.is_behind_in(Deferred::Kubelet);
            let is_missed = self.would_outrun(machine)
                && self.has_quorum()
                && self.member_of(machine).is_some();
            if let Some(server) = stays_old.filter(|_| upgrades || self.would_outrun(machine)) {
                let message = format!("its kubelet would be newer than the API server of {server}");
                found.about(machine.name(), HazardName::Skew, &message);
            } else if !machine.host.is_node() && self.servers().all(Machine::is_unreachable) {
                let message = "no control-plane host answers, so its kubelet may be newer than their API servers";
                found.about(machine.name(), HazardName::Skew, message);
            } else if let Some(server) = self.old_servers.first().filter(|_| is_missed) {
                let message = format!(
                    "it must rejoin etcd before the others restart, but its kubelet would be newer than the API \
                     server of {server}. First deploy the result from before the upgrade, with --only {}",
                    machine.name()
                );
                found.about(machine.name(), HazardName::Skew, &message);
            }
        }

        // Another tool's files cannot be deferred, so such a node would get its new kubelet at once.
        for server in self
            .due_servers(Action::Change)
            .filter(|server| server.host.manifest().is_none())
        {
            if self.servers().count() > 1 && server.node.is_some_and(|node| self.is_old(node)) {
                let message = "its kubelet would be newer than the other API servers: take it over with its own minor version first";
                found.about(server.name(), HazardName::Skew, message);
            }
        }

        let mut arriving = self
            .servers()
            .filter(|server| server.host.is_chosen && server.look.is_some());
        if !arriving.any(|server| server.is_behind() || !server.host.is_node()) {
            return;
        }
        let listed = self.nodes.into_iter().flatten();
        let listed =
            listed.filter_map(|(name, node)| Some((&**name, minor_of(node.kubelet.as_ref()?)?)));
        let seen = self.machines.iter().filter_map(|machine| {
            Some((
                machine.node_name,
                machine.host.manifest()?.minor_of(Deferred::Kubelet)?,
            ))
        });
        // A host's own files count over what its Node says, and a host that is about to be installed has no kubelet.
        let mut kubelets: BTreeMap<&str, u16> = listed.chain(seen).collect();
        for machine in self
            .machines
            .iter()
            .filter(|machine| machine.look.is_some() && !machine.host.is_node())
        {
            kubelets.remove(machine.node_name);
        }
        for (name, kubelet) in kubelets {
            let how = match kubelet {
                _ if kubelet > minor => "too new",
                _ if kubelet.saturating_add(KUBELET_SKEW) < minor => "too old",
                _ => continue,
            };
            let message = format!("its kubelet 1.{kubelet} is {how} for an API server 1.{minor}");
            found.about(name, HazardName::Skew, &message);
        }
    }

    /// The keys that the goal moves to, if that does more than add trust. Such a step needs every node to have the
    /// step before it.
    pub(super) fn rotation_step(&self) -> Option<&Identity> {
        self.due().find_map(|machine| {
            let old = machine.host.manifest()?.identity.as_ref()?;
            let new = machine.target.identity()?;
            trust_pairs(old, new)
                .any(|(old, new)| !only_adds(old, new))
                .then_some(new)
        })
    }

    fn find_rotation_behind(&self, found: &mut HazardSet) {
        let Some(wanted) = self.rotation_step() else {
            return;
        };
        let agrees = |(old, new): (&Trust, &Trust)| old.accepts(new) && new.accepts(old);
        for machine in &self.machines {
            let present = machine
                .host
                .manifest()
                .and_then(|manifest| manifest.identity.as_ref());
            let message = if machine.look.is_none() {
                "it does not answer, and may lack the rotation's last step"
            } else if present.is_some_and(|present| !trust_pairs(present, wanted).all(agrees)) {
                "it lacks the rotation's last step: deploy that step's result first"
            } else {
                continue;
            };
            found.about(machine.name(), HazardName::RotationBehind, message);
        }
        let leaving = self.leaving().map(|leaver| &*leaver.name);
        let known: BTreeSet<&str> = self
            .machines
            .iter()
            .map(|machine| machine.node_name)
            .chain(leaving)
            .collect();
        for (name, _) in self
            .nodes
            .into_iter()
            .flatten()
            .filter(|(name, _)| !known.contains(&***name))
        {
            let message = "it may lack the rotation's last step. Name it with --host";
            found.about(name, HazardName::RotationBehind, message);
        }
    }
}

fn trust_pairs<'a>(
    old: &'a Identity,
    new: &'a Identity,
) -> impl Iterator<Item = (&'a Trust, &'a Trust)> {
    old.trust
        .iter()
        .filter_map(|(name, before)| Some((before, new.trust.get(name)?)))
}

fn only_adds(old: &Trust, new: &Trust) -> bool {
    old.active == new.active && old.accepted.iter().all(|id| new.accepted.contains(id))
}
