use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::flags::{Clock, IdentityArgs};
use super::printable::printable;
use crate::bundle::{self, Fault, Verified, VerifyOptions};
use crate::model::{Period, date};

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `build` wrote, or one archive
    #[arg(value_name = "RESULT|ARCHIVE")]
    path: PathBuf,
    /// Require a signature by a key in this OpenSSH allowed_signers file
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Fail if a certificate or token expires within this time, as in 30d
    #[arg(long, value_name = "TIME")]
    valid_for: Option<Period>,
    #[command(flatten)]
    identity: IdentityArgs,
    #[command(flatten)]
    clock: Clock,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let verified = bundle::verify(&VerifyOptions {
        path: args.path.clone(),
        signers: args.signers.clone(),
        identities: args.identity.read()?,
        valid_for: args.valid_for,
        now: args.clock.now(),
    });
    console.show(&verified)
}

impl Outcome for Verified {
    fn text(&self) -> String {
        if !self.is_ok() {
            let line = |fault: &Fault| format!("fault: {}\n", printable(&fault.message));
            return self.faults.iter().map(line).collect();
        }
        let mut text = format!(
            "{}: {} archive(s) intact\n",
            self.path.display(),
            self.archives
        );
        if !self.sealed.is_empty() {
            let count = self.sealed.len();
            text += &format!(
                "{count} sealed archive(s) undamaged, but not opened or checked against SHA256SUMS: give --identity for that\n"
            );
        }
        match &self.signer {
            Some(signer) => text += &format!("Signed by {signer}\n"),
            None => text += "The signature was not checked: give --signers for that\n",
        }
        if let Some(expires) = self.expires {
            text += &format!("Valid until {}\n", date(expires));
        }
        text
    }

    fn is_ok(&self) -> bool {
        self.faults.is_empty()
    }
}
