//! One host of the goal: what it has, what it should have, and the change from one to the other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::api::nodes::Node;
use crate::change::{Contract, staging};
use crate::fleet::operator::goal::{Archive, Target};
use crate::fleet::operator::inventory::Host;
use crate::fleet::operator::step::{Change, Step, StepKind, Task};
use crate::fleet::protocol::Look;
use crate::model::{Deferred, Stage, Version, layout};
use crate::node::Installed;
use crate::node::admission::misfit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    None,
    /// The host is no node yet, and need not join etcd.
    Install,
    /// The host joins a living etcd, with an empty disk.
    Join,
    Change,
    /// The host keeps its new archive until it boots into the OS image that fits it.
    Hold,
    /// An earlier run has left the Node cordoned, or has left a new cluster while it was starting.
    Finish,
    Remove,
}

pub struct Machine<'a> {
    pub target: &'a Target,
    pub host: &'a Host,
    /// This is `None` unless the host has answered.
    pub look: Option<&'a Look>,
    pub node_name: &'a str,
    pub node: Option<&'a Node>,
    /// The parts that the rest of the cluster is not yet ready for.
    pub deferred: BTreeSet<Deferred>,
    pub action: Action,
}

/// Returns the name of a host's Node. A pool's host goes by its host name, which a cloud may have shortened.
pub fn node_name<'a>(host: &'a Host, nodes: Option<&'a BTreeMap<String, Node>>) -> Option<&'a str> {
    let target = host.target.as_ref()?;
    let Some(look) = host.look.seen().filter(|_| target.is_of_pool()) else {
        return Some(&target.name);
    };
    let is_same_machine =
        |node: &&Node| node.machine_id == look.machine_id && look.hostname.starts_with(&node.name);
    let others = nodes.filter(|nodes| !nodes.contains_key(&look.hostname));
    let shortened = others.and_then(|nodes| nodes.values().find(is_same_machine));
    Some(shortened.map_or(&look.hostname, |node| &node.name))
}

/// Whether a node can take its new archive only together with another OS image.
pub fn needs_next_image(target: &Target, installed: Option<&Installed>) -> bool {
    let Some((installed, node)) = installed.and_then(|it| Some((it, it.node.as_ref()?))) else {
        return false;
    };
    let fits = |base: &Contract| misfit(base, &target.node.contract).is_none();
    target.has_os_base()
        && node.contract.layout.is_usr()
        && node.identity != target.node.identity
        && !installed.base.as_ref().is_some_and(|it| fits(&it.contract))
}

/// Whether the host has yet to be given the archives for its next OS image.
pub fn lacks_held(host: &Host) -> bool {
    let Some((target, installed)) = host.target.as_ref().zip(host.installed()) else {
        return false;
    };
    needs_next_image(target, Some(installed))
        && (target.applied()).any(|archive| !installed.held.contains(&archive.identity))
}

/// Whether this run has yet to change the host's routes to the other nodes' pods.
pub fn awaits_routes(host: &Host) -> bool {
    fn routes(manifest: &Contract) -> Option<&str> {
        let mut files = manifest.files.iter();
        Some(&files.find(|file| file.path == layout::PEERS[1..])?.sha256)
    }
    let Some((target, installed)) = host.target.as_ref().zip(host.manifest()) else {
        return false;
    };
    host.is_chosen
        && !needs_next_image(target, host.installed())
        && routes(&target.node.contract).is_some_and(|wanted| Some(wanted) != routes(installed))
}

/// Whether the host differs in any way from its target.
pub fn lacks_archives(host: &Host) -> bool {
    host.target.is_none() || lacks_held(host) || !lacking(host, &BTreeSet::new()).is_empty()
}

/// The archives that `apply` needs, while these parts are deferred.
fn lacking<'a>(host: &'a Host, deferred: &BTreeSet<Deferred>) -> Vec<&'a Arc<Archive>> {
    let Some(target) = &host.target else {
        return Vec::new();
    };
    let Some(installed) = host.installed() else {
        return target.applied().collect();
    };
    if needs_next_image(target, Some(installed)) {
        return Vec::new();
    }
    let lacks = |archive: &&Arc<Archive>| {
        let mut present = installed.archives();
        let Some(present) = present.find(|present| present.identity == archive.identity) else {
            return true;
        };
        let mut waiting = present
            .contract
            .staged
            .iter()
            .flat_map(|staged| staged.deferred.keys());
        let is_listed =
            |path: &String| archive.contract.files.iter().any(|file| file.path == *path);
        installed.is_unfinished
            || installed.is_damaged
            || waiting.any(|part| !deferred.contains(part))
            || installed.lost.iter().any(is_listed)
    };
    let mut needed: Vec<_> = target.applied().filter(lacks).collect();
    // Applying the node's archive removes the sets that it does not name.
    let mut sets = installed.image_sets.iter();
    let has_stray_set = sets.any(|set| target.archive(&set.contract.output).is_none());
    // The node keeps good copies of the other drifted files, so applying any archive mends them.
    let has_only_drift = needed.is_empty() && !installed.drift.is_empty();
    if (has_stray_set || has_only_drift) && !lacks(&&target.node) {
        needed.push(&target.node);
    }
    needed
}

impl Machine<'_> {
    pub fn name(&self) -> &str {
        &self.target.name
    }

    pub fn is_control_plane(&self) -> bool {
        self.target.is_control_plane()
    }

    pub fn is_founder(&self) -> bool {
        self.look.is_some_and(|look| look.is_founder)
    }

    pub fn is_cordoned(&self) -> bool {
        self.node.is_some_and(|node| node.is_cordoned_by_us)
    }

    pub fn has_tried(&self, kind: StepKind) -> bool {
        self.host.tried.contains(&kind)
    }

    /// Whether it was asked, and has not answered.
    pub fn is_unreachable(&self) -> bool {
        self.look.is_none() && self.host.look.round.is_some()
    }

    pub fn needs_next_image(&self) -> bool {
        needs_next_image(self.target, self.host.installed())
    }

    /// Whether the host can take some of its change now.
    pub fn has_change(&self) -> bool {
        !lacking(self.host, &self.deferred).is_empty()
    }

    /// Whether its static pods are of an earlier minor version than the goal's.
    pub fn is_behind(&self) -> bool {
        let minor = self.host.manifest().and_then(|manifest| manifest.minor());
        minor.is_some_and(|minor| Some(minor) < self.target.node.contract.minor())
    }

    /// Whether the goal has a later version of Kubernetes or of etcd, if only by a patch.
    pub fn gets_later_version(&self) -> bool {
        let versions = |manifest: &Contract| {
            let kubernetes = manifest.kubernetes.parse::<Version>().ok();
            (kubernetes, manifest.etcd().map(|etcd| etcd.version))
        };
        let old = self.host.manifest().map(versions);
        old.is_some_and(|old| old < versions(&self.target.node.contract))
    }

    /// Whether this part is of an earlier minor version than the goal's.
    pub fn is_behind_in(&self, part: Deferred) -> bool {
        let minor = self
            .host
            .manifest()
            .and_then(|manifest| manifest.minor_of(part));
        minor.is_some_and(|minor| Some(minor) < self.target.node.contract.minor())
    }

    pub fn task(&self, steps: impl IntoIterator<Item = Step>) -> Task {
        Task {
            host: self.target.name.clone(),
            node: self.node_name.to_owned(),
            destination: None,
            steps: steps.into_iter().collect(),
        }
    }

    pub fn task_unless_empty(&self, steps: Vec<Step>) -> Option<Task> {
        (!steps.is_empty()).then(|| self.task(steps))
    }

    /// The steps that send each archive that it lacks, unless an earlier run has sent it.
    pub fn copies(&self) -> Vec<Step> {
        let is_there = |sha256| self.look.is_some_and(|look| look.received.contains(sha256));
        let held = self
            .target
            .applied()
            .filter(|_| self.action == Action::Hold);
        let needed = lacking(self.host, &self.deferred).into_iter().chain(held);
        let missing = needed.filter(|archive| !is_there(&archive.sha256));
        missing
            .map(|archive| Step::Copy(archive.contract.output.clone()))
            .collect()
    }

    pub fn change(&self) -> Change {
        self.change_deferring(self.deferred.clone())
    }

    pub fn change_deferring(&self, deferred: BTreeSet<Deferred>) -> Change {
        let needed = lacking(self.host, &deferred).into_iter();
        let installed = self.host.installed();
        let archives = installed
            .into_iter()
            .flat_map(|installed| installed.node.iter().chain(&installed.base));
        let mut old: Vec<&Contract> = archives.map(|archive| &*archive.contract).collect();
        let mut new = vec![&*self.target.node.contract, &*self.target.base.contract];
        old.retain(|it| !it.is_os_base());
        new.retain(|it| !it.is_os_base());
        let all = || new.iter().chain(&old).copied();

        let (before, after) = (files(&old), files(&new));
        let kept = staging::deferred_files(all(), &deferred);
        let paths = before.keys().chain(after.keys());
        let differs =
            |path: &&&String| before.get(*path) != after.get(*path) && !kept.contains(*path);
        let mut changed: BTreeSet<String> =
            paths.filter(differs).map(|path| (*path).clone()).collect();
        changed.extend(
            installed
                .into_iter()
                .flat_map(|installed| installed.drift.iter().chain(&installed.touched))
                .cloned(),
        );

        let restarts = Contract::restarts(all(), &changed);
        // Pods outlive a restart of containerd, as for its upgrade. But they may not suit its new settings.
        let reconfigures_runtime = changed.contains("etc/containerd/config.toml")
            && restarts
                .iter()
                .any(|restart| restart.stage == Stage::Runtime);
        // An OS image's kubelet has come with a boot.
        let upgrades_kubelet = !self.target.has_os_base()
            && self.is_behind_in(Deferred::Kubelet)
            && !deferred.contains(&Deferred::Kubelet);
        Change {
            outputs: needed
                .map(|archive| archive.contract.output.clone())
                .collect(),
            deferred,
            restarts,
            disturbs_pods: reconfigures_runtime || upgrades_kubelet,
        }
    }
}

/// Each file's hash and mode, by its path. The first manifest that lists a file decides for it.
fn files<'a>(contracts: &[&'a Contract]) -> BTreeMap<&'a String, (&'a String, &'a String)> {
    let files = contracts.iter().rev().flat_map(|contract| &contract.files);
    files
        .map(|file| (&file.path, (&file.sha256, &file.mode)))
        .collect()
}
