use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::console::Console;
use crate::bundle::integrity::examine;
use crate::bundle::signature::{self, SIGNATURE};
use crate::sys::disk::FolderLock;

#[derive(clap::Args)]
pub struct Args {
    /// An output folder
    result: PathBuf,
    /// An OpenSSH private key without a passphrase: Ed25519, ECDSA (P-256, P-384) or RSA
    #[arg(long, value_name = "KEY")]
    key: PathBuf,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let folder = &args.result;
    ensure!(
        folder.is_dir(),
        "{} is not a folder: name one that `kubebale build` wrote",
        folder.display()
    );
    let _held = FolderLock::wait_for(folder)?;
    let examined = examine(folder, &mut |_| {});
    let (Some(sums), []) = (&examined.sums, &examined.faults[..]) else {
        bail!(
            "{} does not match its sums, so it was not signed:\n  {}",
            folder.display(),
            examined.faults.join("\n  ")
        );
    };
    let fingerprint = signature::sign(folder, sums, &args.key)?;
    let path = folder.join(SIGNATURE).display().to_string();
    console.verdict(
        true,
        &format!("Wrote {path} with {fingerprint}\n"),
        json!({ "signature": path, "key": fingerprint }),
    )
}
