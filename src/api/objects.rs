//! Objects of any kind: where the API serves them, and applying them as `kubectl apply --server-side` does.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value as Json;
use ureq::http::Method;

use super::{Answer, Client};
use crate::format::yaml::items;

pub enum Applied {
    Answered(Answer),
    /// The server has no such kind in that version.
    UnknownKind,
}

/// What the server has said of each group version so far.
pub struct Discovery<'a> {
    client: &'a Client,
    resources: BTreeMap<String, Json>,
}

/// The objects of a file, with each list replaced by its items.
pub fn flatten(objects: &[Json]) -> Vec<&Json> {
    let is_list = |object: &Json| object["items"].is_array();
    objects
        .iter()
        .flat_map(|object| {
            if is_list(object) {
                flatten(items(&object["items"]))
            } else {
                vec![object]
            }
        })
        .collect()
}

/// As in `Deployment kube-system/coredns`.
pub fn describe(object: &Json) -> String {
    let kind = object["kind"].as_str().unwrap_or("the object");
    let metadata = &object["metadata"];
    let names: Vec<&str> = ["namespace", "name"]
        .iter()
        .filter_map(|field| metadata[field].as_str())
        .collect();
    format!("{kind} {}", names.join("/"))
}

/// One part of a URL's path.
fn segment(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
}

impl<'a> Discovery<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            resources: BTreeMap::new(),
        }
    }

    /// The object's own URL, if the server has its kind.
    pub fn path_of(&mut self, object: &Json) -> Result<Option<String>> {
        let version = object["apiVersion"]
            .as_str()
            .context("it has no apiVersion")?;
        let name = object["metadata"]["name"]
            .as_str()
            .context("it has no name")?;
        let prefix = match version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
            None => format!("/api/{}", segment(version)),
        };
        // A CRD may have added the kind since the last question.
        if self.resource(&prefix, &object["kind"]).is_none() {
            let answer = self.client.get(&prefix)?;
            if answer.status == 404 {
                return Ok(None);
            }
            self.resources
                .insert(prefix.clone(), answer.json()?["resources"].take());
        }
        let Some((plural, is_namespaced)) = self.resource(&prefix, &object["kind"]) else {
            return Ok(None);
        };
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .filter(|name| !name.is_empty());
        let scope = if is_namespaced {
            format!("/namespaces/{}", segment(namespace.unwrap_or("default")))
        } else {
            String::new()
        };
        Ok(Some(format!("{prefix}{scope}/{plural}/{}", segment(name))))
    }

    fn resource(&self, prefix: &str, kind: &Json) -> Option<(&str, bool)> {
        let of_kind = items(self.resources.get(prefix)?)
            .iter()
            .filter(|resource| resource["kind"] == *kind);
        let mut named =
            of_kind.filter_map(|own| Some((own["name"].as_str()?, own["namespaced"] == true)));
        named.find(|(name, _)| !name.contains('/'))
    }

    pub fn apply(&mut self, object: &Json, is_dry_run: bool) -> Result<Applied> {
        let Some(path) = self.path_of(object)? else {
            return Ok(Applied::UnknownKind);
        };
        let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
        let path =
            format!("{path}?fieldManager=kubebale&force=true&fieldValidation=Strict{dry_run}");
        let body = serde_json::to_vec(object)?;
        Ok(Applied::Answered(self.client.send(
            Method::PATCH,
            &path,
            "application/apply-patch+yaml",
            body,
        )?))
    }
}
