//! What the API says of this node, asked with the kubelet's credentials.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::{Part, Problem};
use crate::api::Client;
use crate::format::yaml;

pub fn connect(kubeconfig: &str) -> Result<Client> {
    let path = Path::new(kubeconfig);
    ensure!(path.exists(), "the kubelet has no credentials yet");
    Client::of(path).with_context(|| format!("cannot use {kubeconfig}"))
}

/// Asks the API for the node's name, since a pool's kubelet or a cloud may have chosen it.
pub fn node_name(client: &Client) -> Result<String> {
    let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
    let answer = client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review);
    let review = answer.with_context(|| client.url.clone())?.json()?;
    let user = review["status"]["userInfo"]["username"].as_str();
    let name = user.and_then(|user| user.strip_prefix("system:node:"));
    Ok(name.context("the kubelet's user is no node")?.to_owned())
}

fn ready_condition(object: &Json) -> Option<&Json> {
    let conditions = yaml::items(&object["status"]["conditions"]);
    conditions
        .iter()
        .find(|condition| condition["type"] == "Ready")
}

pub fn node_problem(kubeconfig: &str, kubelet_started: Timestamp) -> Result<Option<Problem>> {
    let client = connect(kubeconfig)?;
    let name = node_name(&client)?;
    let node = client.get(&format!("/api/v1/nodes/{name}"))?.json()?;
    let ready = ready_condition(&node).context("it has no status yet")?;

    // A Node stays Ready for a while after its kubelet has stopped. The lease shows whether this kubelet has reported.
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    let lease = client.get(&format!("{leases}/{name}"))?.json()?;
    let renewed: Timestamp = serde_json::from_value(lease["spec"]["renewTime"].clone())?;
    if renewed < kubelet_started {
        let words = format!("the kubelet has not reported for {name} since it started");
        return Ok(Some(Part::Node.because(words)));
    }
    if ready["status"] == "True" {
        return Ok(None);
    }
    let message = ready["message"].as_str().unwrap_or("no reason is given");
    // The kubelet puts several reasons in brackets.
    let part = if message.starts_with("container runtime network not ready") {
        Part::Network
    } else {
        Part::Node
    };
    let words = format!("the Node {name} is not Ready: {message}");
    Ok(Some(part.because(words)))
}

/// Checks readiness through the mirror pod, which must come from the same file as the running pod.
pub fn check_mirror(kubeconfig: &str, namespace: &str, name: &str, uid: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    let mirror = connect(kubeconfig)?.get(&path)?.json()?;
    ensure!(
        mirror["metadata"]["annotations"]["kubernetes.io/config.hash"] == uid,
        "the API still shows the pod before it"
    );
    ensure!(
        ready_condition(&mirror).is_some_and(|ready| ready["status"] == "True"),
        "its probe does not pass"
    );
    Ok(())
}
