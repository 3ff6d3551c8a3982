use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::console::{Console, Outcome};
use super::sites::{self, A_FEW_AT_ONCE, SiteOutcome};
use super::spec::{SecretArgs, SpecsArgs};
use crate::compile::{Observer, SpecOptions};
use crate::workspace::{self, InitOptions, InitRun, Initialised, InitialisedFleet, Recovered};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: SpecsArgs,
    /// The example to start from, if there is no spec yet [default: single-node]
    #[arg(long, value_name = "NAME", ignore_case = true,
          value_parser = clap::builder::PossibleValuesParser::new(workspace::template_names()))]
    template: Option<String>,
    /// Write addons/NAME.toml and import it, in a new spec or an existing one; repeatable
    #[arg(long, value_name = "NAME", ignore_case = true, value_delimiter = ',', conflicts_with = "recover",
          value_parser = clap::builder::PossibleValuesParser::new(workspace::addon_names()))]
    addon: Vec<String>,
    #[command(flatten)]
    secret: SecretArgs,
    /// Where to write a new secret, if not beside the spec; it serves all the specs, and - is standard output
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
        let mut text = String::new();
        for path in &self.written {
            text += &format!("wrote {path}\n");
        }
        let spec = shell_word(&self.spec);
        text += &format!("Edit {spec} as you need, then run: ");
        if self.needs_fetch {
            text += &format!("kubebale fetch {spec} && ");
        }
        text += &format!("kubebale build {spec}");
        if self.is_baked {
            let out = shell_word(&self.spec.with_file_name("public"));
            text += &format!(" --public --out {out}");
        }
        text + "\n"
    }
}

impl Outcome for InitialisedFleet {
    fn text(&self) -> String {
        let written = String::from_iter(self.written.iter().map(|path| format!("wrote {path}\n")));
        let common = shell_word(&self.folder.join("common.toml"));
        let sites = shell_word(&self.folder.join("sites")) + "/*";
        let secret = self.secret_file.as_deref();
        let flag = |path: &Path| format!(" --secret-file {}", shell_word(path));
        // Standard input gives the secret only once, and the template's `fetch` needs none.
        let for_fetch = String::from_iter(secret.filter(|path| *path != "-").map(flag));
        let for_build = String::from_iter(secret.map(flag));
        format!(
            "{written}Edit {common} and the sites as you need, then run: \
             kubebale fetch {sites}{for_fetch} && kubebale build {sites}{for_build}\n"
        )
    }
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./+,:@".contains(letter);
    if text.chars().all(is_plain) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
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
