//! Waits for an API server to be ready, and for a node to run the files that it has.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::health::{self, Observer, Part};
use super::root::Root;
use crate::api::Client;
use crate::model::layout;
use crate::sys::poll;

#[derive(serde::Serialize)]
pub struct Ready {
    pub server: String,
}

/// Waits for the server of the given kubeconfig, or else of this node's. It asks at once, and then every second.
pub fn wait(kubeconfig: Option<&Path>, timeout: Duration) -> Result<Ready> {
    let is_local = kubeconfig.is_none();
    let local = ["super-admin", "kubelet", "bootstrap-kubelet"].map(layout::kubeconfig);
    let kubeconfig = kubeconfig.or(local.iter().map(Path::new).find(|path| path.exists()));
    let kubeconfig = kubeconfig.context(
        "this host has no kubeconfig: install a node archive, or name one with --kubeconfig",
    )?;
    let client =
        Client::of(kubeconfig).with_context(|| format!("cannot use {}", kubeconfig.display()))?;
    let deadline = Instant::now() + timeout;
    let is_node = health::can_be_observed(&Root::at(Path::new("/"))?);
    let mut observer = Observer::new().ok().filter(|_| is_node);
    let check = || {
        client.check_readiness()?;
        observer
            .as_mut()
            .map_or(Ok(()), |observer| check_node(observer, is_local))
    };
    poll::until(deadline, Duration::from_secs(1), check)
        .with_context(|| format!("{} is not ready after {}s", client.url, timeout.as_secs()))?;
    Ok(Ready { server: client.url })
}

/// Checks the node too, since the server that answered may be about to be replaced. With a given kubeconfig, only the
/// API server and etcd count.
fn check_node(observer: &mut Observer, is_local: bool) -> Result<()> {
    let look = observer.look();
    let counts = |part: Part| match part {
        // The caller may be waiting to install the very thing that mends these.
        Part::Network | Part::Bootstrap | Part::Dns | Part::Backups => false,
        Part::Etcd | Part::ApiServer => true,
        _ => is_local,
    };
    let problems = look.problems.iter().filter(|problem| counts(problem.part));
    let words: Vec<&str> = problems.map(|problem| &*problem.words).collect();
    ensure!(words.is_empty(), "{}", words.join("; "));
    Ok(())
}
