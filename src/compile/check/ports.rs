//! The rule that each of a node's ports has one listener.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Checker;
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component;
use crate::model::Component::{ApiServer, Etcd, Kubelet};
use crate::report::{Origin, Sourced};
use crate::spec::{Cluster, parse_ports};

const ETCD_LISTENERS: [&str; 3] = [
    "listen-client-urls",
    "listen-peer-urls",
    "listen-metrics-urls",
];
const KUBE_PROXY_PORTS: [u16; 2] = [10249, 10256];

pub fn clashes(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let node_ports = node_ports(plan);
    let mut owners = BTreeMap::new();
    for (program, port) in listeners(plan, checker.cluster) {
        if let Some((other, origin)) = owners.insert(*port, (program, port.origin)) {
            let message = format!("{program} and {other} both listen on port {port}");
            checker.report(
                &[port.origin, origin],
                message,
                "give one of them another port",
            );
        } else if let Some(range) = &node_ports
            && range.contains(&port)
        {
            let message = format!("a NodePort Service could take {program}'s port {port}");
            let fix = "keep `network.node-ports` clear of the components' ports";
            checker.warn(&[range.origin, port.origin], message, fix);
        }
    }
}

fn node_ports(plan: &MachinePlan<'_>) -> Option<Sourced<RangeInclusive<u16>>> {
    let flag = plan.get(ApiServer)?.value("service-node-port-range")?;
    Some(flag.origin.of(parse_ports(&flag).ok()?))
}

fn listeners(plan: &MachinePlan<'_>, cluster: &Cluster) -> Vec<(&'static str, Sourced<u16>)> {
    let mut listeners = Vec::new();
    for (&component, process) in &plan.processes {
        for port in ports_of(plan, component, process) {
            // Port 0 turns a listener off.
            if *port != 0 {
                listeners.push((component.program(), port));
            }
        }
    }
    if let Some(proxy) = cluster.local_proxy() {
        listeners.push(("the local proxy", proxy.port));
    }
    if cluster.network.kube_proxy.is_some() {
        listeners.extend(KUBE_PROXY_PORTS.map(|port| ("kube-proxy", Origin::Default.of(port))));
    }
    listeners
}

fn ports_of(plan: &MachinePlan<'_>, component: Component, process: &Process) -> Vec<Sourced<u16>> {
    let from_flag = |flag: &str| port_in(process.items(flag).next()?);
    let from_field = |field: &str| {
        let value = plan.kubelet_config.get(field)?;
        port_in(value.origin.of(&value.text()?))
    };
    match component {
        Etcd => ETCD_LISTENERS.into_iter().filter_map(from_flag).collect(),
        Kubelet => {
            let main = from_flag("port").or(from_field("port"));
            let health = from_flag("healthz-port").or(from_field("healthzPort"));
            vec![
                main.unwrap_or(Origin::Default.of(10250)),
                health.unwrap_or(Origin::Default.of(10248)),
            ]
        }
        _ => match plan.probes(component) {
            Some(probes) => vec![process.blame("secure-port").of(probes.port)],
            None => Vec::new(),
        },
    }
}

/// Parses a port that stands alone or at the end of a URL.
fn port_in(text: Sourced<&str>) -> Option<Sourced<u16>> {
    let digits = text.rsplit(':').next()?;
    Some(text.origin.of(digits.parse().ok()?))
}
