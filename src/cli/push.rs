use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::HumanBytes;

use super::console::{Console, Outcome, table};
use super::flags::IdentityArgs;
use crate::workspace::{self, PushOptions, PushStatus, Pushed};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `build`, `seal` or `patch` wrote
    #[arg(default_value = "result")]
    result: PathBuf,
    /// The registry. With a prefix, nothing is written outside it
    #[arg(long, value_name = "HOST[/PREFIX]")]
    to: String,
    /// List what the registry does not have yet, and upload nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    // The value is not quoted, as it may hold a password.
    let to = args.to.trim().parse().ok().context(
        "--to is not a registry: write `host[:port][/prefix]`, with a dot or a port in the host, and give the login to `docker login`",
    )?;
    let options = PushOptions {
        result: args.result.clone(),
        to,
        dry_run: args.dry_run,
        identities: args.identity.read()?,
    };
    console.show(&workspace::push(&options, console)?)
}

impl Outcome for Pushed {
    fn text(&self) -> String {
        let rows = self.images.iter().map(|image| {
            let status = match image.status {
                PushStatus::Present => "present",
                PushStatus::Pushed if self.dry_run => "to push",
                PushStatus::Pushed => "pushed",
                PushStatus::Failed => "FAILED",
            };
            let mut notes = image.platforms.join(", ");
            if let Some(digest) = &image.replaced {
                notes += &format!("; in place of {digest}");
            }
            if !image.kept.is_empty() {
                notes += &format!("; keeps {} from before", image.kept.join(", "));
            }
            [format!("  {status}"), image.reference.clone(), notes]
        });
        let mut text = table(rows);
        let (blobs, size) = (&self.blobs, HumanBytes(self.blobs.bytes));
        let (send, mount) = match self.dry_run {
            true => ("Would send", "mount"),
            false => ("Sent", "mounted"),
        };
        text += &format!(
            "{send} {} blob(s) of {size} to {}, and {mount} {}; {} were there\n",
            blobs.sent, self.to, blobs.mounted, blobs.present
        );
        for image in &self.images {
            if let Some(problem) = &image.problem {
                text += &format!("Cannot push {}: {problem}\n", image.reference);
            }
        }
        text
    }

    fn is_ok(&self) -> bool {
        self.images
            .iter()
            .all(|image| image.status != PushStatus::Failed)
    }
}
