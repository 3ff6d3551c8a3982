//! The lock's `pod-ranges` table: each node's part of the pod ranges, for the networks that route to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::spec::Cluster;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PodRanges {
    /// The ranges that were handed out last. New ones come after them, since a node that has left the spec may
    /// still run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    last: Vec<IpNet>,
    /// Each node's ranges, in the order of `network.pods`. A node lacks a range only if none was left.
    #[serde(default)]
    pub nodes: BTreeMap<String, Vec<IpNet>>,
}

impl PodRanges {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn of(&self, node: &str) -> &[IpNet] {
        self.nodes.get(node).map_or(&[], Vec::as_slice)
    }

    /// Nodes keep what they have, since a Node's range cannot change. Those that `is_known` go first, so
    /// the node of a bridge network gets the range that it had.
    pub(super) fn follow(&self, cluster: &Cluster, is_known: impl Fn(&str) -> bool) -> Self {
        let mut next = Self::default();
        if !cluster.network.cni.connects_nodes() {
            return next;
        }
        let mut names: Vec<&str> = cluster.nodes().map(|(node, _)| &*node.name.value).collect();
        names.sort_by_key(|name| !is_known(name));
        for pods in cluster.network.pods.iter() {
            let within =
                |ranges: &[IpNet]| ranges.iter().copied().find(|range| pods.contains(range));
            let mut allocator = Allocator {
                pods: *pods,
                prefix: *cluster.network.node_mask(*pods),
                last: within(&self.last),
                taken: names
                    .iter()
                    .filter_map(|name| within(self.of(name)))
                    .collect(),
            };
            for name in &names {
                let range = within(self.of(name)).or_else(|| allocator.take());
                next.nodes
                    .entry((*name).to_owned())
                    .or_default()
                    .extend(range);
            }
            next.last.extend(allocator.last);
        }
        next
    }
}

/// Hands out the free parts of one pod range.
struct Allocator {
    pods: IpNet,
    prefix: u8,
    last: Option<IpNet>,
    taken: BTreeSet<IpNet>,
}

impl Allocator {
    fn take(&mut self) -> Option<IpNet> {
        let after_last = self.last.and_then(|last| self.following(last));
        let first = IpNet::new(self.pods.network(), self.prefix).ok();
        let range = self.search(after_last).or_else(|| self.search(first))?;
        self.taken.insert(range);
        self.last = Some(range);
        Some(range)
    }

    /// The first free range from `candidate` on.
    fn search(&self, mut candidate: Option<IpNet>) -> Option<IpNet> {
        while let Some(range) = candidate.filter(|range| self.pods.contains(range)) {
            let overlaps = |taken: &&IpNet| taken.contains(&range) || range.contains(*taken);
            match self.taken.iter().find(overlaps) {
                Some(taken) => candidate = self.following(*taken),
                None => return Some(range),
            }
        }
        None
    }

    /// The first range of a node's size that lies wholly after `range`.
    fn following(&self, range: IpNet) -> Option<IpNet> {
        let end = IpNet::new(range.broadcast(), self.prefix).ok()?.broadcast();
        let start: IpAddr = match end {
            IpAddr::V4(end) => Ipv4Addr::from_bits(end.to_bits().checked_add(1)?).into(),
            IpAddr::V6(end) => Ipv6Addr::from_bits(end.to_bits().checked_add(1)?).into(),
        };
        IpNet::new(start, self.prefix).ok()
    }
}
