//! The rule that raw flags fit the certificates and kubeconfigs, which follow the spec's own keys.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::ranges::SERVICES;
use super::{Checker, node_values};
use crate::compile::plan::MachinePlan;
use crate::model::Component;
use crate::model::Component::{ApiServer, Etcd, Kubelet};
use crate::spec::{Cluster, Node};

struct RawFlags<'a> {
    plan: &'a MachinePlan<'a>,
    checker: &'a Checker<'a>,
}

impl RawFlags<'_> {
    /// Reports a flag that the spec sets or removes, unless `fits` accepts the result. `fits` gets `None` for a
    /// removed flag.
    fn must(
        &self,
        component: Component,
        flag: &str,
        instead: &str,
        fits: impl Fn(Option<&str>) -> bool,
    ) {
        let Some(process) = self.plan.get(component) else {
            return;
        };
        let origin = process.blame(flag);
        let value = process.value(flag);
        let text: Option<&str> = value.as_ref().map(|value| &value[..]);
        // The programs take an empty value for none.
        if origin.span().is_some() && !fits(text.filter(|text| !text.is_empty())) {
            let message = format!(
                "this --{flag} contradicts the certificates and kubeconfigs that kubebale writes"
            );
            self.checker
                .report(&[origin], message, format!("set {instead} instead"));
        }
    }
}

pub fn flags(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let raw = RawFlags { plan, checker };
    cluster_flags(&raw, checker.cluster);
    node_values::of_another_node(plan, checker);
    if let Some(node) = plan.machine.node() {
        name_flags(&raw, &plan.machine.name);
        address_flags(&raw, node);
        etcd_connection(&raw, checker.cluster);
    }
}

fn cluster_flags(raw: &RawFlags<'_>, cluster: &Cluster) {
    raw.must(ApiServer, "secure-port", "`api-server.port`", |port| {
        port.unwrap_or("6443") == cluster.api_port.to_string()
    });
    raw.must(ApiServer, SERVICES, "`network.services`", |ranges| {
        ranges.and_then(first_network) == Some(cluster.network.services.first.network())
    });
}

fn name_flags(raw: &RawFlags<'_>, node_name: &str) {
    let instead = "the node's name";
    raw.must(Etcd, "name", instead, |name| name == Some(node_name));
    raw.must(Kubelet, "hostname-override", instead, |name| {
        name.is_none_or(|name| name.eq_ignore_ascii_case(node_name))
    });
}

fn address_flags(raw: &RawFlags<'_>, node: &Node) {
    let instead = "the node's `address`";
    raw.must(ApiServer, "bind-address", instead, |text| {
        let bound = text.and_then(|text| text.parse().ok());
        bound.is_none_or(|bound| serves(&[bound], node.address()))
    });
    for flag in ["listen-peer-urls", "initial-advertise-peer-urls"] {
        raw.must(Etcd, flag, instead, |list| {
            let listed = addresses(list);
            listed.is_empty() || serves(&listed, node.address())
        });
    }
}

fn etcd_connection(raw: &RawFlags<'_>, cluster: &Cluster) {
    let server = raw.plan.get(ApiServer);
    let uses_loopback = server.is_some_and(|server| server.blame("etcd-servers").span().is_none());
    if uses_loopback {
        let instead = "a list with https://127.0.0.1:2379";
        raw.must(Etcd, "listen-client-urls", instead, |list| {
            list.is_some_and(|list| list.contains("//localhost"))
                || serves(&addresses(list), Ipv4Addr::LOCALHOST.into())
        });
    }
    if cluster.has_stacked_etcd() {
        let instead = "https URLs, or `etcd.external`,";
        raw.must(ApiServer, "etcd-servers", instead, |list| {
            list.is_none_or(|list| !list.contains("http://"))
        });
    }
}

fn first_network(ranges: &str) -> Option<IpAddr> {
    let first: IpNet = ranges.split(',').next()?.trim().parse().ok()?;
    Some(first.network())
}

fn addresses(list: Option<&str>) -> Vec<IpAddr> {
    list.into_iter().flat_map(node_values::addresses).collect()
}

fn serves(bound: &[IpAddr], wanted: IpAddr) -> bool {
    bound
        .iter()
        .any(|address| address.is_unspecified() || *address == wanted)
}
