//! The rule on sizes of a few bytes. They come from `m`, which is a thousandth, or from a unit that was left out.

use serde_json::Value as Json;

use super::workloads;
use super::{Checker, etcd, kubelet};
use crate::catalog::kinds::is_crd;
use crate::compile::plan::{MachinePlan, Plan, Process, kubelet_table};
use crate::format::yaml::items;
use crate::model::Component::{self, Etcd};
use crate::report::Sourced;
use crate::spec::labels::quantity;

const FIX: &str = "write a unit such as `Mi` or `Gi`: `m` is a thousandth of a byte, and a bare number counts bytes";
const RESOURCES: [&str; 3] = ["memory", "ephemeral-storage", "storage"];

/// runc itself needs more than this to start a container.
const LEAST_MEMORY_LIMIT: f64 = 4.0 * 1024.0 * 1024.0;
const LEAST_SIZE: f64 = 64.0 * 1024.0;

/// Says how small a size is, if it is below `least`. Zero turns a limit off.
fn too_small(what: &str, size: &str, least: f64) -> Option<String> {
    let bytes = quantity(size.trim())
        .ok()
        .filter(|bytes| 0.0 < *bytes && *bytes < least)?;
    Some(format!(
        "{what} is {size}, which is only {} byte(s)",
        bytes.ceil()
    ))
}

fn least_limit(resource: &str) -> f64 {
    if resource == "memory" {
        LEAST_MEMORY_LIMIT
    } else {
        LEAST_SIZE
    }
}

pub fn are_plausible(plan: &Plan<'_>, checker: &Checker<'_>) {
    for machine in &plan.machines {
        for (&component, process) in &machine.processes {
            in_process(component, process, checker);
        }
        in_kubelet(machine, checker);
        for (origin, pod) in workloads::static_pods(machine) {
            for message in in_object("this static pod", &pod) {
                checker.warn(&[origin], message, FIX);
            }
        }
    }
    let set = workloads::bootstrap_set(plan);
    for object in workloads::objects(&set)
        .iter()
        .filter(|object| !is_crd(object.json))
    {
        for message in in_object(&object.name.to_string(), object.json) {
            checker.warn(&[object.origin], message, FIX);
        }
    }
}

fn in_process(component: Component, process: &Process, checker: &Checker<'_>) {
    let program = component.program();
    for resource in RESOURCES {
        if let Some(limit) = process.limits.get(resource)
            && let Some(message) = too_small(
                &format!("{program}'s {resource} limit"),
                limit,
                least_limit(resource),
            )
        {
            checker.report(&[limit.origin], message, FIX);
        }
        if let Some(request) = process.requests.get(resource) {
            warn(&format!("{program}'s {resource} request"), request, checker);
        }
    }
    if let Some(limit) = process
        .env
        .get("GOMEMLIMIT")
        .filter(|limit| !is_go_limit(limit))
    {
        let message =
            format!("{program}'s GOMEMLIMIT is a few bytes, or has a unit with which Go exits");
        checker.report(
            &[limit.origin],
            message,
            "write it as in \"2GiB\" or \"512MiB\"",
        );
    }
    if component == Etcd
        && let Some(quota) = etcd::setting(process, "quota-backend-bytes")
        && let Some(message) = too_small("etcd's quota", &quota, LEAST_MEMORY_LIMIT)
    {
        checker.report(
            &[quota.origin],
            message,
            "write it in bytes: 8589934592 is 8 GiB",
        );
    }
}

fn is_go_limit(text: &str) -> bool {
    let size = text.strip_suffix('B').unwrap_or(text);
    let digits = ["Ki", "Mi", "Gi", "Ti"]
        .iter()
        .find_map(|unit| size.strip_suffix(unit).filter(|_| size != text));
    let is_size = digits.unwrap_or(size).parse::<u64>().is_ok()
        && quantity(size).is_ok_and(|bytes| bytes >= LEAST_MEMORY_LIMIT);
    is_size || ["", "off"].contains(&text)
}

fn warn(what: &str, size: &Sourced<String>, checker: &Checker<'_>) {
    if let Some(message) = too_small(what, size, LEAST_SIZE) {
        checker.warn(&[size.origin], message, FIX);
    }
}

fn in_kubelet(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (flag, field) in [
        ("kube-reserved", "kubeReserved"),
        ("system-reserved", "systemReserved"),
        ("eviction-hard", "evictionHard"),
        ("eviction-soft", "evictionSoft"),
    ] {
        for (name, size) in kubelet_table(plan, flag, field) {
            let counts_bytes = RESOURCES.contains(&name.as_str())
                || (name.ends_with(".available") && name != "pid.available");
            if counts_bytes {
                warn(&format!("{name} in the kubelet's {field}"), &size, checker);
            }
        }
    }
    if let Some(size) = kubelet::setting(plan, "container-log-max-size", "containerLogMaxSize") {
        warn("the kubelet's containerLogMaxSize", &size, checker);
    }
    let limits = ["MemoryMax", "MemoryHigh", "MemoryLimit"];
    for line in plan
        .kubelet_unit
        .iter()
        .filter(|line| limits.contains(&line.name.as_str()))
    {
        // systemd's `K` is Kubernetes' `Ki`.
        if too_small("", &line.value.replace('K', "Ki"), LEAST_MEMORY_LIMIT).is_some() {
            let unit = plan.settings().tree.find("kubelet.unit");
            let origins = Vec::from_iter(unit.map(|unit| unit.origin));
            let message = format!("the kubelet's {} is only a few bytes", line.name);
            checker.report(&origins, message, "write a unit, as in \"512M\"");
        }
    }
}

/// Searches an object at any depth, since custom resources pass `resources` on to their pods.
fn in_object(owner: &str, object: &Json) -> Vec<String> {
    let mut found = Vec::new();
    let mut examine = |sizes: &Json, kind: &str| {
        for resource in RESOURCES {
            let size = match &sizes[resource] {
                Json::String(text) => text.clone(),
                Json::Number(number) => number.to_string(),
                _ => continue,
            };
            let least = if kind == "limit" {
                least_limit(resource)
            } else {
                LEAST_SIZE
            };
            found.extend(too_small(
                &format!("a {resource} {kind} of {owner}"),
                &size,
                least,
            ));
        }
    };
    if object["kind"] == "LimitRange" {
        for limits in items(&object["spec"]["limits"]) {
            examine(&limits["default"], "limit");
            examine(&limits["max"], "limit");
        }
    }
    if object["kind"] == "ResourceQuota" {
        let hard = &object["spec"]["hard"];
        for key in ["memory", "limits.memory", "requests.memory"] {
            examine(&serde_json::json!({ "memory": hard[key] }), "quota");
        }
    }
    let mut pending = vec![object];
    while let Some(json) = pending.pop() {
        examine(&json["resources"]["limits"], "limit");
        examine(&json["resources"]["requests"], "request");
        if let Some(size) = json["emptyDir"].get("sizeLimit") {
            examine(&serde_json::json!({ "storage": size }), "limit");
        }
        let fields = json
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.values());
        pending.extend(
            fields
                .chain(items(json))
                .filter(|inner| inner.is_object() || inner.is_array()),
        );
    }
    found
}
