//! Lists, drains and removes Nodes.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use ureq::http::Method;

use super::{Client, Discovery, JSON, Reply, Store, Verb, describe};
use crate::format::yaml::items;

/// This annotation marks a Node that kubebale has cordoned, and so may uncordon.
const CORDONED: &str = "kubebale.io/cordoned";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub address: Option<String>,
    pub machine_id: Option<String>,
    pub kubelet: Option<String>,
    pub is_control_plane: bool,
    pub is_ready: bool,
    pub takes_pods: bool,
    pub is_cordoned_by_us: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Absence {
    /// The node comes back, so the pods that no controller would make again stay on it.
    Brief,
    ForGood,
}

impl Node {
    fn of(json: &Json) -> Option<Self> {
        let status = &json["status"];
        let text = |value: &Json| value.as_str().map(str::to_owned);
        let is_ready = items(&status["conditions"])
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        let repels = items(&json["spec"]["taints"])
            .iter()
            .any(|taint| taint["effect"] != "PreferNoSchedule");
        let address = items(&status["addresses"])
            .iter()
            .find(|address| address["type"] == "InternalIP");
        Some(Self {
            name: text(&json["metadata"]["name"])?,
            address: address.and_then(|address| text(&address["address"])),
            machine_id: text(&status["nodeInfo"]["machineID"]),
            kubelet: text(&status["nodeInfo"]["kubeletVersion"]),
            is_control_plane: json["metadata"]["labels"][CONTROL_PLANE].is_string(),
            is_ready,
            takes_pods: is_ready && !repels && json["spec"]["unschedulable"] != true,
            is_cordoned_by_us: json["metadata"]["annotations"][CORDONED].is_string(),
        })
    }
}

impl Client {
    /// Deletes an object. One that is gone already counts as deleted.
    pub(super) fn delete(&self, path: &str) -> Result<()> {
        let answer = self.send(Method::DELETE, path, "application/json", Vec::new())?;
        if answer.status != 404 {
            answer.json()?;
        }
        Ok(())
    }

    pub fn nodes(&self) -> Result<Vec<Node>> {
        self.list_as(JSON, "/api/v1/nodes", "", Node::of)
    }

    fn set_cordon(&self, name: &str, is_on: bool) -> Result<()> {
        let patch = json!({
            "metadata": { "annotations": { CORDONED: is_on.then_some("true") } },
            "spec": { "unschedulable": is_on.then_some(true) },
        });
        let path = format!("/api/v1/nodes/{name}");
        self.send(
            Method::PATCH,
            &path,
            "application/merge-patch+json",
            serde_json::to_vec(&patch)?,
        )?
        .json()?;
        Ok(())
    }

    fn node(&self, name: &str) -> Result<Option<Json>> {
        let answer = self.get(&format!("/api/v1/nodes/{name}"))?;
        (answer.status != 404).then(|| answer.json()).transpose()
    }

    /// Leaves alone a Node that someone else has cordoned.
    pub fn uncordon(&self, name: &str) -> Result<()> {
        match self.node(name)?.as_ref().and_then(Node::of) {
            Some(node) if node.is_cordoned_by_us => self.set_cordon(name, false),
            _ => Ok(()),
        }
    }

    /// Cordons a Node, and asks each of its pods once to leave. Returns the reason for each pod that is still there.
    pub fn evict_from(&self, name: &str, absence: Absence) -> Result<Vec<String>> {
        let Some(node) = self.node(name)? else {
            return Ok(Vec::new());
        };
        if node["spec"]["unschedulable"] != true {
            self.set_cordon(name, true)?;
        }
        let is_ready = Node::of(&node).is_some_and(|node| node.is_ready);
        // The pods of a node that is down serve nothing, and their budgets must not keep it from its fix.
        if !is_ready && absence == Absence::Brief {
            return Ok(Vec::new());
        }
        let mut staying = Vec::new();
        let leaving = |pod: &Json| must_leave(pod, absence).then(|| pod.clone());
        for pod in self.list_as(
            JSON,
            "/api/v1/pods",
            &format!("spec.nodeName={name}"),
            leaving,
        )? {
            let metadata = &pod["metadata"];
            let [namespace, pod_name] =
                ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or("-"));
            let why = if metadata["deletionTimestamp"].is_string() {
                // Only a kubelet that runs can finish the pod's deletion.
                is_ready.then(|| "it is still ending".to_owned())
            } else {
                let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod_name, "namespace": namespace } });
                let answer = self.post(
                    &format!("/api/v1/namespaces/{namespace}/pods/{pod_name}/eviction"),
                    &eviction,
                )?;
                Some(if answer.is_success() {
                    "it is ending".into()
                } else {
                    answer.message()
                })
            };
            staying.extend(why.map(|why| format!("{namespace}/{pod_name}: {why}")));
        }
        Ok(staying)
    }

    pub fn delete_node(&self, name: &str) -> Result<()> {
        self.delete(&format!("/api/v1/nodes/{name}"))
    }

    /// Keeps a kubelet that still has its certificate from registering again. Returns false on Kubernetes 1.29, which
    /// cannot do that.
    pub fn bar_node(&self, name: &str) -> Result<bool> {
        let metadata = json!({ "name": bar_name(name) });
        let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"] });
        let validation = json!({
            "expression": format!("object.metadata.name != {}", Json::from(name)),
            "message": "kubebale has removed this node: put it back into the spec, and deploy",
        });
        let policy =
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] });
        let binding = json!({ "policyName": bar_name(name), "validationActions": ["Deny"] });
        let mut discovery = Discovery::new(self);
        for (kind, spec) in [
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", binding),
        ] {
            let object = json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec });
            match discovery.request(Verb::Apply, &object, false)? {
                Reply::Done(_) => {}
                Reply::UnknownKind => return Ok(false),
                Reply::Refused { message, .. } => {
                    anyhow::bail!("cannot apply {}: {message}", describe(&object))
                }
            }
        }
        Ok(true)
    }

    pub fn unbar_node(&self, name: &str) -> Result<()> {
        self.delete(&format!(
            "{POLICIES}/validatingadmissionpolicybindings/{}",
            bar_name(name)
        ))?;
        self.delete(&format!(
            "{POLICIES}/validatingadmissionpolicies/{}",
            bar_name(name)
        ))
    }
}

fn bar_name(node: &str) -> String {
    format!("kubebale-removed-{node}")
}

fn must_leave(pod: &Json, absence: Absence) -> bool {
    let owner = items(&pod["metadata"]["ownerReferences"])
        .iter()
        .find(|owner| owner["controller"] == true);
    let has_ended = ["Succeeded", "Failed"]
        .iter()
        .any(|phase| pod["status"]["phase"] == *phase);
    let is_mirror = pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string();
    match owner {
        _ if has_ended || is_mirror => false,
        Some(owner) => owner["kind"] != "DaemonSet",
        None => absence == Absence::ForGood,
    }
}
