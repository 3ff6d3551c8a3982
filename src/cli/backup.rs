//! `backup` and `restore`.

use std::path::PathBuf;

use anyhow::Result;

use super::apply::WaiverArgs;
use super::console::{Console, Outcome, printable};
use super::deploy::{AccessArgs, lines_for_terminal};
use crate::fleet::{self, BackedUp, RestoreOptions, Restored};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write. An earlier backup is replaced only if you agree
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    recipients: super::spec::RecipientArgs,
    #[command(flatten)]
    access: AccessArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A backup, or a plain etcd snapshot
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    waiver: WaiverArgs,
    /// Show the plan's steps, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn backup(args: &BackupArgs, console: &Console) -> Result<()> {
    let operator = args.access.operator(console);
    let recipients = args.recipients.read()?;
    console.show(&fleet::backup(
        &args.access.access()?,
        &args.out,
        &recipients,
        &operator,
    )?)
}

pub fn restore(args: &RestoreArgs, console: &Console) -> Result<()> {
    let operator = args.access.operator(console);
    let options = RestoreOptions {
        access: args.access.access()?,
        from: args.from.clone(),
        waiver: args.waiver.waiver(),
        is_dry_run: args.dry_run,
    };
    console.show(&fleet::restore(&options, &operator)?)
}

impl Outcome for BackedUp {
    fn text(&self) -> String {
        format!(
            "Wrote {}: revision {} of etcd {}, from {}\n",
            self.file.display(),
            self.revision,
            printable(&self.record.etcd),
            self.record.node
        )
    }
}

impl Outcome for Restored {
    fn text(&self) -> String {
        if let Some(plan) = &self.outcome.plan {
            return lines_for_terminal(plan) + "\nA dry run: nothing was changed\n";
        }
        let mut text = format!("Restored {}\n", self.file.display());
        for (node, aside) in &self.outcome.old_data {
            if let Some(aside) = aside {
                text += &format!("{node} keeps its old data in {}\n", printable(aside));
            }
        }
        text
    }
}
