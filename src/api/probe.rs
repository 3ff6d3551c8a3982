//! Probes a server: its health endpoint as the kubelet does, and an API server with a write.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use ureq::http::Method;

use super::{Answer, Client};
use crate::sys::http;

/// What a probe makes of a redirect.
#[derive(Clone, Copy)]
pub enum Redirect {
    /// A redirect counts as success, and is not followed.
    Passes,
    /// A redirect is followed, and the last response must be a success.
    IsFollowed,
}

/// Probes a URL. Like the kubelet, it sends no credentials and verifies no certificate, since some programs sign their
/// own.
pub fn get(url: &str, timeout: Duration, redirect: Redirect) -> Result<()> {
    let (most_redirects, passing) = match redirect {
        Redirect::Passes => (0, 200..400),
        Redirect::IsFollowed => (10, 200..300),
    };
    let agent: ureq::Agent = http::agent(|tls| tls.disable_verification(true))
        .proxy(None)
        .max_redirects(most_redirects)
        .timeout_global(Some(timeout))
        .build()
        .into();
    let mut response = http::logged("GET", url, || agent.get(url).call())?;
    let answer = Answer {
        status: response.status().as_u16(),
        body: response.body_mut().read_to_string()?,
    };
    match &answer.failed_checks()[..] {
        _ if passing.contains(&answer.status) => Ok(()),
        [] => bail!("{url} answers {}", answer.status),
        failed => bail!("these checks fail: {} ({url})", failed.join(", ")),
    }
}

/// Changes one Lease, which passes admission and reaches etcd. All nodes share it: a forced apply cannot conflict, and
/// a node that leaves has nothing to clear up.
pub fn write(client: &Client) -> Result<Answer> {
    const NAME: &str = "kubebale-health";
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": NAME },
        // The server does not store a request that changes nothing.
        "spec": { "holderIdentity": format!("{:016x}", getrandom::u64()?) },
    });
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    let path = format!("{leases}/{NAME}?fieldManager={NAME}&force=true");
    let body = serde_json::to_vec(&lease)?;
    client.send(Method::PATCH, &path, "application/apply-patch+yaml", body)
}
