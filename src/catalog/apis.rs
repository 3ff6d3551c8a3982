//! The APIs that a cluster serves, as Helm names them: `group/version` and `group/version/Kind`.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::kinds::{group_and_kind, is_crd};
use super::tables::rows;

/// Lists each kind that a release serves by default, including the kinds of subresources.
pub fn of_release(minor: u16) -> BTreeSet<String> {
    let read = |row: &'static str| {
        let mut cells = row.split('\t');
        let version = cells.next()?;
        let first: u16 = cells.next()?.parse().ok()?;
        let last: u16 = cells.next()?.parse().unwrap_or(u16::MAX);
        let kinds = cells.next()?.split(' ');
        let apis = kinds.map(move |kind| format!("{version}/{kind}"));
        (first..=last).contains(&minor).then_some(apis)
    };
    let table = include_str!("../../schema/catalog/apis.tsv");
    rows(table).filter_map(read).flatten().collect()
}

/// Lists the APIs that the CRDs and APIServices among these objects add.
pub fn defined_by<'a>(objects: impl IntoIterator<Item = &'a Json>) -> BTreeSet<String> {
    let mut apis = BTreeSet::new();
    for object in objects {
        let spec = &object["spec"];
        let Some(group) = spec["group"].as_str() else {
            continue;
        };
        if is_crd(object)
            && let Some(kind) = spec["names"]["kind"].as_str()
        {
            let versions = spec["versions"].as_array().into_iter().flatten();
            let served = versions.filter(|version| version["served"] == true);
            let names = served.filter_map(|version| version["name"].as_str());
            apis.extend(names.map(|version| format!("{group}/{version}/{kind}")));
        } else if group_and_kind(object) == Some(("apiregistration.k8s.io", "APIService"))
            && let Some(version) = spec["version"].as_str()
        {
            apis.insert(format!("{group}/{version}"));
        }
    }
    apis
}

/// Returns the same APIs, and also the `group/version` of each one that names a kind.
pub fn with_versions<'a>(apis: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for api in apis {
        if let Some((version, kind)) = api.rsplit_once('/')
            && kind.starts_with(|first: char| first.is_ascii_uppercase())
        {
            all.insert(version.to_owned());
        }
        all.insert(api.clone());
    }
    all
}
