use anyhow::Result;

use super::console::{Console, Outcome};
use super::spec::SpecArgs;
use crate::compile::{self, Passed};
use crate::report::Severity;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    console.show(&compile::check_spec(
        &args.spec.options(),
        args.strict,
        console,
    )?)
}

impl Outcome for Passed {
    fn text(&self) -> String {
        let warnings = self.findings.count(Severity::Warning);
        format!(
            "{}: no errors, {warnings} warning(s)\n",
            self.spec.display()
        )
    }
}
