//! A build's bootstrap set: the objects that a cluster should have.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::api::flatten;
use crate::catalog::kinds::ClusterWide;
use crate::change::fields::FieldChange;
use crate::format::yaml;
use crate::model::{ObjectName, layout};
use crate::report::Redactor;
use crate::sys::disk;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Set {
    pub digest: String,
    /// The lock's revision, and the Kubernetes version as its minor times 10,000 and its patch.
    pub revision: u32,
    pub release: u32,
    pub pruning: Pruning,
    /// The objects, in the order in which they are applied.
    pub objects: Vec<Definition>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Pruning {
    #[default]
    Off,
    On,
    /// Prunes all but the objects that hold data. A rollback does this, since it asks nobody.
    SparingData,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub name: ObjectName,
    pub file: String,
    /// Whether the object comes from a chart, any of whose values may be a secret.
    pub is_from_chart: bool,
    pub json: Json,
}

/// The digest by which a cluster knows a set. The bootstrap unit's script works out the same.
pub fn digest<'a>(files: impl IntoIterator<Item = &'a Vec<u8>>) -> String {
    let hash = files.into_iter().fold(Sha256::new(), Sha256::chain_update);
    hex::encode(&hash.finalize()[..8])
}

impl Set {
    pub fn minor(&self) -> u16 {
        u16::try_from(self.release / 10_000).unwrap_or(u16::MAX)
    }

    /// Reads the set from a node's files, which `content` gives by path. Only the control plane has one.
    pub fn read<'a>(
        paths: impl IntoIterator<Item = &'a String>,
        content: impl Fn(&str) -> Option<Vec<u8>>,
    ) -> Result<Option<Self>> {
        let Some(variables) = content(&layout::BOOTSTRAP_VARIABLES[1..]) else {
            return Ok(None);
        };
        let variables = disk::text(&variables)?;
        let variable = |name: &str| {
            let mut lines = variables.lines().filter_map(|line| line.split_once('='));
            let (_, value) = lines.find(|(key, _)| *key == name)?;
            Some(value.trim_matches(['\'', '"']))
        };
        let number = |name: &str| {
            variable(name)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0)
        };

        let mut files = BTreeMap::new();
        let mut documents = BTreeMap::new();
        for path in paths
            .into_iter()
            .filter(|path| layout::is_bootstrap_manifest(&format!("/{path}")))
        {
            let read = || {
                let bytes = content(path).context("it is missing")?;
                let applied = yaml::read_as_kubectl(&disk::text(&bytes)?);
                anyhow::Ok((bytes, applied.map_err(anyhow::Error::msg)?.objects))
            };
            let (bytes, objects) = read().with_context(|| format!("cannot read /{path}"))?;
            files.insert(path, bytes);
            documents.insert(format!("/{path}"), objects);
        }
        let mut set = Self {
            digest: digest(files.values()),
            revision: number("REVISION"),
            release: number("RELEASE"),
            pruning: variable("PRUNE").map_or(Pruning::Off, |_| Pruning::On),
            ..Self::of(&documents)
        };
        for object in &mut set.objects {
            let bytes = files.get(&object.file[1..].to_owned());
            object.is_from_chart =
                bytes.is_some_and(|bytes| bytes.starts_with(layout::CHART_HEADING.as_bytes()));
        }
        Ok(Some(set))
    }

    /// Makes a set of these files' documents. If an object is defined twice, the later copy counts.
    pub fn of(files: &BTreeMap<String, Vec<Json>>) -> Self {
        let cluster_wide = ClusterWide::among(files.values().flat_map(|file| flatten(file)));
        let mut objects = Vec::new();
        for (file, documents) in files {
            objects.extend(flatten(documents).into_iter().filter_map(|json| {
                Some(Definition {
                    name: cluster_wide.name_of(json)?,
                    file: file.clone(),
                    is_from_chart: false,
                    json: with_encoded_data(json.clone()),
                })
            }));
        }
        let last = BTreeMap::from_iter(
            objects
                .iter()
                .map(|object| (object.name.clone(), object.clone())),
        );
        let mut seen = BTreeSet::new();
        let first = objects.iter().filter(|object| seen.insert(&object.name));
        Self {
            objects: first
                .filter_map(|object| last.get(&object.name).cloned())
                .collect(),
            ..Self::default()
        }
    }
}

impl Definition {
    /// An archive cannot say which of the user's manifests git ignores, so any text in them may be a secret.
    pub fn hide_secrets(&self, field: &mut FieldChange) {
        let is_private = self.is_from_chart || (!self.is_built_in() && field.has_text());
        let is_image = field.is_image() && !self.name.is("", "ConfigMap");
        if field.is_checksum() || (is_private && !is_image) {
            field.hide();
        }
    }

    /// The numbers of kubebale's own files put them before the user's.
    fn is_built_in(&self) -> bool {
        let name = self.file.rsplit('/').next().unwrap_or_default();
        matches!(name.as_bytes(), [b'1'..=b'4', b'0' | b'5', b'-', ..])
    }

    /// Hides the object's secret values in a refusal, in which the API server may quote any of them.
    pub fn redact(&self, message: &str) -> String {
        let mut redactor = Redactor::default();
        let is_secret = self.name.is("", "Secret");
        let fields = self.json.as_object().into_iter().flatten();
        let fields = fields
            .filter(|(key, _)| !["apiVersion", "kind", "metadata", "type"].contains(&key.as_str()));
        let mut values = Vec::from_iter(
            fields
                .map(|(_, value)| value)
                .filter(|_| is_secret || self.is_from_chart),
        );
        while let Some(value) = values.pop() {
            match value {
                Json::Object(fields) => values.extend(fields.values()),
                Json::Array(items) => values.extend(items),
                Json::String(text) => redactor.add(text),
                other => redactor.add(&other.to_string()),
            }
        }
        // A value of the wrong type comes after these words, however short it is.
        let cut = message.split_once(", got ").filter(|_| is_secret);
        redactor.redact(cut.map_or(message, |(start, _)| start))
    }

    /// Whether it is a pool's token, or a right that the token needs.
    pub fn admits_pools(&self) -> bool {
        self.file.ends_with("/20-pools.yaml")
    }
}

/// Moves a Secret's `stringData` to `data`. The API server would do so itself, and then not know that we manage those
/// keys.
fn with_encoded_data(mut object: Json) -> Json {
    let texts = object["stringData"].as_object().filter(|texts| {
        let has_room = object["data"].is_object() || object["data"].is_null();
        object["kind"] == "Secret"
            && object["apiVersion"] == "v1"
            && has_room
            && texts.values().all(Json::is_string)
    });
    if let Some(texts) = texts.cloned() {
        for (key, text) in texts {
            object["data"][key] = BASE64_STANDARD
                .encode(text.as_str().unwrap_or_default())
                .into();
        }
        object
            .as_object_mut()
            .map(|fields| fields.remove("stringData"));
    }
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plan_shows_no_text_of_a_users_manifest_but_its_images() {
        let object = |word: &str, count: u8| json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "a" }, "spec": { "replicas": count, "containers": [{ "name": "c", "image": word, "args": [word], "dir": word }] } });
        let shown = |file: &str| {
            let set = Set::of(&[(file.to_owned(), vec![object("b", 2)])].into());
            let mut fields = crate::change::fields::between(&object("a", 1), &object("b", 2));
            (fields.iter_mut()).for_each(|field| set.objects[0].hide_secrets(field));
            Vec::from_iter(fields.into_iter().flat_map(|field| field.new))
        };
        assert_eq!(
            shown("/b/50-app.yaml"),
            ["(hidden)", "(hidden)", "\"b\"", "2"]
        );
        assert_eq!(
            shown("/b/35-coredns.yaml"),
            ["[\"b\"]", "\"b\"", "\"b\"", "2"]
        );
    }

    #[test]
    fn a_refusal_quotes_no_value_of_a_secret_or_a_chart() {
        let object = |kind: &str| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "its-name" }, "data": { "pin": 77, "word": "sesame" } });
        let mut set = Set::of(
            &[(
                "file".to_owned(),
                vec![object("Secret"), object("ConfigMap")],
            )]
            .into(),
        );
        let message = "its-name: Invalid value: \"sesame\": expected string, got 77";
        assert_eq!(
            set.objects[0].redact(message),
            "its-name: Invalid value: \"******\": expected string"
        );
        assert_eq!(set.objects[1].redact(message), message);
        set.objects[1].is_from_chart = true;
        assert!(!set.objects[1].redact(message).contains("sesame"));
    }
}
