//! The programs, images and charts of a result, which both documents list.

use std::collections::{BTreeMap, BTreeSet};

use crate::compile::Checked;
use crate::compile::payload::Program;
use crate::model::Manifest;
use crate::spec::Chart;
use crate::store::ChartPin;

/// What the bases and image sets hold, each with the outputs that hold it.
pub struct Inventory<'a> {
    pub(super) checked: &'a Checked<'a>,
    /// Programs and images are both keyed by name and SHA-256.
    pub(super) programs: BTreeMap<(&'a str, &'a str), (&'a Program, BTreeSet<&'a str>)>,
    pub(super) images: BTreeMap<(&'a str, &'a str), BTreeSet<&'a str>>,
}

impl<'a> Inventory<'a> {
    /// `bases` are the manifests of the public outputs that were built. They give each program's hash.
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
    pub(super) fn charts(&self) -> impl Iterator<Item = (&'a Chart, Option<&'a ChartPin>)> {
        let context = self.checked.plan.context;
        context.cluster.charts.iter().map(move |chart| {
            let pin = context.lock.inputs.charts.get(&chart.name);
            (chart, pin.filter(|pin| pin.source == chart.place()))
        })
    }
}
