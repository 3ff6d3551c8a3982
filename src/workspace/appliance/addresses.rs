//! The addresses of the host that this runs on, and those that an appliance's node has in their place.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::{Context, Result};
use serde_json::Value as Json;

use crate::format::yaml;
use crate::spec::{Cluster, Node};
use crate::sys::process::{self, QUICK};

/// These are reserved for documentation (RFC 5737 and 3849), so no customer's network has them.
const NODE_IPV4: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 113);
const NODE_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0x113, 0, 0, 0, 0, 0x113);
const CLUSTER_DEVICES: [&str; 3] = ["kubebale-svc", "kubebale0", "cni0"];

/// Lists the host's lasting addresses, those of its default routes first. A host without a link has none.
pub fn of_host() -> Vec<IpAddr> {
    let arguments = ["-json", "address", "show", "up", "scope", "global"];
    let listing = process::run(QUICK, "ip", &arguments).ok();
    let links = listing.and_then(|text| serde_json::from_str(&text).ok());
    let routed = Vec::from_iter([true, false].into_iter().filter_map(routed));
    let Some(links) = links else {
        return routed;
    };
    let mut listed = lasting(&links);
    listed.sort_by_key(|address| !routed.contains(address));
    listed
}

/// Connecting a UDP socket only picks a route: it sends nothing.
fn routed(is_ipv4: bool) -> Option<IpAddr> {
    let (any, beyond) = match is_ipv4 {
        true => ("0.0.0.0:0", "192.0.2.1:9"),
        false => ("[::]:0", "[2001:db8::1]:9"),
    };
    let socket = UdpSocket::bind(any).ok()?;
    socket.connect(beyond).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// Leaves out the cluster's devices and IPv6's temporary addresses, which change each day and which nobody dials.
fn lasting(links: &Json) -> Vec<IpAddr> {
    let is_hosts = |link: &&Json| !CLUSTER_DEVICES.iter().any(|name| link["ifname"] == *name);
    let links = yaml::items(links).iter().filter(is_hosts);
    links
        .flat_map(|link| yaml::items(&link["addr_info"]))
        .filter(|info| info["temporary"] != true)
        .filter_map(|info| info["local"].as_str()?.parse().ok())
        .collect()
}

/// An address that goes stays in the certificate until another comes, so that a loose cable restarts nothing.
pub fn to_certify(certified: &[IpAddr], found: &[IpAddr]) -> Vec<IpAddr> {
    match found.iter().all(|address| certified.contains(address)) {
        true => certified.to_vec(),
        false => found.to_vec(),
    }
}

fn is_pods(cluster: &Cluster, address: &IpAddr) -> bool {
    let mut ranges = cluster.network.pods.iter();
    ranges.any(|range| range.contains(address))
}

pub fn is_in_cluster(cluster: &Cluster, address: &IpAddr) -> bool {
    let mut services = cluster.network.services.iter();
    is_pods(cluster, address) || services.any(|range| range.contains(address))
}

/// Picks one address for each family of the pod ranges, that of the service range first. An appliance's node has
/// addresses of its own, which no link can take away. Any other node takes the host's.
pub fn of_node(cluster: &Cluster, node: &Node, host: &[IpAddr]) -> Result<Vec<IpAddr>> {
    let candidates = match (&cluster.appliance, node.automatic) {
        (_, false) => return Ok(node.addresses.iter().map(|address| *address).collect()),
        (Some(_), true) => &[NODE_IPV4.into(), NODE_IPV6.into()],
        (None, true) => host,
    };
    let find = |is_ipv4: bool| {
        let family = candidates.iter().filter(|it| it.is_ipv4() == is_ipv4);
        // The spec's own check says why one within the cluster's ranges will not do.
        family.min_by_key(|it| is_in_cluster(cluster, it)).copied()
    };
    let first = cluster.network.services.first.addr().is_ipv4();
    let primary = find(first).context(
        "this host has no address yet: bring the network up, or give one with --address",
    )?;
    let second = cluster.network.pods.second.and_then(|_| find(!first));
    Ok([primary].into_iter().chain(second).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_new_address_changes_the_certificate() {
        let [one, two] = ["10.0.0.5", "fd00::5"].map(|text| text.parse::<IpAddr>().unwrap());
        assert_eq!(to_certify(&[one, two], &[]), [one, two]);
        assert_eq!(to_certify(&[one, two], &[two, one]), [one, two]);
        assert_eq!(to_certify(&[one], &[two]), [two]);
    }

    #[test]
    fn the_clusters_own_and_temporary_addresses_are_not_the_hosts() {
        let links = json!([
            { "ifname": "eth0", "addr_info": [{ "local": "10.0.0.5" }, {}, { "local": "fd00::9", "temporary": true }] },
            { "ifname": "cni0", "addr_info": [{ "local": "10.244.0.1" }] },
            { "ifname": "kubebale-svc", "addr_info": [{ "local": "203.0.113.113" }] },
        ]);
        assert_eq!(lasting(&links), [IpAddr::from([10, 0, 0, 5])]);
    }
}
