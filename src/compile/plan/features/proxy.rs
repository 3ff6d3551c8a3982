//! `[proxy]`: the environment of everything that dials out.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::Feature;
use crate::compile::plan::{Content, MachinePlan};
use crate::format::Template;
use crate::model::Component::{ApiServer, ControllerManager, Kubelet, Scheduler};
use crate::model::layout;
use crate::spec::{Etcd, Proxy};

pub const FEATURE: Feature = Feature::new("proxy", edit);

const DROP_IN: Template = Template(
    "[Service]\n{% for variable in environment %}\nEnvironment={{ variable | unit_value }}\n{% endfor %}\n",
);

fn edit(plan: &mut MachinePlan<'_>) {
    let Some(proxy) = &plan.context.cluster.proxy else {
        return;
    };
    let variables = variables(plan, proxy);
    for (name, value) in &variables {
        for component in [ApiServer, ControllerManager, Scheduler, Kubelet] {
            plan.edit(component).env(name, value);
        }
    }
    let environment: Vec<String> = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    let drop_in = Content::Template(DROP_IN, json!({ "environment": environment }));
    plan.put(
        &format!("{}/containerd.service.d/kubebale-proxy.conf", layout::UNITS),
        0o600,
        drop_in,
    );
}

pub(super) fn variables(plan: &MachinePlan<'_>, proxy: &Proxy) -> Vec<(&'static str, String)> {
    let urls = [("HTTP_PROXY", &proxy.http), ("HTTPS_PROXY", &proxy.https)];
    let urls = urls
        .into_iter()
        .filter_map(|(name, url)| Some((name, url.as_ref()?.value.clone())));
    urls.chain([("NO_PROXY", no_proxy(plan, proxy).join(","))])
        .collect()
}

/// The API server dials every kubelet, so it lists every node. Those within one of the user's ranges are
/// left out, which keeps the list short, and the same when such a worker is added.
fn no_proxy(plan: &MachinePlan<'_>, proxy: &Proxy) -> Vec<String> {
    let cluster = plan.context.cluster;
    let mut all = ["localhost", "127.0.0.1", "::1", ".svc"]
        .map(str::to_owned)
        .to_vec();
    all.extend([
        format!(".{}", cluster.domain),
        cluster.endpoint.host.to_string(),
    ]);
    all.extend(
        cluster
            .network
            .services
            .iter()
            .chain(cluster.network.pods.iter())
            .map(|range| range.to_string()),
    );
    let ranges: Vec<IpNet> = proxy
        .no_proxy
        .iter()
        .filter_map(|entry| entry.parse().ok())
        .collect();
    let is_covered = |address: IpAddr| ranges.iter().any(|range| range.contains(&address));
    let nodes: Vec<_> = match plan.machine.control_plane() {
        Some(_) => cluster.nodes().collect(),
        None => cluster
            .control_plane()
            .chain(plan.machine.node().map(|node| (plan.machine, node)))
            .collect(),
    };
    for (machine, node) in nodes
        .into_iter()
        .filter(|(_, node)| !node.addresses.iter().all(|address| is_covered(*address)))
    {
        all.push(machine.name.to_string());
        all.extend(node.addresses.iter().map(|address| address.to_string()));
    }
    if let Etcd::External { endpoints, .. } = &cluster.etcd {
        all.extend(endpoints.iter().map(|endpoint| endpoint.host.to_string()));
    }
    all.extend(proxy.no_proxy.iter().cloned());
    let mut seen = std::collections::BTreeSet::new();
    all.retain(|entry| seen.insert(entry.clone()));
    all
}
