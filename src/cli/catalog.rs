use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use crate::catalog::extract::{extract, to_text};

#[derive(clap::Args)]
pub struct Args {
    /// A folder with kube-apiserver, kube-controller-manager, kube-scheduler, kubelet, kube-proxy and, optionally, kubeadm
    bin_dir: PathBuf,
}

/// The output is JSON with or without `--json`.
pub fn run(args: &Args) -> Result<()> {
    Ok(stdout().write_all(to_text(&extract(&args.bin_dir)?)?.as_bytes())?)
}
