//! The hazards of a plan: each host's own, and those that only the whole fleet shows.

use std::collections::{BTreeMap, BTreeSet};

use super::DeployOptions;
use super::cluster::{self, Cluster};
use super::plan::{Action, Entry, Plan};
use crate::change::{Hazard, HazardName, hazards};
use crate::fleet::look::{Look, State};
use crate::fleet::release::minor_of;
use crate::model::{Identity, Trust, date, layout};
use crate::node::etcd::Member;

/// How many minor versions a kubelet may be behind its API server.
const KUBELET_SKEW: u16 = 3;

pub fn find(plan: &Plan<'_>, cluster: &Cluster, options: &DeployOptions) -> Vec<Hazard> {
    let mut found = Found::default();
    for entry in plan.entries.iter().filter(|entry| entry.is_chosen) {
        match entry.host.look() {
            Err(why) => found.about(
                entry,
                HazardName::Unreachable,
                &format!("{why:#}. Mend that, or leave it out with --only"),
            ),
            Ok(look) if !entry.host.lacking().is_empty() => {
                found.in_archives(entry, look, options);
                found.in_host(entry, look);
            }
            Ok(_) => {}
        }
    }
    found.in_machines(plan);
    found.in_founding(plan);
    found.in_quorum(plan, cluster);
    found.in_versions(plan, cluster);
    found.in_rotation(plan, cluster);
    for leaver in &plan.leavers {
        let message = format!(
            "{} has left the spec, so it is drained, taken out of the cluster and reset",
            leaver.name
        );
        found.0.insert(HazardName::RemoveNode.because(message));
    }
    found.0.into_iter().collect()
}

#[derive(Default)]
struct Found(BTreeSet<Hazard>);

impl Found {
    fn about(&mut self, entry: &Entry<'_>, name: HazardName, message: &str) {
        self.0
            .insert(name.because(format!("{}: {message}", entry.name())));
    }

    fn in_archives(&mut self, entry: &Entry<'_>, look: &Look, options: &DeployOptions) {
        for (archive, held) in entry.host.pairs() {
            for hazard in held
                .iter()
                .flat_map(|held| hazards(&held.contract(), &archive.contract))
            {
                self.about(entry, hazard.name, &hazard.message);
            }
        }
        let Some(identity) = entry.host.target.identity() else {
            return;
        };
        if let Some(end) = identity
            .expires
            .filter(|end| *end <= options.access.now.max(look.now))
        {
            self.about(
                entry,
                HazardName::Expired,
                &format!(
                    "its certificates or token ended on {}: renew and build",
                    date(end)
                ),
            );
        }
        if let Some(start) = identity.starts.filter(|start| look.now < *start) {
            let message = format!(
                "its clock says {}, before its certificates start at {start}: set the time",
                look.now
            );
            self.about(entry, HazardName::NotYetValid, &message);
        }
    }

    fn in_host(&mut self, entry: &Entry<'_>, look: &Look) {
        let target = &entry.host.target;
        if let Some(arch) = target.own.contract.arch.filter(|arch| *arch != look.arch) {
            self.about(
                entry,
                HazardName::OtherArchitecture,
                &format!("it is {}, and its archives are for {arch}", look.arch),
            );
        }
        if let Some(address) = target.own.address.filter(|_| !look.has_address) {
            let message = format!(
                "{} leads to {}, which does not have the address {address}",
                target.destination, look.hostname
            );
            self.about(entry, HazardName::OtherHost, &message);
        }
        if let State::Foreign(ca) = &look.state {
            self.about(
                entry,
                HazardName::TakeOver,
                "another tool has made it a node. Its files are saved and replaced",
            );
            let own = target
                .own
                .contract
                .files
                .iter()
                .find(|file| file.path == layout::CA[1..]);
            if ca.as_ref() != own.map(|file| &file.sha256) {
                self.about(
                    entry,
                    HazardName::OtherCa,
                    "it trusts another CA, so it is another cluster's: see `kubebale adopt`",
                );
            }
        }
        let ships = |ending: &str| {
            target
                .base
                .contract
                .files
                .iter()
                .any(|file| file.path.ends_with(ending))
        };
        for (check, fault) in &look.unfit {
            // The host was checked without what the archives bring.
            let is_moot = match check.as_str() {
                "swap" => target.own.allows_swap,
                "containerd" => ships("/containerd") || !ships("containerd/config.toml"),
                "ports" => entry.action == Action::Change || entry.health().is_some(),
                "clock" => entry.health().is_some(),
                _ => false,
            };
            if !is_moot {
                self.about(entry, HazardName::Unfit, &format!("{check}: {fault}"));
            }
        }
    }

    /// Clones of one image may share a machine id, but two nodes cannot share their name too.
    fn in_machines(&mut self, plan: &Plan<'_>) {
        let mut seen: BTreeMap<(&String, &Option<String>), &Entry<'_>> = BTreeMap::new();
        for entry in &plan.entries {
            let Ok(look) = entry.host.look() else {
                continue;
            };
            let is_of_pool = entry.host.target.is_of_pool();
            if let Some(other) = seen
                .insert((&look.hostname, &look.machine_id), entry)
                .filter(|_| is_of_pool)
            {
                self.about(
                    entry,
                    HazardName::OtherHost,
                    &format!("it has the host name and machine id of {}", other.name()),
                );
            }
        }
    }

    fn in_founding(&mut self, plan: &Plan<'_>) {
        let is_continued = plan
            .entries
            .iter()
            .any(|entry| entry.host.look().is_ok_and(|look| look.is_founding));
        let founds = plan
            .due()
            .any(|entry| entry.is_control_plane() && entry.host.target.etcd_data().is_some());
        if !plan.is_founding || is_continued || !founds {
            return;
        }
        for entry in &plan.entries {
            if entry.health().is_some() {
                let message = "it is a node already, and no control-plane host has etcd's data. `kubebale restore` brings the cluster back";
                self.about(entry, HazardName::EmptyCluster, message);
            } else if entry.is_control_plane() && entry.host.look().is_err() {
                self.about(entry, HazardName::EmptyCluster, "it does not answer, and may hold the cluster that these hosts would found anew");
            }
        }
    }

    /// The rollout asks again before each node.
    fn in_quorum(&mut self, plan: &Plan<'_>, cluster: &Cluster) {
        let is_seen_to = |member: &Member| {
            let is_leaving = plan.leavers.iter().any(|leaver| {
                leaver
                    .member
                    .as_ref()
                    .is_some_and(|own| own.id == member.id)
            });
            is_leaving
                || plan
                    .due()
                    .any(|entry| cluster::is_member(member, entry.host))
        };
        let stops_one = plan
            .due()
            .any(|entry| entry.action == Action::Change && entry.is_risky() && !entry.is_down())
            || plan
                .leavers
                .iter()
                .any(|leaver| leaver.member.is_some() && !leaver.is_dead_member());
        if let Err(why) = cluster::require_healthy(&cluster.members, is_seen_to)
            && stops_one
        {
            self.0.insert(
                HazardName::Quorum.because(format!("{why}. Mend it, or take it out of the spec")),
            );
        }
    }

    fn in_versions(&mut self, plan: &Plan<'_>, cluster: &Cluster) {
        let Some(minor) = plan
            .entries
            .first()
            .and_then(|entry| entry.host.target.minor())
        else {
            return;
        };
        let old_server = plan.left_behind().find(|entry| entry.is_control_plane());
        for entry in plan.due().filter(|entry| !entry.is_control_plane()) {
            if let Some(server) = old_server {
                self.about(
                    entry,
                    HazardName::Skew,
                    &format!(
                        "its kubelet would be newer than the API server of {}",
                        server.name()
                    ),
                );
            }
        }
        let is_upgrade = plan
            .due()
            .any(|entry| entry.is_control_plane() && entry.is_upgrade());
        for node in cluster.nodes.iter().filter(|_| is_upgrade) {
            if let Some(own) = node
                .kubelet
                .as_deref()
                .and_then(minor_of)
                .filter(|own| own.saturating_add(KUBELET_SKEW) < minor)
            {
                let message = format!(
                    "{}: its kubelet 1.{own} is too old for an API server 1.{minor}",
                    node.name
                );
                self.0.insert(HazardName::Skew.because(message));
            }
        }
    }

    /// A step that only adds trust needs nothing of the other nodes. Any other needs them all to have the last.
    fn in_rotation(&mut self, plan: &Plan<'_>, cluster: &Cluster) {
        let is_step = |entry: &&Entry<'_>| {
            let held = entry.host.contract();
            let both = held
                .as_ref()
                .and_then(|held| held.identity.as_ref())
                .zip(entry.host.target.identity());
            both.is_some_and(|(old, new)| {
                !trust_pairs(old, new).all(|(old, new)| only_adds(old, new))
            })
        };
        let Some(wanted) = plan
            .due()
            .find(is_step)
            .and_then(|entry| entry.host.target.identity())
        else {
            return;
        };
        for entry in &plan.entries {
            let held = entry.host.contract();
            let own = held.as_ref().and_then(|held| held.identity.as_ref());
            if entry.host.look().is_err() {
                self.about(
                    entry,
                    HazardName::RotationBehind,
                    "it does not answer, and may lack the rotation's last step",
                );
            } else if own.is_some_and(|own| {
                !trust_pairs(own, wanted).all(|(old, new)| old.accepts(new) && new.accepts(old))
            }) {
                self.about(
                    entry,
                    HazardName::RotationBehind,
                    "it lacks the rotation's last step: deploy that step's result first",
                );
            }
        }
        let is_known = |name: &String| {
            plan.entries
                .iter()
                .any(|entry| entry.node.as_ref() == Some(name))
                || plan.leavers.iter().any(|leaver| leaver.name == *name)
        };
        for node in cluster.nodes.iter().filter(|node| !is_known(&node.name)) {
            let message = format!(
                "{}: it may lack the rotation's last step. Name it with --host",
                node.name
            );
            self.0.insert(HazardName::RotationBehind.because(message));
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
