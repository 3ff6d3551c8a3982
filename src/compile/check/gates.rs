//! Rules on feature gates.

use std::collections::BTreeMap;

use super::Checker;
use crate::catalog::Catalog;
use crate::compile::plan::MachinePlan;
use crate::compile::plan::go_syntax::parse_bool;
use crate::model::Component;
use crate::model::Component::{ApiServer, Etcd, Kubelet};
use crate::report::{Origin, Sourced};
use crate::spec::{Data, Value};

/// A component's gates, from its flag and from its configuration file.
pub(super) fn gates_of(
    plan: &MachinePlan<'_>,
    component: Component,
) -> BTreeMap<String, Sourced<bool>> {
    let mut gates = if component == Kubelet {
        gates_in(&plan.kubelet_config)
    } else {
        BTreeMap::new()
    };
    for item in plan
        .get(component)
        .into_iter()
        .flat_map(|process| process.items("feature-gates"))
    {
        if let Some((name, Some(on))) = item
            .split_once('=')
            .map(|(name, on)| (name.trim(), parse_bool(on.trim())))
        {
            // From 1.31 a gate may name its component.
            let bare = name
                .strip_prefix("kube:")
                .filter(|_| component != Kubelet && plan.context.cluster.version.minor >= 31);
            gates.insert(bare.unwrap_or(name).to_owned(), item.origin.of(on));
        }
    }
    gates
}

fn gates_in(config: &Value) -> BTreeMap<String, Sourced<bool>> {
    let gates = config
        .get("featureGates")
        .into_iter()
        .flat_map(Value::entries);
    gates
        .map(|(name, on)| {
            (
                name.to_owned(),
                on.key.of(matches!(on.data, Data::Bool(true))),
            )
        })
        .collect()
}

fn all_gates(plan: &MachinePlan<'_>) -> Vec<(&'static str, BTreeMap<String, Sourced<bool>>)> {
    let components = Component::CONFIGURABLE
        .into_iter()
        .filter(|component| *component != Etcd);
    let proxy = plan
        .kube_proxy_config
        .iter()
        .map(|config| ("kube-proxy", gates_in(config)));
    components
        .map(|component| (component.program(), gates_of(plan, component)))
        .chain(proxy)
        .collect()
}

pub(super) fn is_on(
    gate: &str,
    set: &BTreeMap<String, Sourced<bool>>,
    catalog: &Catalog,
) -> Option<bool> {
    let everything = ["AllAlpha", "AllBeta"]
        .iter()
        .any(|all| set.contains_key(*all));
    set.get(gate).map(|on| on.value).or(catalog
        .gates
        .get(gate)
        .filter(|_| !everything)
        .and_then(|gate| gate.default))
}

fn is_migration(gate: &str) -> bool {
    gate.starts_with("CSIMigration") || gate.starts_with("InTreePlugin")
}

pub fn gates(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let catalog = &checker.cluster.catalog;
    for (program, gates) in all_gates(plan) {
        for (name, on) in &gates {
            match catalog.gates.get(name) {
                None if is_migration(name) => {
                    let fix = "remove it: volumes need the provider's CSI driver, and [cloud] sets up an external provider";
                    checker.report(
                        &[on.origin],
                        format!("the gate {name} went with the in-tree volume plugins"),
                        fix,
                    );
                }
                None => checker.unknown(
                    on.origin.of(name),
                    &format!("the gate {name}"),
                    |other| other.gates.contains_key(name),
                    catalog.gates.keys(),
                ),
                Some(gate) if gate.unknown_to.iter().any(|other| other == program) => {
                    checker.report(
                        &[on.origin],
                        format!("{program} has no gate {name}"),
                        "set it in the `feature-gates` of the components that have it",
                    );
                }
                Some(_) => {}
            }
        }
    }
}

pub fn locked_gates(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    // An emulated version locks other gates, and no catalog records those.
    let emulates = plan
        .processes
        .values()
        .any(|process| process.has("emulated-version"));
    for (name, on) in all_gates(plan).iter().flat_map(|(_, gates)| gates) {
        if checker
            .cluster
            .catalog
            .gates
            .get(name)
            .is_some_and(|gate| gate.locked && gate.default != Some(on.value))
        {
            let (origins, version) = (
                [on.origin, checker.cluster.version.origin],
                checker.cluster.version.minor,
            );
            let message = format!("the gate {name} is locked to {} in 1.{version}", !on.value);
            if emulates {
                checker.warn(&origins, message, "remove it")
            } else {
                checker.report(&origins, message, "remove it")
            }
        }
    }
}

pub fn gate_dependencies(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let catalog = &checker.cluster.catalog;
    for (_, set) in all_gates(plan)
        .into_iter()
        .filter(|(_, set)| !set.is_empty())
    {
        let origin = |name: &str| set.get(name).map_or(Origin::Default, |on| on.origin);
        for (name, gate) in catalog
            .gates
            .iter()
            .filter(|(name, _)| is_on(name, &set, catalog) == Some(true))
        {
            for needed in gate
                .requires
                .iter()
                .filter(|needed| is_on(needed, &set, catalog) == Some(false))
            {
                if set.contains_key(name) || set.contains_key(needed) {
                    let fix = format!("turn {needed} on, or {name} off");
                    checker.report(
                        &[origin(name), origin(needed)],
                        format!("the gate {name} needs {needed}"),
                        fix,
                    );
                }
            }
        }
    }
}

/// Reports a gate that is off although a program would then refuse its configuration.
pub fn needed_gates(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let need = |set: &BTreeMap<String, Sourced<bool>>, gate: &str, origin: Origin, what: &str| {
        let Some(known) = checker
            .cluster
            .catalog
            .gates
            .get(gate)
            .filter(|known| !known.locked)
        else {
            return;
        };
        // A gate that is on by default, and not yet locked, is in beta.
        let group = if known.default == Some(true) {
            "AllBeta"
        } else {
            "AllAlpha"
        };
        let on = set
            .get(gate)
            .or(set.get(group))
            .copied()
            .unwrap_or(Origin::Default.of(known.default != Some(false)));
        if !on.value {
            checker.report(
                &[on.origin, origin],
                format!("{what} needs the gate {gate}"),
                "turn the gate on",
            );
        }
    };
    let server = gates_of(plan, ApiServer);
    if let Some(config) = plan.document(ApiServer, "authentication-config") {
        need(
            &server,
            "StructuredAuthenticationConfiguration",
            config.origin,
            "the authentication file",
        );
        if let Some(anonymous) = config.get("anonymous") {
            need(
                &server,
                "AnonymousAuthConfigurableEndpoints",
                anonymous.origin,
                "`anonymous = \"health\"`",
            );
        }
    }
    if let Some(allowed) = checker
        .cluster
        .images
        .allowed
        .first()
        .filter(|_| plan.get(ApiServer).is_some())
    {
        need(
            &server,
            "ValidatingAdmissionPolicy",
            allowed.origin,
            "`allowed-registries`",
        );
    }
    if let Some(asks) = plan
        .kubelet_config
        .get("serverTLSBootstrap")
        .filter(|asks| asks.to_json() == true)
    {
        need(
            &gates_of(plan, Kubelet),
            "RotateKubeletServerCertificate",
            asks.origin,
            "serverTLSBootstrap",
        );
    }
    if let Some(config) = &plan.kube_proxy_config
        && let Some(mode) = config
            .get("mode")
            .filter(|mode| mode.to_json() == "nftables")
    {
        need(
            &gates_in(config),
            "NFTablesProxyMode",
            mode.origin,
            "the nftables mode",
        );
    }
}
