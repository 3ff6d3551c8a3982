use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::HumanBytes;

use super::advice::Advice;
use super::console::{Console, Outcome, table};
use super::flags::{CacheArgs, SecretArgs, SpecsArgs};
use super::printable::printable;
use super::sites::{self, A_FEW_AT_ONCE, SiteOutcome};
use crate::compile::{Expiries, Refusal, SpecOptions};
use crate::model::{INDEX, Index, date};
use crate::report::shell_argument;
use crate::spec::{Audience, parse_glob};
use crate::store::Project;
use crate::workspace::{BuildOptions, BuildReport, BuildRun, Out};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: SpecsArgs,
    /// The output folder; with several specs, it gets a folder for each cluster [default: result/ beside cluster.toml, result-NAME/ beside NAME.toml]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Create the secret and the lock if this is a new cluster
    #[arg(long, conflicts_with_all = ["locked", "check", "public"])]
    init: bool,
    /// Fail if the lock would have to change
    #[arg(long)]
    locked: bool,
    /// Build only the archives without keys (bases and image sets). Opens no file that may hold a secret
    #[arg(long)]
    public: bool,
    /// Build only the archives whose names match, as in 'node-cp-*'
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    only: Vec<glob::Pattern>,
    /// Build again and compare with the output folder, writing nothing
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    cache: CacheArgs,
    #[command(flatten)]
    secret: SecretArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let specs = args.specs.read();
    let options = BuildOptions {
        out: match args.out.clone() {
            None => Out::BesideTheSpec,
            Some(folder) if specs.are_several => Out::Within(folder),
            Some(folder) => Out::Folder(folder),
        },
        audience: if args.public {
            Audience::Public
        } else {
            Audience::Private
        },
        only: args.only.clone(),
        init: args.init,
        locked: args.locked,
        compare: args.check,
        cache: args.cache.open(),
        secret: args.secret.source()?,
    };
    let run = BuildRun::new(options, &specs.all);
    sites::run(&specs, console, A_FEW_AT_ONCE, |spec, observer| {
        let built = run.build(spec, observer);
        built.map_err(|error| advise_init_first(error, spec))
    })
}

/// `fetch` needs a lock, and a build that is refused writes none, even with `--init`.
fn advise_init_first(mut error: anyhow::Error, spec: &SpecOptions) -> anyhow::Error {
    if let Some(refusal) = error.downcast_mut::<Refusal>()
        && !Project::at(&spec.path).lock_path().exists()
    {
        let both = "run `kubebale init`. Then run `kubebale fetch`";
        let rewrite = |fix: &str| fix.replacen("run `kubebale fetch`", both, 1);
        refusal.findings = refusal.findings.with_fixes(rewrite);
    }
    error
}

impl SiteOutcome for BuildReport {
    fn lines(&self, spec: &str) -> String {
        if self.compared {
            return format!("{spec}: {}", self.text());
        }
        let index = &self.index;
        let first = self.expiries.first_expiry.as_ref();
        let ends =
            first.map(|first| format!(". The first certificate ends on {}", date(first.expires)));
        format!(
            "{spec}: built {} (Kubernetes {}) in {}{}\n",
            index.cluster,
            index.kubernetes,
            self.folder.display(),
            ends.unwrap_or_default()
        )
    }
}

impl Outcome for BuildReport {
    fn text(&self) -> String {
        if self.compared {
            format!("{} is what this spec builds\n", self.folder.display())
        } else {
            summary(&self.index, &self.folder, &self.expiries)
        }
    }

    fn text_with_advice(&self, advice: &Advice) -> String {
        let steps = installation(self, &advice.for_result(&self.folder));
        self.text() + &steps.filter(|_| !self.compared).unwrap_or_default()
    }
}

fn expiry_lines(expiries: &Expiries) -> String {
    let first = expiries.first_expiry.as_ref();
    let of_nodes = (expiries.first_node_expiry.as_ref()).filter(|expiry| Some(*expiry) != first);
    let mut text = String::new();
    for (which, expiry) in [
        ("certificate", first),
        ("certificate that the nodes need", of_nodes),
    ] {
        if let Some(expiry) = expiry {
            let (day, what) = (date(expiry.expires), printable(&expiry.what));
            text += &format!("The first {which} ends on {day} ({what}).\n");
        }
    }
    text
}

fn summary(index: &Index, folder: &Path, expiries: &Expiries) -> String {
    const MOST_ROWS: usize = 40;
    let mut text = format!(
        "Built {} (Kubernetes {}) in {}:\n",
        index.cluster,
        index.kubernetes,
        folder.display()
    );
    text += &table(index.listings().take(MOST_ROWS).map(|listing| {
        let audience = if listing.secret { "secret" } else { "public" };
        [
            format!("  {}", listing.file),
            HumanBytes(listing.size).to_string(),
            audience.into(),
        ]
    }));
    if index.outputs.len() > MOST_ROWS {
        text += &format!("  and more: {INDEX} lists all {}\n", index.outputs.len());
    }
    text + &expiry_lines(expiries)
}

/// Says how to install the first node, if the result has one.
fn installation(report: &BuildReport, advice: &Advice) -> Option<String> {
    let outputs = &report.index.outputs;
    let (name, node, base) = outputs
        .iter()
        .find_map(|(name, node)| Some((name, node, outputs.get(node.base.as_ref()?)?)))?;
    let deploy = advice.command("deploy");
    if report.has_os_base {
        let (result, base) = (shell_argument(&report.folder), node.base.as_ref()?);
        return Some(format!(
            "\nThe hosts get their base with their OS image. To export it for that image, run:\n  \
             kubebale export {result} --base {base} --format oci --out {base}\n\
             Once they have booted it, let `{deploy}` install every node, over SSH.\n"
        ));
    }
    let sets = node.image_sets.iter().filter_map(|set| outputs.get(set));
    let mut text =
        format!("\nTo install {name}, copy its archives to the host, and run as root:\n");
    for listing in [base].into_iter().chain(sets).chain([node]) {
        text += &format!("  tar -xzf {} -C /\n", listing.file);
    }
    text += "  systemctl daemon-reload && systemctl restart containerd kubebale.target\n";
    // `deploy` refuses a result that lacks some outputs.
    if report.is_whole {
        text += &format!("Or let `{deploy}` install and change every node, over SSH.\n");
    }
    Some(text)
}
