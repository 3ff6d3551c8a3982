//! The cluster's DNS. Names and selectors are kubeadm's, so that an adopted cluster's objects are taken over.

use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::MachinePlan;
use crate::compile::plan::objects::{self, CONTROL_PLANE, Subject};
use crate::compile::plan::service::Runs;
use crate::spec::Image;

pub const FEATURE: Feature =
    Feature::new("coredns", edit).with_image(Image::Coredns, Runs::Everywhere, |cluster| {
        cluster.network.coredns
    });

fn edit(plan: &mut MachinePlan<'_>) {
    let cluster = plan.context.cluster;
    if !cluster.network.coredns || plan.machine.control_plane().is_none() {
        return;
    }
    let reads = json!([
        { "apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"] },
        { "apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"] },
    ]);
    let corefile = include_str!("files/Corefile").replace("CLUSTER_DOMAIN", &cluster.domain);
    let mut deployment = objects::workload(
        "Deployment",
        "coredns",
        "kube-dns",
        pod(&cluster.images.on_node(Image::Coredns)),
    );
    deployment["spec"]["replicas"] = 2.into();
    deployment["spec"]["strategy"] =
        json!({ "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": 1 } });
    let service = json!({
        "metadata": { "labels": { "k8s-app": "kube-dns", "kubernetes.io/name": "CoreDNS" } },
        "spec": { "clusterIP": cluster.network.dns_address(), "selector": { "k8s-app": "kube-dns" }, "ports": ports("port") },
    });
    let all = vec![
        objects::service_account("coredns"),
        objects::cluster_role("system:coredns", reads),
        objects::binding(
            "system:coredns",
            "system:coredns",
            &Subject::ServiceAccount("coredns"),
        ),
        objects::system(
            "v1",
            "ConfigMap",
            "coredns",
            json!({ "data": { "Corefile": corefile } }),
        ),
        deployment,
        objects::system("v1", "Service", "kube-dns", service),
    ];
    plan.bootstrap("35-coredns", all, Vec::new());
}

fn ports(field: &str) -> Json {
    let ports = [
        ("dns", 53, "UDP"),
        ("dns-tcp", 53, "TCP"),
        ("metrics", 9153, "TCP"),
    ];
    ports
        .map(|(name, port, protocol)| json!({ "name": name, field: port, "protocol": protocol }))
        .into()
}

fn pod(image: &str) -> Json {
    let apart = json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": { "k8s-app": "kube-dns" } } });
    json!({
        "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": apart }] } },
        "containers": [{
            "name": "coredns",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "args": ["-conf", "/etc/coredns/Corefile"],
            "env": [{ "name": "POD_IP", "valueFrom": { "fieldRef": { "fieldPath": "status.podIP" } } }],
            "ports": ports("containerPort"),
            "livenessProbe": { "httpGet": { "path": "/health", "port": 8080 }, "initialDelaySeconds": 60, "timeoutSeconds": 5, "failureThreshold": 5 },
            "readinessProbe": { "httpGet": { "path": "/ready", "port": 8181 }, "periodSeconds": 2 },
            "resources": { "requests": { "cpu": "100m", "memory": "70Mi" }, "limits": { "memory": "170Mi" } },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": { "add": ["NET_BIND_SERVICE"], "drop": ["ALL"] },
                "readOnlyRootFilesystem": true,
            },
            "volumeMounts": [{ "name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true }],
        }],
        "dnsPolicy": "Default",
        // CoreDNS exits without an upstream, and a host behind an air gap often has none. This last
        // resort refuses at once, and cannot loop because CoreDNS binds the pod's address alone.
        "dnsConfig": { "nameservers": ["127.0.0.1"] },
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "priorityClassName": "system-cluster-critical",
        "serviceAccountName": "coredns",
        "tolerations": [{ "key": "CriticalAddonsOnly", "operator": "Exists" }, { "key": CONTROL_PLANE, "effect": "NoSchedule" }],
        "volumes": [{ "name": "config-volume", "configMap": { "name": "coredns" } }],
    })
}
