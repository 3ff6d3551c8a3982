//! The rule on the user's static pods. The kubelet passes over one that is invalid, and only its log says so.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::Checker;
use crate::compile::plan::{Content, MachinePlan};
use crate::format::yaml::{self, items};
use crate::model::{below, is_dns_label, is_dns_name, layout};
use crate::report::Invalid;
use crate::spec::labels::quantity;

struct Type {
    fits: fn(&Json) -> bool,
    name: &'static str,
    fix: &'static str,
    /// The paths of the fields that have this type, in the pod and in each container. `*` stands for every item or
    /// entry.
    in_pod: &'static [&'static str],
    in_container: &'static [&'static str],
}

const TYPES: [Type; 4] = [
    Type {
        fits: Json::is_string,
        name: "a text",
        fix: "put it in quotes",
        in_pod: &[
            "metadata.labels.*",
            "metadata.annotations.*",
            "spec.nodeSelector.*",
            "spec.tolerations.*.value",
        ],
        in_container: &[
            "env.*.name",
            "env.*.value",
            "command.*",
            "args.*",
            "livenessProbe.exec.command.*",
            "readinessProbe.exec.command.*",
            "startupProbe.exec.command.*",
        ],
    },
    Type {
        fits: Json::is_i64,
        name: "a whole number",
        fix: "write it without quotes",
        in_pod: &[
            "spec.priority",
            "spec.terminationGracePeriodSeconds",
            "spec.securityContext.runAsUser",
            "spec.securityContext.runAsGroup",
            "spec.securityContext.fsGroup",
        ],
        in_container: &[
            "ports.*.containerPort",
            "ports.*.hostPort",
            "securityContext.runAsUser",
            "securityContext.runAsGroup",
        ],
    },
    Type {
        fits: Json::is_boolean,
        name: "true or false",
        fix: "write it without quotes",
        in_pod: &["spec.hostNetwork", "spec.hostPID", "spec.hostIPC"],
        in_container: &[
            "securityContext.privileged",
            "securityContext.readOnlyRootFilesystem",
            "volumeMounts.*.readOnly",
        ],
    },
    Type {
        fits: Json::is_array,
        name: "a list",
        fix: "put it in square brackets",
        in_pod: &[
            "spec.containers",
            "spec.initContainers",
            "spec.volumes",
            "spec.tolerations",
        ],
        in_container: &[
            "env",
            "command",
            "args",
            "ports",
            "volumeMounts",
            "securityContext.capabilities.add",
            "securityContext.capabilities.drop",
        ],
    },
];

/// The fields that take one of a few values, each with those values.
const CHOICES: [(&str, &[&str]); 5] = [
    ("spec.restartPolicy", &["Always", "OnFailure", "Never"]),
    (
        "spec.dnsPolicy",
        &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"],
    ),
    (
        "spec.containers.*.imagePullPolicy",
        &["Always", "IfNotPresent", "Never"],
    ),
    (
        "spec.containers.*.ports.*.protocol",
        &["TCP", "UDP", "SCTP"],
    ),
    (
        "spec.volumes.*.hostPath.type",
        &[
            "Directory",
            "DirectoryOrCreate",
            "File",
            "FileOrCreate",
            "Socket",
            "CharDevice",
            "BlockDevice",
        ],
    ),
];

pub fn valid(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (path, file) in &plan.files {
        let is_read = below(path, layout::MANIFESTS).is_some_and(|name| !name.starts_with("/."));
        if !is_read || file.origin.span().is_none() {
            continue;
        }
        let documents = match &file.content {
            Content::Objects(objects, _) => Some(objects.clone()),
            other => other.user_text().and_then(|text| yaml::read(&text).ok()),
        };
        let Some(pod) = documents.as_ref().and_then(|documents| documents.first()) else {
            continue;
        };
        if pod["kind"] != "Pod" || pod["apiVersion"] != "v1" {
            let message = format!("the kubelet would pass over {path}, which is not a Pod");
            let fix =
                "give it `apiVersion: v1` and `kind: Pod`, or move it to [bootstrap.manifests]";
            checker.warn(&[file.origin], message, fix);
            continue;
        }
        for fault in faults(pod) {
            let message = format!("the kubelet would not run {path}: {}", fault.problem);
            checker.report(&[file.origin], message, fault.fix);
        }
    }
}

/// Lists a pod's faults. They name fields and never quote a value, which may be a secret.
fn faults(pod: &Json) -> Vec<Invalid> {
    let mut faults = wrong_types(pod);
    faults.extend(wrong_choices(pod));
    if !pod["metadata"]["name"].as_str().is_some_and(is_dns_name) {
        faults.push(Invalid::new(
            "its name is not valid",
            "use lower-case letters, digits, `-` and `.`",
        ));
    }
    let spec = &pod["spec"];
    let containers = items(&spec["containers"])
        .iter()
        .chain(items(&spec["initContainers"]));
    faults.extend(wrong_names("container", containers.clone()));
    faults.extend(wrong_names("volume", items(&spec["volumes"]).iter()));
    for container in containers {
        faults.extend(container_faults(container, spec));
    }
    faults
}

/// The values that are set at a dotted path.
fn values<'a>(json: &'a Json, path: &str) -> Vec<&'a Json> {
    let mut found = vec![json];
    for step in path.split('.') {
        let inner = |json: &'a Json| match (step, json) {
            ("*", Json::Array(items)) => items.iter().collect(),
            ("*", Json::Object(entries)) => entries.values().collect(),
            _ => vec![&json[step]],
        };
        found = found.into_iter().flat_map(inner).collect();
    }
    found.retain(|value| !value.is_null());
    found
}

fn wrong_types(pod: &Json) -> Vec<Invalid> {
    let mut faults = Vec::new();
    for wanted in &TYPES {
        let mut paths: Vec<String> = wanted
            .in_pod
            .iter()
            .map(|path| (*path).to_owned())
            .collect();
        for list in ["containers", "initContainers"] {
            paths.extend(
                wanted
                    .in_container
                    .iter()
                    .map(|path| format!("spec.{list}.*.{path}")),
            );
        }
        for path in paths {
            if !values(pod, &path).into_iter().all(wanted.fits) {
                faults.push(Invalid::new(
                    format!("{path} must be {}", wanted.name),
                    wanted.fix,
                ));
            }
        }
    }
    faults
}

fn wrong_choices(pod: &Json) -> Vec<Invalid> {
    let mut faults = Vec::new();
    for (path, choices) in CHOICES {
        let fits = |value: &Json| value == "" || choices.iter().any(|choice| value == choice);
        if !values(pod, path).into_iter().all(fits) {
            faults.push(Invalid::new(
                format!("{path} has an unknown value"),
                format!("use {}", choices.join(", ")),
            ));
        }
    }
    faults
}

fn wrong_names<'a>(what: &str, named: impl Iterator<Item = &'a Json>) -> Option<Invalid> {
    let mut seen = BTreeSet::new();
    for each in named {
        let Some(name) = each["name"].as_str().filter(|name| is_dns_label(name)) else {
            return Some(Invalid::new(
                format!("a {what} has no valid name"),
                "use lower-case letters, digits and `-`",
            ));
        };
        if !seen.insert(name) {
            return Some(Invalid::new(
                format!("two {what}s are named {name}"),
                "rename one",
            ));
        }
    }
    None
}

fn container_faults(container: &Json, spec: &Json) -> Vec<Invalid> {
    let mut faults = Vec::new();
    if container["image"].as_str().is_none_or(str::is_empty) {
        faults.push(Invalid::new("a container has no image", "give it one"));
    }
    let volumes = values(spec, "volumes.*.name");
    let mut paths = BTreeSet::new();
    for mount in items(&container["volumeMounts"]) {
        if !volumes.contains(&&mount["name"]) {
            faults.push(Invalid::new(
                format!("it mounts {}, and has no such volume", mount["name"]),
                "add it to `spec.volumes`",
            ));
        }
        if !mount["mountPath"]
            .as_str()
            .is_some_and(|path| paths.insert(path))
        {
            faults.push(Invalid::new(
                "a mount has no path of its own",
                "give each a different `mountPath`",
            ));
        }
    }
    for port in items(&container["ports"]) {
        let on_host = port["hostPort"].as_i64().filter(|port| *port != 0);
        if spec["hostNetwork"] == true
            && on_host.is_some_and(|on_host| port["containerPort"] != on_host)
        {
            faults.push(Invalid::new(
                "a hostPort differs from its containerPort",
                "make them equal, as `hostNetwork` requires",
            ));
        }
    }
    let resources = &container["resources"];
    let amount = |json: &Json| match json {
        Json::String(text) => quantity(text).ok(),
        other => other.as_f64(),
    };
    if values(resources, "*.*")
        .into_iter()
        .any(|value| value.is_string() && amount(value).is_none())
    {
        faults.push(Invalid::new(
            "a request or limit is not a quantity",
            "write it as in \"100m\" or \"64Mi\"",
        ));
    }
    for (name, limit) in resources["limits"].as_object().into_iter().flatten() {
        if amount(limit).is_some() && amount(&resources["requests"][name]) > amount(limit) {
            faults.push(Invalid::new(
                format!("it requests more {name} than its limit"),
                "raise the limit",
            ));
        }
    }
    faults
}
