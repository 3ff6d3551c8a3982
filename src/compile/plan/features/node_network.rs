//! `cni = "routed"` and `"vxlan"`: a bridge on each node, and a route to each other node's range.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::Feature;
use super::pod_network::bridge_config;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{Content, MachinePlan};
use crate::format::Template;
use crate::model::layout::PEERS;
use crate::model::{PodNetwork, Stage};
use crate::spec::{Cni, Node, nth_address};

pub const FEATURE: Feature = Feature::new("pod-network", edit)
    .with_service_if(&SERVICE, |cluster| cluster.network.cni.connects_nodes());

const SERVICE: Service = Service {
    name: "kubebale-network",
    stage: Stage::Host,
    runs: Runs::Everywhere,
    unit: Some(include_str!("files/kubebale-network.service")),
    script: Some(include_str!("files/kubebale-network.sh")),
    reads: &[FOLDER],
    // So that a new node restarts nothing on the others.
    reloads: &[PEERS],
};

const FOLDER: &str = "/etc/kubebale/network";

fn edit(plan: &mut MachinePlan<'_>) {
    let cluster = plan.context.cluster;
    let cni = *cluster.network.cni;
    let Some(node) = plan.machine.node().filter(|_| cni.connects_nodes()) else {
        return;
    };
    let ranges = plan.context.lock.pod_ranges.of(&plan.machine.name);
    let gateway = |range: &IpNet| format!("{}/{}", nth_address(*range, 1), range.prefix_len());
    let variables = json!({
        "MODE": cni.to_string(),
        "ADDRESS": node.address(),
        "MAC": TunnelEnd::of(&plan.machine.name).mac(),
        "GATEWAYS": ranges.iter().map(gateway).collect::<Vec<_>>().join(" "),
    });
    plan.put(
        &format!("{FOLDER}/env"),
        0o644,
        Content::shell_variables(variables),
    );

    let mut config = bridge_config(ranges);
    // Only the host knows its link, so the script fills this in.
    config["plugins"][0]["mtu"] = "MTU".into();
    plan.put(
        &format!("{FOLDER}/cni.json"),
        0o644,
        Content::text(format!("{config:#}\n")),
    );

    let family = |range: IpNet| {
        let multicast = if range.addr().is_ipv4() {
            "224.0.0.0/4"
        } else {
            "ff00::/8"
        };
        let name = if range.addr().is_ipv4() { "ip" } else { "ip6" };
        json!({ "name": name, "pods": range, "multicast": multicast })
    };
    let families: Json = cluster
        .network
        .pods
        .iter()
        .map(|range| family(*range))
        .collect();
    let rules = Template(include_str!("files/masquerade.nft"));
    plan.put(
        &format!("{FOLDER}/rules.nft"),
        0o644,
        Content::Template(rules, json!({ "families": families })),
    );

    let mut peers = String::new();
    for (other, node) in cluster
        .nodes()
        .filter(|(other, _)| *other.name != *plan.machine.name)
    {
        for range in plan.context.lock.pod_ranges.of(&other.name) {
            peers.extend(peer(cni, &other.name, node, *range));
        }
    }
    plan.put(PEERS, 0o644, Content::text(peers));
}

/// One line: the node, its range, the next hop, and for a tunnel that hop's MAC and the node's address.
fn peer(cni: Cni, name: &str, node: &Node, range: IpNet) -> Option<String> {
    if cni == Cni::Routed {
        let mut addresses = node.addresses.iter();
        let hop = addresses.find(|address| address.is_ipv4() == range.addr().is_ipv4())?;
        return Some(format!("{name} {range} {hop}\n"));
    }
    let end = TunnelEnd::of(name);
    let hop = match range {
        IpNet::V4(_) => nth_address(range, 1),
        IpNet::V6(_) => end.link_local(),
    };
    Some(format!(
        "{name} {range} {hop} {} {}\n",
        end.mac(),
        node.address()
    ))
}

/// Its addresses derive from the node's name, so no node has to learn another's.
struct TunnelEnd([u8; 6]);

impl TunnelEnd {
    fn of(node: &str) -> Self {
        const LOCAL_UNICAST: u8 = 0x02;
        let hash = Sha256::digest(node);
        Self([LOCAL_UNICAST, hash[0], hash[1], hash[2], hash[3], hash[4]])
    }

    fn mac(&self) -> String {
        self.0.map(|byte| format!("{byte:02x}")).join(":")
    }

    fn link_local(&self) -> IpAddr {
        let mut octets = [0; 16];
        octets[..2].copy_from_slice(&[0xfe, 0x80]);
        octets[10..].copy_from_slice(&self.0);
        Ipv6Addr::from(octets).into()
    }
}

impl MachinePlan<'_> {
    pub fn pod_network(&self) -> Option<PodNetwork> {
        let cni = *self.context.cluster.network.cni;
        cni.connects_nodes().then(|| PodNetwork {
            cni: cni.to_string(),
            nodes: self.context.lock.pod_ranges.nodes.clone(),
        })
    }
}
