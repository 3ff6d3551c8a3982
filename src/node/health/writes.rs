//! Whether the cluster takes writes. Every probe of etcd and of the API server can pass while it does not.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{API_SERVER, BackgroundCheck, Part, Problem, pods};
use crate::api::{Client, probe};
use crate::model::layout;
use crate::node::etcd;
use crate::node::root::Root;

/// Starts the check on a control-plane node. A server that is down is a problem already, and is not asked to write.
pub fn ask(root: &Root, is_serving: bool) -> Option<BackgroundCheck<Vec<Problem>>> {
    let kubeconfig = layout::kubeconfig("super-admin");
    if !root.has(&layout::static_pod(API_SERVER)) || !root.has(&kubeconfig) {
        return None;
    }
    let has_member = root.has(&layout::static_pod("etcd"));
    let own_server = pods::api_server_url(root);
    Some(BackgroundCheck::start(move || {
        // A member that does not answer is a problem already, too.
        let alarms = has_member.then(etcd::describe_alarms).and_then(Result::ok);
        let alarms = alarms.unwrap_or_default();
        if alarms.is_empty() && is_serving {
            write(&kubeconfig, own_server)?;
        }
        Ok(Vec::from_iter(
            alarms.into_iter().map(|words| Part::Writes.because(words)),
        ))
    }))
}

/// Makes one write. It prefers this node's server, since an endpoint may lead to one that has not had the change. But a
/// certificate that the user has supplied may be valid only for the endpoint.
fn write(kubeconfig: &str, own_server: Option<String>) -> Result<()> {
    let client = Client::of(Path::new(kubeconfig));
    let mut client = client.with_context(|| format!("cannot use {kubeconfig}"))?;
    let endpoint = client.url.clone();
    client.url = own_server.unwrap_or(endpoint.clone());
    let mut answer = probe::write(&client);
    if answer.is_err() && client.url != endpoint {
        client.url = endpoint;
        answer = probe::write(&client);
    }
    let answer = answer?;
    ensure!(answer.is_success(), answer.message());
    Ok(())
}
