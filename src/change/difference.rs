//! What differs between two archives of one output, in an operator's words and without a secret.

use std::collections::{BTreeMap, BTreeSet};

use super::{Contract, Hazard, Output, hazards, lines, pods, set, users};
use crate::bundle::Bundle;
use crate::format::yaml::items;
use crate::model::{Component, ManifestEntry, Restart, below, date, layout};
use crate::report::{HIDDEN, names_a_secret, redact};
use crate::spec::Sensitivity;

#[derive(Default)]
pub struct Difference {
    pub changes: Vec<String>,
    /// The changed lines of each file, by its path.
    pub lines: BTreeMap<String, Vec<String>>,
    pub hazards: BTreeSet<Hazard>,
    pub has_changed_files: bool,
    pub restarts: BTreeSet<Restart>,
    /// Whether the archive has changed, and only its outline could be compared.
    pub is_sealed: bool,
}

/// Everything that is safe to show of an archive, each fact under a name such as `etcd --data-dir`.
#[derive(Default)]
struct Facts(BTreeMap<String, BTreeSet<String>>);

impl Difference {
    pub fn only(change: &str) -> Self {
        Self {
            changes: vec![change.into()],
            ..Self::default()
        }
    }

    pub fn between(old: &Output, new: &Output) -> Self {
        if old.sealed.is_some() || new.sealed.is_some() {
            return Self::between_outlines(old, new);
        }
        let mut changes = users::changes(&old.bundle, &new.bundle);
        changes.extend(Facts::of(old).changes_to(&Facts::of(new)));
        let old_files = files(&old.bundle);
        let new_files = files(&new.bundle);
        let mut paths = BTreeSet::new();
        let mut lines = BTreeMap::new();
        for path in old_files
            .keys()
            .chain(new_files.keys())
            .collect::<BTreeSet<_>>()
        {
            let how = match (old_files.get(path), new_files.get(path)) {
                (before, after) if before == after => continue,
                (None, _) => "added",
                (_, None) => "removed",
                _ => "changed",
            };
            changes.push(format!("{how} /{path}"));
            paths.insert((*path).to_owned());
            if let Some(changed) = changed_lines(old, new, path) {
                lines.insert(format!("/{path}"), changed);
            }
        }
        let before = Contract::of(&old.bundle);
        let after = Contract::of(&new.bundle);
        Self {
            changes: changes.iter().map(|line| redact(line)).collect(),
            lines,
            hazards: hazards(&before, &after),
            has_changed_files: !paths.is_empty() || before.image_sets != after.image_sets,
            restarts: Contract::restarts([&after, &before], &paths),
            is_sealed: false,
        }
    }

    /// Compares sealed archives by their outlines. Hazards depend on the manifests alone, so they show without a key.
    fn between_outlines(old: &Output, new: &Output) -> Self {
        if old.identity() == new.identity() {
            return Self::default();
        }
        let (before, after) = (Contract::of(&old.bundle), Contract::of(&new.bundle));
        let mut changes = Facts::of_outline(&before).changes_to(&Facts::of_outline(&after));
        changes.push("changed, and sealed".into());
        Self {
            changes,
            hazards: hazards(&before, &after),
            has_changed_files: true,
            is_sealed: true,
            ..Self::default()
        }
    }
}

fn changed_lines(old: &Output, new: &Output, path: &str) -> Option<Vec<String>> {
    let is_quotable = |output: &Output| {
        let is_listed = output
            .bundle
            .manifest
            .files
            .iter()
            .any(|file| file.path == path);
        !is_listed
            || (output.non_secret_files.contains(path) && output.bundle.files.contains_key(path))
    };
    if !is_quotable(old) || !is_quotable(new) {
        return None;
    }
    let before = old.bundle.files.get(path).map(Vec::as_slice);
    let after = new.bundle.files.get(path).map(Vec::as_slice);
    lines::changed(before, after)
}

fn is_secret(flag: &str, value: &str) -> bool {
    names_a_secret(flag) && !["true", "false"].contains(&value)
}

fn files(bundle: &Bundle) -> BTreeMap<&str, &ManifestEntry> {
    bundle
        .manifest
        .files
        .iter()
        .map(|file| (file.path.as_str(), file))
        .collect()
}

impl Facts {
    fn of(output: &Output) -> Self {
        let bundle = &output.bundle;
        let mut facts = Self::default();
        for (item, source) in &output.payload {
            facts.note(item, source);
        }
        facts.note("Kubernetes", &bundle.manifest.kubernetes);
        for image in &bundle.manifest.images {
            facts.note("images", image);
        }
        for set in &bundle.manifest.image_sets {
            facts.note("image sets", set);
        }
        for (name, source) in set::charts(bundle) {
            facts.note(&format!("chart {name}"), source);
        }
        facts.note_certificates(bundle);
        facts.note_pods(bundle);
        facts.note_kubelet(bundle);
        facts
    }

    fn of_outline(manifest: &Contract) -> Self {
        let mut facts = Self::default();
        facts.note("Kubernetes", &manifest.kubernetes);
        if let Some(expires) = manifest.identity.as_ref().and_then(|it| it.expires) {
            facts.note("expires", &date(expires));
        }
        facts
    }

    fn note(&mut self, name: &str, value: &str) {
        self.0
            .entry(name.to_owned())
            .or_default()
            .insert(value.to_owned());
    }

    fn note_certificates(&mut self, bundle: &Bundle) {
        for (path, certificate) in bundle.certificates() {
            self.note(&format!("{path} expires"), &date(certificate.not_after));
            self.note(&format!("{path} issuer"), &certificate.issuer);
            for name in &certificate.names {
                self.note(&format!("{path} SANs"), name);
            }
        }
    }

    fn note_pods(&mut self, bundle: &Bundle) {
        for (path, bytes) in &bundle.files {
            let Some(file) = below(path, &layout::MANIFESTS[1..]) else {
                continue;
            };
            let Some(pod) = pods::document(bytes) else {
                continue;
            };
            let name = file.trim_start_matches('/').trim_end_matches(".yaml");
            // Flags are shown only for kubebale's pods, since only those are known to keep their secrets in files.
            let is_built_in = Component::CONFIGURABLE
                .iter()
                .any(|component| component.program() == name);
            for container in items(&pod["spec"]["containers"]) {
                if let Some(image) = container["image"].as_str() {
                    self.note(&format!("{name} image"), image);
                }
                for (flag, value) in pods::flags(container).filter(|_| is_built_in) {
                    let shown = if is_secret(flag, value) {
                        HIDDEN
                    } else {
                        value
                    };
                    for item in shown.split(',') {
                        self.note(&format!("{name} --{flag}"), item);
                    }
                }
            }
        }
    }

    fn note_kubelet(&mut self, bundle: &Bundle) {
        if let Some(unit) = bundle.files.get(&layout::KUBELET_DROP_IN[1..]) {
            for line in String::from_utf8_lossy(unit).lines() {
                let word = line.trim_matches([' ', '\\', '"']).strip_prefix("--");
                let Some((flag, value)) = word.and_then(|word| word.split_once('=')) else {
                    continue;
                };
                self.note(
                    &format!("kubelet --{flag}"),
                    if is_secret(flag, value) {
                        HIDDEN
                    } else {
                        value
                    },
                );
            }
        }
        let config = bundle
            .files
            .get(&layout::KUBELET_CONFIG[1..])
            .and_then(|bytes| pods::document(bytes));
        for (field, value) in config
            .iter()
            .filter_map(|config| config.as_object())
            .flatten()
        {
            let shown = Sensitivity::at(&["kubelet", "config", field]).shown(value);
            self.note(&format!("kubelet {field}"), &shown.to_string());
        }
    }

    fn changes_to(&self, new: &Self) -> Vec<String> {
        let none = BTreeSet::new();
        let mut changes = Vec::new();
        for name in self.0.keys().chain(new.0.keys()).collect::<BTreeSet<_>>() {
            let before = self.0.get(name).unwrap_or(&none);
            let after = new.0.get(name).unwrap_or(&none);
            let removed: Vec<&String> = before.difference(after).collect();
            let added: Vec<&String> = after.difference(before).collect();
            match (&removed[..], &added[..]) {
                ([], []) => {}
                ([removed], [added]) => changes.push(format!("{name}: {removed} -> {added}")),
                _ => {
                    let mut signed: Vec<String> =
                        removed.iter().map(|value| format!("-{value}")).collect();
                    signed.extend(added.iter().map(|value| format!("+{value}")));
                    changes.push(format!("{name}: {}", signed.join(" ")));
                }
            }
        }
        changes
    }
}
