use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use crate::bundle::{self, Signed};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `build` wrote
    result: PathBuf,
    /// An OpenSSH private key without a passphrase: Ed25519, ECDSA (P-256, P-384) or RSA
    #[arg(long, value_name = "KEY")]
    key: PathBuf,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    console.show(&bundle::sign(&args.result, &args.key)?)
}

impl Outcome for Signed {
    fn text(&self) -> String {
        format!("Wrote {} with {}\n", self.signature, self.key)
    }
}
