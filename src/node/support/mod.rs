//! Gathers one host's part of a support bundle. Only what is listed here is gathered, and no file of a build is.

mod facts;
mod pod_logs;
mod secrets;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::root::Root;
use super::services::has_systemd;
use crate::api::Client;
use crate::model::layout;
use crate::support::{Entry, Gathered, Scrubber, shares, tail};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatherOptions {
    /// The most that the host's files may take in an archive.
    pub budget: u64,
    /// Patterns for the namespaces whose pods' logs are wanted. An empty list stands for all.
    pub namespaces: Vec<String>,
}

/// Fails if the node's secrets cannot be read, since they could then not be scrubbed.
pub fn gather(path: &Path, order: &GatherOptions, now: Timestamp) -> Result<Gathered> {
    let root = Root::at(path)?;
    ensure!(
        !root.is_live() || rustix::process::geteuid().is_root(),
        "only root can read a node's logs and secrets"
    );
    let mut gathered = Gathered::default();
    let mut texts = facts::of_node(path, now);
    if root.is_live() {
        texts.extend(facts::of_host(&root));
    }
    if has_systemd(&root) {
        texts.extend(facts::journals(&root, order.budget));
    }
    // Only what was logged before the secrets are read is taken, so a pod that starts meanwhile can show none.
    let logs = pod_logs::list(&root, &order.namespaces, &mut gathered.known);
    secrets::of_files(&root, &mut gathered).context("cannot read the node's secrets")?;
    let mut known_pods = BTreeSet::new();
    if root.is_live() {
        match secrets::of_containers(&root, &mut gathered) {
            Ok(pods) => known_pods = pods,
            Err(error) => (gathered.notes).push(format!("containerd gives nothing: {error:#}")),
        }
    }
    // A control-plane node has this file even if its API server's pod has been taken away.
    if root.is_live() && root.has(&layout::kubeconfig("super-admin")) {
        match Client::of_this_node().and_then(|api| secrets::of_cluster(api, &mut gathered)) {
            Ok(api) => texts.extend(facts::of_cluster(&api)),
            Err(error) => (gathered.notes).push(format!("the API server gives nothing: {error:#}")),
        }
    }

    let text_sizes = texts.iter().map(|(_, text)| text.len() as u64);
    let sizes = Vec::from_iter(text_sizes.chain(logs.iter().map(|log| log.size)));
    let shares = shares(&sizes, order.budget);
    if shares.len() < sizes.len() {
        let count = sizes.len() - shares.len();
        (gathered.notes).push(format!(
            "{count} file(s) are left out, to stay within --max-size"
        ));
    }
    let mut shares = shares.into_iter();
    let keys = Scrubber::of_keys(&gathered.known)?;
    for ((path, text), share) in texts.into_iter().zip(&mut shares) {
        gathered.files.push(Entry {
            path,
            text: keys.scrub(tail(&text, share)),
            needs_cluster_secrets: false,
            pod: None,
        });
    }
    for (log, share) in logs.into_iter().zip(shares) {
        match log.read(share) {
            Ok(text) => gathered.files.push(Entry {
                needs_cluster_secrets: !log.is_static() && !known_pods.contains(&log.pod_uid),
                pod: (!log.is_static()).then_some(log.pod_uid),
                path: log.name,
                text: keys.scrub(&text),
            }),
            Err(error) => (gathered.notes).push(format!("cannot read {}: {error}", log.name)),
        }
    }
    Ok(gathered)
}
