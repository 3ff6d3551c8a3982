//! The rule on settings of one program that exclude each other.

use std::collections::BTreeSet;

use super::Checker;
use crate::compile::plan::go_syntax::duration;
use crate::compile::plan::{MachinePlan, Process};
use crate::model::Component;
use crate::model::Component::{ApiServer, Etcd};
use crate::spec::labels::quantity;
use crate::spec::parse_ports;

/// Each row has a flag, a prefix of the flags that it excludes, and the fix.
const CONFLICTS: &[(&str, &str, &str)] = &[
    (
        "authentication-config",
        "oidc-",
        "move the provider into `api-server.jwt`",
    ),
    (
        "authorization-config",
        "authorization-mode",
        "add `authorization-mode` to `remove-args`",
    ),
    (
        "authorization-config",
        "authorization-webhook-",
        "describe the webhook in that file",
    ),
    (
        "admission-control",
        "enable-admission-plugins",
        "use [api-server.admission.plugins]",
    ),
    (
        "service-account-signing-endpoint",
        "service-account-signing-key-file",
        "add the key's flag to `remove-args`",
    ),
    (
        "service-account-signing-endpoint",
        "service-account-key-file",
        "add the key's flag to `remove-args`",
    ),
    (
        "node-cidr-mask-size",
        "node-cidr-mask-size-",
        "use `node-mask-ipv4` and `node-mask-ipv6` in [network]",
    ),
];

pub fn within_a_program(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (&component, process) in &plan.processes {
        exclusive_flags(plan, component, process, checker);
        admission_plugins(process, checker);
        repeated_mode(process, checker);
        service_node_port(process, checker);
        leader_election(process, checker);
        requests_within_limits(component, process, checker);
    }
    if let Some(etcd) = plan.get(Etcd) {
        etcd_timing(etcd, checker);
        etcd_variables(etcd, checker);
    }
}

fn exclusive_flags(
    plan: &MachinePlan<'_>,
    component: Component,
    process: &Process,
    checker: &Checker<'_>,
) {
    let clash = |one: &str, other: &str, fix: &str| {
        let program = component.program();
        let message = format!("{program} refuses --{other} together with --{one}");
        checker.report(&[process.blame(other), process.blame(one)], message, fix);
    };
    for (flag, prefix, fix) in CONFLICTS.iter().filter(|(flag, ..)| process.has(flag)) {
        for other in process.flags.keys() {
            if other.starts_with(prefix) {
                clash(flag, other, fix);
            }
        }
    }
    if component == ApiServer && process.has("anonymous-auth") {
        let config = plan.document(ApiServer, "authentication-config");
        if config.is_some_and(|config| config.get("anonymous").is_some()) {
            let fix = "remove it, and use `api-server.anonymous`";
            clash("authentication-config", "anonymous-auth", fix);
        }
    }
    if component == Etcd && process.has("cipher-suites") {
        let minimum = process.value("tls-min-version");
        if minimum.is_some_and(|version| *version == "TLS1.3") {
            let fix = "use `profile = \"modern\"` in [tls]";
            clash("tls-min-version", "cipher-suites", fix);
        }
    }
}

fn admission_plugins(process: &Process, checker: &Checker<'_>) {
    for enabled in process.items("enable-admission-plugins") {
        let mut all_disabled = process.items("disable-admission-plugins");
        if let Some(disabled) = all_disabled.find(|disabled| disabled.value == enabled.value) {
            let message = format!("the plugin {enabled} is both enabled and disabled");
            let fix = "use [api-server.admission.plugins], which keeps both lists";
            checker.report(&[disabled.origin, enabled.origin], message, fix);
        }
    }
}

fn repeated_mode(process: &Process, checker: &Checker<'_>) {
    let mut seen = BTreeSet::new();
    for mode in process.items("authorization-mode") {
        if !seen.insert(mode.value) {
            let message = format!("the authorization mode {mode} is listed twice");
            checker.report(&[mode.origin], message, "list it once");
            return;
        }
    }
}

fn service_node_port(process: &Process, checker: &Checker<'_>) {
    const FLAG: &str = "kubernetes-service-node-port";
    let Ok(port @ 1..) = u16::try_from(number(process, FLAG, 0)) else {
        return;
    };
    let given = process
        .value("service-node-port-range")
        .and_then(|range| parse_ports(&range).ok());
    if !given.unwrap_or(30000..=32767).contains(&port) {
        checker.report(
            &[process.blame(FLAG)],
            "this port is not among the node ports",
            "choose one in `network.node-ports`",
        );
    }
}

fn leader_election(process: &Process, checker: &Checker<'_>) {
    const LEASE: &str = "leader-elect-lease-duration";
    const RENEW: &str = "leader-elect-renew-deadline";
    const RETRY: &str = "leader-elect-retry-period";
    let seconds = |flag: &str| process.value(flag).and_then(|value| duration(&value));
    let lease = seconds(LEASE).unwrap_or(15.0);
    let renew = seconds(RENEW).unwrap_or(10.0);
    let retry = seconds(RETRY).unwrap_or(2.0);
    if lease <= renew || renew <= 1.2 * retry {
        checker.report(
            &[LEASE, RENEW, RETRY].map(|flag| process.blame(flag)),
            "a lease must outlast its renew deadline, and that 1.2 retry periods",
            "set all three; the defaults are 15s, 10s and 2s",
        );
    }
}

fn requests_within_limits(component: Component, process: &Process, checker: &Checker<'_>) {
    for (resource, limit) in &process.limits {
        let Some(request) = process.requests.get(resource) else {
            continue;
        };
        if quantity(request).ok() > quantity(limit).ok() {
            let program = component.program();
            let message =
                format!("{program} requests {request} of {resource}, above its limit of {limit}");
            let fix = "raise the limit, or lower `resources.requests`";
            checker.report(&[limit.origin, request.origin], message, fix);
        }
    }
}

fn etcd_timing(etcd: &Process, checker: &Checker<'_>) {
    let heartbeat = number(etcd, "heartbeat-interval", 100);
    let election = number(etcd, "election-timeout", 1000);
    if election / 5 < heartbeat {
        checker.report(
            &["heartbeat-interval", "election-timeout"].map(|flag| etcd.blame(flag)),
            "etcd's election timeout must span five heartbeats",
            "set both; the defaults are 1000 and 100",
        );
    }
}

fn etcd_variables(etcd: &Process, checker: &Checker<'_>) {
    for (name, value) in etcd.env.iter() {
        let Some(setting) = name.strip_prefix("ETCD_") else {
            continue;
        };
        let flag = setting.to_lowercase().replace('_', "-");
        if etcd.has(&flag) {
            let message = format!("etcd refuses {name} together with --{flag}");
            checker.report(&[value.origin], message, "set the flag in [etcd.args]");
        }
    }
}

fn number(process: &Process, flag: &str, default: u64) -> u64 {
    process
        .value(flag)
        .and_then(|value| value.parse().ok())
        .unwrap_or(default)
}
