use anyhow::Result;

use super::console::{Console, Outcome, table};
use super::spec::{CacheArgs, SecretArgs, SpecArgs};
use crate::workspace::{self, FetchOptions, Fetched};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Fetch what the lock pins, without opening any file that may hold a secret; fail if the pins would change
    #[arg(long)]
    locked: bool,
    #[command(flatten)]
    secret: SecretArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = FetchOptions {
        spec: args.spec.options(),
        cache: args.cache.open(),
        locked: args.locked,
        secret_file: args.secret.secret_file.clone(),
        identities: args.secret.identity.read()?,
    };
    console.show(&workspace::fetch(&options, console)?)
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
