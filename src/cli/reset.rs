use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use crate::node::{self, EtcdData, Reset, ResetOptions};

#[derive(clap::Args)]
pub struct Args {
    /// Treat this folder as the node's /, as for a mounted disk. Nothing is stopped
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
    /// Leave etcd's data where it is
    #[arg(long)]
    keep_data: bool,
    /// Delete etcd's data even if no other healthy member has it
    #[arg(long, conflicts_with = "keep_data")]
    delete_last_copy: bool,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let data = if args.keep_data {
        EtcdData::Keep
    } else if args.delete_last_copy {
        EtcdData::DeleteLastCopy
    } else {
        EtcdData::DeleteCopy
    };
    let options = ResetOptions {
        root: args.root.clone(),
        data,
    };
    if !args.yes {
        node::check_reset(&options)?;
        console.confirm(
            "This ends the node's pods, and deletes their local data and the node's keys. Go on?",
        )?;
    }
    let done = node::reset(&options)?;
    for warning in &done.warnings {
        console.warn(format!("{warning}. A reboot clears what is left"));
    }
    for path in &done.kept_keys {
        console.warn(format!("{path} was edited by hand, and holds a private key: delete it before you hand the host on"));
    }
    console.show(&done)
}

impl Outcome for Reset {
    fn text(&self) -> String {
        let mut text = String::from(if self.was_installed {
            "The node is gone from this host\n"
        } else {
            "Nothing is installed here\n"
        });
        for path in &self.restored {
            text += &format!("Put back the host's own /{path}\n");
        }
        for folder in &self.kept {
            text += &format!("Kept {folder}\n");
        }
        text
    }
}
