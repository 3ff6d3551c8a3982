use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::apply::{self, NodeArgs};
use super::console::Console;
use crate::workspace::{self, FirstbootOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The spec of a single node, as baked into the image
    spec: PathBuf,
    /// Use this address and do not look for one; give it twice for dual stack
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    #[command(flatten)]
    node: NodeArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = FirstbootOptions {
        spec: args.spec.clone(),
        addresses: args.address.clone(),
        root: args.node.root.clone(),
        now: args.node.clock.now(),
    };
    apply::show(&workspace::firstboot(&options, console)?, console)
}
