//! Rules on the controller manager's `--controllers`.

use super::Checker;
use crate::catalog::{self, CONTROLLERS_KNOWN_UNTIL, Controller};
use crate::compile::plan::MachinePlan;
use crate::model::Component::ControllerManager;
use crate::report::{Sourced, suggestion};

const FLAG: &str = "controllers";

/// The controllers that `*` does not start.
const OFF_BY_DEFAULT: [&str; 3] = [
    "bootstrapsigner",
    "tokencleaner",
    "selinux-warning-controller",
];

/// The controllers that a cluster needs, each with what goes wrong without it.
const NEEDED: [(&str, &str); 9] = [
    ("daemonset", "no DaemonSet gets pods"),
    ("deployment", "no Deployment gets pods"),
    ("replicaset", "no Deployment gets pods"),
    ("endpointslice", "no Service gets endpoints"),
    ("garbagecollector", "deleted workloads keep their pods"),
    ("namespace", "no namespace can be deleted"),
    ("nodelifecycle", "new nodes stay tainted as not ready"),
    ("root-ca-cert-publisher", "no pod with a token starts"),
    ("serviceaccount", "namespaces get no default account"),
];

const NEEDED_BY_POOLS: [(&str, &str); 2] = [
    ("csrapproving", "no pool's machine can join"),
    ("csrsigning", "no pool's machine can join"),
];

fn listed<'a>(plan: &'a MachinePlan<'_>) -> Vec<Sourced<&'a str>> {
    let manager = plan.get(ControllerManager).into_iter();
    manager.flat_map(|manager| manager.items(FLAG)).collect()
}

fn name_in(item: &str) -> &str {
    item.strip_prefix('-').unwrap_or(item)
}

pub fn unknown(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let items = listed(plan);
    if items.iter().all(|item| item.origin.span().is_none()) {
        return;
    }
    let minor = checker.cluster.version.minor;
    let known = catalog::controllers(minor);
    for item in items.iter().filter(|item| item.value != "*") {
        let name = name_in(item);
        if known.iter().any(|controller| controller.is_named(name)) {
            continue;
        }
        let fix = suggestion(name, known.iter().flat_map(|known| known.names()))
            .unwrap_or("`kube-controller-manager --help` lists them".into());
        if minor <= CONTROLLERS_KNOWN_UNTIL {
            let message = format!("Kubernetes 1.{minor} has no controller {name:?}");
            checker.report(&[item.origin], message, fix);
        } else {
            let message = format!("kubebale knows no controller {name:?}");
            checker.warn(&[item.origin], message, fix);
        }
    }
}

pub fn dropped(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(manager) = plan.get(ControllerManager) else {
        return;
    };
    let origin = manager.blame(FLAG);
    // Without the flag, its default is `*`.
    if origin.span().is_none() || !manager.flags.contains_key(FLAG) {
        return;
    }
    let items = listed(plan);
    let has_star = items.iter().any(|item| item.value == "*");
    let mut needed = NEEDED.to_vec();
    if checker.cluster.pools().next().is_some() {
        needed.extend(NEEDED_BY_POOLS);
    }
    let mut left_out = Vec::new();
    for controller in catalog::controllers(checker.cluster.version.minor) {
        let mut mentions = items
            .iter()
            .filter(|item| controller.is_named(name_in(item)));
        // The first mention decides.
        let Some(first) = mentions.next() else {
            if !has_star && is_on_by_default(controller) {
                left_out.push(controller.name);
            }
            continue;
        };
        let is_off = first.starts_with('-');
        if let Some(later) = mentions.find(|later| later.starts_with('-') != is_off) {
            let message = format!("`{later}` has no effect after `{first}`");
            let fix = "take the first out with `remove-arg-items`";
            checker.report(&[later.origin, first.origin], message, fix);
        }
        let need = needed.iter().find(|(name, _)| controller.is_named(name));
        if is_off && let Some((_, harm)) = need {
            let message = format!("without {}, {harm}", controller.name);
            checker.report(&[first.origin], message, "leave it on");
        }
    }
    if let Some(example) = left_out.first() {
        let count = left_out.len();
        let message = format!(
            "without `*`, this list also turns off {count} controller(s), such as {example}"
        );
        let fix = "start it with `*`, or use `add-arg-items.controllers`";
        checker.report(&[origin], message, fix);
    }
}

fn is_on_by_default(controller: Controller) -> bool {
    !OFF_BY_DEFAULT.iter().any(|name| controller.is_named(name))
}
