//! What a cluster records of its sets, in two ConfigMaps. docs/reference/formats.md describes both.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::set::Set;
use crate::api::{Store, Verb};

const HISTORY: &str = "kubebale-bootstrap";
const OBJECTS: &str = "kubebale-inventory";
const KEPT_SETS: usize = 100;
/// A ConfigMap holds 1 MiB. `check` refuses a set that needs more, if it prunes.
const MOST_BYTES: usize = 1_000_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// The revision and the release of the latest set.
    pub revision: u32,
    pub release: u32,
    /// The digests of the sets that the cluster has had, the latest first.
    pub sets: Vec<String>,
    /// Objects may have been written that `entries` lacks, by the bootstrap unit or by a run that was cut off.
    pub has_unlisted: bool,
    /// The listed objects, the newest first. This is `None` in a cluster that has never had the list.
    pub entries: Option<Vec<Entry>>,
}

/// One object that a set has applied. Its UID follows it through files and API versions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub uid: String,
    /// Whether a set has created the object. Any other object may have been there before.
    pub is_ours: bool,
    pub has_left_the_set: bool,
    /// Its API version, kind, namespace and name.
    pub reference: Json,
}

/// Reduces an object to the fields by which a request finds it.
pub fn reference(object: &Json) -> Json {
    let metadata = &object["metadata"];
    let metadata = json!({ "namespace": metadata["namespace"], "name": metadata["name"] });
    json!({ "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata })
}

pub fn uid(object: &Json) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// Whether kubebale writes the object for itself, so that no set has it.
pub fn is_bookkeeping(object: &Json) -> bool {
    let (metadata, name) = (&object["metadata"], object["metadata"]["name"].as_str());
    let is_record =
        metadata["namespace"] == "kube-system" && [Some(HISTORY), Some(OBJECTS)].contains(&name);
    is_record || name.is_some_and(|name| name.starts_with("kubebale-removed-"))
}

fn config_map(name: &str, data: Json) -> Json {
    let metadata = json!({ "namespace": "kube-system", "name": name });
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data })
}

impl Entry {
    pub fn of(live: &Json, is_ours: bool, has_left_the_set: bool) -> Self {
        Self {
            uid: uid(live).to_owned(),
            is_ours,
            has_left_the_set,
            reference: reference(live),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let fields = Vec::from_iter(line.splitn(7, ' '));
        let [uid, owner, state, version, kind, namespace, name] = fields[..] else {
            return None;
        };
        let namespace = Some(namespace).filter(|name| *name != "-");
        let metadata = json!({ "namespace": namespace, "name": name, "uid": uid });
        let object = json!({ "apiVersion": version, "kind": kind, "metadata": metadata });
        Some(Self::of(&object, owner == "kubebale", state != "applied"))
    }

    fn line(&self) -> String {
        let (object, metadata) = (&self.reference, &self.reference["metadata"]);
        let names = [
            &object["apiVersion"],
            &object["kind"],
            &metadata["namespace"],
            &metadata["name"],
        ];
        let names = names.map(|name| name.as_str().unwrap_or("-")).join(" ");
        let owner = if self.is_ours { "kubebale" } else { "unknown" };
        let state = if self.has_left_the_set {
            "left"
        } else {
            "applied"
        };
        format!("{} {owner} {state} {names}\n", self.uid)
    }
}

impl Inventory {
    pub fn read(store: &mut dyn Store) -> Result<Self> {
        let history = store
            .get(&config_map(HISTORY, Json::Null))?
            .unwrap_or_default();
        let text = |key: &str| history["data"][key].as_str().unwrap_or_default();
        let entries = store.get(&config_map(OBJECTS, Json::Null))?.map(|list| {
            let lines = list["data"]["objects"].as_str().unwrap_or_default().lines();
            lines.filter_map(Entry::parse).collect()
        });
        Ok(Self {
            revision: text("revision").parse().unwrap_or(0),
            release: text("release").parse().unwrap_or(0),
            sets: text("sets").split_whitespace().map(str::to_owned).collect(),
            has_unlisted: text("unlisted") == "yes",
            entries,
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().flatten()
    }

    /// Adds entries as the newest. An entry that is listed already keeps its place.
    pub fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let mut oldest_first = self.entries.take().unwrap_or_default();
        oldest_first.reverse();
        let mut places =
            BTreeMap::from_iter(oldest_first.iter().map(|entry| entry.uid.clone()).zip(0..));
        for entry in entries {
            let place = *places
                .entry(entry.uid.clone())
                .or_insert(oldest_first.len());
            match oldest_first.get_mut(place) {
                Some(listed) => *listed = entry,
                None => oldest_first.push(entry),
            }
        }
        oldest_first.reverse();
        self.entries = Some(oldest_first);
    }

    pub fn remove(&mut self, uid: &str) {
        self.entries
            .iter_mut()
            .for_each(|entries| entries.retain(|entry| entry.uid != uid));
    }

    pub fn is_latest(&self, set: &Set) -> bool {
        self.sets.first() == Some(&set.digest)
    }

    /// Whether the cluster has had this set, and has moved on to another. Under a higher revision of the lock, the same
    /// manifests count as a new build.
    pub fn has_left(&self, set: &Set) -> bool {
        !self.is_latest(set) && self.sets.contains(&set.digest) && set.revision <= self.revision
    }

    pub fn make_latest(&mut self, set: &Set) {
        (self.revision, self.release) = (set.revision, set.release);
        self.sets.retain(|digest| *digest != set.digest);
        self.sets.insert(0, set.digest.clone());
        self.sets.truncate(KEPT_SETS);
    }

    fn head(&self) -> Json {
        let [revision, release] = [self.revision, self.release].map(|number| number.to_string());
        json!({ "revision": revision, "release": release, "sets": self.sets.join(" ") })
    }

    /// The ConfigMap that the bootstrap unit reads.
    pub fn history(&self) -> Json {
        let mut data = self.head();
        data["unlisted"] = if self.has_unlisted { "yes" } else { "no" }.into();
        config_map(HISTORY, data)
    }

    /// The list is written first, so that the history never calls it complete before it is.
    pub fn write(&self, store: &mut dyn Store) -> Result<()> {
        if self.entries.is_some() {
            let mut lines = String::new();
            for line in self.entries().map(Entry::line) {
                if lines.len() + line.len() <= MOST_BYTES {
                    lines += &line;
                }
            }
            let mut data = self.head();
            data["objects"] = lines.into();
            store.write(Verb::Apply, &config_map(OBJECTS, data))?;
        }
        store.write(Verb::Apply, &self.history()).map(drop)
    }
}
