//! Waits for an API server to be ready.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::api::Client;
use crate::model::layout;

#[derive(serde::Serialize)]
pub struct Ready {
    pub server: String,
}

/// Waits for the server of a kubeconfig, or else of this node's own. It asks at once, and then every second.
pub fn wait(kubeconfig: Option<&Path>, timeout: Duration) -> Result<Ready> {
    let own = ["super-admin", "kubelet", "bootstrap-kubelet"].map(layout::kubeconfig);
    let kubeconfig = kubeconfig.or(own.iter().map(Path::new).find(|path| path.exists()));
    let kubeconfig = kubeconfig.context(
        "this host has no kubeconfig: install a node archive, or name one with --kubeconfig",
    )?;
    let client =
        Client::of(kubeconfig).with_context(|| format!("cannot use {}", kubeconfig.display()))?;
    let start = Instant::now();
    while let Err(fault) = client.check_readiness() {
        if start.elapsed() >= timeout {
            return Err(fault.context(format!(
                "{} is not ready after {}s",
                client.url,
                timeout.as_secs()
            )));
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(Ready { server: client.url })
}
