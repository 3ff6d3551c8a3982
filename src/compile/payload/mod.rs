//! What `[payload]` puts into each base output: binaries and images, found and checked but not yet read.

pub mod binary;
mod fetched;
mod image_archive;
mod images;
mod integrity;
mod sbom;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub use fetched::{Reason, Want};

use integrity::{Claim, Verifier};

use super::Observer;
use super::plan::Plan;
use crate::model::{Entry, FileTree, ImageRef, Platform};
use crate::report::{Invalid, Origin};
use crate::store::Cache;
use crate::sys::pattern;

#[derive(Default)]
pub struct Contents {
    pub tree: FileTree,
    /// By the names that nodes use.
    pub images: Vec<String>,
    /// What no local file provides.
    pub wants: Vec<Want>,
    binaries: BTreeMap<String, Entry>,
    image_hashes: BTreeMap<String, String>,
    claims: Vec<Claim>,
    passed_over: BTreeSet<String>,
}

impl Contents {
    fn provides(&self, image: &ImageRef) -> bool {
        let stored = image.stored().to_string();
        let is_wanted = |want: &Want| matches!(want, Want::Image { name, .. } if *name == stored);
        self.images.contains(&stored) || self.wants.iter().any(is_wanted)
    }
}

/// Whether what `fetch` brings must be there.
#[derive(Clone, Copy)]
pub enum Demand<'a> {
    Local,
    Whole(&'a Cache),
    /// Nothing must be there, not even a local file. What is absent is passed over, and without a cache so
    /// is all that `fetch` brings.
    Available(Option<&'a Cache>),
}

pub struct Payloads {
    bases: BTreeMap<Platform, Contents>,
    /// What a container seems to start, and an air-gapped base lacks.
    omitted: Vec<ImageRef>,
    verifier: Verifier,
}

impl Payloads {
    /// Faults go to the plan's report.
    pub(super) fn gather(
        plan: &Plan<'_>,
        demand: Demand<'_>,
        is_wanted: impl Fn(Platform) -> bool,
    ) -> Self {
        let named = plan.images();
        let contents = |platform: Platform| {
            let mut gatherer = Gatherer {
                plan,
                platform,
                demand,
                contents: Contents::default(),
            };
            gatherer.binaries();
            gatherer.images(&named);
            (platform, gatherer.contents)
        };
        let platforms = plan.bases.iter().map(|base| base.platform);
        let bases: BTreeMap<_, _> = platforms
            .filter(|platform| is_wanted(*platform))
            .map(contents)
            .collect();
        let mut omitted = Vec::new();
        if *plan.context.cluster.payload.airgap {
            omitted = plan.mentioned_images();
            omitted.retain(|image| !bases.values().all(|base| base.provides(image)));
        }
        Self {
            bases,
            omitted,
            verifier: Verifier::default(),
        }
    }

    /// These are not findings, so that a wrong guess cannot fail `check --strict`.
    pub fn warn_of_omissions(&self, observer: &dyn Observer) {
        for image in &self.omitted {
            observer.warning(&format!("a container's arguments or environment name {image}, which the bundle lacks: if the cluster runs it, add it to [payload.images]"));
        }
    }

    /// Reads every layer of the local archives that `contents` draws on.
    pub(super) fn verify(&self, contents: &Contents) -> anyhow::Result<()> {
        self.verifier.verify(&contents.claims)
    }

    pub(super) fn passed_over(&self) -> Vec<String> {
        let all = self.bases.values().flat_map(|base| &base.passed_over);
        let distinct: BTreeSet<&String> = all.collect();
        distinct.into_iter().cloned().collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (&Platform, &Contents)> {
        self.bases.iter()
    }

    pub fn of(&self, platform: Platform) -> Option<&Contents> {
        self.bases.get(&platform)
    }
}

struct Gatherer<'a> {
    plan: &'a Plan<'a>,
    platform: Platform,
    demand: Demand<'a>,
    contents: Contents,
}

impl Gatherer<'_> {
    fn refuse(&self, origin: Origin, why: Invalid) {
        self.plan
            .context
            .report
            .error("payload", &[origin], why.problem, why.fix);
    }

    /// Whether a local file or pattern is absent, and may be. If so, that is noted.
    fn passes_over(&mut self, folder: &Path, place: &str) -> bool {
        let passes = matches!(self.demand, Demand::Available(_))
            && pattern::matches(folder, place).is_ok_and(|paths| paths.is_empty());
        if passes {
            self.contents.passed_over.insert(place.to_owned());
        }
        passes
    }

    fn binaries(&mut self) {
        let (cluster, arch) = (self.plan.context.cluster, self.platform.arch);
        for (name, source) in &cluster.payload.binaries {
            let place = source.expand(arch, *cluster.version);
            let opened = match source.is_url() {
                true => self.fetched_binary(source.origin, name, &place),
                false if self.passes_over(&source.folder, &place) => None,
                false => Some(binary::open(&source.folder.join(&place), &place, arch)),
            };
            match opened {
                Some(Ok(entry)) => {
                    self.contents
                        .tree
                        .0
                        .insert(binary::destination(name, &cluster.host), entry.clone());
                    self.contents.binaries.insert(name.clone(), entry);
                }
                Some(Err(why)) => self.refuse(source.origin, why),
                None => {}
            }
        }
    }
}
