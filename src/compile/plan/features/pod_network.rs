//! The bridge network of a single node, and kube-proxy.

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::content::kubeconfig;
use crate::compile::plan::objects::{self, Subject};
use crate::compile::plan::service::Runs;
use crate::compile::plan::{Content, MachinePlan};
use crate::format::yaml;
use crate::model::{Endpoint, layout};
use crate::report::Invalid;
use crate::spec::{Cni, Image, ProxyMode, Value};

pub const BRIDGE: Feature = Feature::new("bridge", bridge);
pub const KUBE_PROXY: Feature = Feature::new("kube-proxy", kube_proxy).with_image(
    Image::KubeProxy,
    Runs::Everywhere,
    |cluster| cluster.network.kube_proxy.is_some(),
);

fn bridge(plan: &mut MachinePlan<'_>) {
    let network = &plan.context.cluster.network;
    if *network.cni != Cni::Bridge {
        return;
    }
    // The controller manager gives the only node the first part of each range.
    let own = |range: IpNet| IpNet::new(range.addr(), *network.node_mask(range)).unwrap_or(range);
    let ranges: Vec<IpNet> = network.pods.iter().map(|range| own(*range)).collect();
    let mut config = bridge_config(&ranges);
    config["plugins"][0]["ipMasq"] = true.into();
    plan.put(
        layout::BRIDGE_NETWORK,
        0o600,
        Content::text(format!("{config:#}\n")),
    );
}

/// The CNI configuration that puts a node's pods on a bridge, with addresses from its own ranges.
pub(super) fn bridge_config(own: &[IpNet]) -> Json {
    let ranges: Vec<Json> = own
        .iter()
        .map(|range| json!([{ "subnet": range }]))
        .collect();
    let everywhere = |range: &IpNet| match range {
        IpNet::V4(_) => json!({ "dst": "0.0.0.0/0" }),
        IpNet::V6(_) => json!({ "dst": "::/0" }),
    };
    let routes: Vec<Json> = own.iter().map(everywhere).collect();
    json!({
        "cniVersion": "1.0.0",
        "name": "kubebale",
        "plugins": [
            {
                "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
                // Leases are kept in memory, so that a power cut leaks none.
                "ipam": { "type": "host-local", "ranges": ranges, "routes": routes, "dataDir": "/run/kubebale/ipam" },
            },
            { "type": "portmap", "capabilities": { "portMappings": true } },
        ],
    })
}

fn kube_proxy(plan: &mut MachinePlan<'_>) {
    let cluster = plan.context.cluster;
    let (Some(mode), Some(_)) = (*cluster.network.kube_proxy, plan.machine.control_plane()) else {
        return;
    };
    let config = kube_proxy_config(plan, mode);
    // It runs on every node, and cannot use the Service that it has yet to make work.
    let server = cluster
        .local_proxy()
        .map_or(cluster.endpoint.value.clone(), |proxy| {
            Endpoint::at([127, 0, 0, 1], *proxy.port)
        });
    let account = "/var/run/secrets/kubernetes.io/serviceaccount";
    let trust =
        json!({ "server": server.url(), "certificate-authority": format!("{account}/ca.crt") });
    let access = kubeconfig(
        &cluster.name,
        "kube-proxy",
        trust,
        json!({ "tokenFile": format!("{account}/token") }),
    );
    let (Ok(config_text), Ok(access_text)) =
        (yaml::write(&[config.to_json()]), yaml::write(&[access]))
    else {
        let why = Invalid::new(
            "kube-proxy's configuration cannot be written as YAML",
            "simplify it",
        );
        return plan.context.report.invalid(config.origin, why);
    };
    let data = json!({ "config.conf": config_text, "kubeconfig.conf": access_text });

    let daemons = objects::workload(
        "DaemonSet",
        "kube-proxy",
        "kube-proxy",
        kube_proxy_pod(&cluster.images.on_node(Image::KubeProxy)),
    );
    let all = vec![
        objects::service_account("kube-proxy"),
        objects::binding(
            "kubebale:node-proxier",
            "system:node-proxier",
            &Subject::ServiceAccount("kube-proxy"),
        ),
        objects::system("v1", "ConfigMap", "kube-proxy", json!({ "data": data })),
        daemons,
    ];
    plan.bootstrap("30-kube-proxy", all, Vec::new());
    plan.kube_proxy_config = Some(config);
}

fn kube_proxy_config(plan: &MachinePlan<'_>, mode: ProxyMode) -> Value {
    let cluster = plan.context.cluster;
    // One ConfigMap serves all nodes, so no single node's overlays may reach it.
    let settings = cluster.settings_of(plan.machine.platform.role);
    let mut config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": { "kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf" },
        "clusterCIDR": cluster.network.pods.joined(),
        "metricsBindAddress": "127.0.0.1:10249",
        "mode": if mode == ProxyMode::Nftables { "nftables" } else { "iptables" },
    });
    if mode == ProxyMode::Nftables && cluster.version.minor < 31 {
        config["featureGates"] = json!({ "NFTablesProxyMode": true });
    }
    // This mode serves node ports on the node's address alone, which on an appliance nobody else can reach.
    if mode == ProxyMode::Nftables && cluster.appliance.is_some() {
        let everywhere = |range: IpNet| IpNet::new(range.addr(), 0).unwrap_or(range).trunc();
        let ranges = cluster.network.pods.iter().map(|range| everywhere(*range));
        config["nodePortAddresses"] = json!(Vec::from_iter(ranges));
    }
    let mut config = Value::from_json(&config, plan.feature);
    config.cover(&super::tweaks::gate_fields(&settings.gates));
    config.cover(&settings.kube_proxy_config);
    config
}

fn kube_proxy_pod(image: &str) -> Json {
    json!({
        "containers": [{
            "name": "kube-proxy",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--hostname-override=$(NODE_NAME)"],
            "env": [{ "name": "NODE_NAME", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }],
            "securityContext": { "privileged": true },
            "volumeMounts": [
                { "name": "kube-proxy", "mountPath": "/var/lib/kube-proxy" },
                { "name": "xtables-lock", "mountPath": "/run/xtables.lock" },
                { "name": "lib-modules", "mountPath": "/lib/modules", "readOnly": true },
            ],
        }],
        "hostNetwork": true,
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "priorityClassName": "system-node-critical",
        "serviceAccountName": "kube-proxy",
        "tolerations": [{ "operator": "Exists" }],
        "volumes": [
            { "name": "kube-proxy", "configMap": { "name": "kube-proxy" } },
            { "name": "xtables-lock", "hostPath": { "path": "/run/xtables.lock", "type": "FileOrCreate" } },
            { "name": "lib-modules", "hostPath": { "path": "/lib/modules" } },
        ],
    })
}
