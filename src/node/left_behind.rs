//! The objects that a bootstrap set has applied, that the latest one lacks, and that the cluster still has.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::api::{Client, Discovery, describe};
use crate::model::layout;

/// The bootstrap unit's script writes this ConfigMap, and describes its lines.
const INVENTORY: &str = "/api/v1/namespaces/kube-system/configmaps/kubebale-inventory";

#[derive(Serialize)]
pub struct LeftBehind {
    pub object: String,
    pub why: &'static str,
}

fn why(state: &str) -> Option<&'static str> {
    Some(match state {
        "applied" => return None,
        "off" => "`bootstrap.prune` is off",
        "newer" => "a newer set has been begun, or this one is a rollback",
        "marked" => "it is marked to be kept",
        "unknown" => "kubebale may not have created it",
        "kind" => "its kind is spared",
        _ => "it could not be deleted: see the journal of kubebale-bootstrap",
    })
}

/// Asks the cluster, so that an object leaves the list as soon as somebody deletes it.
pub fn list() -> Result<Vec<LeftBehind>> {
    let client = Client::of(Path::new(&layout::kubeconfig("super-admin")))?;
    let answer = client.get(INVENTORY)?;
    if answer.status == 404 {
        return Ok(Vec::new());
    }
    let inventory = answer.json()?;
    let lines = inventory["data"]["objects"].as_str().into_iter();
    let mut discovery = Discovery::new(&client);
    let mut all = Vec::new();
    for line in lines.flat_map(str::lines) {
        let fields: Vec<&str> = line.splitn(7, ' ').collect();
        let [uid, _owner, state, version, kind, namespace, name] = fields[..] else {
            continue;
        };
        let Some(why) = why(state) else { continue };
        let namespace = Some(namespace).filter(|name| *name != "-");
        let metadata = json!({ "namespace": namespace, "name": name });
        let object = json!({ "apiVersion": version, "kind": kind, "metadata": metadata });
        let Some(path) = discovery.path_of(&object)? else {
            continue;
        };
        let answer = client.get(&path)?;
        if answer.status != 404 && answer.json()?["metadata"]["uid"] == uid {
            let object = describe(&object);
            all.push(LeftBehind { object, why });
        }
    }
    all.sort_by(|one, other| one.object.cmp(&other.object));
    Ok(all)
}
