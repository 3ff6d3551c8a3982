use anyhow::Result;

use super::console::{Console, Outcome, table};
use super::spec::SpecArgs;
use crate::compile::{self, ImageList};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    console.show(&compile::list_images(&args.spec.options(), console)?)
}

impl Outcome for ImageList {
    fn text(&self) -> String {
        let images = self.images.iter();
        table(images.map(|image| [image.upstream.clone(), image.name.clone()]))
    }
}
