//! What a secret archive's manifest says about its keys, and about the keys that it trusts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Invariants;

/// The public facts about a secret output's keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Identity {
    /// The revision of the lock that the output was built from.
    pub revision: u32,
    /// When the output's keys were issued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued: Option<Timestamp>,
    /// When the last of the output's certificates, and of the CAs that signed them, becomes valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts: Option<Timestamp>,
    /// When the first of the output's certificates or tokens expires.
    pub expires: Option<Timestamp>,
    /// What the output trusts for each CA, by its name, and for the key `service-account`.
    pub trust: BTreeMap<String, Trust>,
    /// The CAs of each revocable user. Only control-plane nodes and the admin archive have them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub users: BTreeMap<String, Trust>,
    /// The keys that encrypt resources at rest. Only control-plane nodes have them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption: Option<EncryptionKeys>,
    /// The folder of etcd's data on the host, if the node runs etcd.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_data: Option<String>,
    /// Only control-plane nodes record the invariants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invariants: Option<Invariants>,
    /// Control-plane nodes have a whole copy of the lock, for `init --recover`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<serde_json::Value>,
}

/// The id of the key that signs or encrypts, and the ids of all keys that are accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    pub active: Option<String>,
    pub accepted: Vec<String>,
}

impl Trust {
    /// The first of `accepted` becomes the active key.
    pub fn new(accepted: Vec<String>) -> Self {
        Self {
            active: accepted.first().cloned(),
            accepted,
        }
    }

    /// Whether this side accepts what `other` signs or encrypts.
    pub fn accepts(&self, other: &Self) -> bool {
        other
            .active
            .as_ref()
            .is_none_or(|active| self.accepted.contains(active))
    }
}

/// The encryption keys of each resource, by its name or by a wildcard for several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EncryptionKeys(pub BTreeMap<String, Trust>);

impl EncryptionKeys {
    pub fn reads(&self, resource: &str, key: &String) -> bool {
        let covering = self
            .0
            .iter()
            .filter(|(pattern, _)| covers(pattern, resource));
        let closest = covering.min_by_key(|(pattern, _)| pattern.matches('*').count());
        closest.is_some_and(|(_, keys)| keys.accepted.contains(key))
    }
}

/// Whether a name in `encrypt`, which may be a wildcard, includes a resource.
pub fn covers(pattern: &str, resource: &str) -> bool {
    let group = resource.split_once('.').map_or("", |(_, group)| group);
    pattern == resource || pattern == "*.*" || pattern.strip_prefix("*.") == Some(group)
}
