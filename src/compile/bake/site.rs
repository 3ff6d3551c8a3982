//! A baked spec with a customer's `site.toml` laid over it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::compile::{Loaded, SpecOptions};
use crate::model::limits;
use crate::report::{Report, Sources};
use crate::spec::{self, Audience};
use crate::sys::disk;

impl Loaded {
    /// Fails with a `Refusal`, whose findings point into `name`, if the site sets a key that is not its own, or if
    /// the two together break a rule. A file that starts with `imports` of the baked spec, and goes on with the
    /// site's text, gives the same cluster.
    pub fn read_with_site(baked: &SpecOptions, name: &Path, site: &[u8]) -> Result<Self> {
        let unreadable = || format!("cannot read {}", name.display());
        ensure!(
            site.len() as u64 <= limits::SPEC_BYTES,
            "{}: it passes the limit of {} KiB",
            unreadable(),
            limits::SPEC_BYTES >> 10
        );
        let text = disk::text(site).with_context(unreadable)?;
        let alone = Self::read(baked, Audience::Private)?;
        let appliance = alone.cluster.appliance.as_ref().with_context(|| {
            let name = name.display();
            format!("this spec has no [appliance], so it takes no {name}: remove that file")
        })?;

        let (report, mut sources) = (Report::default(), Sources::default());
        let layers = spec::load(&alone.project.spec, &baked.set, &mut sources, &report)?;
        let site = spec::site::read(text, name, appliance, &mut sources, &report);
        // A key that was refused may name a file, which must not be opened.
        let allowed = layers.zip(site).filter(|_| !report.has_errors());
        let layers = allowed.map(|(mut layers, site)| {
            layers.files.cover(&site);
            let below_assignments = layers.separate.len() - layers.assignments;
            layers.separate.insert(below_assignments, site);
            layers
        });
        let unread = BTreeSet::new();
        let loaded = Self::resolve(baked, Audience::Private, unread, layers, sources, report)?
            .with_charts(None)?;
        loaded.check_without_payload(&loaded.throwaway_locks()?)?;
        Ok(loaded)
    }
}
