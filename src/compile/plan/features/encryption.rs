//! Encryption at rest. Whatever was once encrypted stays readable.

use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::Feature;
use crate::compile::plan::{Content, KeyRef, MachinePlan};
use crate::format::yaml;
use crate::model::Component::ApiServer;
use crate::model::{EncryptionKeys, Trust, covers};
use crate::spec::{Encryption, Value};
use crate::store::Lock;

pub const FEATURE: Feature = Feature::new("encryption", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    let (origin, content) = match &plan.context.cluster.encryption {
        _ if plan.get(ApiServer).is_none() => return,
        Encryption::Given(config) => (
            config.origin,
            Content::Document(Value::from_json(config, config.origin)),
        ),
        Encryption::Derived(_) if plan.context.lock.encrypted.is_empty() => return,
        Encryption::Derived(resources) => (plan.feature, derived(resources, plan.context.lock)),
    };
    plan.configure_api_server(
        "encryption-provider-config",
        origin,
        "encryption.yaml",
        content,
    );
}

fn derived(current: &[String], lock: &Lock) -> Content {
    // The server refuses a resource that an earlier wildcard covers, so the specific ones come first.
    let mut all: Vec<&String> = lock.encrypted.iter().collect();
    all.sort_by_key(|resource| resource.matches('*').count());
    let keys: Vec<Json> = lock
        .reading_roots()
        .map(|root| json!({ "name": root }))
        .collect();
    let (mut entries, mut fills) = (Vec::new(), Vec::new());
    for (index, resource) in all.into_iter().enumerate() {
        // The first provider writes, and all of them read.
        let place = usize::from(!current.iter().any(|wanted| covers(wanted, resource)));
        let mut providers = vec![json!({ "identity": {} })];
        providers.insert(place, json!({ "secretbox": { "keys": keys } }));
        entries.push(json!({ "resources": [resource], "providers": providers }));
        fills.extend(lock.reading_roots().enumerate().map(|(key, root)| {
            let pointer =
                format!("/0/resources/{index}/providers/{place}/secretbox/keys/{key}/secret");
            KeyRef::EncryptionKey(root.clone()).base64_at(pointer)
        }));
    }
    let config = json!({ "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": entries });
    Content::Objects(vec![config], fills)
}

impl MachinePlan<'_> {
    /// Each resource's keys in the finished configuration: by name, and by a digest where the user gave them.
    pub fn encryption_keys(&self) -> EncryptionKeys {
        let config = self
            .document(ApiServer, "encryption-provider-config")
            .map(|config| config.to_json())
            .unwrap_or_default();
        let mut all = EncryptionKeys::default();
        for entry in yaml::items(&config["resources"]) {
            let mut keys = Trust::default();
            let providers = yaml::items(&entry["providers"])
                .iter()
                .filter_map(|provider| provider.as_object()?.iter().next());
            for (place, (kind, provider)) in providers.enumerate() {
                let named = if kind == "kms" {
                    std::slice::from_ref(provider)
                } else {
                    yaml::items(&provider["keys"])
                };
                for key in named {
                    let digest = key["secret"]
                        .as_str()
                        .map(|secret| format!("/{}", hex::encode(&Sha256::digest(secret)[..4])));
                    let id = format!(
                        "{kind}/{}{}",
                        key["name"].as_str().unwrap_or_default(),
                        digest.unwrap_or_default()
                    );
                    keys.active = keys.active.or_else(|| (place == 0).then(|| id.clone()));
                    if !keys.accepted.contains(&id) {
                        keys.accepted.push(id);
                    }
                }
            }
            for resource in yaml::texts(&entry["resources"]) {
                all.0
                    .entry(resource.to_owned())
                    .or_insert_with(|| keys.clone());
            }
        }
        all
    }
}
