//! Rules on addresses and identities that fit only one machine, but that the spec gives to others.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::Checker;
use super::kubelet::setting;
use crate::compile::plan::{MachinePlan, Plan};
use crate::model::Component::{self, ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};
use crate::report::Sourced;
use crate::spec::{Cluster, Machine};

/// Flags that hold an address of the machine itself.
const FLAGS: [(Component, &str); 9] = [
    (ApiServer, "bind-address"),
    (ApiServer, "peer-advertise-ip"),
    (ControllerManager, "bind-address"),
    (Scheduler, "bind-address"),
    (Etcd, "listen-client-urls"),
    (Etcd, "listen-client-http-urls"),
    (Etcd, "listen-metrics-urls"),
    (Etcd, "listen-peer-urls"),
    (Kubelet, "node-ip"),
];

/// Flags that hold the address of the machine or of a load balancer.
const ADVERTISED: [(Component, &str); 2] = [
    (ApiServer, "advertise-address"),
    (Etcd, "advertise-client-urls"),
];

/// The kubelet's address flags, each with its field in the configuration file.
const KUBELET_ADDRESSES: [(&str, &str); 2] = [
    ("address", "address"),
    ("healthz-bind-address", "healthzBindAddress"),
];
const KUBELET_IDENTITIES: [(&str, &str); 2] =
    [("provider-id", "providerID"), ("pod-cidr", "podCIDR")];

const KUBE_PROXY_FIELDS: [&str; 3] = ["bindAddress", "healthzBindAddress", "metricsBindAddress"];

const FIX: &str =
    "set it in an overlay for one node, or use an address that every node has, such as 0.0.0.0";

/// The addresses in a comma list of addresses, with or without ports, or of URLs.
pub(super) fn addresses(list: &str) -> Vec<IpAddr> {
    let address = |item: &str| {
        if let Ok(socket) = item.parse::<SocketAddr>() {
            return Some(socket.ip());
        }
        let url = item.parse::<url::Url>().ok();
        let host = url.as_ref().and_then(url::Url::host_str).unwrap_or(item);
        host.trim_matches(['[', ']']).parse().ok()
    };
    list.split(',').map(str::trim).filter_map(address).collect()
}

/// An address that the user gives, and that not every machine has.
struct GivenAddress {
    setting: String,
    address: Sourced<IpAddr>,
}

fn given(setting: &str, value: Option<Sourced<String>>) -> Vec<GivenAddress> {
    let Some(value) = value.filter(|value| value.origin.span().is_some()) else {
        return Vec::new();
    };
    let mut all = addresses(&value);
    all.retain(|address| !address.is_loopback() && !address.is_unspecified());
    let place = |address| GivenAddress {
        setting: setting.to_owned(),
        address: value.origin.of(address),
    };
    all.into_iter().map(place).collect()
}

fn in_flags(plan: &MachinePlan<'_>, flags: &[(Component, &str)]) -> Vec<GivenAddress> {
    let mut all = Vec::new();
    for (component, flag) in flags {
        let value = plan.get(*component).and_then(|process| process.value(flag));
        all.extend(given(&format!("{}'s --{flag}", component.program()), value));
    }
    all
}

fn bound(plan: &MachinePlan<'_>) -> Vec<GivenAddress> {
    let mut all = in_flags(plan, &FLAGS);
    for (flag, field) in KUBELET_ADDRESSES {
        let value = setting(plan, flag, field);
        all.extend(given(&format!("the kubelet's {field}"), value));
    }
    all
}

fn has(machine: &Machine, address: IpAddr) -> bool {
    let node = machine.node();
    node.is_some_and(|node| node.addresses.iter().any(|candidate| *candidate == address))
}

fn owner(cluster: &Cluster, address: IpAddr) -> Option<&Machine> {
    cluster
        .machines
        .iter()
        .find(|machine| has(machine, address))
}

pub(super) fn of_another_node(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let mut foreign = bound(plan);
    foreign.extend(in_flags(plan, &ADVERTISED));
    foreign.retain(|given| !has(plan.machine, *given.address));
    // One configuration serves kube-proxy on every machine.
    if let Some(config) = &plan.kube_proxy_config
        && checker.cluster.machines.len() > 1
    {
        for field in KUBE_PROXY_FIELDS {
            let value = config.get(field);
            let text = value.and_then(|value| Some(value.origin.of(value.text()?)));
            foreign.extend(given(&format!("kube-proxy's {field}"), text));
        }
    }
    for GivenAddress { setting, address } in foreign {
        if let Some(owner) = owner(checker.cluster, *address) {
            let name = &owner.name;
            let message =
                format!("{setting} gives {address}, which is {name}'s, to other machines");
            checker.report(&[address.origin], message, FIX);
        }
    }
}

/// Reports a value that several machines get, although it is no address of a node in the spec.
pub fn shared(plan: &Plan<'_>, checker: &Checker<'_>) {
    let mut holders = BTreeMap::new();
    for machine in &plan.machines {
        for (setting, value) in unlisted_values(machine, checker.cluster) {
            let key = (setting.clone(), value.value.clone());
            let is_second = holders.insert(key, value.origin).is_some();
            if is_second || machine.machine.pool().is_some() {
                let message = format!("several machines get {value} as {setting}");
                let fix = "set it in an overlay for one node";
                checker.report(&[value.origin], message, fix);
            }
        }
    }
}

fn unlisted_values(plan: &MachinePlan<'_>, cluster: &Cluster) -> BTreeMap<String, Sourced<String>> {
    let mut values = BTreeMap::new();
    for GivenAddress { setting, address } in bound(plan) {
        if !has(plan.machine, *address) && owner(cluster, *address).is_none() {
            values.insert(setting, address.map(|address| address.to_string()));
        }
    }
    let mut identities =
        Vec::from(KUBELET_IDENTITIES.map(|(flag, field)| (flag, setting(plan, flag, field))));
    // For a named node, `flag-contradicts-spec` already compares this flag with the node's name.
    if plan.machine.pool().is_some() {
        let name = plan
            .get(Kubelet)
            .and_then(|kubelet| kubelet.value("hostname-override"));
        identities.push(("hostname-override", name));
    }
    for (flag, value) in identities {
        if let Some(value) =
            value.filter(|value| value.origin.span().is_some() && !value.is_empty())
        {
            values.insert(format!("the kubelet's {flag}"), value);
        }
    }
    values
}
