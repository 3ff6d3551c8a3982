//! Has a real API server judge the bootstrap manifests: first each object, and then the pods of each workload.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value as Json, json};

use crate::api::{Client, Discovery};
use crate::format::yaml::items;
use crate::objects::{
    Approval, Attempt, Cluster, Definition, Journal, Refusal, Set, Writer, refusals, settle,
};
use crate::trial::job::{ControlPlane, Event};
use crate::trial::sandbox::emit;

/// The server takes a moment to enforce a new policy.
const SETTLING: Duration = Duration::from_secs(3);

/// Once stored, these would send requests to pods that do not run here.
const DELEGATES: [&str; 3] = [
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    "APIService",
];

pub struct Outcome {
    applied: Vec<Definition>,
    is_whole: bool,
    finished: Instant,
}

/// Writes the set as a rollout does. What is refused is reported and left out, so that the rest is judged too.
pub fn apply(client: &Client, control_plane: &ControlPlane) -> Result<Outcome> {
    let mut set = Set::of(&control_plane.manifests);
    let mut delegates = Set::default();
    let is_delegate = |object: &mut Definition| DELEGATES.contains(&&*object.name.kind);
    delegates
        .objects
        .extend(set.objects.extract_if(.., is_delegate));
    let mut writer = Writer {
        cluster: Cluster {
            store: &mut Discovery::new(client),
            seeded: &Vec::new,
        },
        journal: &mut Journal::default(),
        save: &|_| Ok(()),
    };
    let refused = refusals(&mut writer.cluster, &delegates)?;
    let mut is_whole = report(&mut delegates, refused)?;
    while let Err(refusals) = settle(Duration::ZERO, || writer.write(&set, &Approval::new())) {
        is_whole &= report(&mut set, refusals)?;
    }
    Ok(Outcome {
        applied: [set.objects, delegates.objects].concat(),
        is_whole,
        finished: Instant::now(),
    })
}

/// Takes the objects that were not accepted out of the set. Returns whether none of them was refused for good.
fn report(set: &mut Set, refusals: Vec<Refusal>) -> Result<bool> {
    let count = set.objects.len();
    let mut is_whole = true;
    for refusal in &refusals {
        let is_meant = |object: &mut Definition| refusal.object.as_ref() == Some(&object.name);
        for object in set.objects.extract_if(.., is_meant) {
            is_whole &= refusal.may_pass;
            emit(&match refusal.may_pass {
                true => Event::Unjudged(refusal.words.clone()),
                false => Event::Refused {
                    path: object.file,
                    words: refusal.words.clone(),
                },
            });
        }
    }
    match refusals.first().filter(|_| set.objects.len() == count) {
        Some(refusal) => anyhow::bail!("the manifests cannot be applied: {}", refusal.words),
        None => Ok(is_whole),
    }
}

impl Outcome {
    pub fn admit_pods(self, client: &Client) -> Result<()> {
        let may_deny = |object: &Definition| {
            object.name.kind == "ValidatingAdmissionPolicyBinding"
                && items(&object.json["spec"]["validationActions"]).contains(&json!("Deny"))
        };
        if self.applied.iter().any(may_deny) {
            std::thread::sleep(SETTLING.saturating_sub(self.finished.elapsed()));
        }
        let refusals = settle(Duration::ZERO, || {
            let mut refusals = Vec::new();
            for workload in &self.applied {
                refusals.extend(admit_pod(client, workload)?);
            }
            Ok(if refusals.is_empty() {
                Attempt::Done
            } else {
                Attempt::Blocked(refusals)
            })
        });
        let count = self.applied.len();
        let mut set = Set {
            objects: self.applied,
            ..Set::default()
        };
        if report(&mut set, refusals.err().unwrap_or_default())? && self.is_whole {
            emit(&Event::ManifestsPassed(count));
        }
        Ok(())
    }
}

fn admit_pod(client: &Client, workload: &Definition) -> Result<Option<Refusal>> {
    let (Some(pod), name) = (pod_of(&workload.json), &workload.name) else {
        return Ok(None);
    };
    let namespace = name.namespace.as_deref().unwrap_or("default");
    let answer = client.post(
        &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"),
        &pod,
    )?;
    Ok((!answer.is_success()).then(|| Refusal {
        object: Some(name.clone()),
        words: format!(
            "the API server refuses the pods of {name}: {}",
            answer.message()
        ),
        may_pass: answer.message().contains("dial tcp"),
    }))
}

/// The pod that a workload's controller would create.
fn pod_of(workload: &Json) -> Option<Json> {
    let spec = &workload["spec"];
    let template = match (workload["apiVersion"].as_str()?, workload["kind"].as_str()?) {
        ("batch/v1", "CronJob") => &spec["jobTemplate"]["spec"]["template"],
        ("apps/v1", "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet")
        | ("batch/v1", "Job")
        | ("v1", "ReplicationController") => &spec["template"],
        _ => return None,
    };
    let mut pod_spec = template["spec"].as_object()?.clone();
    let mut volumes = items(&template["spec"]["volumes"]).to_vec();
    for claim in items(&spec["volumeClaimTemplates"]) {
        let name = &claim["metadata"]["name"];
        volumes.retain(|volume| volume["name"] != *name);
        volumes.push(json!({ "name": name, "persistentVolumeClaim": { "claimName": name } }));
    }
    pod_spec.insert("volumes".into(), volumes.into());
    let of_template = &template["metadata"];
    let metadata = json!({ "generateName": "trial-", "labels": of_template["labels"], "annotations": of_template["annotations"] });
    Some(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec }))
}
