//! The rule that a network plugin hands out addresses from the spec's pod range.

use ipnet::IpNet;
use serde_json::Value as Json;

use super::Checker;
use super::workloads::{is_custom, variable, words};
use crate::compile::plan::{MachinePlan, Plan};
use crate::format::yaml::{items, texts};
use crate::report::Origin;
use crate::spec::{Body, Cluster, UserFile};

/// The environment variables that give the range to Calico, Weave Net and kindnet.
const VARIABLES: [&str; 4] = [
    "CALICO_IPV4POOL_CIDR",
    "CALICO_IPV6POOL_CIDR",
    "IPALLOC_RANGE",
    "POD_SUBNET",
];

const CALICO_DEFAULT: &str = "192.168.0.0/16";

#[derive(Clone, Copy)]
enum Fit {
    /// The plugin divides its range itself, so a part of the pod range will do.
    Within,
    /// The plugin takes each node's part from Kubernetes, so its range must hold the whole pod range.
    Around,
}

struct PluginRange {
    setting: String,
    range: IpNet,
    fit: Fit,
}

/// Parses the ranges in `list`, which are separated by commas or spaces.
fn plugin_ranges(setting: &str, list: Option<&str>, fit: Fit) -> Vec<PluginRange> {
    let parts = list.into_iter().flat_map(|list| list.split([',', ' ']));
    let plugin_range = |range| PluginRange {
        setting: setting.to_owned(),
        range,
        fit,
    };
    parts
        .filter_map(|part| part.trim().parse().ok())
        .map(plugin_range)
        .collect()
}

/// The objects of the user's manifests, including the items of each `List`.
pub(super) fn objects(cluster: &Cluster) -> Vec<(Origin, &Json)> {
    let mut all = Vec::new();
    for manifest in &cluster.manifests {
        for object in &manifest.objects {
            let inner = std::iter::once(object).chain(items(&object["items"]));
            all.extend(inner.map(|object| (manifest.text.origin, object)));
        }
    }
    all
}

pub fn differ(plan: &Plan<'_>, checker: &Checker<'_>) {
    let objects = objects(checker.cluster);
    let has_pools = objects.iter().any(|(_, object)| is_calico_pool(object));
    for (origin, object) in objects {
        let mut all = flannel(object);
        all.extend(cilium(object));
        all.extend(calico_objects(object));
        for container in items(&object["spec"]["template"]["spec"]["containers"]) {
            all.extend(in_container(container));
            if !has_pools && makes_calico_default_pool(container) {
                let setting = "Calico's range without CALICO_IPV4POOL_CIDR";
                all.extend(plugin_ranges(setting, Some(CALICO_DEFAULT), Fit::Within));
            }
        }
        compare(&all, origin, checker);
    }
    for machine in &plan.machines {
        for file in &machine.settings().files {
            if let Some(config) = cni_config(machine, file) {
                compare(&host_local(&config), file.path.origin, checker);
            }
        }
    }
}

fn compare(plugin_ranges: &[PluginRange], origin: Origin, checker: &Checker<'_>) {
    let pods = &checker.cluster.network.pods;
    for plugin_range in plugin_ranges {
        let fits = pods.iter().any(|pods| match plugin_range.fit {
            Fit::Within => pods.contains(&plugin_range.range),
            Fit::Around => plugin_range.range.contains(&pods.value),
        });
        if !fits {
            let PluginRange { setting, range, .. } = plugin_range;
            let message = format!(
                "{setting} is {range}, and the pod range is {}",
                pods.joined()
            );
            let fix = "give the plugin and `network.pods` the same range";
            checker.report(&[origin, pods.first.origin], message, fix);
        }
    }
}

fn flannel(object: &Json) -> Vec<PluginRange> {
    let text = object["data"]["net-conf.json"].as_str();
    let Some(config) = text.and_then(|text| serde_json::from_str::<Json>(text).ok()) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    if config["EnableIPv4"] != false {
        all.extend(plugin_ranges(
            "flannel's Network",
            config["Network"].as_str(),
            Fit::Around,
        ));
    }
    if config["EnableIPv6"] == true {
        let range = config["IPv6Network"].as_str();
        all.extend(plugin_ranges("flannel's IPv6Network", range, Fit::Around));
    }
    all
}

fn cilium(object: &Json) -> Vec<PluginRange> {
    let data = &object["data"];
    if data["ipam"]
        .as_str()
        .is_some_and(|mode| mode != "cluster-pool")
    {
        return Vec::new();
    }
    let mut all = Vec::new();
    for (key, is_on) in [
        ("cluster-pool-ipv4-cidr", data["enable-ipv4"] != "false"),
        ("cluster-pool-ipv6-cidr", data["enable-ipv6"] != "false"),
    ] {
        if is_on {
            all.extend(plugin_ranges(
                &format!("Cilium's {key}"),
                data[key].as_str(),
                Fit::Within,
            ));
        }
    }
    all
}

fn is_calico_pool(object: &Json) -> bool {
    is_custom(object, "projectcalico.org", "IPPool")
}

fn calico_objects(object: &Json) -> Vec<PluginRange> {
    let spec = &object["spec"];
    let pools = if is_calico_pool(object) {
        std::slice::from_ref(spec)
    } else if object["kind"] == "Installation" {
        items(&spec["calicoNetwork"]["ipPools"])
    } else {
        &[]
    };
    let serves_pods = |pool: &&Json| {
        let uses: Vec<&str> = texts(&pool["allowedUses"]).collect();
        pool["disabled"] != true && (uses.is_empty() || uses.contains(&"Workload"))
    };
    let ranges =
        |pool: &Json| plugin_ranges("Calico's IP pool", pool["cidr"].as_str(), Fit::Within);
    pools.iter().filter(serves_pods).flat_map(ranges).collect()
}

fn in_container(container: &Json) -> Vec<PluginRange> {
    let mut all = Vec::new();
    for name in VARIABLES {
        let value = variable(container, name).and_then(|variable| variable["value"].as_str());
        all.extend(plugin_ranges(name, value, Fit::Within));
    }
    if container["name"] == "kube-router" {
        for word in words(container) {
            let range = word.strip_prefix("--cluster-cidr=");
            all.extend(plugin_ranges(
                "kube-router's --cluster-cidr",
                range,
                Fit::Around,
            ));
        }
    }
    all
}

/// Calico finds the pod range by itself only in a cluster that kubeadm made.
fn makes_calico_default_pool(container: &Json) -> bool {
    let is = |name: &str, value: &str| {
        variable(container, name).is_some_and(|variable| variable["value"] == value)
    };
    container["name"] == "calico-node"
        && variable(container, "CALICO_IPV4POOL_CIDR").is_none()
        && !is("NO_DEFAULT_POOLS", "true")
        && !is("USE_POD_CIDR", "true")
        && !is("CALICO_NETWORKING_BACKEND", "none")
        && !is("IP", "none")
}

fn cni_config(plan: &MachinePlan<'_>, file: &UserFile) -> Option<Json> {
    let name = file.path.strip_prefix("/etc/cni/net.d/")?;
    // Subfolders hold additional networks, which have ranges of their own.
    if name.contains('/') {
        return None;
    }
    match file.body.given()? {
        Body::Bytes(bytes) => serde_json::from_slice(bytes).ok(),
        Body::Template(_) => {
            let text = plan.files.get(&*file.path.value)?.content.user_text()?;
            serde_json::from_str(&text).ok()
        }
    }
}

fn host_local(config: &Json) -> Vec<PluginRange> {
    let mut all = Vec::new();
    for plugin in std::iter::once(config).chain(items(&config["plugins"])) {
        let ipam = &plugin["ipam"];
        let ranges = items(&ipam["ranges"]).iter().flat_map(items);
        for range in ranges.chain([ipam]) {
            all.extend(plugin_ranges(
                "this file's subnet",
                range["subnet"].as_str(),
                Fit::Within,
            ));
        }
    }
    all
}
