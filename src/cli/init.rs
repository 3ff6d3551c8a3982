use std::path::PathBuf;

use anyhow::Result;

use super::console::{Console, Outcome};
use super::spec::{SecretArgs, SpecArgs};
use crate::workspace::{self, InitOptions, Initialised, Recovered};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// The example to start from, if there is no spec yet [default: single-node]
    #[arg(long, value_name = "NAME", ignore_case = true,
          value_parser = clap::builder::PossibleValuesParser::new(workspace::template_names()))]
    template: Option<String>,
    #[command(flatten)]
    secret: SecretArgs,
    /// Where to write a new secret, if not beside the spec; - is standard output
    #[arg(long, value_name = "PATH")]
    secret_out: Option<PathBuf>,
    /// Restore a lost lock from a control-plane node's /etc/kubebale/node.json
    #[arg(long, value_name = "NODE_JSON", conflicts_with = "secret_out")]
    recover: Option<PathBuf>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = InitOptions {
        spec: args.spec.options(),
        template: args.template.clone(),
        secret_file: args.secret.secret_file.clone(),
        identities: args.secret.identity.read()?,
        secret_out: args.secret_out.clone(),
    };
    if let Some(manifest) = &args.recover {
        return console.show(&workspace::recover(&options, manifest, console)?);
    }
    let initialised = workspace::init(&options, console)?;
    if initialised.printed_secret {
        console.show_aside(&initialised);
        return Ok(());
    }
    console.show(&initialised)
}

impl Outcome for Initialised {
    fn text(&self) -> String {
        let mut text = String::new();
        for path in &self.written {
            text += &format!("wrote {path}\n");
        }
        let spec = self.spec.display();
        text += &format!("Edit {spec} as you need, then run: ");
        if self.needs_fetch {
            text += &format!("kubebale fetch {spec} && ");
        }
        text + &format!("kubebale build {spec}\n")
    }
}

impl Outcome for Recovered {
    fn text(&self) -> String {
        let [lock] = &self.written;
        format!(
            "wrote {lock} at revision {}. If another node.json has a higher one, use that\n",
            self.revision
        )
    }
}
