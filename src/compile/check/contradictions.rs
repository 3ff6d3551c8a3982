//! The rule that raw flags fit the certificates and kubeconfigs, which follow the spec's own keys.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::Judge;
use super::ranges::SERVICES;
use crate::compile::plan::MachinePlan;
use crate::model::Component;
use crate::model::Component::{ApiServer, Etcd, Kubelet};
use crate::spec::{Cluster, Node};

struct RawFlags<'a> {
    plan: &'a MachinePlan<'a>,
    judge: &'a Judge<'a>,
}

impl RawFlags<'_> {
    /// If the spec sets or removes the flag, what is left must fit. `None` is a removed flag.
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
            let message = format!("the certificates and kubeconfigs do not fit this --{flag}");
            self.judge
                .found(&[origin], message, format!("set {instead} instead"));
        }
    }
}

pub fn flags(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let raw = RawFlags { plan, judge };
    cluster_flags(&raw, judge.cluster);
    if let Some(node) = plan.machine.node() {
        name_flags(&raw, &plan.machine.name);
        address_flags(&raw, node, judge.cluster);
        etcd_connection(&raw, judge.cluster);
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

fn name_flags(raw: &RawFlags<'_>, own: &str) {
    let instead = "the node's name";
    raw.must(Etcd, "name", instead, |name| name == Some(own));
    raw.must(Kubelet, "hostname-override", instead, |name| {
        name.is_none_or(|name| name.eq_ignore_ascii_case(own))
    });
}

fn address_flags(raw: &RawFlags<'_>, node: &Node, cluster: &Cluster) {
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

    // One value for several nodes is right for one of them at most.
    let has = |node: &Node, address: IpAddr| node.addresses.iter().any(|own| *own == address);
    let is_anothers =
        |address| !has(node, address) && cluster.nodes().any(|(_, other)| has(other, address));
    let instead = "it in an overlay for one node, or the node's `address`,";
    for (component, flag) in [
        (ApiServer, "advertise-address"),
        (Kubelet, "node-ip"),
        (Etcd, "advertise-client-urls"),
        (Etcd, "listen-client-urls"),
    ] {
        raw.must(component, flag, instead, |list| {
            !addresses(list).into_iter().any(is_anothers)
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

/// The addresses in a comma list of addresses or URLs.
fn addresses(list: Option<&str>) -> Vec<IpAddr> {
    let address = |item: &str| {
        let url = item.parse::<url::Url>().ok();
        let host = url.as_ref().and_then(url::Url::host_str).unwrap_or(item);
        host.trim_matches(['[', ']']).parse().ok()
    };
    let items = list.into_iter().flat_map(|list| list.split(','));
    items.filter_map(address).collect()
}

fn serves(bound: &[IpAddr], wanted: IpAddr) -> bool {
    bound
        .iter()
        .any(|own| own.is_unspecified() || *own == wanted)
}
