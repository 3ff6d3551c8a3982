//! The rules that a cluster has one pod network, and something that implements Services.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::Checker;
use super::workloads::{
    self, Object, bool_flag, config_texts, containers, is_custom, pod_spec, variable,
};
use crate::compile::plan::go_syntax::parse_bool;
use crate::compile::plan::{MachinePlan, Plan};
use crate::format::yaml::{self, items, texts};
use crate::report::Origin;
use crate::spec::{Chart, Cluster, Cni};

/// What an object tells about a network plugin.
struct Plugin {
    name: &'static str,
    /// Whether the plugin gives pods their first interface, and is not chained to another that does.
    is_pod_network: bool,
    has_services: bool,
}

/// Parts of the names of containers that manage a node's network, and that implement no Services.
const WITHOUT_SERVICES: [&str; 13] = [
    "antrea",
    "calico",
    "cilium",
    "flannel",
    "frr",
    "install-cni",
    "kindnet",
    "kube-router",
    "kube-vip",
    "multus",
    "node-cache",
    "speaker",
    "weave",
];

fn plugin(name: &'static str, is_pod_network: bool, has_services: bool) -> Option<Plugin> {
    Some(Plugin {
        name,
        is_pod_network,
        has_services,
    })
}

fn is_true(setting: &Json) -> bool {
    *setting == true || setting.as_str().and_then(parse_bool) == Some(true)
}

fn in_settings(object: &Json) -> Option<Plugin> {
    let (data, spec) = (&object["data"], &object["spec"]);
    if object["kind"] == "ConfigMap" {
        let flannel = data["net-conf.json"].as_str();
        if flannel.is_some_and(|text| text.contains("Network\"")) {
            return plugin("flannel", true, false);
        }
        if object["metadata"]["name"] == "cilium-config" {
            return cilium(data);
        }
        let (_, agent) = config_texts(object).find(|(key, _)| *key == "antrea-agent.conf")?;
        let agent = yaml::read(agent).ok()?.pop().unwrap_or_default();
        let is_chained = agent["trafficEncapMode"] == "networkPolicyOnly";
        plugin(
            "Antrea",
            !is_chained,
            is_true(&agent["antreaProxy"]["proxyAll"]),
        )
    } else if is_custom(object, "operator.tigera.io", "Installation") {
        calico(
            &spec["cni"]["type"],
            &spec["calicoNetwork"]["linuxDataplane"],
        )
    } else if is_custom(object, "projectcalico.org", "FelixConfiguration") {
        plugin("Calico", false, is_true(&spec["bpfEnabled"]))
    } else {
        None
    }
}

fn calico(cni: &Json, dataplane: &Json) -> Option<Plugin> {
    plugin(
        "Calico",
        cni.is_null() || cni == "Calico",
        dataplane == "BPF",
    )
}

fn cilium(data: &Json) -> Option<Plugin> {
    let text = |key: &str| data[key].as_str().unwrap_or_default();
    // `portmap` is chained to Cilium, and the other modes chain Cilium to another plugin.
    let is_chained = !["", "none", "portmap"].contains(&text("cni-chaining-mode"))
        || !text("cni-chaining-target").is_empty()
        || is_true(&data["custom-cni-conf"]);
    let replacement = &data["kube-proxy-replacement"];
    plugin(
        "Cilium",
        !is_chained,
        is_true(replacement) || replacement == "strict",
    )
}

fn in_container(container: &Json) -> Option<Plugin> {
    let value =
        |name: &str| variable(container, name).map_or(&Json::Null, |variable| &variable["value"]);
    let switch = |flag: &str| bool_flag(container, flag);
    let is_on = |flag: &str| switch(flag) != Some(false);
    match container["name"].as_str()? {
        "kube-flannel" => plugin("flannel", true, false),
        "calico-node" => {
            // Without a backend Calico only enforces policy, as in Canal.
            let routes = value("CALICO_NETWORKING_BACKEND") != "none";
            plugin("Calico", routes, is_true(value("FELIX_BPFENABLED")))
        }
        "kube-router" => {
            let routes = is_on("--run-router") && is_on("--enable-cni");
            plugin("kube-router", routes, is_on("--run-service-proxy"))
        }
        "weave" => plugin("Weave Net", true, false),
        "kindnet-cni" => plugin("kindnet", true, false),
        "ovnkube-node" => plugin("OVN-Kubernetes", true, true),
        "kube-ovn-controller" => {
            let is_secondary = switch("--non-primary-cni-mode") == Some(true);
            plugin("Kube-OVN", !is_secondary, is_on("--enable-lb"))
        }
        _ => None,
    }
}

/// Recognizes a well-known chart by its name and values, before it is rendered.
fn in_chart(chart: &Chart) -> Option<Plugin> {
    let texts = chart.values.given()?.iter();
    let layers: Vec<Json> = texts
        .filter_map(|text| yaml::read(text).ok())
        .flatten()
        .collect();
    let value = |pointer: &str| {
        let given = layers.iter().rev().find_map(|layer| layer.pointer(pointer));
        given.unwrap_or(&Json::Null)
    };
    match workloads::published_name(chart)? {
        "flannel" => plugin("flannel", true, false),
        "cilium" if *value("/agent") != false => {
            let mut settings = json!({
                "cni-chaining-mode": value("/cni/chainingMode"),
                "cni-chaining-target": value("/cni/chainingTarget"),
                "custom-cni-conf": value("/cni/customConf"),
                "kube-proxy-replacement": value("/kubeProxyReplacement"),
            });
            for (key, extra) in value("/extraConfig").as_object().into_iter().flatten() {
                settings[key] = extra.clone();
            }
            cilium(&settings)
        }
        "tigera-operator" if *value("/installation/enabled") != false => calico(
            value("/installation/cni/type"),
            value("/installation/calicoNetwork/linuxDataplane"),
        ),
        _ => None,
    }
}

fn plugins(cluster: &Cluster, objects: &[Object<'_>]) -> Vec<(Origin, Plugin)> {
    let charts = workloads::unrendered_charts(cluster);
    let mut all: Vec<_> = charts
        .filter_map(|chart| Some((chart.origin, in_chart(chart)?)))
        .collect();
    for object in objects {
        let running = containers(object.json).iter().filter_map(in_container);
        let found = running.chain(in_settings(object.json));
        all.extend(found.map(|plugin| (object.origin, plugin)));
    }
    // Cilium's agent counts only if the spec lacks Cilium's settings, which say more.
    if !all.iter().any(|(_, plugin)| plugin.name == "Cilium") {
        let is_agent = |container: &Json| container["name"] == "cilium-agent";
        let mut agents = objects.iter();
        let agent = agents.find(|object| containers(object.json).iter().any(is_agent));
        all.extend(agent.and_then(|agent| Some((agent.origin, plugin("Cilium", true, true)?))));
    }
    all
}

pub fn one_pod_network(plan: &Plan<'_>, checker: &Checker<'_>) {
    let set = workloads::bootstrap_set(plan);
    let mut networks = BTreeMap::new();
    for (origin, plugin) in plugins(checker.cluster, &workloads::objects(&set)) {
        if plugin.is_pod_network {
            networks.entry(plugin.name).or_insert(origin);
        }
    }
    let cni = checker.cluster.network.cni;
    let fix = "set `cni = \"none\"` in [network], or take the plugin out";
    if *cni != Cni::None {
        for (name, origin) in networks {
            let message =
                format!("{name} is a second pod network, beside the built-in {cni} network");
            checker.report(&[origin, cni.origin], message, fix);
        }
        for (path, origin) in plan.machines.iter().filter_map(displacing_file) {
            let message = format!("containerd takes {path} in place of the built-in {cni} network");
            checker.report(&[origin, cni.origin], message, fix);
        }
    } else if let [(one, first), (other, second), ..] = Vec::from_iter(networks)[..] {
        let message = format!("{one} and {other} are both pod networks");
        checker.report(
            &[first, second],
            message,
            "keep one, or chain one to the other",
        );
    }
}

/// Finds a user's CNI configuration that containerd would use, since it takes the first by name. Multus does not
/// count, because it delegates to the next one.
fn displacing_file<'a>(plan: &'a MachinePlan<'_>) -> Option<(&'a str, Origin)> {
    let is_config = |path: &str| {
        let name = path.strip_prefix("/etc/cni/net.d/").unwrap_or("/");
        let endings = [".conf", ".conflist", ".json"];
        !name.contains('/') && endings.iter().any(|ending| name.ends_with(ending))
    };
    let (path, file) = plan.files.iter().find(|(path, _)| is_config(path))?;
    file.origin.span()?;
    let is_multus = file.content.user_text()?.contains("\"multus");
    (!is_multus).then_some((path, file.origin))
}

pub fn services(plan: &Plan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let proxy = cluster.network.kube_proxy;
    let may_have_services = |chart: &Chart| {
        let topics = [
            "antrea",
            "calico",
            "cilium",
            "cni",
            "kpng",
            "kube-proxy",
            "kube-router",
            "loxilb",
            "network",
            "ovn",
            "tigera",
        ];
        in_chart(chart).is_none() && workloads::may_be_about(chart, &topics)
    };
    if proxy.is_some() || workloads::unrendered_charts(cluster).any(may_have_services) {
        return;
    }
    let set = workloads::bootstrap_set(plan);
    let objects = workloads::objects(&set);
    let plugins = plugins(cluster, &objects);
    let network = plugins.iter().find(|(_, plugin)| plugin.is_pod_network);
    // A pod network that is installed in another way may well bring Services.
    if (*cluster.network.cni == Cni::None && network.is_none())
        || plugins.iter().any(|(_, plugin)| plugin.has_services)
        || objects.iter().any(|object| may_proxy(object.json))
        || cluster
            .host
            .units
            .iter()
            .any(|unit| unit.contains("kube-proxy"))
        || plan.machines.iter().any(has_own_proxy)
    {
        return;
    }
    let fix = match network.map(|(_, plugin)| plugin.name) {
        Some("Cilium") => "remove this, or set `kubeProxyReplacement = true` in Cilium's values",
        _ => "remove this, or bring a network plugin that is set to replace kube-proxy",
    };
    let message = "nothing implements Services, so pods reach neither the API nor DNS";
    checker.report(&[proxy.origin], message, fix);
}

fn has_own_proxy(plan: &MachinePlan<'_>) -> bool {
    let pods = workloads::static_pods(plan);
    pods.iter().any(|(_, pod)| may_proxy(pod))
}

/// Whether an object runs an unknown program that can change the network of each node.
fn may_proxy(object: &Json) -> bool {
    let is_candidate = |container: &Json| {
        let name = container["name"].as_str().unwrap_or_default();
        let image = container["image"].as_str().unwrap_or_default();
        let rights = &container["securityContext"];
        let is_admin = rights["privileged"] == true
            || texts(&rights["capabilities"]["add"]).any(|right| right.ends_with("NET_ADMIN"));
        let is_known = WITHOUT_SERVICES.iter().any(|known| name.contains(known));
        let is_kube_proxy = name == "kube-proxy" || image.contains("/kube-proxy");
        is_kube_proxy || (is_admin && !is_known && pod_spec(object)["hostNetwork"] == true)
    };
    let is_storage = |volume: &Json| {
        let path = volume["hostPath"]["path"].as_str();
        path.is_some_and(|path| path.contains("/plugins_registry"))
    };
    (object["kind"] == "DaemonSet" || object["kind"] == "Pod")
        && containers(object).iter().any(is_candidate)
        && !items(&pod_spec(object)["volumes"]).iter().any(is_storage)
}
