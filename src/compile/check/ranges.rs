//! Rules on address ranges and their families, as the control plane's finished flags have them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Checker;
use super::gates::{gates_of, is_on};
use crate::compile::plan::MachinePlan;
use crate::model::Component::{ApiServer, ControllerManager};
use crate::model::{Component, Host};
use crate::report::Sourced;
use crate::spec::Cluster;

pub(super) const SERVICES: &str = "service-cluster-ip-range";
const PODS: &str = "cluster-cidr";

/// The items of a flag that are ranges.
fn ranges(plan: &MachinePlan<'_>, component: Component, flag: &str) -> Vec<Sourced<IpNet>> {
    let Some(process) = plan.get(component) else {
        return Vec::new();
    };
    let parse = |item: Sourced<&str>| {
        let range: IpNet = item.trim().parse().ok()?;
        Some(item.origin.of(range.trunc()))
    };
    process.items(flag).filter_map(parse).collect()
}

pub(super) fn pods(plan: &MachinePlan<'_>) -> Vec<Sourced<IpNet>> {
    ranges(plan, ControllerManager, PODS)
}

fn services(plan: &MachinePlan<'_>) -> Vec<Sourced<IpNet>> {
    ranges(plan, ApiServer, SERVICES)
}

pub(super) fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

pub fn overlap(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for pods in pods(plan) {
        for services in services(plan) {
            if pods.contains(&services.value) || services.contains(&pods.value) {
                let message = format!("the service range {services} overlaps the pod range {pods}");
                let fix = "choose ranges that lie apart in [network]";
                checker.report(&[services.origin, pods.origin], message, fix);
            }
        }
    }
}

pub fn address_in_range(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (kind, ranges) in [("pod", pods(plan)), ("service", services(plan))] {
        for range in ranges {
            for address in host_addresses(checker.cluster) {
                if range.contains(&address.value) {
                    let message = format!("{address} lies in the {kind} range {range}");
                    let fix = format!(
                        "choose a {kind} range in [network] that lies outside the nodes' network"
                    );
                    checker.report(&[address.origin, range.origin], message, fix);
                }
            }
        }
    }
}

/// The nodes' addresses, the virtual IP, and the endpoint's if the spec gives one.
fn host_addresses(cluster: &Cluster) -> Vec<Sourced<IpAddr>> {
    let mut addresses: Vec<_> = cluster
        .nodes()
        .flat_map(|(_, node)| node.addresses.iter())
        .collect();
    let endpoint = &cluster.endpoint;
    if let Host::Address(address) = endpoint.host
        && endpoint.origin.span().is_some()
    {
        addresses.push(endpoint.origin.of(address));
    }
    addresses.extend(cluster.vip.iter().map(|vip| vip.address));
    addresses
}

pub fn families(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(&primary) = services(plan).first() else {
        return;
    };
    nodes_share_the_primary_family(plan, primary, checker);
    pods_serve_each_family(plan, checker);
    one_range_of_each_family(plan, ApiServer, SERVICES, checker);
    one_range_of_each_family(plan, ControllerManager, SERVICES, checker);
    one_range_of_each_family(plan, ControllerManager, PODS, checker);
}

fn nodes_share_the_primary_family(
    plan: &MachinePlan<'_>,
    primary: Sourced<IpNet>,
    checker: &Checker<'_>,
) {
    let wanted = family(primary.addr());
    let fixed_nodes = checker.cluster.nodes().filter(|(_, node)| !node.automatic);
    let first_addresses = fixed_nodes.map(|(_, node)| node.addresses.first);
    for address in first_addresses.chain(advertised_address(plan)) {
        if family(*address) != wanted {
            let message = format!(
                "the first service range, {primary}, is {wanted}, and the node's first address, {address}, is not"
            );
            let fix = "put the same family first in `network.services` and in every `address`";
            checker.report(&[primary.origin, address.origin], message, fix);
        }
    }
}

fn advertised_address(plan: &MachinePlan<'_>) -> Option<Sourced<IpAddr>> {
    if plan.machine.node()?.automatic {
        return None;
    }
    let flag = plan.get(ApiServer)?.value("advertise-address")?;
    Some(flag.origin.of(flag.parse().ok()?))
}

fn pods_serve_each_family(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let pods = pods(plan);
    let Some(first) = pods.first() else {
        return;
    };
    for range in services(plan) {
        let wanted = family(range.addr());
        if !pods.iter().any(|pods| family(pods.addr()) == wanted) {
            let message = format!("no pod could serve the {wanted} range {range}");
            let fix = "add a range of that family to `network.pods`";
            checker.report(&[range.origin, first.origin], message, fix);
        }
    }
}

fn one_range_of_each_family(
    plan: &MachinePlan<'_>,
    component: Component,
    flag: &str,
    checker: &Checker<'_>,
) {
    let Some(process) = plan.get(component) else {
        return;
    };
    let families: BTreeSet<_> = ranges(plan, component, flag)
        .iter()
        .map(|range| family(range.addr()))
        .collect();
    if families.len() < process.items(flag).count() {
        let message = format!("--{flag} must be one address range, or one of each family");
        checker.report(&[process.blame(flag)], message, "set it in [network]");
    }
}

pub fn service_size(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let gates = gates_of(plan, ApiServer);
    // The older allocator keeps a bitmap of the whole range.
    let keeps_bitmap = ["MultiCIDRServiceAllocator", "DisableAllocatorDualWrite"]
        .iter()
        .any(|gate| is_on(gate, &gates, &checker.cluster.catalog) == Some(false));
    let most_bits = if keeps_bitmap { 20 } else { 64 };
    for (index, range) in services(plan).iter().enumerate() {
        let longest = range.max_prefix_len();
        let bits = longest - range.prefix_len();
        if bits > most_bits {
            let message = format!("the service range {range} is too large");
            let fix = format!("use a prefix of /{} or longer", longest - 20);
            checker.report(
                &[range.origin, checker.cluster.version.origin],
                message,
                fix,
            );
        } else if bits < 4 && index == 0 {
            let message = format!(
                "the service range {range} does not reach the tenth address, which is the DNS service's"
            );
            let fix = format!("use a prefix of /{} or shorter", longest - 4);
            checker.report(&[range.origin], message, fix);
        }
    }
}
