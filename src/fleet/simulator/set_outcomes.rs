//! What becomes of a set in the simulated cluster, and the invariants on its objects.

use anyhow::{Result, bail};

use super::builds::APPS;
use super::sets::{BegunSet, PROXY, set_of};
use super::world::World;
use crate::api::workloads::{Workload, Workloads};
use crate::model::Kind;
use crate::node::Verdict;
use crate::objects::{Approval, Journal};

impl World {
    /// Gives the cluster the inventory that its first `deploy` would have written.
    pub fn list_objects(&mut self) {
        let mut begun_set = BegunSet {
            set: self.first_set.clone().unwrap(),
            approval: Approval::new(),
            journal: Journal::default(),
            was_well: true,
        };
        let listed = begun_set.attempt(&mut self.objects, |writer, set, approval| {
            writer.write(set, approval)
        });
        listed.unwrap();
    }

    /// What a set has added goes again, and needs no plan for that.
    pub fn undo_set(&mut self, index: usize) -> Result<()> {
        let Some(mut begun_set) = self.hosts[index].begun_set.take() else {
            bail!("no set has been begun on this host");
        };
        let undone = begun_set.attempt(&mut self.objects, |writer, _, _| writer.undo());
        self.objects.deleted.clear();
        undone
    }

    /// Ends a stage of a set as the host's watch does.
    pub fn judge_set(&mut self, index: usize, failure: Option<&str>) -> Verdict {
        let was_well = self.hosts[index]
            .begun_set
            .as_ref()
            .is_some_and(|begun_set| begun_set.was_well);
        let is_worse = was_well && !self.objects.is_well();
        let error = failure
            .or(is_worse.then_some("the cluster is not well"))
            .map(str::to_owned);
        Verdict {
            reverted: error.is_some() && self.undo_set(index).is_ok(),
            error,
        }
    }

    /// kube-proxy lacks a pod on each node that is down, or whose kubelet has no room for one.
    pub fn workloads(&self) -> Workloads {
        let nodes = self
            .hosts
            .iter()
            .zip(&self.nodes)
            .filter_map(|(host, node)| Some((host, node.as_ref()?)));
        let runs = Vec::from_iter(
            nodes.map(|(host, node)| node.ready_since.is_some() && !host.files.is_kubelet_full),
        );
        let available = runs.iter().filter(|runs| **runs).count() as u64;
        let proxy = Workload {
            available,
            missing: runs.len() as u64 - available,
            ..Workload::default()
        };
        Workloads([(PROXY.to_owned(), proxy)].into())
    }

    /// Whatever has befallen the runs, the cluster has all of one build's set.
    pub fn check_one_set(&mut self) {
        let nodes = self.archives.values().map(|archive| &archive.contract);
        let installed = self.first_set.iter().cloned();
        let servers = nodes.filter(|node| {
            node.kind == Kind::Node && node.files.iter().any(|file| file.path == APPS)
        });
        let mut sets = installed.chain(servers.map(|node| set_of(node)));
        if self.objects.is_seeded() && !sets.any(|set| self.objects.has_all_of(&set)) {
            let live = Vec::from_iter(self.objects.live.keys());
            self.violate(format!("the objects are no build's set: {live:?}"));
        }
    }

    /// Nothing is deleted but what the operator has been shown.
    pub fn check_deletions(&mut self, operator: u32) {
        let shown = self
            .shown
            .lock()
            .unwrap()
            .get(&operator)
            .cloned()
            .unwrap_or_default();
        for name in std::mem::take(&mut self.objects.deleted) {
            let verbs = ["delete", "replace", "lift"];
            if !verbs
                .iter()
                .any(|verb| shown.contains(&format!("{verb} {name}")))
            {
                self.violate(format!("{name} is deleted, which no plan has listed"));
            }
        }
    }
}
