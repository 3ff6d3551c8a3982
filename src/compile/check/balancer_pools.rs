//! The rule that a load balancer hands out no address that the cluster already uses.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};
use serde_json::Value as Json;

use super::Checker;
use super::workloads::{self, config_texts, is_custom};
use crate::compile::plan::Plan;
use crate::format::yaml::{self, items, texts};
use crate::model::Host;
use crate::report::Origin;
use crate::spec::{Cluster, Etcd};

type Addresses = RangeInclusive<IpAddr>;

/// The annotations by which a Service asks MetalLB, Cilium or kube-vip for addresses.
const REQUESTS: [&str; 5] = [
    "metallb.io/loadBalancerIPs",
    "metallb.universe.tf/loadBalancerIPs",
    "lbipam.cilium.io/ips",
    "io.cilium/lb-ipam-ips",
    "kube-vip.io/loadbalancerIPs",
];

/// The add-on's pool starts out in this documentation range, since only the user knows which addresses are free.
const EXAMPLES: IpNet = IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(203, 0, 113, 0), 24));

struct Taken {
    addresses: Addresses,
    what: String,
    origin: Origin,
    /// Whether a Service may ask for this address. The API's endpoint may well be such a Service.
    may_be_asked_for: bool,
}

pub fn clear_of_the_cluster(plan: &Plan<'_>, checker: &Checker<'_>) {
    let set = workloads::bootstrap_set(plan);
    let taken = taken(checker.cluster);
    let is_example = |addresses: &Addresses| EXAMPLES.contains(addresses.start());
    let lives_among_examples = taken.iter().any(|used| is_example(&used.addresses));
    for object in workloads::objects(&set) {
        let is_on_request =
            object.json["kind"] == "Service" || object.json["spec"]["autoAssign"] == false;
        for pool in pools(object.json) {
            let clashes = |used: &&Taken| {
                pool.start() <= used.addresses.end()
                    && used.addresses.start() <= pool.end()
                    && !(used.may_be_asked_for && is_on_request)
            };
            if let Some(used) = taken.iter().find(clashes) {
                let message = format!("{} lets a load balancer take {}", object.name, used.what);
                let fix = "give the load balancer only addresses that nothing else has";
                checker.report(&[object.origin, used.origin], message, fix);
            } else if is_example(&pool) && !lives_among_examples {
                let message = format!(
                    "{} has example addresses, which nobody can reach",
                    object.name
                );
                let fix = "give it free addresses on the nodes' link, outside the range of any DHCP server";
                checker.report(&[object.origin], message, fix);
            }
        }
    }
}

fn taken(cluster: &Cluster) -> Vec<Taken> {
    let one = |address: IpAddr, what: &str, origin| Taken {
        addresses: address..=address,
        what: format!("{address}, which is {what}"),
        origin,
        may_be_asked_for: false,
    };
    let mut all = Vec::new();
    if let Some(vip) = &cluster.vip {
        all.push(one(
            *vip.address,
            "the API's virtual IP",
            vip.address.origin,
        ));
    }
    for (machine, node) in cluster.nodes() {
        let what = format!("{}'s address", machine.name);
        all.extend(
            node.addresses
                .iter()
                .map(|address| one(*address, &what, address.origin)),
        );
    }
    if let Host::Address(address) = cluster.endpoint.host {
        all.push(Taken {
            may_be_asked_for: true,
            ..one(address, "the API's endpoint", cluster.endpoint.origin)
        });
    }
    if let Etcd::External { endpoints, .. } = &cluster.etcd {
        for endpoint in endpoints {
            if let Host::Address(address) = endpoint.host {
                all.push(one(address, "an etcd member's address", endpoint.origin));
            }
        }
    }
    let network = &cluster.network;
    for (ranges, what) in [(&network.pods, "pod"), (&network.services, "service")] {
        all.extend(ranges.iter().map(|range| Taken {
            addresses: range.network()..=range.broadcast(),
            what: format!("addresses of the {what} range {range}"),
            origin: range.origin,
            may_be_asked_for: false,
        }));
    }
    all
}

/// Parses an address, a CIDR or a range written `first-last`.
fn parse(text: &str) -> Option<Addresses> {
    if let Ok(range) = text.trim().parse::<IpNet>() {
        return Some(range.network()..=range.broadcast());
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}

fn parse_all<'a>(lists: impl IntoIterator<Item = &'a str>) -> Vec<Addresses> {
    let parts = lists.into_iter().flat_map(|list| list.split(','));
    parts.filter_map(parse).collect()
}

pub(super) fn pools(object: &Json) -> Vec<Addresses> {
    let spec = &object["spec"];
    let is = |group: &str, kind: &str| is_custom(object, group, kind);
    if spec["disabled"] == true || spec["disable"] == true {
        Vec::new()
    } else if is("metallb.io", "IPAddressPool") || is("metallb.io", "AddressPool") {
        parse_all(texts(&spec["addresses"]))
    } else if is("cilium.io", "CiliumLoadBalancerIPPool") {
        let blocks = items(&spec["blocks"]).iter().chain(items(&spec["cidrs"]));
        blocks.filter_map(cilium_block).collect()
    } else if is("projectcalico.org", "IPPool") {
        let serves = texts(&spec["allowedUses"]).any(|used| used == "LoadBalancer");
        parse_all(spec["cidr"].as_str().filter(|_| serves))
    } else if is("purelb.io", "ServiceGroup") {
        let local = &spec["local"];
        let lists = items(&local["v4pools"])
            .iter()
            .chain(items(&local["v6pools"]));
        let all = lists.chain([local, &local["v4pool"], &local["v6pool"]]);
        parse_all(all.filter_map(|pool| pool["pool"].as_str()))
    } else if is("network.kubesphere.io", "Eip") {
        parse_all(spec["address"].as_str())
    } else if object["kind"] == "Service" && spec["type"] == "LoadBalancer" {
        let asked = REQUESTS
            .iter()
            .map(|key| &object["metadata"]["annotations"][key]);
        parse_all(
            asked
                .chain([&spec["loadBalancerIP"]])
                .filter_map(Json::as_str),
        )
    } else {
        in_config_map(object)
    }
}

fn cilium_block(block: &Json) -> Option<Addresses> {
    if let Some(range) = block["cidr"].as_str() {
        return parse(range);
    }
    let first = block["start"].as_str()?;
    let last = block["stop"].as_str().unwrap_or(first);
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// kube-vip keeps its pools in a ConfigMap, as MetalLB did before it had resources.
fn in_config_map(object: &Json) -> Vec<Addresses> {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let is_kube_vip = name.replace('-', "").contains("kubevip");
    let mut all = Vec::new();
    for (key, text) in config_texts(object) {
        if is_kube_vip && (key.starts_with("cidr-") || key.starts_with("range-")) {
            all.extend(parse_all([text]));
        } else if key == "config" && text.contains("address-pools") {
            for config in yaml::read(text).unwrap_or_default() {
                let pools = items(&config["address-pools"]).iter();
                all.extend(parse_all(pools.flat_map(|pool| texts(&pool["addresses"]))));
            }
        }
    }
    all
}
