//! Rules on the kubelet's, kube-proxy's and containerd's configuration. All three only log a field that they
//! do not know, and go on without it.

use std::collections::BTreeMap;

use super::Judge;
use super::values::duration;
use crate::catalog::{Catalog, FieldType};
use crate::component::Component::Kubelet;
use crate::load::{Data, Value};
use crate::plan::{MachinePlan, Plan, is_containerd_2_only};
use crate::resolve::labels;

type Fields = fn(&Catalog) -> &BTreeMap<String, FieldType>;

pub fn known(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    walk(&plan.kubelet_config, "", ("the kubelet", |catalog| &catalog.kubelet_fields), judge);
    if let Some(config) = &plan.kube_proxy_config {
        walk(config, "", ("kube-proxy", |catalog| &catalog.kube_proxy_fields), judge);
    }
}

fn is_parent(fields: &BTreeMap<String, FieldType>, path: &str) -> bool {
    let prefix = format!("{path}.");
    fields.range(prefix.clone()..).next().is_some_and(|(field, _)| field.starts_with(&prefix))
}

fn walk(table: &Value, prefix: &str, program: (&str, Fields), judge: &Judge<'_>) {
    let (owner, fields_of) = program;
    let fields = fields_of(&judge.cluster.catalog);
    for (name, value) in table.entries() {
        let path = format!("{prefix}{name}");
        let wrong = |wanted: &str| {
            judge.found(&[value.origin], format!("{owner}'s field {path} must be {wanted}"), format!("write {wanted}"))
        };
        match (fields.get(&path), &value.data) {
            (_, Data::Rejected) => {}
            _ if name.contains('.') => {
                judge.found(&[value.key], format!("{owner} has no field {name:?}"), "leave out the quotes")
            }
            (Some(kind), _) => mismatch(*kind, &path, value).map_or((), wrong),
            (None, Data::Table(_)) if is_parent(fields, &path) => walk(value, &format!("{path}."), program, judge),
            (None, _) if is_parent(fields, &path) => wrong("a table"),
            (None, _) => {
                let has =
                    |catalog: &Catalog| fields_of(catalog).contains_key(&path) || is_parent(fields_of(catalog), &path);
                let siblings =
                    fields.keys().filter_map(|field| field.strip_prefix(prefix)?.split('.').next().map(str::to_owned));
                judge.unknown(
                    value.key.of(name),
                    &format!("{owner}'s field {path}"),
                    has,
                    siblings.collect::<Vec<_>>().iter(),
                );
            }
        }
    }
}

/// What the field wants, if the value is not that.
fn mismatch(kind: FieldType, path: &str, value: &Value) -> Option<&'static str> {
    let all = |fits: fn(&Data) -> bool| {
        matches!(value.data, Data::Table(_)) && value.entries().all(|(_, entry)| fits(&entry.data))
    };
    let (fits, wanted) = match (kind, &value.data) {
        (FieldType::Any, _) => return None,
        (FieldType::Bool, data) => (matches!(data, Data::Bool(_)), "true or false"),
        (FieldType::Int, data) => (matches!(data, Data::Integer(_)), "a whole number"),
        (FieldType::Float, data) => (matches!(data, Data::Integer(_) | Data::Float(_)), "a number"),
        (FieldType::String, data) => (matches!(data, Data::Text(_)), "a text in quotes"),
        (FieldType::Duration, data) => {
            (matches!(data, Data::Text(text) if duration(text).is_some()), "a duration such as \"90s\"")
        }
        (FieldType::List, data) => (matches!(data, Data::List(_)), "a list"),
        (FieldType::Map, _) if path == "featureGates" => {
            (all(|data| matches!(data, Data::Bool(_))), "a table of true and false")
        }
        (FieldType::Map, _) => {
            (all(|data| matches!(data, Data::Text(_) | Data::List(_))), "a table of texts in quotes")
        }
    };
    (!fits).then_some(wanted)
}

pub fn kubelet_values(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let config = &plan.kubelet_config;
    let nested = ["authorization.mode", "logging.format", "memorySwap.swapBehavior"]
        .map(|path| Some((path, config.find(path)?)));
    for (path, value) in
        config.entries().chain(nested.into_iter().flatten()).filter(|(_, value)| value.origin.span().is_some())
    {
        if let Some(text) = value.text().filter(|text| !text.is_empty()) {
            judge.within_limits(Kubelet, path, &format!("the kubelet's {path}"), value.origin.of(&text));
        }
    }
    let [high, low] =
        [("imageGCHighThresholdPercent", 85), ("imageGCLowThresholdPercent", 80)].map(|(field, default)| {
            config
                .get(field)
                .map(|value| value.origin.of(value.to_json().as_i64().unwrap_or(default)))
                .unwrap_or(crate::report::Origin::Default.of(default))
        });
    if *low >= *high {
        let message = format!("imageGCLowThresholdPercent ({low}) must be below imageGCHighThresholdPercent ({high})");
        judge.found(&[high.origin, low.origin], message, "set both");
    }
    for (resource, amount) in
        ["kubeReserved", "systemReserved"].into_iter().filter_map(|field| config.get(field)).flat_map(Value::entries)
    {
        if let Err(why) = labels::quantity(&amount.text().unwrap_or_default()) {
            judge.found(&[amount.origin], why.problem, why.fix);
        } else if !["cpu", "memory", "ephemeral-storage", "pid"].contains(&resource) {
            judge.found(
                &[amount.key],
                format!("the kubelet cannot reserve {resource}"),
                "use cpu, memory, ephemeral-storage or pid",
            );
        }
    }
    for (signal, _) in config.get("evictionSoft").into_iter().flat_map(Value::entries) {
        if let (Some(soft), None) =
            (config.get("evictionSoft"), config.get("evictionSoftGracePeriod").and_then(|periods| periods.get(signal)))
        {
            judge.found(
                &[soft.key],
                format!("the soft eviction of {signal} has no grace period"),
                "add it to evictionSoftGracePeriod",
            );
        }
    }
    for label in plan.get(Kubelet).into_iter().flat_map(|kubelet| kubelet.items("node-labels")) {
        let (key, value) = label.split_once('=').unwrap_or((&label, ""));
        if let Err(why) = labels::check_key(key).and(labels::check_value(value)) {
            judge.found(&[label.origin], why.problem, why.fix);
        } else if !labels::kubelet_may_set(key) {
            judge.found(
                &[label.origin],
                format!("the kubelet exits if it is given the label {key}"),
                "put it in the node's `labels`",
            );
        }
    }
    let taints = plan.get(Kubelet).into_iter().flat_map(|kubelet| kubelet.items("register-with-taints"));
    for (origin, why) in taints.filter_map(|taint| Some((taint.origin, taint.parse::<labels::Taint>().err()?))) {
        judge.found(&[origin], why.problem, why.fix);
    }
}

pub fn containerd(plan: &Plan<'_>, judge: &Judge<'_>) {
    for config in plan.bases.iter().filter_map(|base| judge.cluster.settings_of(base.platform.role).containerd.as_ref())
    {
        for (name, plugin) in config.get("plugins").into_iter().flat_map(Value::entries) {
            if name.split('.').count() < 4 {
                judge.found(
                    &[plugin.key],
                    format!("containerd has no plugin {name:?}"),
                    "write its full name in quotes, as in \"io.containerd.grpc.v1.cri\"",
                );
            } else if name.starts_with("io.containerd.cri.v1.") && !is_containerd_2_only(config) {
                judge.found(
                    &[plugin.key],
                    format!("{name} belongs to containerd 2's format"),
                    "set `version = 3` in [containerd.config]",
                );
            } else if let Some(mirrors) = plugin.find("registry.mirrors") {
                judge.found(&[mirrors.key], "containerd refuses `mirrors` beside its hosts folder", "use [registries]");
            }
        }
    }
}
