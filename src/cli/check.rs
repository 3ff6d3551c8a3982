use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::flags::SpecsArgs;
use super::printable::harmless;
use super::sites::{self, A_FEW_AT_ONCE, SiteOutcome};
use crate::compile::{self, CheckOptions, Passed};
use crate::report::Severity;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: SpecsArgs,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Fail if the lock is missing or out of date
    #[arg(long)]
    locked: bool,
    /// For an appliance's spec: check a customer's site.toml, as an appliance would at its boot
    #[arg(long, value_name = "FILE", conflicts_with = "locked")]
    site: Option<PathBuf>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    sites::run(
        &args.specs.read(),
        console,
        A_FEW_AT_ONCE,
        |spec, observer| {
            let options = CheckOptions {
                spec: spec.clone(),
                strict: args.strict,
                locked: args.locked,
                site: args.site.clone(),
            };
            compile::check_spec(&options, observer)
        },
    )
}

impl SiteOutcome for Passed {
    fn lines(&self, _spec: &str) -> String {
        self.text()
    }
}

impl Outcome for Passed {
    fn text(&self) -> String {
        let warnings = self.findings.count(Severity::Warning);
        let mut text = format!(
            "{}: no errors, {warnings} warning(s)\n",
            self.spec.display()
        );
        for item in &self.passed_over {
            text += &format!("  passed over: {}\n", harmless(item));
        }
        text
    }
}
