//! The documents that describe a result. They have no time or serial number, so that they are reproducible.

mod provenance;
mod purl;
mod sbom;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::Checked;
use super::payload::Program;
use crate::model::{Listing, Manifest};
use crate::spec::Chart;
use crate::store::ChartPin;
use crate::sys::sha256;

pub use provenance::provenance;
pub use sbom::sbom;

pub struct Document {
    pub listing: Listing,
    pub bytes: Vec<u8>,
}

impl Document {
    /// Named like an archive: `CLUSTER-WHAT-HASH.ENDING`.
    fn new(cluster: &str, what: &str, ending: &str, content: &Json) -> Self {
        let bytes = format!("{content:#}\n").into_bytes();
        let sha256 = sha256(&bytes);
        let listing = Listing {
            file: format!("{cluster}-{what}-{sha256:.12}.{ending}"),
            sha256,
            size: bytes.len() as u64,
            secret: false,
            base: None,
            image_sets: Vec::new(),
            identity: None,
            outline: None,
            recipient: None,
        };
        Self { listing, bytes }
    }
}

/// What the bases and image sets hold, each with the outputs that hold it.
pub struct Inventory<'a> {
    checked: &'a Checked<'a>,
    /// By name and SHA-256.
    programs: BTreeMap<(&'a str, &'a str), (&'a Program, BTreeSet<&'a str>)>,
    images: BTreeMap<(&'a str, &'a str), BTreeSet<&'a str>>,
}

impl<'a> Inventory<'a> {
    /// `bases` are the manifests of those that were built, which have each program's hash.
    pub fn new(checked: &'a Checked<'a>, bases: &'a [Manifest]) -> Self {
        let mut inventory = Self {
            checked,
            programs: BTreeMap::new(),
            images: BTreeMap::new(),
        };
        for (output, contents) in checked.payload().all() {
            let Some(base) = bases.iter().find(|base| base.output == output.to_string()) else {
                continue;
            };
            for file in &base.files {
                if let Some(program) = contents.programs.get(&format!("/{}", file.path)) {
                    let known = inventory.programs.entry((&program.name, &file.sha256));
                    known
                        .or_insert((program, BTreeSet::new()))
                        .1
                        .insert(&base.output);
                }
            }
            for (name, sha256) in &contents.image_hashes {
                inventory
                    .images
                    .entry((name, sha256))
                    .or_default()
                    .insert(&base.output);
            }
        }
        inventory
    }

    /// Each chart of the spec, with its pin. A public build may lack the pin, or have that of another source.
    fn charts(&self) -> impl Iterator<Item = (&'a Chart, Option<&'a ChartPin>)> {
        let context = self.checked.plan.context;
        context.cluster.charts.iter().map(move |chart| {
            let pin = context.lock.inputs.charts.get(&chart.name);
            (chart, pin.filter(|pin| pin.source == chart.place()))
        })
    }
}
