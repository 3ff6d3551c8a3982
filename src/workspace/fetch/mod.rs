//! Downloads what the payload lacks into a cache, and pins it.

mod charts;
mod download;
mod fetcher;
mod options;
mod pins;
mod record;
mod shared;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::conflicts::{Conflicts, Intent};
use crate::compile::payload::{Demand, Reason, Want};
use crate::compile::{Findings, Observer, SpecOptions};
use crate::spec::Audience;
use crate::store::Inputs;
use fetcher::Fetcher;
pub use options::FetchOptions;
use record::Record;
use shared::Shared;

/// The fetches of one or more specs, which make each distinct request once.
pub struct FetchRun {
    options: FetchOptions,
    conflicts: Conflicts,
    shared: Shared,
}

impl FetchRun {
    pub fn new(options: FetchOptions, specs: &[SpecOptions]) -> Self {
        Self {
            options,
            conflicts: Conflicts::among(specs, &Intent::default()),
            shared: Shared::default(),
        }
    }

    pub fn fetch(&self, spec: &SpecOptions, observer: &dyn Observer) -> Result<Fetched> {
        self.conflicts.refuse(spec)?;
        fetch(spec, &self.options, &self.shared, observer)
    }
}

#[derive(Serialize)]
pub struct Fetched {
    pub cache: String,
    pub inputs: Inputs,
    pub changes: Vec<String>,
    pub findings: Findings,
}

fn fetch(
    spec: &SpecOptions,
    options: &FetchOptions,
    shared: &Shared,
    observer: &dyn Observer,
) -> Result<Fetched> {
    let audience = if options.locked {
        Audience::Public
    } else {
        Audience::Private
    };
    let (_folder_lock, loaded) = super::open(spec, audience)?;
    // Only the pins change here: issue times are for `build` to record.
    let record = Record::open(&loaded, options.locked)?;
    let charts = charts::fetch(&loaded, &record.lock, options, shared, observer)?;
    let loaded = loaded.with_pinned_charts(&charts, &options.cache)?;
    let locks = loaded.follow(record.lock.clone());
    let checked = loaded.check(&locks, Demand::Local, |_| true)?;
    observer.findings(checked.warnings());
    checked.payload().warn_of_omissions(observer);

    let bases = checked.payload().all();
    let mut wants: Vec<&Want> = bases.flat_map(|(_, contents)| &contents.wants).collect();
    if audience == Audience::Private {
        // With the manifests open, what only the lock asks for is no longer needed.
        wants.retain(|want| !matches!(want, Want::Image { reason, .. } if *reason == Reason::Lock));
    }
    let mut pins = record.carry_over(&wants);
    let changes = record.changes(&pins, &charts);
    ensure!(
        !options.locked || changes.is_empty(),
        "the lock would change ({}): fetch without --locked, and commit it",
        changes.join(", ")
    );
    let fetcher = Fetcher::new(&options.cache, shared, observer)?;
    for want in wants {
        fetcher.fetch(want, &mut pins)?;
    }

    let inputs = pins.into_inputs(charts)?;
    record.save(&loaded.project, &inputs, &changes, observer)?;
    Ok(Fetched {
        cache: options.cache.folder()?.display().to_string(),
        inputs,
        changes,
        findings: checked.warnings().clone(),
    })
}
