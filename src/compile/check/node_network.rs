//! Rules on the networks that connect named nodes: `routed` and `vxlan`.

use ipnet::IpNet;

use super::Checker;
use crate::compile::plan::{MachinePlan, Plan};
use crate::model::Component::ControllerManager;
use crate::model::limits;
use crate::spec::Cni;

const USE_A_CHART: &str = "set `cni = \"none\"`, and bring a network plugin in [charts]";

pub fn nodes(plan: &Plan<'_>, checker: &Checker<'_>) {
    let cni = checker.cluster.network.cni;
    if !cni.connects_nodes() {
        return;
    }
    for (pool, _) in checker.cluster.pools() {
        let message = format!(
            "the {cni} network connects named nodes only, and {} is a pool",
            pool.name
        );
        let fix = format!("list its hosts in [nodes], or {USE_A_CHART}");
        checker.report(&[pool.name.origin, cni.origin], message, fix);
    }
    if let Some((node, _)) = checker.cluster.nodes().nth(limits::CONNECTED_NODES) {
        let message = format!(
            "the {cni} network connects at most {} nodes",
            limits::CONNECTED_NODES
        );
        return checker.report(&[cni.origin, node.name.origin], message, USE_A_CHART);
    }
    if *cni == Cni::Routed {
        next_hops(checker);
    }
    ranges(plan, checker);
}

fn next_hops(checker: &Checker<'_>) {
    let cluster = checker.cluster;
    for pods in cluster
        .network
        .pods
        .iter()
        .filter(|_| cluster.machines.len() > 1)
    {
        for (machine, node) in cluster.nodes() {
            if !node
                .addresses
                .iter()
                .any(|address| address.is_ipv4() == pods.addr().is_ipv4())
            {
                let message = format!(
                    "{} has no address through which {pods} could be routed",
                    machine.name
                );
                let fix = "give it an address of that family, or use `cni = \"vxlan\"`";
                checker.report(&[node.addresses.first.origin, pods.origin], message, fix);
            }
        }
    }
}

/// Checks the nodes' pod ranges in the lock, which may have been merged or edited by hand.
fn ranges(plan: &Plan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let mut taken: Vec<(IpNet, &str)> = Vec::new();
    for (machine, _) in cluster.nodes() {
        let node_ranges = plan.context.lock.pod_ranges.of(&machine.name);
        for pods in cluster.network.pods.iter() {
            let mask = cluster.network.node_mask(*pods);
            let Some(range) = node_ranges.iter().find(|range| pods.contains(*range)) else {
                let message = format!("{pods} has no /{mask} left for {}", machine.name);
                let fix = "choose a larger pod range, or a longer node mask";
                return checker.report(
                    &[pods.origin, mask.origin, machine.name.origin],
                    message,
                    fix,
                );
            };
            let overlaps =
                |(other, _): &&(IpNet, &str)| other.contains(range) || range.contains(other);
            if let Some((_, other)) = taken.iter().find(overlaps) {
                let message = format!(
                    "the lock gives {range} to both {other} and {}",
                    machine.name
                );
                let fix = "delete the newer node's line from the lock's [pod-ranges.nodes]";
                checker.report(&[machine.name.origin], message, fix);
            }
            taken.push((*range, &machine.name));
        }
    }
}

pub fn allocator(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let cni = checker.cluster.network.cni;
    let flag = plan
        .get(ControllerManager)
        .and_then(|manager| manager.value("allocate-node-cidrs"));
    let is_on = |value: &str| ["1", "t", "true"].contains(&value.to_lowercase().as_str());
    if let Some(flag) = flag.filter(|flag| cni.connects_nodes() && is_on(flag)) {
        let message = format!(
            "the controller manager would give Nodes other ranges than the {cni} network routes"
        );
        checker.report(
            &[flag.origin, cni.origin],
            message,
            "remove --allocate-node-cidrs",
        );
    }
}
