use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value as Json;

use super::console::{Console, Outcome, harmless};
use super::spec::{Clock, assignment};
use crate::compile::{self, CheckOptions, Passed, SpecOptions};
use crate::report::Severity;
use crate::store::Project;

#[derive(clap::Args)]
pub struct Args {
    /// Spec files, or folders with a cluster.toml
    #[arg(value_name = "SPEC", default_value = ".")]
    specs: Vec<PathBuf>,
    /// Set a key above every layer, as in cluster.kubernetes=1.34.3
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<String>,
    #[command(flatten)]
    clock: Clock,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Fail if the lock is missing, or does not follow the spec
    #[arg(long)]
    locked: bool,
}

#[derive(Default, Serialize)]
struct Several {
    /// For each spec, its path and what a check of it alone gives.
    specs: Vec<Json>,
    #[serde(skip)]
    text: String,
    #[serde(skip)]
    failures: usize,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let check = |path: &Path| {
        let options = CheckOptions {
            spec: SpecOptions {
                path: path.to_owned(),
                set: args.set.clone(),
                now: args.clock.now(),
            },
            strict: args.strict,
            locked: args.locked,
        };
        compile::check_spec(&options, console)
    };
    if let [only] = &args.specs[..] {
        return console.show(&check(only)?);
    }
    let mut several = Several::default();
    for path in &args.specs {
        let spec = Project::at(path).spec.display().to_string();
        let spec = console.redactor.redact(&spec);
        let mut facts = match check(path) {
            Ok(passed) => {
                several.text += &passed.text();
                let mut facts = serde_json::to_value(passed)?;
                facts["ok"] = true.into();
                facts
            }
            Err(error) => {
                several.text += &format!("{spec}: refused\n");
                several.failures += 1;
                console.tell_failure(&error)
            }
        };
        facts["spec"] = spec.into();
        several.specs.push(facts);
    }
    console.show(&several)
}

impl Outcome for Several {
    fn text(&self) -> String {
        self.text.clone()
    }

    fn is_ok(&self) -> bool {
        self.failures == 0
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
