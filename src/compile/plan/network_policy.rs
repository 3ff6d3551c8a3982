//! Decides whether anything in a cluster enforces NetworkPolicy.

use serde_json::Value as Json;

use super::MachinePlan;
use super::go_syntax::parse_bool;
use super::workloads::{self, bool_flag, containers, is_custom, is_program};
use crate::spec::{Chart, Cni};

/// Waiving this rule says that an enforcer is installed in another way.
pub const RULE: &str = "unenforced-policy";

/// Each program that enforces policies, with the flag that can turn that off.
const ENFORCERS: [(&str, Option<&str>); 12] = [
    ("antrea-agent", None),
    ("aws-network-policy-agent", Some("--enable-network-policy")),
    ("azure-npm", None),
    ("calico-node", None),
    ("cilium-agent", None),
    ("kindnet-cni", None),
    ("kube-network-policies", None),
    ("kube-ovn-controller", Some("--enable-np")),
    ("kube-router", Some("--run-firewall")),
    ("ovnkube-controller", None),
    ("ovnkube-node", None),
    ("weave-npc", None),
];

const ENFORCING_CHARTS: [&str; 9] = [
    "antrea",
    "calico",
    "canal",
    "cilium",
    "kube-network-policies",
    "kube-ovn",
    "kube-router",
    "ovn-kubernetes",
    "tigera-operator",
];

/// Whether the pod network is known to ignore policies, and nothing else in the spec enforces them. This is false for
/// a network that kubebale does not know.
pub fn is_unenforced(plan: &MachinePlan<'_>) -> bool {
    let cluster = plan.context.cluster;
    let set = workloads::set_of(plan);
    let (objects, pods) = (workloads::objects(&set), workloads::static_pods(plan));
    let objects = objects.iter().map(|object| object.json);
    let objects = Vec::from_iter(objects.chain(pods.iter().map(|(_, pod)| pod)));
    let charts = Vec::from_iter(workloads::unrendered_charts(cluster));

    let cilium_is_off = objects.iter().any(|object| turns_cilium_off(object));
    let running = || objects.iter().flat_map(|object| containers(object));
    let is_enforcer = |container: &Json| {
        enforces(container) && !(cilium_is_off && is_program(container, "cilium-agent"))
    };
    let is_calico = |object: &&Json| is_custom(object, "operator.tigera.io", "Installation");
    let is_known = *cluster.network.cni != Cni::None
        || cilium_is_off
        || running().any(is_known_program)
        || (charts.iter()).any(|chart| workloads::published_name(chart) == Some("flannel"));
    is_known
        && !cluster.waives(RULE)
        && !running().any(is_enforcer)
        && !objects.iter().any(is_calico)
        && !charts.into_iter().any(chart_enforces)
}

/// An enforcer that is switched off is known not to enforce, as flannel is.
fn is_known_program(container: &Json) -> bool {
    is_program(container, "kube-flannel")
        || ENFORCERS
            .iter()
            .any(|(name, _)| is_program(container, name))
}

fn enforces(container: &Json) -> bool {
    let is_off = |flag: &str| bool_flag(container, flag) == Some(false);
    let mut known = ENFORCERS.iter();
    known.any(|(name, flag)| is_program(container, name) && !flag.is_some_and(is_off))
}

fn turns_cilium_off(object: &Json) -> bool {
    let data = &object["data"];
    object["metadata"]["name"] == "cilium-config"
        && (data["enable-policy"] == "never"
            || data["enable-k8s-networkpolicy"]
                .as_str()
                .and_then(parse_bool)
                == Some(false))
}

/// Whether a chart enforces policies, going by its name and values before it is rendered.
fn chart_enforces(chart: &Chart) -> bool {
    match workloads::published_name(chart) {
        Some("flannel") => {
            chart.values.given().is_none() || chart.known_values["netpol"]["enabled"] == true
        }
        Some(_) => workloads::may_be_about(chart, &ENFORCING_CHARTS),
        None => false,
    }
}
