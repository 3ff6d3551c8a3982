//! `reboot` and `defrag`.

use anyhow::Result;

use super::console::{Console, Outcome};
use super::deploy::{RunArgs, lines_for_terminal, show_with_error};
use crate::fleet::{self, Maintained};
use crate::spec::parse_glob;

#[derive(clap::Args)]
pub struct RebootArgs {
    /// Reboot only the nodes, pools and pool hosts whose names match
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    only: Vec<glob::Pattern>,
    /// A shell command to run as root on each drained host, before its reboot
    #[arg(long, value_name = "COMMAND")]
    run: Option<String>,
    #[command(flatten)]
    common: RunArgs,
}

pub fn reboot(args: &RebootArgs, console: &Console) -> Result<()> {
    let (options, operator) = (args.common.options()?, args.common.access.operator(console));
    let rebooted = fleet::reboot(&options, args.only.clone(), args.run.clone(), &operator)?;
    show_with_error(&rebooted, rebooted.error.as_deref(), console)
}

pub fn defrag(args: &RunArgs, console: &Console) -> Result<()> {
    let operator = args.access.operator(console);
    let defragmented = fleet::defrag(&args.options()?, &operator)?;
    show_with_error(&defragmented, defragmented.error.as_deref(), console)
}

impl Outcome for Maintained {
    fn text(&self) -> String {
        lines_for_terminal(&self.to_string()) + "\n"
    }

    fn is_ok(&self) -> bool {
        self.error.is_none()
    }
}
