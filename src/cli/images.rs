use anyhow::Result;

use super::console::{Console, Outcome, table};
use super::flags::{CacheArgs, SpecArgs};
use crate::compile::{self, ImageList};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    cache: CacheArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    console.show(&compile::list_images(
        &args.spec.options(),
        &args.cache.open(),
        console,
    )?)
}

impl Outcome for ImageList {
    fn text(&self) -> String {
        let mut rows = Vec::new();
        for image in &self.images {
            rows.push([image.upstream.clone(), image.name.clone()]);
        }
        for name in &self.mentioned {
            rows.push([
                name.clone(),
                format!("{name}  (a guess, from arguments, an environment or settings)"),
            ]);
        }
        table(rows)
    }
}
