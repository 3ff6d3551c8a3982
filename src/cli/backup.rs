//! `backup` and `restore`.

use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::deploy::{AccessArgs, RunArgs, lines_for_terminal};
use super::printable::printable;
use crate::fleet::{self, BackedUp, Origin, Restored, Source};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write. An earlier backup is replaced only if you agree
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    recipients: super::flags::RecipientArgs,
    #[command(flatten)]
    access: AccessArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// Restore this file: a backup, a plain etcd snapshot, or an etcd member's `db` file
    #[arg(long, value_name = "FILE", required_unless_present = "from_node")]
    from: Option<PathBuf>,
    /// Restore from the etcd data on this control-plane node. Without a name, use the node that has the most
    #[arg(long, value_name = "NAME", conflicts_with = "from")]
    from_node: Option<Option<String>>,
    #[command(flatten)]
    common: RunArgs,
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
    let (options, operator) = (args.common.options()?, args.common.access.operator(console));
    let from = match &args.from {
        Some(file) => Source::File(file.clone()),
        None => Source::Node(args.from_node.clone().flatten()),
    };
    console.show(&fleet::restore(&options, &from, &operator)?)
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
        let mut text = match &self.origin {
            Origin::File { file, .. } => format!("Restored {}\n", file.display()),
            Origin::Node { node } => format!("Restored the data of {node}\n"),
        };
        for (node, aside) in &self.outcome.old_data {
            if let Some(aside) = aside {
                text += &format!("{node} keeps its old data in {}\n", printable(aside));
            }
        }
        text
    }
}
