use anyhow::Result;

use super::console::{Console, Outcome, table};
use super::flags::{CacheArgs, SecretArgs, SpecsArgs};
use super::sites::{self, A_FEW_AT_ONCE, SiteOutcome};
use crate::workspace::{FetchOptions, FetchRun, Fetched};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: SpecsArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Download only what the lock records, and fail if it would have to change. Opens no file that may hold a secret
    #[arg(long)]
    locked: bool,
    #[command(flatten)]
    secret: SecretArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let specs = args.specs.read();
    let options = FetchOptions {
        cache: args.cache.open(),
        locked: args.locked,
        secret: args.secret.source()?,
    };
    let run = FetchRun::new(options, &specs.all);
    sites::run(&specs, console, A_FEW_AT_ONCE, |spec, observer| {
        run.fetch(spec, observer)
    })
}

impl SiteOutcome for Fetched {
    fn lines(&self, spec: &str) -> String {
        let inputs = &self.inputs;
        let pins = inputs.binaries.len() + inputs.images.len() + inputs.charts.len();
        format!("{spec}: {pins} pin(s), {} change(s)\n", self.changes.len())
    }
}

impl Outcome for Fetched {
    fn text(&self) -> String {
        if self.inputs.is_empty() {
            return "Nothing to fetch\n".into();
        }
        let images = self
            .inputs
            .images
            .iter()
            .map(|(name, pin)| (name, &pin.digest));
        let pins = self.inputs.binaries.iter().chain(images);
        let rows = pins.map(|(name, digest)| [format!("  {name}"), digest.clone()]);
        let charts = self.inputs.charts.iter();
        let rows = rows
            .chain(charts.map(|(name, pin)| [format!("  the chart {name}"), pin.digest.clone()]));
        format!("{} holds:\n{}", self.cache, table(rows))
    }
}
