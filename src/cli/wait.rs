use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use crate::model::Period;
use crate::node::readiness::{self, Ready};

#[derive(clap::Args)]
pub struct Args {
    /// The kubeconfig that names the API server [default: the node's super-admin.conf, or else the kubelet's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "4m")]
    timeout: Period,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let timeout = args.timeout.duration();
    console.show(&readiness::wait(args.kubeconfig.as_deref(), timeout)?)
}

impl Outcome for Ready {
    fn text(&self) -> String {
        format!("{} is ready\n", self.server)
    }
}
