//! Renders a component as a static pod.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Map, Value as Json, json};

use crate::compile::issue::Keyring;
use crate::compile::plan::objects::unexpanded;
use crate::compile::plan::{MachinePlan, Pairs, Probes, Process, host_ca_source};
use crate::model::{Component, FileTree};

/// Flags whose files the process reads again when they change, so that it needs no restart.
const RELOADED: [&str; 11] = [
    "cert-file",
    "key-file",
    "peer-cert-file",
    "peer-key-file",
    "tls-cert-file",
    "tls-private-key-file",
    "tls-sni-cert-key",
    "client-ca-file",
    "requestheader-client-ca-file",
    "etcd-certfile",
    "etcd-keyfile",
];

pub fn pod(
    plan: &MachinePlan<'_>,
    component: Component,
    process: &Process,
    files: &FileTree,
    keyring: &Keyring<'_>,
) -> Result<Json> {
    let name = component.pod().context("a component without a pod")?;
    let tier = if component == Component::LocalProxy {
        "node"
    } else {
        "control-plane"
    };
    let mut labels = Map::from_iter([
        ("component".into(), name.into()),
        ("tier".into(), tier.into()),
    ]);
    labels.extend(object(&process.labels));
    let mut annotations = checksums(process, files, keyring)?;
    annotations.extend(object(&process.annotations));

    let volumes = process.volumes.iter().map(|(name, volume)| {
        let is_the_users = volume.origin.span().is_some();
        let path = if is_the_users {
            volume.host_path.clone()
        } else {
            host_ca_source(&plan.context.cluster.host, &volume.host_path)
        };
        json!({ "name": name, "hostPath": without_empty(json!({ "path": path, "type": volume.kind })) })
    });
    let mut spec = json!({
        "containers": [container(plan, component, process)],
        "hostNetwork": true,
        "priority": 2_000_001_000,
        "priorityClassName": "system-node-critical",
        "securityContext": { "seccompProfile": { "type": "RuntimeDefault" } },
        "volumes": volumes.collect::<Json>(),
    });
    if component == Component::ApiServer {
        spec["terminationGracePeriodSeconds"] =
            (plan.settings().api_server.shutdown_delay.seconds() + 30).into();
    }
    let metadata = json!({ "name": name, "namespace": "kube-system", "labels": labels, "annotations": annotations });
    Ok(
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": without_empty(metadata), "spec": spec }),
    )
}

fn container(plan: &MachinePlan<'_>, component: Component, process: &Process) -> Json {
    let command = [component.program().to_owned()]
        .into_iter()
        .chain(process.arguments());
    let mounts = process
        .volumes
        .iter()
        .map(|(name, volume)| json!({ "name": name, "mountPath": volume.mount_path, "readOnly": volume.read_only }));
    let mut container = json!({
        "name": component.pod(),
        "image": process.image,
        "imagePullPolicy": "IfNotPresent",
        "command": command.map(|word| unexpanded(&word)).collect::<Json>(),
        "env": process.env.iter().map(|(name, value)| json!({ "name": name, "value": unexpanded(value) })).collect::<Json>(),
        "resources": without_empty(json!({ "requests": object(&process.requests), "limits": object(&process.limits) })),
        "volumeMounts": mounts.collect::<Json>(),
    });
    if component == Component::Vip {
        container["securityContext"] =
            json!({ "capabilities": { "add": ["NET_ADMIN", "NET_RAW"] } });
    }
    if let Some(Probes {
        scheme,
        host,
        port,
        live,
        ready,
    }) = plan.probes(component)
    {
        let probe = |path: &str, period: u32, failures: u32| {
            let request = json!({ "scheme": scheme, "host": host, "port": port, "path": path });
            json!({ "httpGet": request, "periodSeconds": period, "timeoutSeconds": 15, "failureThreshold": failures })
        };
        container["startupProbe"] = probe(live, 2, 120);
        container["livenessProbe"] = probe(live, 10, 8);
        container["readinessProbe"] = ready.map(|path| probe(path, 1, 3)).into();
    }
    without_empty(container)
}

/// One annotation for each file that the process reads only at start: a change then restarts the pod.
fn checksums(
    process: &Process,
    files: &FileTree,
    keyring: &Keyring<'_>,
) -> Result<Map<String, Json>> {
    let flags = process
        .flags
        .iter()
        .filter(|(name, _)| !RELOADED.contains(&name.as_str()));
    let named = flags
        .flat_map(|(_, flag)| flag.items())
        .map(|item| item.value);
    let paths = named.chain(process.also_reads.iter().map(String::as_str));
    let paths: BTreeSet<String> = paths
        .filter_map(|path| Some(process.host_path(path)?.1))
        .collect();
    let mut annotations = Map::new();
    for (path, entry) in paths.iter().filter_map(|path| files.0.get_key_value(path)) {
        let bytes = entry.to_bytes()?;
        let words = path
            .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.')
            .map(|word| word.trim_matches('.'));
        let words: Vec<&str> = words
            .filter(|word| !["", "etc", "kubernetes"].contains(word))
            .collect();
        let mut key = words.join("-");
        if !(1..=63).contains(&key.len()) || annotations.contains_key(&format!("checksum/{key}")) {
            key = keyring.checksum(path.as_bytes())?;
        }
        annotations.insert(format!("checksum/{key}"), keyring.checksum(&bytes)?.into());
    }
    Ok(annotations)
}

fn object(pairs: &Pairs) -> Map<String, Json> {
    pairs
        .iter()
        .map(|(name, value)| (name.clone(), value.as_str().into()))
        .collect()
}

fn without_empty(mut object: Json) -> Json {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!({}) && *value != json!([]));
    }
    object
}
