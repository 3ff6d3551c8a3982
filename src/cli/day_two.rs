use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::sites::{self, A_FEW_AT_ONCE, SiteOutcome};
use super::spec::{SecretArgs, SpecArgs, SpecsArgs};
use crate::spec::parse_glob;
use crate::workspace::{self, Forgotten, RenewRun, Renewed, RotateOptions, Rotated};

#[derive(clap::Args)]
pub struct RenewArgs {
    #[command(flatten)]
    specs: SpecsArgs,
    /// Renew only what matches: an output such as 'node-cp-*' or admin, or one 'user-NAME'
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    only: Vec<glob::Pattern>,
}

pub fn renew(args: &RenewArgs, console: &Console) -> Result<()> {
    let specs = args.specs.read();
    let run = RenewRun::new(args.only.clone(), &specs.all);
    sites::run(&specs, console, A_FEW_AT_ONCE, |spec, observer| {
        let renewed = run.renew(spec, observer)?;
        if specs.are_several {
            observer.note(renewed.next.trim_end());
        }
        Ok(renewed)
    })
}

impl SiteOutcome for Renewed {
    fn lines(&self, spec: &str) -> String {
        format!("{spec}: renewed {} name(s)\n", self.renewed.len())
    }
}

impl Outcome for Renewed {
    fn text(&self) -> String {
        format!("Renewed {} name(s). {}", self.renewed.len(), self.next)
    }
}

#[derive(clap::Args)]
pub struct RotateArgs {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    secret: SecretArgs,
    /// Where to write the secret, to which the first step adds a line, if not in place; - is standard output
    #[arg(long, value_name = "PATH")]
    secret_out: Option<PathBuf>,
    /// Drop a retired root's encryption key, once nothing is stored under it
    #[arg(long, value_name = "ID", conflicts_with = "secret_out")]
    forget: Option<String>,
}

pub fn rotate(args: &RotateArgs, console: &Console) -> Result<()> {
    let spec = args.spec.options();
    if let Some(id) = &args.forget {
        return console.show(&workspace::forget(&spec, id, console)?);
    }
    let options = RotateOptions {
        spec,
        secret_file: args.secret.secret_file.clone(),
        identities: args.secret.identity.read()?,
        secret_out: args.secret_out.clone(),
    };
    let rotated = workspace::rotate(&options, console)?;
    if rotated.printed_secret {
        return console.show_aside(&rotated);
    }
    console.show(&rotated)
}

impl Outcome for Rotated {
    fn text(&self) -> String {
        self.next.clone()
    }
}

impl Outcome for Forgotten {
    fn text(&self) -> String {
        "Commit the lock, build, and roll out to the control plane with `--allow dropped-key`.\n\
         Whatever is still stored under that key can then no longer be read, backups included.\n"
            .into()
    }
}
