//! Objects of any kind: where the API serves them, and the requests that read and write them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};
use ureq::http::Method;

use super::{Client, JSON, WRITE_TIMEOUT};
use crate::format::yaml::{items, texts};

/// The field manager under which a set's objects are written.
pub const MANAGER: &str = "kubebale";
/// Controllers make these in great numbers, so a scan passes them over.
const NUMEROUS: [&str; 6] = [
    "controllerrevisions",
    "endpointslices",
    "events",
    "leases",
    "pods",
    "replicasets",
];
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    /// Reads the object in its own API version, or else in any that is served.
    Get,
    /// Works as `kubectl apply --server-side --force-conflicts` does.
    Apply,
    Create,
    /// Sends the object as a JSON merge patch.
    Patch,
    /// Deletes only the object with the given UID, and does not wait for it.
    Delete,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done(Json),
    /// The server has no such kind in that version.
    UnknownKind,
    Refused {
        status: u16,
        message: String,
    },
}

/// The objects of a cluster, real or simulated. An error means that no answer came.
pub trait Store {
    fn request(&mut self, verb: Verb, object: &Json, is_dry_run: bool) -> Result<Reply>;

    /// Lists all the objects of the collection at this path.
    fn list(&mut self, path: &str) -> Result<Vec<Json>>;

    /// Lists the kind and metadata of each object that `is_meant` holds for. A kind that cannot be listed is skipped.
    fn scan(&mut self, is_meant: &dyn Fn(&Json) -> bool) -> Result<Vec<Json>>;

    fn get(&mut self, object: &Json) -> Result<Option<Json>> {
        match self.request(Verb::Get, object, false)? {
            Reply::UnknownKind | Reply::Refused { status: 404, .. } => Ok(None),
            reply => reply.accepted(object).map(Some),
        }
    }

    fn write(&mut self, verb: Verb, object: &Json) -> Result<Json> {
        match self.request(verb, object, false)? {
            Reply::Refused { status: 404, .. } if verb == Verb::Delete => Ok(Json::Null),
            reply => reply.accepted(object),
        }
    }
}

impl Reply {
    fn accepted(self, object: &Json) -> Result<Json> {
        let what = describe(object);
        match self {
            Self::Done(answer) => Ok(answer),
            Self::UnknownKind => anyhow::bail!("the API server has no kind for {what}"),
            Self::Refused { message, .. } => {
                anyhow::bail!("the API server refuses {what}: {message}")
            }
        }
    }
}

/// A real API server, with a cache of the resources that it serves in each group version.
pub struct Discovery {
    client: Client,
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

/// Names an object, as in `Deployment kube-system/coredns`.
pub fn describe(object: &Json) -> String {
    let kind = object["kind"].as_str().unwrap_or("the object");
    let metadata = &object["metadata"];
    let names: Vec<&str> = ["namespace", "name"]
        .iter()
        .filter_map(|field| metadata[field].as_str())
        .collect();
    format!("{kind} {}", names.join("/"))
}

/// Escapes a text for use as one segment of a URL's path.
fn segment(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
}

fn prefix_of(version: &str) -> String {
    match version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
        None => format!("/api/{}", segment(version)),
    }
}

impl Discovery {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            resources: BTreeMap::new(),
        }
    }

    /// The URL of the object's collection, if the server has its kind in this version.
    fn collection(&mut self, object: &Json, version: &str) -> Result<Option<String>> {
        let prefix = prefix_of(version);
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
        Ok(Some(format!("{prefix}{scope}/{plural}")))
    }

    fn collection_in_any_version(
        &mut self,
        object: &Json,
        version: &str,
    ) -> Result<Option<String>> {
        let Some((group, _)) = version.split_once('/') else {
            return Ok(None);
        };
        let answer = self.client.get(&format!("/apis/{}", segment(group)))?;
        if answer.status == 404 {
            return Ok(None);
        }
        let group = answer.json()?;
        let versions = items(&group["versions"]).iter();
        let mut found = versions
            .filter_map(|served| served["groupVersion"].as_str())
            .filter_map(|served| self.collection(object, served).transpose());
        found.next().transpose()
    }

    fn resource(&self, prefix: &str, kind: &Json) -> Option<(&str, bool)> {
        let of_kind = items(self.resources.get(prefix)?)
            .iter()
            .filter(|resource| resource["kind"] == *kind);
        let mut named = of_kind.filter_map(|resource| {
            Some((resource["name"].as_str()?, resource["namespaced"] == true))
        });
        named.find(|(name, _)| !name.contains('/'))
    }

    fn scan_version(&self, version: &str, is_meant: &dyn Fn(&Json) -> bool) -> Result<Vec<Json>> {
        let prefix = prefix_of(version);
        let served = self.client.get(&prefix)?.json()?;
        let mut found = Vec::new();
        for resource in items(&served["resources"]) {
            let can = |verb: &str| texts(&resource["verbs"]).any(|other| other == verb);
            let plural = resource["name"].as_str();
            let Some(plural) = plural.filter(|plural| !NUMEROUS.contains(plural)) else {
                continue;
            };
            if can("list") && can("delete") {
                let path = format!("{prefix}/{plural}");
                let keep = |item: &Json| {
                    let (kind, metadata) = (&resource["kind"], &item["metadata"]);
                    is_meant(item).then(
                        || json!({ "apiVersion": version, "kind": kind, "metadata": metadata }),
                    )
                };
                let listed = self.client.list_as(METADATA_ONLY, &path, "", keep);
                found.extend(listed.into_iter().flatten());
            }
        }
        Ok(found)
    }
}

impl Store for Discovery {
    fn request(&mut self, verb: Verb, object: &Json, is_dry_run: bool) -> Result<Reply> {
        let metadata = &object["metadata"];
        let version = object["apiVersion"].as_str();
        let version = version.context("it has no apiVersion")?;
        let name = segment(metadata["name"].as_str().context("it has no name")?);
        let collection = match self.collection(object, version)? {
            None if verb == Verb::Get => self.collection_in_any_version(object, version)?,
            found => found,
        };
        let Some(collection) = collection else {
            return Ok(Reply::UnknownKind);
        };
        let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
        let query = format!("fieldManager={MANAGER}&fieldValidation=Strict{dry_run}");
        let item = format!("{collection}/{name}");
        let deletion = json!({
            "propagationPolicy": "Background",
            "preconditions": { "uid": metadata["uid"] },
            "dryRun": is_dry_run.then_some(["All"]),
        });
        let (method, path, content_type, body) = match verb {
            Verb::Get => (Method::GET, item, JSON, None),
            Verb::Apply => (
                Method::PATCH,
                format!("{item}?{query}&force=true"),
                "application/apply-patch+yaml",
                Some(object),
            ),
            Verb::Create => (
                Method::POST,
                format!("{collection}?{query}"),
                JSON,
                Some(object),
            ),
            Verb::Patch => (
                Method::PATCH,
                format!("{item}?{query}"),
                "application/merge-patch+json",
                Some(object),
            ),
            Verb::Delete => (Method::DELETE, item, JSON, Some(&deletion)),
        };
        let body = body.map(serde_json::to_vec).transpose()?;
        let (header, body) = (("content-type", content_type), body.unwrap_or_default());
        let answer = self
            .client
            .exchange(method, &path, header, body, WRITE_TIMEOUT)?;
        Ok(match answer.is_success() {
            true => Reply::Done(answer.json()?),
            false => Reply::Refused {
                status: answer.status,
                message: answer.message(),
            },
        })
    }

    fn list(&mut self, path: &str) -> Result<Vec<Json>> {
        (self.client).list_as(JSON, path, "", |object| Some(object.clone()))
    }

    fn scan(&mut self, is_meant: &dyn Fn(&Json) -> bool) -> Result<Vec<Json>> {
        let groups = self.client.get("/apis")?.json()?;
        let groups = items(&groups["groups"]).iter();
        let versions = groups.flat_map(|group| items(&group["versions"]));
        let versions = versions.filter_map(|served| served["groupVersion"].as_str());
        let mut found = self.scan_version("v1", is_meant)?;
        found.extend(
            versions.flat_map(|version| self.scan_version(version, is_meant).unwrap_or_default()),
        );
        Ok(found)
    }
}
