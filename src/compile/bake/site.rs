//! Reads a baked spec with a customer's `site.toml` laid over it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::compile::{Loaded, SpecOptions, payload};
use crate::model::{below, layout, limits};
use crate::report::{Report, Sources};
use crate::spec::site::Image;
use crate::spec::{self, Audience, Layers};
use crate::store::Project;
use crate::sys::disk;

impl Loaded {
    /// Fails with a `Refusal`, whose findings point into `name`, if the site sets a key that it may not set, or if
    /// the two files together break a rule. The result is the same as that of one file which imports the baked spec
    /// and goes on with the site's text.
    pub fn read_with_site(baked: &SpecOptions, name: &Path, site: &[u8]) -> Result<Self> {
        let path = Project::existing(&baked.path)?.spec;
        Baked {
            options: baked,
            shown: &path.to_string_lossy(),
        }
        .with_site(name, site)
    }
}

pub(super) struct Baked<'a> {
    pub options: &'a SpecOptions,
    /// The name by which findings refer to the spec.
    pub shown: &'a str,
}

impl Baked<'_> {
    pub fn alone(&self, audience: Audience) -> Result<Loaded> {
        self.read(audience, |layers, _, _| layers)
    }

    fn read(
        &self,
        audience: Audience,
        edit: impl FnOnce(Option<Layers>, &mut Sources, &Report) -> Option<Layers>,
    ) -> Result<Loaded> {
        let (report, mut sources) = (Report::default(), Sources::default());
        let path = Project::existing(&self.options.path)?.spec;
        let layers = spec::load(&path, &self.options.set, &mut sources, &report)?;
        sources.rename(0, self.shown);
        let layers = edit(layers, &mut sources, &report);
        Ok(Loaded::resolve(
            self.options,
            audience,
            BTreeSet::new(),
            layers,
            sources,
            report,
        )?)
    }

    pub fn with_site(&self, name: &Path, site: &[u8]) -> Result<Loaded> {
        let unreadable = || format!("cannot read {}", name.display());
        ensure!(
            site.len() as u64 <= limits::SPEC_BYTES,
            "{}: it passes the limit of {} KiB",
            unreadable(),
            limits::SPEC_BYTES >> 10
        );
        let text = disk::text(site).with_context(unreadable)?;
        let alone = self.alone(Audience::Private)?;
        let appliance = alone.cluster.appliance.as_ref().with_context(|| {
            let name = name.display();
            format!("this spec has no [appliance], so it takes no {name}: remove that file")
        })?;
        let image = Image {
            appliance,
            files: files_of_base(&alone)?,
        };
        let loaded = self.read(Audience::Private, |layers, sources, report| {
            let site = spec::site::read(text, name, &image, sources, report);
            // A key that was refused may name a file, which must not be opened.
            let (mut layers, site) = layers.zip(site).filter(|_| !report.has_errors())?;
            layers.files.cover(&site);
            let below_assignments = layers.separate.len() - layers.assignments;
            layers.separate.insert(below_assignments, site);
            Some(layers)
        })?;
        let loaded = loaded.with_charts(None)?;
        loaded.check_without_payload(&loaded.throwaway_locks()?)?;
        Ok(loaded)
    }
}

/// Lists the base's files, and each path at which another program of the same name could be run instead of the
/// base's.
fn files_of_base(loaded: &Loaded) -> Result<Vec<String>> {
    let locks = loaded.throwaway_locks()?;
    let mut programs = payload::possible_programs(&loaded.cluster);
    let mut files = Vec::new();
    for base in &loaded.plan(&locks).bases {
        files.extend(base.generated.keys().chain(base.user_files.keys()).cloned());
        programs.extend(base.programs().cloned());
    }
    let in_path = programs
        .iter()
        .filter_map(|it| below(it, &loaded.cluster.host.bin_dir));
    files.extend(
        in_path.flat_map(|name| layout::PROGRAM_FOLDERS.map(|folder| format!("{folder}{name}"))),
    );
    Ok([files, programs].concat())
}
