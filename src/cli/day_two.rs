use std::path::PathBuf;

use anyhow::Result;

use super::advice::Advice;
use super::console::{Console, Outcome};
use super::flags::{SecretArgs, SpecArgs, SpecsArgs};
use super::sites::{self, A_FEW_AT_ONCE, SiteOutcome};
use crate::spec::parse_glob;
use crate::workspace::{self, Forgotten, RenewRun, Renewed, RotateOptions, Rotated};

#[derive(clap::Args)]
pub struct RenewArgs {
    #[command(flatten)]
    specs: SpecsArgs,
    /// Renew only the names that match, such as 'node-cp-*', admin or user-NAME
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

    fn text_with_advice(&self, advice: &Advice) -> String {
        advice.complete(&self.text())
    }
}

#[derive(clap::Args)]
pub struct RotateArgs {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    secret: SecretArgs,
    /// Write the changed secret here, and leave the old file as it is; - is standard output
    #[arg(long, value_name = "PATH")]
    secret_out: Option<PathBuf>,
    /// After a rotation: drop the old encryption key with this ID, once etcd holds nothing that needs it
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

    fn text_with_advice(&self, advice: &Advice) -> String {
        advice.complete(&self.text())
    }
}

impl Outcome for Forgotten {
    fn text(&self) -> String {
        "Commit the lock, build, and roll out to the control plane with `--allow dropped-key`.\n\
         Whatever is still stored under that key can then no longer be read, backups included.\n"
            .into()
    }
}
