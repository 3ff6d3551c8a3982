//! The addresses of the host that this runs on.

use std::net::{IpAddr, UdpSocket};

use anyhow::{Context, Result};
use serde_json::Value as Json;

use crate::format::yaml;
use crate::spec::Cluster;
use crate::sys::process::{self, QUICK};

/// For each family of the pod ranges, the service range's first: the address that the default route uses,
/// or else the first one outside the cluster's own ranges.
pub fn find(cluster: &Cluster) -> Result<Vec<IpAddr>> {
    let network = &cluster.network;
    let is_own = |address: &IpAddr| {
        !network
            .pods
            .iter()
            .chain(network.services.iter())
            .any(|range| range.contains(address))
    };
    let find = |is_ipv4: bool| {
        // Connecting a UDP socket only picks a route: it sends nothing.
        let (any, beyond) = if is_ipv4 {
            ("0.0.0.0:0", "192.0.2.1:9")
        } else {
            ("[::]:0", "[2001:db8::1]:9")
        };
        let routed = UdpSocket::bind(any)
            .and_then(|socket| socket.connect(beyond).and(socket.local_addr()))
            .map(|local| local.ip());
        routed
            .ok()
            .into_iter()
            .chain(std::iter::once_with(listed_addresses).flatten().flatten())
            .find(|address| address.is_ipv4() == is_ipv4 && is_own(address))
    };
    let first = network.services.first.addr().is_ipv4();
    let primary = find(first).context(
        "this host has no address yet: bring the network up, or give one with --address",
    )?;
    Ok([primary]
        .into_iter()
        .chain(network.pods.second.and_then(|_| find(!first)))
        .collect())
}

/// `None` on a host where `ip` cannot say.
fn listed_addresses() -> Option<Vec<IpAddr>> {
    let arguments = ["-json", "address", "show", "up", "scope", "global"];
    let listing = process::run(QUICK, "ip", &arguments).ok()?;
    let links: Json = serde_json::from_str(&listing).ok()?;
    let addresses = yaml::items(&links)
        .iter()
        .flat_map(|link| yaml::items(&link["addr_info"]))
        .filter_map(|info| info["local"].as_str()?.parse().ok());
    Some(addresses.collect())
}
