//! Reads kubeadm's documents. Each field is removed as it is read, so whatever remains was not carried over.

use anyhow::{Result, anyhow, bail};
use serde_json::Value as Json;

use crate::format::yaml;

const KUBEADM: [&str; 2] = ["kubeadm.k8s.io/v1beta3", "kubeadm.k8s.io/v1beta4"];

pub struct Documents {
    pub cluster: Fields,
    pub init: Fields,
    pub kubelet: Fields,
    pub proxy: Fields,
    /// The kinds of the other documents.
    pub others: Vec<String>,
}

impl Documents {
    pub fn read(text: &str) -> Result<Self> {
        let documents =
            parse(text).map_err(|why| anyhow!("{why}: correct the kubeadm configuration"))?;
        let (mut all, mut others) = open(documents);
        let mut one = |kind: &'static str, versions: &[&str]| {
            let mut found: Vec<Json> = all
                .extract_if(.., |document| document["kind"] == kind)
                .collect();
            let mut fields = Fields {
                kind,
                json: found.pop().unwrap_or_default(),
            };
            if !found.is_empty() {
                bail!("there is more than one {kind}: keep the one that is in use");
            }
            let version = fields.text("apiVersion");
            let is_known = version.is_some_and(|version| versions.contains(&&*version));
            if fields.text("kind").is_some() && !is_known {
                bail!(
                    "the {kind} is not {}: convert it with `kubeadm config migrate`",
                    versions.join(" or ")
                );
            }
            Ok(fields)
        };
        let (cluster, init) = (
            one("ClusterConfiguration", &KUBEADM)?,
            one("InitConfiguration", &KUBEADM)?,
        );
        let kubelet = one("KubeletConfiguration", &["kubelet.config.k8s.io/v1beta1"])?;
        let proxy = one(
            "KubeProxyConfiguration",
            &["kubeproxy.config.k8s.io/v1alpha1"],
        )?;
        if cluster.json.is_null() {
            bail!(
                "there is no ClusterConfiguration: get it with `kubectl -n kube-system get cm kubeadm-config -o yaml`"
            );
        }
        others.extend(all.iter().map(|other| {
            other["kind"]
                .as_str()
                .unwrap_or("a document without a kind")
                .to_owned()
        }));
        Ok(Self {
            cluster,
            init,
            kubelet,
            proxy,
            others,
        })
    }
}

/// Takes YAML, and also the JSON objects that several runs of kubectl print one after another.
fn parse(text: &str) -> Result<Vec<Json>, String> {
    yaml::read(text).or_else(|why| {
        let stream = yaml::read_as_kubectl(text).ok();
        let stream = stream.filter(|stream| stream.repeated_key.is_none());
        stream.map(|stream| stream.objects).ok_or(why)
    })
}

/// Unwraps lists and ConfigMaps. Returns the documents, and the names of what else the ConfigMaps hold.
fn open(documents: Vec<Json>) -> (Vec<Json>, Vec<String>) {
    let mut objects = Vec::new();
    for mut document in documents {
        match document.get_mut("items").map(Json::take) {
            Some(Json::Array(items)) => objects.extend(items),
            _ => objects.push(document),
        }
    }
    let name_of = |object: &Json| {
        object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    let names: Vec<String> = objects.iter().map(name_of).collect();
    let has_current_kubelet = names.iter().any(|name| name == "kubelet-config");
    let (mut all, mut others) = (Vec::new(), Vec::new());
    for (object, name) in objects.into_iter().zip(names) {
        // The API server leaves the kind out of a list's items.
        let is_config_map =
            object["kind"] == "ConfigMap" || (object["kind"].is_null() && !name.is_empty());
        if !is_config_map {
            all.push(object);
            continue;
        }
        // Before 1.24, kubeadm kept a kubelet ConfigMap for each minor, and an upgrade leaves those behind.
        let is_stale = has_current_kubelet && name.starts_with("kubelet-config-1.");
        let (mut held, mut rest) = (Vec::new(), Vec::new());
        for (key, text) in object["data"].as_object().into_iter().flatten() {
            let inner = text.as_str().and_then(|text| parse(text).ok());
            match inner.filter(|inner| inner.iter().any(is_configuration)) {
                Some(inner) => held.extend(inner),
                None => rest.push(format!("ConfigMap.data.{key}")),
            }
        }
        if held.is_empty() || is_stale {
            others.push(format!("ConfigMap {name}"));
        } else {
            all.extend(held);
            others.extend(rest);
        }
    }
    (all, others)
}

fn is_configuration(document: &Json) -> bool {
    let kinds = ["Cluster", "Init", "Kubelet", "KubeProxy"];
    let kind = document["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("Configuration"));
    kind.is_some_and(|kind| kinds.contains(&kind))
}

pub struct Fields {
    kind: &'static str,
    json: Json,
}

impl Fields {
    /// Takes the field at a dotted path, if `read` understands it.
    pub fn take<T>(&mut self, path: &str, read: impl FnOnce(&Json) -> Option<T>) -> Option<T> {
        let field = path
            .split('.')
            .try_fold(&mut self.json, |json, key| match json {
                Json::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
                other => other.get_mut(key),
            })?;
        let value = read(field)?;
        *field = Json::Null;
        Some(value)
    }

    /// Takes a string. To kubeadm, an empty string is an absent one.
    pub fn text(&mut self, path: &str) -> Option<String> {
        self.take(path, |json| json.as_str().map(str::to_owned))
            .filter(|text| !text.is_empty())
    }

    pub fn texts(&mut self, path: &str) -> Vec<String> {
        self.items(path)
            .iter()
            .filter_map(|item| self.text(item))
            .collect()
    }

    pub fn get(&self, path: &str) -> &Json {
        self.json
            .pointer(&format!("/{}", path.replace('.', "/")))
            .unwrap_or(&Json::Null)
    }

    /// Returns the paths of a list's items.
    pub fn items(&self, path: &str) -> Vec<String> {
        (0..yaml::items(self.get(path)).len())
            .map(|index| format!("{path}.{index}"))
            .collect()
    }

    /// Takes a map, as in v1beta3, or a list of names and values, as in v1beta4.
    pub fn pairs(&mut self, path: &str) -> Vec<(String, String)> {
        let map = |json: &Json| -> Option<Vec<_>> {
            json.as_object()?
                .iter()
                .map(|(name, value)| Some((name.clone(), scalar(value)?)))
                .collect()
        };
        let pair = |json: &Json| {
            json.as_object()
                .filter(|item| item.keys().all(|key| key == "name" || key == "value"))?;
            Some((json["name"].as_str()?.to_owned(), scalar(&json["value"])?))
        };
        self.take(path, map).unwrap_or_else(|| {
            self.items(path)
                .iter()
                .filter_map(|item| self.take(item, pair))
                .collect()
        })
    }

    /// Takes all that remains.
    pub fn rest(&mut self) -> Json {
        self.json.take()
    }

    /// Lists the paths of the remaining fields. It never gives their values, which may be tokens.
    pub fn left_over(&self) -> Vec<String> {
        fn walk(json: &Json, path: String, found: &mut Vec<String>) {
            match json {
                Json::Null => {}
                Json::String(text) if text.is_empty() => {}
                Json::Object(map) => map
                    .iter()
                    .for_each(|(key, json)| walk(json, format!("{path}.{key}"), found)),
                Json::Array(items) => {
                    items
                        .iter()
                        .enumerate()
                        .for_each(|(index, json)| walk(json, format!("{path}[{index}]"), found));
                }
                _ => found.push(path),
            }
        }
        let mut found = Vec::new();
        walk(&self.json, self.kind.into(), &mut found);
        found
    }
}

fn scalar(json: &Json) -> Option<String> {
    match json {
        Json::Null => Some(String::new()),
        Json::String(text) => Some(text.clone()),
        Json::Array(_) | Json::Object(_) => None,
        other => Some(other.to_string()),
    }
}
