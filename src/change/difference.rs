//! What differs between two archives of one output, in an operator's words and without a secret.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::hazard::{dangers, dangers_among_peers};
use crate::bundle::Bundle;
use crate::format::yaml::{self, items, texts};
use crate::model::{below, layout};
use crate::report::hide_passwords;

#[derive(Default)]
pub struct Difference {
    pub changes: Vec<String>,
    pub dangers: Vec<String>,
    /// Of the files that were added, removed or changed.
    pub paths: BTreeSet<String>,
}

/// Everything that is safe to show of an archive, each fact under a name such as `etcd --data-dir`.
type Facts = BTreeMap<String, BTreeSet<String>>;

impl Difference {
    pub fn between(old: &Bundle, new: &Bundle, has_several_servers: bool) -> Self {
        let (before, after) = (facts(old), facts(new));
        let mut changes = Vec::new();
        let none = BTreeSet::new();
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let (before, after) = (
                before.get(name).unwrap_or(&none),
                after.get(name).unwrap_or(&none),
            );
            let (gone, come): (Vec<_>, Vec<_>) = (
                before.difference(after).collect(),
                after.difference(before).collect(),
            );
            let signed = gone
                .iter()
                .map(|value| format!("-{value}"))
                .chain(come.iter().map(|value| format!("+{value}")));
            match (&gone[..], &come[..]) {
                ([], []) => {}
                ([gone], [come]) => changes.push(format!("{name}: {gone} -> {come}")),
                _ => changes.push(format!("{name}: {}", signed.collect::<Vec<_>>().join(" "))),
            }
        }
        let files = |bundle: &Bundle| -> BTreeMap<_, _> {
            bundle
                .manifest
                .files
                .iter()
                .map(|file| (file.path.clone(), file.clone()))
                .collect()
        };
        let (had, has) = (files(old), files(new));
        let paths: BTreeSet<String> = had
            .keys()
            .chain(has.keys())
            .filter(|path| had.get(*path) != has.get(*path))
            .cloned()
            .collect();
        changes.extend(paths.iter().map(|path| {
            let how = if !had.contains_key(path) {
                "added"
            } else if has.contains_key(path) {
                "changed"
            } else {
                "removed"
            };
            format!("{how} /{path}")
        }));
        let mut dangers = [
            dangers(&old.manifest, &new.manifest),
            cluster_dangers(old, new),
        ]
        .concat();
        if has_several_servers {
            dangers.extend(dangers_among_peers(&old.manifest, &new.manifest));
        }
        Self {
            changes: changes.iter().map(|line| hide_passwords(line)).collect(),
            dangers,
            paths,
        }
    }
}

fn document(bundle: &Bundle, path: &str) -> Json {
    let text = bundle
        .files
        .get(path.trim_start_matches('/'))
        .and_then(|bytes| str::from_utf8(bytes).ok());
    text.and_then(|text| yaml::read(text).ok()?.into_iter().next())
        .unwrap_or_default()
}

fn flags(container: &Json) -> impl Iterator<Item = (&str, &str)> {
    texts(&container["command"])
        .chain(texts(&container["args"]))
        .filter_map(|word| word.strip_prefix("--")?.split_once('='))
}

fn facts(bundle: &Bundle) -> Facts {
    let mut facts = Facts::new();
    let mut note =
        |name: String, value: &str| facts.entry(name).or_default().extend([value.to_owned()]);
    note("Kubernetes".into(), &bundle.manifest.kubernetes);
    bundle
        .manifest
        .images
        .iter()
        .for_each(|image| note("images".into(), image));
    for (path, certificate) in bundle.certificates() {
        note(
            format!("{path} expires"),
            &crate::model::date(certificate.not_after),
        );
        note(format!("{path} issuer"), &certificate.issuer);
        certificate
            .names
            .iter()
            .for_each(|name| note(format!("{path} SANs"), name));
    }
    for (path, name) in bundle
        .files
        .keys()
        .filter_map(|path| Some((path, below(path, &layout::MANIFESTS[1..])?)))
    {
        let name = name.trim_start_matches('/').trim_end_matches(".yaml");
        for container in items(&document(bundle, path)["spec"]["containers"]) {
            note(
                format!("{name} image"),
                container["image"].as_str().unwrap_or_default(),
            );
            // Only kubebale's own pods are known to keep their secrets in files.
            let is_own = crate::model::Component::CONFIGURABLE
                .iter()
                .any(|component| component.program() == name);
            for (flag, value) in flags(container).filter(|_| is_own) {
                value.split(',').for_each(|item| {
                    note(
                        format!("{name} --{flag}"),
                        if flag.contains("password") {
                            "(hidden)"
                        } else {
                            item
                        },
                    )
                });
            }
        }
    }
    let unit = bundle
        .files
        .get(&layout::KUBELET_DROP_IN[1..])
        .map(|bytes| String::from_utf8_lossy(bytes))
        .unwrap_or_default();
    for (flag, value) in unit.lines().filter_map(|line| {
        line.trim_matches([' ', '\\', '"'])
            .strip_prefix("--")?
            .split_once('=')
    }) {
        note(
            format!("kubelet --{flag}"),
            if flag.contains("password") || flag.contains("header") {
                "(hidden)"
            } else {
                value
            },
        );
    }
    for (field, value) in document(bundle, layout::KUBELET_CONFIG)
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, _)| !field.contains("Header"))
    {
        note(format!("kubelet {field}"), &value.to_string());
    }
    facts
}

/// What is safe for no node, in whatever order they are updated.
fn cluster_dangers(old: &Bundle, new: &Bundle) -> Vec<String> {
    let values = |program: &str, flag: &str| {
        [old, new].map(|bundle| {
            let pod = document(bundle, &layout::static_pod(program));
            let own = flags(&pod["spec"]["containers"][0]).filter(|(name, _)| *name == flag);
            own.map(|(_, value)| value.to_owned()).collect::<Vec<_>>()
        })
    };
    let mut found = Vec::new();
    for (what, program, flag, stranded) in [
        (
            "service",
            "kube-apiserver",
            "service-cluster-ip-range",
            "Service",
        ),
        (
            "pod",
            "kube-controller-manager",
            "cluster-cidr",
            "Node's part of it",
        ),
    ] {
        let [before, after] = values(program, flag).map(|ranges| ranges.join(","));
        if !before.is_empty()
            && !after.is_empty()
            && !format!("{after},").starts_with(&format!("{before},"))
        {
            found.push(format!(
                "another {what} range: {before} to {after}, which strands every {stranded}"
            ));
        }
    }
    let [before, after] = values("kube-apiserver", "etcd-prefix")
        .map(|mut all| all.pop().unwrap_or("/registry".into()));
    if before != after {
        found.push(format!(
            "another etcd prefix: {before} to {after}, under which the cluster is empty"
        ));
    }
    let [before, after] = values("kube-apiserver", "service-account-issuer");
    if let Some(issuer) = before
        .first()
        .filter(|issuer| !after.is_empty() && !after.contains(issuer))
    {
        found.push(format!(
            "another service-account issuer: the tokens of {issuer} stop working, so list it second for a while"
        ));
    }
    let founders = |bundle: &Bundle| {
        let lock = bundle.manifest.identity.as_ref()?.lock.as_ref()?;
        Some(
            texts(&lock["etcd"]["founders"])
                .collect::<Vec<_>>()
                .join(", "),
        )
    };
    if let Some((before, after)) = founders(old)
        .zip(founders(new))
        .filter(|(before, after)| before != after)
    {
        found.push(format!(
            "changed etcd founders: [{before}] to [{after}]. With an empty disk, these start a new cluster"
        ));
    }
    found
}
