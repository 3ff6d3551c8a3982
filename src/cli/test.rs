use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::flags::{CacheArgs, SpecsArgs};
use super::printable::printable;
use super::sites::{self, ONE_AT_A_TIME, SiteOutcome};
use crate::report::Severity;
use crate::trial::{TestOptions, TestRun, Tested, Trial};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: SpecsArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Look for the Kubernetes programs and etcd in this folder first. Repeat it to search several in order
    #[arg(long, value_name = "DIR")]
    programs: Vec<PathBuf>,
    /// Try only this node or pool
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Save the programs' logs in this folder; with several specs, it gets a folder for each cluster
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let specs = args.specs.read();
    let options = TestOptions {
        cache: args.cache.open(),
        programs: args.programs.clone(),
        node: args.node.clone(),
        keep: args.keep.clone(),
    };
    let run = TestRun::new(options, specs.are_several);
    sites::run(&specs, console, ONE_AT_A_TIME, |spec, observer| {
        let tested = run.test(spec, observer)?;
        if specs.are_several {
            caveats(&tested).for_each(|caveat| observer.note(&caveat));
        }
        Ok(tested)
    })
}

impl SiteOutcome for Tested {
    fn lines(&self, spec: &str) -> String {
        let trials = self.trials.iter().map(|it| format!("  {}", summary(it)));
        format!("{spec}: {}{}", verdict(self), trials.collect::<String>())
    }
}

fn caveats(tested: &Tested) -> impl Iterator<Item = String> {
    let passed_over = tested.passed_over.iter();
    let unjudged = tested.unjudged.iter();
    passed_over
        .map(|what| format!("Passed over: {what}"))
        .chain(unjudged.map(|what| format!("Not judged: {}", printable(what))))
}

fn verdict(tested: &Tested) -> String {
    let errors = tested.findings.count(Severity::Error);
    let warnings = tested.findings.count(Severity::Warning);
    let verdict = if tested.is_ok() { "passed" } else { "refused" };
    format!("{verdict}: {errors} error(s), {warnings} warning(s)\n")
}

impl Outcome for Tested {
    fn text(&self) -> String {
        let mut text: String = self.trials.iter().map(summary).collect();
        if self.from_image {
            text += "The node was built from the baked files alone, as at a clone's first boot\n";
        }
        text.extend(caveats(self).map(|caveat| caveat + "\n"));
        text + &verdict(self)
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
    let shared = trial.shared_with.as_ref().map_or(String::new(), |other| {
        format!(" (shared with {} of {})", other.machine, other.spec)
    });
    format!("{}: {}{shared}\n", trial.machine, parts.join(", "))
}
