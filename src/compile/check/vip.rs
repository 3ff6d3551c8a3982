//! Rules on the virtual IP.

use std::net::IpAddr;

use super::Checker;
use crate::compile::plan::MachinePlan;
use crate::model::Component::ApiServer;
use crate::model::Host;

pub fn reachable(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let (Some(vip), Some(node)) = (&cluster.vip, plan.machine.node()) else {
        return;
    };
    let address = vip.address;
    let name = &plan.machine.name;
    if let Some(node_address) = node
        .addresses
        .iter()
        .find(|node_address| **node_address == *address)
    {
        let message = format!("the virtual IP {address} is also {name}'s own address");
        checker.report(
            &[address.origin, node_address.origin],
            message,
            "choose a free address on the same link",
        );
    }
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    if !node
        .addresses
        .iter()
        .any(|node_address| node_address.is_ipv4() == address.is_ipv4())
    {
        let message = format!("{name} has no address of the virtual IP's family");
        let fix = "give each control-plane node an address on the virtual IP's link";
        checker.report(&[address.origin, node.addresses.first.origin], message, fix);
    }
    let is_specific = |text: &str| {
        text.parse::<IpAddr>()
            .is_ok_and(|bound| !bound.is_unspecified())
    };
    if let Some(bound) = server
        .value("bind-address")
        .filter(|bound| is_specific(bound))
    {
        let message = format!("the API server listens only on {bound}, and not on the virtual IP");
        checker.report(
            &[bound.origin, address.origin],
            message,
            "remove --bind-address",
        );
    }
    let endpoint = &cluster.endpoint;
    if endpoint.host == Host::Address(*address) && endpoint.port != *cluster.api_port {
        let message = format!(
            "the virtual IP serves the API on port {}, and not on {}",
            cluster.api_port, endpoint.port
        );
        let fix = "make `api-server.port` and the endpoint agree";
        checker.report(&[endpoint.origin, cluster.api_port.origin], message, fix);
    }
}
