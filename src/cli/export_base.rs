//! `export --base`.

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::HumanBytes;

use super::console::{Console, Outcome};
use super::printable::printable;
use crate::bundle::{self, ExportedBase, OsImageFormat};

/// overlayfs stacks 128 layers under Docker, and an OS image has some dozens of its own.
const MANY_LAYERS: usize = 60;

pub fn run(
    result: &Path,
    base: Option<&str>,
    format: OsImageFormat,
    out: Option<&Path>,
    console: &Console,
) -> Result<()> {
    let base = base.context("an OS image holds no node's keys, so this format takes --base")?;
    let out = out.context("this format writes a folder: name it with --out")?;
    let exported = bundle::export_base(result, base, format, out)?;
    if exported.layers.len() > MANY_LAYERS {
        console.warn(format!(
            "with the OS's own, these {} layers may pass the limit of 128 that some tools have: move images into an image set",
            exported.layers.len()
        ));
    }
    console.show(&exported)
}

impl Outcome for ExportedBase {
    fn text(&self) -> String {
        let mut text = format!("Wrote {} to {}\n", self.output, self.path);
        for layer in &self.layers {
            let what = match &layer.images[..] {
                [] => "the programs".to_owned(),
                images => printable(&images.join(", ")),
            };
            let size = HumanBytes(layer.size).to_string();
            let blob = Path::new(&self.path)
                .join("blobs")
                .join(layer.digest.replace(':', "/"));
            text += &format!("{}  {size:>10}  {what}\n", blob.display());
        }
        text
    }
}
