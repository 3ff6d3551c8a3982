use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::console::Console;
use crate::model::{Period, layout};
use crate::node::readiness::Server;

#[derive(clap::Args)]
pub struct Args {
    /// Whose server to ask [default: the node's super-admin.conf, or else the kubelet's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How long to keep asking
    #[arg(long, value_name = "TIME", default_value = "4m")]
    timeout: Period,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let own = ["super-admin", "kubelet", "bootstrap-kubelet"]
        .map(|name| PathBuf::from(layout::kubeconfig(name)));
    let kubeconfig = args
        .kubeconfig
        .as_ref()
        .or(own.iter().find(|path| path.exists()));
    let kubeconfig = kubeconfig.context(
        "this host has no kubeconfig: install a node archive, or name one with --kubeconfig",
    )?;
    let server =
        Server::of(kubeconfig).with_context(|| format!("cannot use {}", kubeconfig.display()))?;
    server.wait(Duration::from_millis(args.timeout.millis().unsigned_abs()))?;
    console.verdict(
        true,
        &format!("{} is ready\n", server.url),
        json!({ "server": server.url }),
    )
}
