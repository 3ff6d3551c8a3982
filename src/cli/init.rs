use std::path::PathBuf;

use anyhow::{Context, Result};

use super::advice::Advice;
use super::console::{Console, Outcome};
use super::flags::{SecretArgs, SpecsArgs};
use super::sites::{self, A_FEW_AT_ONCE, SiteOutcome};
use crate::compile::{Observer, SpecOptions};
use crate::report::shell_argument;
use crate::workspace::{self, InitOptions, InitRun, Initialised, InitialisedFleet, Recovered};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: SpecsArgs,
    /// The example to start from, if there is no spec yet [default: single-node]
    #[arg(long, value_name = "NAME", ignore_case = true,
          value_parser = clap::builder::PossibleValuesParser::new(workspace::template_names()))]
    template: Option<String>,
    /// Copy an add-on to addons/NAME.toml, and import it in the spec. Repeat it for several
    #[arg(long, value_name = "NAME", ignore_case = true, value_delimiter = ',', conflicts_with = "recover",
          value_parser = clap::builder::PossibleValuesParser::new(workspace::addon_names()))]
    addon: Vec<String>,
    #[command(flatten)]
    secret: SecretArgs,
    /// Write the new secret here, and not beside the spec; - is standard output. Several specs share it
    #[arg(long, value_name = "PATH")]
    secret_out: Option<PathBuf>,
    /// Restore a lost lock from a control-plane node's /etc/kubebale/node.json
    #[arg(long, value_name = "NODE_JSON", conflicts_with = "secret_out")]
    recover: Option<PathBuf>,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let specs = args.specs.read();
    let options = InitOptions {
        template: args.template.clone(),
        addons: args.addon.clone(),
        secret_file: args.secret.secret_file.clone(),
        identities: args.secret.identity.read()?,
        secret_out: args.secret_out.clone(),
    };
    if let Some(manifest) = &args.recover {
        let spec = specs
            .only()
            .context("a node.json holds the lock of one cluster: give --recover one spec")?;
        return console.show(&workspace::recover(spec, &options, manifest, console)?);
    }
    // Standard output then holds the secret, and must hold nothing else.
    let prints_secret = args.secret_out.as_ref().is_some_and(|path| path == "-");
    if args.template.as_deref().is_some_and(workspace::is_fleet) {
        let top = specs.only().context("give the fleet template one folder")?;
        let fleet = workspace::init_fleet(top, options, console)?;
        if prints_secret {
            return console.show_aside(&fleet);
        }
        return console.show(&fleet);
    }
    let run = InitRun::new(options, &specs.all);
    let init = |spec: &SpecOptions, observer: &dyn Observer| run.init(spec, observer);
    if !prints_secret {
        return sites::run(&specs, console, A_FEW_AT_ONCE, init);
    }
    match specs.only() {
        Some(spec) => console.show_aside(&init(spec, console)?),
        None => console.show_aside(&sites::gather(&specs, console, A_FEW_AT_ONCE, init)),
    }
}

impl SiteOutcome for Initialised {
    fn lines(&self, spec: &str) -> String {
        match &self.written[..] {
            [] => format!("{spec}: lacks nothing\n"),
            written => format!("{spec}: wrote {}\n", written.join(", ")),
        }
    }
}

impl Outcome for Initialised {
    fn text(&self) -> String {
        wrote(&self.written)
    }

    fn text_with_advice(&self, advice: &Advice) -> String {
        let spec = shell_argument(&self.spec);
        let advice = advice.for_specs(vec![spec.clone()]);
        let mut commands = Vec::from_iter(self.needs_fetch.then(|| advice.command("fetch")));
        commands.push(if self.is_baked {
            let out = shell_argument(self.spec.with_file_name("public"));
            advice.command(&format!("build --public --out {out}"))
        } else {
            advice.command("build")
        });
        let (written, commands) = (self.text(), commands.join(" && "));
        format!("{written}Edit {spec} as you need, then run: {commands}\n")
    }
}

impl Outcome for InitialisedFleet {
    fn text(&self) -> String {
        wrote(&self.written)
    }

    fn text_with_advice(&self, advice: &Advice) -> String {
        let (written, common) = (self.text(), shell_argument(self.folder.join("common.toml")));
        let advice = advice.for_specs(vec![shell_argument(self.folder.join("sites")) + "/*"]);
        let [fetch, build] = ["fetch", "build"].map(|name| advice.command(name));
        format!("{written}Edit {common} and the sites as you need, then run: {fetch} && {build}\n")
    }
}

fn wrote(paths: &[String]) -> String {
    paths.iter().map(|path| format!("wrote {path}\n")).collect()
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
