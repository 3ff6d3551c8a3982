use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome, printable};
use super::spec::{CacheArgs, SpecArgs};
use crate::report::Severity;
use crate::trial::{self, TestOptions, Tested, Trial};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Take programs from this folder, before the payload's; the first folder that has one counts
    #[arg(long, value_name = "DIR")]
    programs: Vec<PathBuf>,
    /// Try only this node or pool
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Save the programs' logs in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = TestOptions {
        spec: args.spec.options(),
        cache: args.cache.open(),
        programs: args.programs.clone(),
        node: args.node.clone(),
        keep: args.keep.clone(),
    };
    console.show(&trial::test(&options, console)?)
}

impl Outcome for Tested {
    fn text(&self) -> String {
        let mut text: String = self.trials.iter().map(summary).collect();
        text.extend(
            self.passed_over
                .iter()
                .map(|what| format!("Passed over: {what}\n")),
        );
        text.extend(
            self.unjudged
                .iter()
                .map(|what| format!("Not judged: {}\n", printable(what))),
        );
        let errors = self.findings.count(Severity::Error);
        let warnings = self.findings.count(Severity::Warning);
        let verdict = if self.is_ok() { "passed" } else { "refused" };
        format!("{text}{verdict}: {errors} error(s), {warnings} warning(s)\n")
    }

    fn is_ok(&self) -> bool {
        self.findings.count(Severity::Error) == 0
    }
}

fn summary(trial: &Trial) -> String {
    let mut parts: Vec<String> = trial
        .failed
        .iter()
        .map(|program| format!("{program} FAILED"))
        .collect();
    parts.extend(trial.passed.iter().map(ToString::to_string));
    parts.extend(trial.objects.map(|count| format!("{count} objects")));
    format!("{}: {}\n", trial.machine, parts.join(", "))
}
