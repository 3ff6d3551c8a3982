//! The rules that a LoadBalancer Service and an Ingress have something to serve them.

use serde_json::Value as Json;

use super::workloads::{self, Object, containers, is_program, variable, words};
use super::{Checker, balancer_pools};
use crate::compile::plan::Plan;
use crate::format::yaml::items;

/// Words in the name of a chart that may turn out to hold a load balancer or its pool.
const BALANCER_TOPICS: [&str; 11] = [
    "balancer",
    "ccm",
    "cloud",
    "cpi",
    "kubelb",
    "lb",
    "loadbalancer",
    "loxilb",
    "openelb",
    "purelb",
    "vip",
];

/// Load balancers that need no pool among the spec's objects.
const BALANCERS: [&str; 4] = [
    "kube-loxilb",
    "kube-vip-cloud-provider",
    "kubelb-ccm",
    "loxilb",
];

/// Words in the name of a chart that may turn out to hold an ingress controller.
const INGRESS_TOPICS: [&str; 14] = [
    "apisix",
    "balancer",
    "cilium",
    "contour",
    "gateway",
    "haproxy",
    "higress",
    "ingress",
    "istiod",
    "kong",
    "pomerium",
    "skipper",
    "tailscale",
    "traefik",
];

/// Controllers that serve an Ingress without an IngressClass, each with the class that it answers to.
const CONTROLLERS: [(&str, &str); 10] = [
    ("contour", "contour"),
    ("haproxy-ingress", "haproxy"),
    ("kong-ingress-controller", "kong"),
    ("kubernetes-ingress", "haproxy"),
    ("kubernetes-ingress-controller", "kong"),
    ("nginx-ingress-controller", "nginx"),
    ("octavia-ingress-controller", "openstack"),
    ("pilot", "istio"),
    ("skipper", "skipper"),
    ("traefik", "traefik"),
];

pub fn load_balancers(plan: &Plan<'_>, checker: &Checker<'_>) {
    let set = workloads::bootstrap_set(plan);
    let objects = workloads::objects(&set);
    let (services, others): (Vec<_>, Vec<_>) =
        objects.iter().partition(|it| it.name.is("", "Service"));
    // kube-proxy serves `externalIPs`, which is how some do without a load balancer.
    let waits = |service: &&Object<'_>| {
        let spec = &service.json["spec"];
        spec["type"] == "LoadBalancer" && items(&spec["externalIPs"]).is_empty()
    };
    let waiting = Vec::from_iter(services.into_iter().filter(waits));
    let mut static_pods = plan.machines.iter().flat_map(workloads::static_pods);
    if waiting.is_empty()
        || checker.cluster.cloud.is_some()
        || workloads::may_lack(plan, &BALANCER_TOPICS)
        || others.iter().any(|object| balances(object.json))
        || static_pods.any(|(_, pod)| balances(&pod))
    {
        return;
    }
    let is_metallb = |object: &&Object<'_>| object.name.name == "ipaddresspools.metallb.io";
    let has_metallb = others.iter().any(is_metallb)
        || workloads::unrendered_charts(checker.cluster)
            .any(|chart| workloads::may_be_about(chart, &["metallb"]));
    let way_out = if has_metallb {
        "give MetalLB an IPAddressPool, as `kubebale init --addon load-balancer` does"
    } else {
        "run `kubebale init --addon load-balancer`, or use the type NodePort"
    };
    let fix = format!(
        "{way_out}; if addresses come in another way, add \"unserved-load-balancer\" to `allow`"
    );
    // A class belongs to a controller of its own, which may well be among the workloads.
    let has_controller = |class: &str| {
        let vendor = class.split(['.', '/']).next().unwrap_or_default();
        let mut running = others.iter().flat_map(|object| containers(object.json));
        running.any(|container| {
            container["image"]
                .as_str()
                .is_some_and(|image| image.contains(vendor))
                || words(container).any(|word| word.ends_with(class))
        })
    };
    for service in waiting {
        let class = service.json["spec"]["loadBalancerClass"].as_str();
        let may_be_served = |class| {
            has_controller(class)
                || workloads::unrendered_charts(checker.cluster)
                    .next()
                    .is_some()
        };
        if !class.is_some_and(may_be_served) {
            let message = format!("nothing will give {} an external address", service.name);
            checker.report(&[service.origin], message, &fix);
        }
    }
}

/// Whether an object is a pool of addresses, or runs a program that finds its own.
fn balances(object: &Json) -> bool {
    let is_balancer = |container: &Json| {
        let image = container["image"].as_str().unwrap_or_default();
        let is_on = |name: &str| variable(container, name).is_some_and(|it| it["value"] == "true");
        BALANCERS.iter().any(|name| is_program(container, name))
            || image.contains("cloud-controller-manager")
            || image.contains("cloud-provider")
            || (is_program(container, "kube-vip")
                && (is_on("svc_enable") || words(container).any(|word| word == "--services")))
    };
    !balancer_pools::pools(object).is_empty() || containers(object).iter().any(is_balancer)
}

pub fn ingresses(plan: &Plan<'_>, checker: &Checker<'_>) {
    const GROUP: &str = "networking.k8s.io";
    let set = workloads::bootstrap_set(plan);
    let objects = workloads::objects(&set);
    let of_kind = |kind| objects.iter().filter(move |it| it.name.is(GROUP, kind));
    if of_kind("Ingress").next().is_none() || workloads::may_lack(plan, &INGRESS_TOPICS) {
        return;
    }
    let mut classes = Vec::from_iter(of_kind("IngressClass").map(|class| class.name.name.as_str()));
    classes.extend(
        objects
            .iter()
            .flat_map(|object| implied_classes(object.json)),
    );
    let waiver = "if a controller is installed in another way, add \"unserved-ingress\" to `allow`";
    for ingress in of_kind("Ingress") {
        let old = &ingress.json["metadata"]["annotations"]["kubernetes.io/ingress.class"];
        let asked = ingress.json["spec"]["ingressClassName"]
            .as_str()
            .or(old.as_str());
        let (lack, way_out) = match (classes.first(), asked) {
            (None, _) => (
                "there is no ingress controller".to_owned(),
                "add one, such as Traefik, to [charts], and give it an address with \
                 `kubebale init --addon load-balancer`"
                    .to_owned(),
            ),
            (Some(other), Some(asked)) if !classes.contains(&asked) => (
                format!("there is no IngressClass {asked:?}"),
                format!("ask for the class {other:?}, or add a controller for this one"),
            ),
            _ => continue,
        };
        let message = format!("nothing will serve {}: {lack}", ingress.name);
        checker.report(&[ingress.origin], message, format!("{way_out}; {waiver}"));
    }
}

/// The classes that a workload answers to, by its program or by its flags.
fn implied_classes(object: &Json) -> Vec<&str> {
    let mut classes = Vec::new();
    for container in containers(object) {
        let image = container["image"].as_str().unwrap_or_default();
        let known = CONTROLLERS
            .iter()
            .filter(|(name, _)| is_program(container, name));
        classes.extend(known.map(|(_, class)| *class));
        classes.extend(
            image
                .contains("ingress-nginx/controller")
                .then_some("nginx"),
        );
        classes.extend(words(container).filter_map(|word| {
            let (flag, class) = word.trim_start_matches('-').split_once('=')?;
            ["ingress-class", "ingress-class-name", "ingress.class"]
                .contains(&flag)
                .then_some(class)
        }));
    }
    classes
}
