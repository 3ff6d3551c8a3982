//! The kubelet, and a named node's own identity.

use serde_json::json;

use super::Feature;
use crate::compile::plan::objects::CONTROL_PLANE;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{KeyRef, MachinePlan};
use crate::model::Component::Kubelet;
use crate::model::{Host, Stage, layout};
use crate::pki::{Ca, Usage};
use crate::report::Sourced;
use crate::spec::labels::{Taint, kubelet_may_set};
use crate::spec::{Node, Value};

pub const FEATURE: Feature = Feature::new("kubelet", edit).with_service(&SERVICE);

const SERVICE: Service = Service {
    name: "kubelet",
    stage: Stage::Kubelet,
    runs: Runs::Everywhere,
    unit: Some(include_str!("files/kubelet.service")),
    script: None,
    reads: &[
        "/var/lib/kubelet",
        layout::CA,
        "/etc/kubernetes/kubelet.conf",
        "/etc/kubernetes/bootstrap-kubelet.conf",
    ],
    reloads: &[],
};

fn edit(plan: &mut MachinePlan<'_>) {
    let (cluster, machine) = (plan.context.cluster, plan.machine);
    plan.put_key("ca.crt", KeyRef::Trust(Ca::Kubernetes));
    let mut kubelet = plan.run(Kubelet, String::new());
    kubelet
        .set("config", layout::KUBELET_CONFIG)
        .set("kubeconfig", layout::kubeconfig("kubelet"));
    for (key, value) in machine
        .labels
        .iter()
        .filter(|(key, _)| kubelet_may_set(key))
    {
        kubelet.add_item_from("node-labels", value.origin, format!("{key}={value}"));
    }
    plan.configure_kubelet(&json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": { "anonymous": { "enabled": false }, "webhook": { "enabled": true }, "x509": { "clientCAFile": layout::CA } },
        "authorization": { "mode": "Webhook" },
        "cgroupDriver": "systemd",
        "clusterDNS": [cluster.network.dns_address()],
        "clusterDomain": cluster.domain.to_string(),
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "readOnlyPort": 0,
        // kubebale-host points this past systemd-resolved's stub, which pods cannot reach.
        "resolvConf": layout::POD_RESOLVER,
        "staticPodPath": layout::MANIFESTS,
    }));

    let mut taints: Vec<Taint> = machine
        .taints
        .iter()
        .map(|taint| taint.value.clone())
        .collect();
    if machine
        .control_plane()
        .is_some_and(|node| !node.schedulable)
        && !taints.iter().any(|own| own.key == CONTROL_PLANE)
    {
        taints.push(Taint {
            key: CONTROL_PLANE.into(),
            value: String::new(),
            effect: "NoSchedule",
        });
    }
    if !taints.is_empty() {
        plan.configure_kubelet(&json!({ "registerWithTaints": taints }));
    }
    if let Some(node) = machine.node() {
        identity(plan, node);
    }
}

/// `rotateCertificates` stays off: with it, the kubelet would ignore a renewed kubelet.conf.
fn identity(plan: &mut MachinePlan<'_>, node: &Node) {
    let name = &plan.machine.name;
    let leaf = |purpose| {
        plan.leaf(purpose, &format!("system:node:{name}"))
            .in_groups(["system:nodes"])
    };
    let (client, serving) = (
        leaf("kubelet-client"),
        leaf("kubelet").serving(Usage::Server, own_hosts(plan, node)),
    );
    plan.put_kubeconfig("kubelet", client, &plan.server());
    let (certificate, key) = plan.put_leaf("/var/lib/kubelet/pki/kubelet", serving);
    plan.configure_kubelet(&json!({ "tlsCertFile": certificate, "tlsPrivateKeyFile": key }));
    let mut kubelet = plan.edit(Kubelet);
    kubelet.set_from("hostname-override", name.origin, name);
    kubelet.set_from(
        "node-ip",
        node.addresses.first.origin,
        node.addresses.joined(),
    );
}

/// The node's name and addresses.
pub(super) fn own_hosts(plan: &MachinePlan<'_>, node: &Node) -> Vec<Host> {
    let addresses = node.addresses.iter().map(|address| Host::Address(*address));
    addresses
        .chain([Host::Name(plan.machine.name.to_string())])
        .collect()
}

/// Once the user's edits are in: a file that a flag, a field or a line of the unit names is read at start.
pub(super) fn note_named_files(plan: &mut MachinePlan<'_>) {
    let flags = plan
        .get(Kubelet)
        .into_iter()
        .flat_map(|kubelet| kubelet.flags.values());
    let mut texts: Vec<String> = flags
        .flat_map(|flag| flag.items())
        .map(|item| item.to_string())
        .collect();
    texts.extend(
        plan.kubelet_config
            .entries()
            .filter_map(|(_, value)| value.text()),
    );
    texts.extend(
        plan.kubelet_unit
            .iter()
            .map(|setting| setting.value.clone()),
    );
    // systemd lets a path start with `-` or `+`.
    let words = texts.iter().flat_map(|text| text.split_whitespace());
    let paths = words.map(|word| word.trim_start_matches(['-', '+']));
    let named: Vec<&str> = paths
        .filter(|path| plan.files.contains_key(*path))
        .collect();
    plan.named_by.extend(
        named
            .into_iter()
            .map(|path| (path.to_owned(), SERVICE.restart())),
    );
}

/// The entries of a flag such as `a=1,b=2` or `a<1,b<2`, or without the flag those of its field.
pub fn kubelet_table(
    plan: &MachinePlan<'_>,
    flag: &str,
    field: &str,
) -> Vec<(String, Sourced<String>)> {
    if let Some(given) = plan
        .get(Kubelet)
        .and_then(|kubelet| kubelet.flags.get(flag))
    {
        let entry = |item: Sourced<&str>| {
            let (name, value) = item.split_once(['<', '=']).unwrap_or((item.value, ""));
            (
                name.trim().to_owned(),
                item.origin.of(value.trim().to_owned()),
            )
        };
        return given.items().map(entry).collect();
    }
    let entries = plan
        .kubelet_config
        .get(field)
        .into_iter()
        .flat_map(Value::entries);
    let entry = |(name, value): (&str, &Value)| {
        (
            name.to_owned(),
            value.origin.of(value.text().unwrap_or_default()),
        )
    };
    entries.map(entry).collect()
}
