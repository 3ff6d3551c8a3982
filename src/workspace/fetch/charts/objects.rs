//! Turns what `helm template` prints into the objects that `helm install` would have created.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value as Json;

use crate::api::{describe, flatten};
use crate::catalog::kinds::{ClusterWide, group_and_kind, is_built_in};
use crate::format::yaml;
use crate::model::layout;
use crate::spec::{Chart, Hooks};
use crate::sys::sha256;
use crate::workspace::listed;

/// When an object is applied. Objects are sorted by this.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// A `pre-install` hook, with its weight.
    Before(i64),
    Plain,
    After(i64),
}

pub fn of(text: &str, chart: &Chart) -> Result<Vec<Json>> {
    let read = yaml::read_as_kubectl(text).map_err(|why| anyhow!("in what helm renders, {why}"))?;
    let all = flatten(&read.objects);
    let cluster_wide = ClusterWide::among(all.iter().copied());
    let mut hooks = Vec::new();
    let mut kept = Vec::new();
    for object in all.into_iter().filter(|object| !is_empty(object)) {
        let events = events(object);
        // Without a release there is no `helm test` and no `helm uninstall`, so these never run.
        let never_runs = |event: &String| {
            event.starts_with("test") || ["pre-delete", "post-delete"].contains(&event.as_str())
        };
        if !events.iter().all(never_runs) {
            hooks.push(format!("{} ({})", describe(object), events.join(",")));
        }
        let Some(phase) = phase(object, &events, chart.hooks) else {
            continue;
        };
        let mut object = object.clone();
        ensure!(
            group_and_kind(&object).is_some() && object["metadata"].is_object(),
            "it renders a document without `apiVersion`, `kind` or `metadata`: correct the chart or its values"
        );
        set_namespace(&mut object, &chart.namespace, &cluster_wide);
        if annotation(&object, "helm.sh/resource-policy") == Some("keep") {
            object["metadata"]["annotations"][layout::PRUNE_MARK] = "false".into();
        }
        if phase != Phase::Plain {
            name_hook(&mut object);
        }
        ensure!(
            object["metadata"]["name"].is_string(),
            "it renders a {} without a name, which cannot be applied: correct the chart or its values",
            object["kind"]
        );
        kept.push((phase, object));
    }
    ensure!(
        hooks.is_empty() || chart.hooks != Hooks::Refuse,
        "it has hooks, for which only helm can wait: {}. Turn them off in its values, or set `hooks = \"apply\"` to \
         apply the install hooks as plain objects, or `hooks = \"skip\"` to leave all out",
        listed(&hooks)
    );
    kept.sort_by_key(|(phase, _)| *phase);
    Ok(kept.into_iter().map(|(_, object)| object).collect())
}

/// Returns an object's API version, if it is an alpha or beta of a built-in group and not among `served`.
pub fn unserved_version<'a>(object: &'a Json, served: &BTreeSet<String>) -> Option<&'a str> {
    let api_version = object["apiVersion"].as_str()?;
    let (group, version) = api_version.split_once('/')?;
    let is_unserved = (is_built_in(group) || group == "extensions")
        && (version.contains("alpha") || version.contains("beta"))
        && !served.contains(api_version);
    is_unserved.then_some(api_version)
}

/// A template that is turned off can leave `{}`, or a list without items.
fn is_empty(object: &Json) -> bool {
    let is_list = object["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    object.as_object().is_some_and(|fields| fields.is_empty())
        || (is_list && object["metadata"]["name"].is_null())
}

fn annotation<'a>(object: &'a Json, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name]
        .as_str()
        .map(str::trim)
}

/// Lists the events at which a hook runs. An object that is no hook has none.
fn events(object: &Json) -> Vec<String> {
    let list = annotation(object, "helm.sh/hook").into_iter();
    let events = list.flat_map(|list| list.split(','));
    events.map(|event| event.trim().to_lowercase()).collect()
}

/// Returns `None` for a hook that is left out.
fn phase(object: &Json, events: &[String], hooks: Hooks) -> Option<Phase> {
    let runs_at =
        |event: &str| hooks == Hooks::Apply && events.iter().any(|listed| listed == event);
    // Helm takes a weight that is no number as 0.
    let weight = annotation(object, "helm.sh/hook-weight").and_then(|text| text.parse().ok());
    if events.is_empty() {
        Some(Phase::Plain)
    } else if runs_at("pre-install") {
        Some(Phase::Before(weight.unwrap_or(0)))
    } else if runs_at("post-install") {
        Some(Phase::After(weight.unwrap_or(0)))
    } else {
        None
    }
}

/// Gives an object the chart's namespace if it needs one. An unknown kind gets it too, since the API server drops it
/// from a cluster-wide object.
fn set_namespace(object: &mut Json, namespace: &str, cluster_wide: &ClusterWide) {
    let is_cluster_wide = cluster_wide.has(object);
    let Some(metadata) = object["metadata"].as_object_mut() else {
        return;
    };
    let given = metadata.get("namespace");
    if is_cluster_wide {
        metadata.remove("namespace");
    } else if given.is_none_or(|given| given.is_null() || *given == "") {
        metadata.insert("namespace".into(), namespace.into());
    }
}

/// A Job or a Pod cannot be changed. With its content in its name, it runs again when that changes.
fn name_hook(object: &mut Json) {
    /// A Job's name becomes a label, of at most 63 characters.
    const LONGEST_STEM: usize = 54;
    let runs = matches!(group_and_kind(object), Some(("batch", "Job") | ("", "Pod")));
    let metadata = &object["metadata"];
    let stem = match (metadata["name"].as_str(), metadata["generateName"].as_str()) {
        (Some(name), _) if runs => name,
        (None, Some(prefix)) => prefix,
        _ => return,
    };
    let stem: String = stem.chars().take(LONGEST_STEM).collect();
    let hash = sha256(object.to_string());
    let name = format!("{}-{}", stem.trim_end_matches(['-', '.']), &hash[..8]);
    object["metadata"]["name"] = name.into();
}

/// Fails if two renderings differ. The error names objects and fields, and no value.
pub fn ensure_same(first: &[Json], second: &[Json]) -> Result<()> {
    if first == second {
        return Ok(());
    }
    let mut places = Vec::new();
    for (one, other) in first.iter().zip(second).filter(|(one, other)| one != other) {
        places.push(format!(
            "{} at {}",
            describe(one),
            path_to_difference(one, other).join(".")
        ));
    }
    if first.len() != second.len() {
        places.push("the number of objects".into());
    }
    bail!(
        "it renders differently each time, so no build could be repeated: {}. It makes up a password, a certificate or \
         a time. Give that in its values, name a Secret from [bootstrap.manifests] or `appliance.secrets`, or turn the feature off",
        listed(&places)
    )
}

fn path_to_difference(one: &Json, other: &Json) -> Vec<String> {
    let differing = match one {
        Json::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), field, &other[name]))
            .find(|(_, one, other)| one != other),
        Json::Array(items) => (0..items.len())
            .map(|index| (index.to_string(), &items[index], &other[index]))
            .find(|(_, one, other)| one != other),
        _ => None,
    };
    match differing {
        Some((step, one, other)) => [vec![step], path_to_difference(one, other)].concat(),
        None => Vec::new(),
    }
}
