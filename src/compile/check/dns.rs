//! The rule that kubelets give pods the address and the domain that the cluster's DNS serves.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::Value as Json;

use super::Checker;
use super::kubelet::{list_setting, setting};
use super::ranges::is_link_local;
use super::workloads::{self, Object, config_texts, containers, words};
use crate::compile::plan::{MachinePlan, Plan};
use crate::format::yaml::{items, texts};

pub fn agrees(plan: &Plan<'_>, checker: &Checker<'_>) {
    if workloads::unrendered_charts(checker.cluster).any(|chart| {
        workloads::may_be_about(
            chart,
            &[
                "coredns",
                "kube-dns",
                "local-dns",
                "localdns",
                "nodelocaldns",
            ],
        )
    }) {
        return;
    }
    let set = workloads::bootstrap_set(plan);
    let objects = workloads::objects(&set);
    let service = objects.iter().find(|object| is_cluster_dns(object.json));
    let answering: BTreeSet<IpAddr> = objects
        .iter()
        .flat_map(|object| listens_on(object.json))
        .collect();
    let corefiles = objects
        .iter()
        .filter_map(|object| Some((object, zones(object.json)?)));
    let corefiles: Vec<_> = corefiles.collect();
    for machine in &plan.machines {
        if let Some(service) = service {
            address(machine, service, &answering, checker);
        }
        domain(machine, &corefiles, checker);
    }
}

fn is_dns_service(object: &Json) -> bool {
    let ports = items(&object["spec"]["ports"]);
    object["kind"] == "Service" && ports.iter().any(|port| port["port"] == 53)
}

fn is_cluster_dns(object: &Json) -> bool {
    let metadata = &object["metadata"];
    let names = [&metadata["name"], &metadata["labels"]["k8s-app"]];
    is_dns_service(object)
        && metadata["name"] != "kube-dns-upstream"
        && names
            .iter()
            .any(|name| *name == "kube-dns" || *name == "coredns")
}

/// The addresses of a Service for DNS, or those that a cache on each node binds.
fn listens_on(object: &Json) -> Vec<IpAddr> {
    let spec = &object["spec"];
    let mut lists: Vec<&str> = Vec::new();
    if is_dns_service(object) {
        lists.extend(spec["clusterIP"].as_str());
        lists.extend(spec["loadBalancerIP"].as_str());
        lists.extend(texts(&spec["clusterIPs"]).chain(texts(&spec["externalIPs"])));
    }
    if object["kind"] == "DaemonSet" {
        for container in containers(object) {
            lists.extend(
                words(container)
                    .skip_while(|word| !word.contains("-localip"))
                    .take(2),
            );
        }
    }
    let lines = corefile(object).into_iter().flat_map(str::lines);
    lists.extend(lines.filter_map(|line| line.trim().strip_prefix("bind ")));
    let parts = lists.iter().flat_map(|list| list.split([',', ' ', '=']));
    parts.filter_map(|part| part.parse().ok()).collect()
}

fn corefile(object: &Json) -> Option<&str> {
    config_texts(object).find_map(|(key, text)| (key == "Corefile").then_some(text))
}

/// The zones that a Corefile's `kubernetes` plugin serves, unless they are left to CoreDNS to work out.
fn zones(object: &Json) -> Option<Vec<String>> {
    let mut zones = Vec::new();
    for line in corefile(object)?.lines() {
        let mut words = line.split_whitespace();
        if words.next() == Some("kubernetes") {
            zones.extend(
                words
                    .take_while(|word| !["{", "#"].contains(word))
                    .map(plain_name),
            );
        }
    }
    let is_open = |zone: &String| zone.is_empty() || zone.contains('{');
    (!zones.is_empty() && !zones.iter().any(is_open)).then_some(zones)
}

fn plain_name(name: &str) -> String {
    name.trim_end_matches('.').to_lowercase()
}

/// Checks the first DNS address only. A pod asks that server first, and believes it when it says that a name does not
/// exist.
fn address(
    plan: &MachinePlan<'_>,
    service: &Object<'_>,
    answering: &BTreeSet<IpAddr>,
    checker: &Checker<'_>,
) {
    let Some(servers) = list_setting(plan, "cluster-dns", "clusterDNS") else {
        return;
    };
    let first = servers.first().map(|text| text.trim());
    let is_on_the_node = |address: IpAddr| {
        let mut node_addresses = plan
            .machine
            .node()
            .into_iter()
            .flat_map(|node| node.addresses.iter());
        is_link_local(address) || node_addresses.any(|candidate| *candidate == address)
    };
    let parsed = first.and_then(|text| text.parse().ok());
    if parsed.is_some_and(|address| answering.contains(&address) || is_on_the_node(address)) {
        return;
    }
    let served = service.json["spec"]["clusterIP"].as_str();
    let message = format!(
        "the kubelet gives pods {} for DNS, and {} has {}",
        first.unwrap_or("no address"),
        service.name,
        served
            .filter(|text| !text.is_empty())
            .unwrap_or("no fixed address")
    );
    let fix = match servers.origin.span() {
        Some(_) if service.origin.span().is_none() => {
            "remove this: kubebale gives the kubelet CoreDNS's address".to_owned()
        }
        _ => {
            let expected = checker.cluster.network.dns_address();
            format!(
                "make the Service's clusterIP and the kubelet's clusterDNS agree; the default is {expected}"
            )
        }
    };
    checker.report(&[servers.origin, service.origin], message, fix);
}

fn domain(plan: &MachinePlan<'_>, corefiles: &[(&Object<'_>, Vec<String>)], checker: &Checker<'_>) {
    let given = setting(plan, "cluster-domain", "clusterDomain");
    let Some((given, (first, zones))) = given.zip(corefiles.first()) else {
        return;
    };
    // An empty domain stands in for one that was rejected.
    if checker.cluster.domain.is_empty() {
        return;
    }
    let name = plain_name(&given);
    if !corefiles.iter().any(|(_, zones)| zones.contains(&name)) {
        let served = zones.first().map_or("", String::as_str);
        let message = format!("the kubelet has pods search {name:?}, and CoreDNS serves {served}");
        let fix = "set `cluster.domain` alone, and name the same domain in a Corefile of your own";
        checker.report(&[given.origin, first.origin], message, fix);
    }
}
