use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::flags::{CacheArgs, SecretArgs, SpecArgs};
use crate::workspace::{self, RenderOptions, Rendered};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// The node or pool whose files to write
    #[arg(long, value_name = "NAME")]
    node: String,
    /// A new or empty folder, which stands for the node's /
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    secret: SecretArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = RenderOptions {
        spec: args.spec.options(),
        machine: args.node.clone(),
        out: args.out.clone(),
        cache: args.cache.open(),
        secret_file: args.secret.secret_file.clone(),
        identities: args.secret.identity.read()?,
    };
    console.show(&workspace::render(&options, console)?)
}

impl Outcome for Rendered {
    fn text(&self) -> String {
        format!(
            "Wrote {} files to {}. They hold the node's keys.\n",
            self.files.len(),
            self.folder
        )
    }
}
