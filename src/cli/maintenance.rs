//! `reboot` and `defrag`.

use anyhow::Result;

use super::apply::WaiverArgs;
use super::console::{Console, Outcome};
use super::deploy::{AccessArgs, lines_for_terminal};
use crate::fleet::{self, Maintained, MaintenanceOptions};
use crate::spec::parse_glob;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    waiver: WaiverArgs,
    /// Show the plan's steps, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct RebootArgs {
    /// Reboot only the nodes, pools and pool hosts whose names match
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    only: Vec<glob::Pattern>,
    /// A shell command to run as root on each drained host, before its reboot
    #[arg(long, value_name = "COMMAND")]
    run: Option<String>,
    #[command(flatten)]
    common: Args,
}

impl Args {
    fn options(&self) -> Result<MaintenanceOptions> {
        Ok(MaintenanceOptions {
            access: self.access.access()?,
            waiver: self.waiver.waiver(),
            is_dry_run: self.dry_run,
        })
    }
}

pub fn reboot(args: &RebootArgs, console: &Console) -> Result<()> {
    let (options, operator) = (args.common.options()?, args.common.access.operator(console));
    let rebooted = fleet::reboot(&options, args.only.clone(), args.run.clone(), &operator)?;
    show(&rebooted, console)
}

pub fn defrag(args: &Args, console: &Console) -> Result<()> {
    let operator = args.access.operator(console);
    show(&fleet::defrag(&args.options()?, &operator)?, console)
}

fn show(outcome: &Maintained, console: &Console) -> Result<()> {
    let shown = console.show(outcome);
    if let Some(error) = &outcome.error {
        console.tell(format!("error: {}", lines_for_terminal(error)));
    }
    shown
}

impl Outcome for Maintained {
    fn text(&self) -> String {
        lines_for_terminal(&self.to_string()) + "\n"
    }

    fn is_ok(&self) -> bool {
        self.error.is_none()
    }
}
