//! Rules on encryption at rest. The API server starts with each of these faults, and writes plain text.

use serde_json::Value as Json;

use super::Checker;
use super::resources::{self, Unknown};
use crate::compile::plan::MachinePlan;
use crate::format::yaml::{items, texts};
use crate::model::Component::ApiServer;
use crate::model::covers;
use crate::report::Sourced;
use crate::spec::Encryption;

/// One entry of the `resources` in an EncryptionConfiguration.
struct Entry {
    resources: Vec<String>,
    /// Whether the first provider, which is the one that writes, is `identity`.
    writes_plain_text: bool,
    has_key: bool,
}

impl Entry {
    fn read(entry: &Json) -> Self {
        let providers = items(&entry["providers"]);
        let is_identity = |provider: &Json| provider["identity"].is_object();
        // `secrets.` is `secrets`, with its empty group written out.
        let tidy = |name: &str| match name.strip_suffix('.') {
            Some(plain) if plain != "*" => plain.to_owned(),
            _ => name.to_owned(),
        };
        Self {
            resources: texts(&entry["resources"]).map(tidy).collect(),
            writes_plain_text: providers.first().is_some_and(is_identity),
            has_key: !providers.iter().all(is_identity),
        }
    }

    fn covers(&self, resource: &str) -> bool {
        self.resources
            .iter()
            .any(|pattern| covers(pattern, resource))
    }
}

/// Returns what the user asks to encrypt, in a file or in `encrypt`. The generated file is not read, because it also
/// keeps what was asked for earlier.
fn entries(plan: &MachinePlan<'_>, checker: &Checker<'_>) -> Option<Sourced<Vec<Entry>>> {
    let config = plan.document(ApiServer, "encryption-provider-config")?;
    if config.origin.span().is_some() {
        let listed = config.get("resources")?.to_json();
        let entries = items(&listed).iter().map(Entry::read).collect();
        return Some(config.origin.of(entries));
    }
    let Encryption::Derived(resources) = &checker.cluster.encryption else {
        return None;
    };
    let key = plan.settings().tree.find("api-server.encrypt")?;
    let entry = Entry {
        resources: resources.clone(),
        writes_plain_text: false,
        has_key: true,
    };
    (!resources.is_empty()).then(|| key.origin.of(vec![entry]))
}

pub fn unknown_resources(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(entries) = entries(plan, checker) else {
        return;
    };
    let names = entries.iter().flat_map(|entry| &entry.resources);
    for name in names.filter(|name| *name != "*.*") {
        let (resource, group) = name.split_once('.').unwrap_or((name, ""));
        let message = format!("there is no resource {name:?}, so this encrypts nothing");
        match resources::unknown(group, resource) {
            Some(Unknown::Mistyped(group, resource)) => {
                let meant = format!("{resource}.{group}");
                let fix = format!("did you mean `{}`?", meant.trim_end_matches('.'));
                checker.report(&[entries.origin], message, fix);
            }
            Some(Unknown::Missing) => {
                let fix = "write a plural with its group, as in `secrets` or `deployments.apps`";
                checker.warn(&[entries.origin], message, fix);
            }
            None => {}
        }
    }
}

pub fn plain_text(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(entries) = entries(plan, checker) else {
        return;
    };
    let warn = |message: &str, fix: &str| checker.report(&[entries.origin], message, fix);
    for entry in entries.iter() {
        if entry.writes_plain_text && entry.has_key {
            let names = entry.resources.join(", ");
            warn(
                &format!("`identity` is the first provider, so {names} are written in plain text"),
                "put it last, unless this is a step in turning encryption on or off",
            );
        }
    }
    match entries.iter().find(|entry| entry.covers("secrets")) {
        None => warn(
            "Secrets are not among these resources, so they are written in plain text",
            "add `secrets`",
        ),
        Some(first) if first.writes_plain_text && !first.has_key => warn(
            "the first entry that covers Secrets has only `identity`, so they are written in plain text",
            "put an entry with a key for `secrets` before it",
        ),
        Some(_) => {}
    }
}
