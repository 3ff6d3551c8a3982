//! The bootstrap manifests before a real API server: each object, and then the pods of each workload.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value as Json, json};

use crate::api::{Answer, Applied, Client, Discovery, describe, flatten};
use crate::format::yaml::items;
use crate::trial::job::{ControlPlane, Event};
use crate::trial::sandbox::say;

/// The server takes a moment to serve a new CRD, and to see a new namespace, account or policy.
const SETTLING: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);

/// Once stored, these would send requests to pods that do not run here.
const DELEGATES: [&str; 3] = [
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    "APIService",
];

#[derive(Clone, Copy)]
struct Object<'a> {
    path: &'a str,
    json: &'a Json,
}

enum Verdict {
    Accepted,
    Refused(String),
    Unjudged(String),
}

pub struct Outcome<'a> {
    applied: Vec<Object<'a>>,
    is_whole: bool,
    finished: Instant,
}

pub fn apply<'a>(client: &Client, own: &'a ControlPlane) -> Result<Outcome<'a>> {
    let in_file = |(path, objects): (&'a String, &'a Vec<Json>)| {
        flatten(objects)
            .into_iter()
            .map(move |json| Object { path, json })
    };
    let all: Vec<Object<'a>> = own.manifests.iter().flat_map(in_file).collect();
    let has_operator = all
        .iter()
        .any(|object| is_users(object) && pod_of(object.json).is_some());
    let groups = client.get("/apis")?.json()?;
    let mut discovery = Discovery::new(client);

    let (applied, is_whole) = settle(all.clone(), |object| {
        let is_dry_run = DELEGATES.iter().any(|kind| object.json["kind"] == *kind);
        let what = describe(object.json);
        Ok(match discovery.apply(object.json, is_dry_run) {
            Ok(Applied::Answered(answer)) => verdict(&answer, &what),
            Ok(Applied::UnknownKind) => {
                let version = object.json["apiVersion"].as_str().unwrap_or("its version");
                if has_operator && !is_defined(version, &groups, &all) {
                    Verdict::Unjudged(format!(
                        "{what}: no manifest defines {version}, though a pod may"
                    ))
                } else {
                    Verdict::Refused(format!(
                        "the API server has no kind for {what} in {version}"
                    ))
                }
            }
            Err(error) => Verdict::Refused(format!("{what} cannot be applied: {error:#}")),
        })
    })?;
    Ok(Outcome {
        applied,
        is_whole,
        finished: Instant::now(),
    })
}

/// The built-in manifests have numbers below 50.
fn is_users(object: &Object<'_>) -> bool {
    object
        .path
        .rsplit('/')
        .next()
        .is_some_and(|name| name >= "50")
}

/// Whether the server or a CRD among the manifests knows the group, in whatever version.
fn is_defined(version: &str, groups: &Json, all: &[Object<'_>]) -> bool {
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let defines = |own: &Object<'_>| {
        own.json["kind"] == "CustomResourceDefinition" && own.json["spec"]["group"] == group
    };
    !group.contains('.')
        || items(&groups["groups"])
            .iter()
            .any(|own| own["name"] == group)
        || all.iter().any(defines)
}

fn verdict(answer: &Answer, what: &str) -> Verdict {
    const OUTSIDE: [&str; 4] = [
        "dial tcp",
        "failed calling webhook",
        "conversion webhook",
        "no endpoints available",
    ];
    let words = answer.message();
    if answer.is_success() {
        Verdict::Accepted
    } else if OUTSIDE.iter().any(|sign| words.contains(sign)) {
        Verdict::Unjudged(format!("{what}: a webhook does not answer"))
    } else {
        Verdict::Refused(format!("the API server refuses {what}: {words}"))
    }
}

/// Like the bootstrap unit, tries again while that helps. Returns what was accepted, and whether nothing was refused.
fn settle<'a>(
    mut pending: Vec<Object<'a>>,
    mut attempt: impl FnMut(Object<'a>) -> Result<Verdict>,
) -> Result<(Vec<Object<'a>>, bool)> {
    let mut accepted = Vec::new();
    let mut last_progress = Instant::now();
    loop {
        let is_last_round = last_progress.elapsed() > SETTLING;
        let mut events = Vec::new();
        for object in std::mem::take(&mut pending) {
            let event = match attempt(object)? {
                Verdict::Accepted => {
                    accepted.push(object);
                    last_progress = Instant::now();
                    continue;
                }
                Verdict::Refused(words) => Event::Refused {
                    path: object.path.to_owned(),
                    words,
                },
                Verdict::Unjudged(why) => Event::Unjudged(why),
            };
            events.push(event);
            pending.push(object);
        }
        if pending.is_empty() || (is_last_round && last_progress.elapsed() > SETTLING) {
            events.iter().for_each(say);
            return Ok((
                accepted,
                !events
                    .iter()
                    .any(|event| matches!(event, Event::Refused { .. })),
            ));
        }
        std::thread::sleep(PAUSE);
    }
}

impl Outcome<'_> {
    pub fn admit_pods(self, client: &Client) -> Result<()> {
        let is_policy =
            |object: &Object<'_>| object.json["kind"] == "ValidatingAdmissionPolicyBinding";
        if self.applied.iter().any(is_policy) {
            std::thread::sleep(SETTLING.saturating_sub(self.finished.elapsed()));
        }
        let workloads = self
            .applied
            .iter()
            .copied()
            .filter(|object| pod_of(object.json).is_some());
        let (_, are_admitted) = settle(workloads.collect(), |object| {
            let namespace = object.json["metadata"]["namespace"]
                .as_str()
                .filter(|name| !name.is_empty());
            let path = format!(
                "/api/v1/namespaces/{}/pods?dryRun=All",
                namespace.unwrap_or("default")
            );
            let answer = client.post(&path, &pod_of(object.json).into())?;
            Ok(verdict(
                &answer,
                &format!("the pods of {}", describe(object.json)),
            ))
        })?;
        if self.is_whole && are_admitted {
            say(&Event::ManifestsPassed(self.applied.len()));
        }
        Ok(())
    }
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
    let own = &template["metadata"];
    let metadata = json!({ "generateName": "trial-", "labels": own["labels"], "annotations": own["annotations"] });
    Some(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec }))
}
