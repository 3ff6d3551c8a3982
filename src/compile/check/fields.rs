//! Rules on the fields of the kubelet's and kube-proxy's configuration. Both only log a field that they do not
//! know, and go on without it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::Checker;
use crate::catalog::{Catalog, FieldType};
use crate::compile::plan::MachinePlan;
use crate::compile::plan::go_syntax::duration;
use crate::spec::{Data, Value};

type Fields = fn(&Catalog) -> &BTreeMap<String, FieldType>;

pub fn known(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    walk(
        &plan.kubelet_config,
        "",
        ("the kubelet", |catalog| &catalog.kubelet_fields),
        checker,
    );
    if let Some(config) = &plan.kube_proxy_config {
        walk(
            config,
            "",
            ("kube-proxy", |catalog| &catalog.kube_proxy_fields),
            checker,
        );
    }
}

fn is_parent(fields: &BTreeMap<String, FieldType>, path: &str) -> bool {
    let prefix = format!("{path}.");
    fields
        .range(prefix.clone()..)
        .next()
        .is_some_and(|(field, _)| field.starts_with(&prefix))
}

fn walk(table: &Value, prefix: &str, program: (&str, Fields), checker: &Checker<'_>) {
    let (owner, fields_of) = program;
    let fields = fields_of(&checker.cluster.catalog);
    for (name, value) in table.entries() {
        let path = format!("{prefix}{name}");
        let wrong = |wanted: &str| {
            checker.report(
                &[value.origin],
                format!("{owner}'s field {path} must be {wanted}"),
                format!("write {wanted}"),
            )
        };
        match (fields.get(&path), &value.data) {
            (_, Data::Rejected) => {}
            _ if name.contains('.') => checker.report(
                &[value.key],
                format!("{owner} has no field {name:?}"),
                "leave out the quotes",
            ),
            (Some(kind), _) => mismatch(*kind, &path, value).map_or((), wrong),
            (None, Data::Table(_)) if is_parent(fields, &path) => {
                walk(value, &format!("{path}."), program, checker)
            }
            (None, _) if is_parent(fields, &path) => wrong("a table"),
            (None, _) => {
                let has = |catalog: &Catalog| {
                    fields_of(catalog).contains_key(&path) || is_parent(fields_of(catalog), &path)
                };
                let siblings = fields.keys().filter_map(|field| {
                    field
                        .strip_prefix(prefix)?
                        .split('.')
                        .next()
                        .map(str::to_owned)
                });
                checker.unknown(
                    value.key.of(name),
                    &format!("{owner}'s field {path}"),
                    has,
                    siblings.collect::<Vec<_>>().iter(),
                );
            }
        }
    }
}

/// Describes the type that the field needs, if the value has another.
fn mismatch(kind: FieldType, path: &str, value: &Value) -> Option<&'static str> {
    let all = |fits: fn(&Data) -> bool| {
        matches!(value.data, Data::Table(_)) && value.entries().all(|(_, entry)| fits(&entry.data))
    };
    let (fits, wanted) = match (kind, &value.data) {
        (FieldType::Any, _) => return None,
        (FieldType::Bool, data) => (matches!(data, Data::Bool(_)), "true or false"),
        (FieldType::Int, data) => (matches!(data, Data::Integer(_)), "a whole number"),
        (FieldType::Float, data) => (
            matches!(data, Data::Integer(_) | Data::Float(..)),
            "a number",
        ),
        (FieldType::String, data) => (matches!(data, Data::Text(_)), "a text in quotes"),
        (FieldType::Duration, data) => (
            matches!(data, Data::Text(text) if duration(text).is_some()),
            "a duration such as \"90s\"",
        ),
        (FieldType::List, data) => (matches!(data, Data::List(_)), "a list"),
        (FieldType::Map, _) if path == "featureGates" => (
            all(|data| matches!(data, Data::Bool(_))),
            "a table of true and false",
        ),
        (FieldType::Map, _) => (
            all(|data| matches!(data, Data::Text(_) | Data::List(_))),
            "a table of texts in quotes",
        ),
    };
    (!fits).then_some(wanted)
}

pub fn kube_proxy_values(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    type Fits = fn(&str) -> bool;
    let is_socket: Fits =
        |text| text.parse::<SocketAddr>().is_ok() || text.parse::<IpAddr>().is_ok();
    let forms: [(&str, Fits, &str); 6] = [
        (
            "mode",
            |mode| ["iptables", "ipvs", "nftables"].contains(&mode),
            "iptables, ipvs or nftables",
        ),
        (
            "bindAddress",
            |text| text.parse::<IpAddr>().is_ok(),
            "an IP address",
        ),
        (
            "healthzBindAddress",
            is_socket,
            "an address, with or without a port",
        ),
        (
            "metricsBindAddress",
            is_socket,
            "an address, with or without a port",
        ),
        (
            "clusterCIDR",
            |text| {
                text.split(',')
                    .all(|range| range.parse::<ipnet::IpNet>().is_ok())
            },
            "ranges such as 10.244.0.0/16",
        ),
        (
            "nodePortAddresses",
            |text| text == "primary" || text.parse::<ipnet::IpNet>().is_ok(),
            "ranges such as 10.0.0.0/24",
        ),
    ];
    for (field, fits, wanted) in forms {
        let Some(value) = plan
            .kube_proxy_config
            .as_ref()
            .and_then(|config| config.get(field))
        else {
            continue;
        };
        for item in value.items().iter().chain([value]) {
            if let Some(text) = item.text().filter(|text| !text.is_empty() && !fits(text)) {
                checker.report(
                    &[item.origin],
                    format!("kube-proxy's {field} cannot be {text:?}"),
                    format!("give it {wanted}"),
                );
            }
        }
    }
}
