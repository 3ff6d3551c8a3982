//! What goes into each base and image set: binaries and images, found and checked but not yet read.

mod abridged;
mod absent;
pub mod binary;
mod fetched;
pub mod image_archive;
mod image_sets;
mod images;
mod integrity;
mod local_images;
pub mod release;
mod requirements;
mod runtime;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) use absent::absent_files;
pub use fetched::{Reason, Want};
pub(super) use requirements::possible_programs;

use image_sets::Claimed;
use integrity::Claim;

use super::Observer;
use super::plan::{MachinePlan, NamedImage, Operator, Plan};
use crate::model::{Arch, Part};
use crate::model::{Entry, FileTree, ImageRef, Platform, PublicOutput, Requirements};
use crate::report::{Invalid, Origin};
use crate::spec::{THIS_PROGRAM, Upstream};
use crate::store::Cache;

#[derive(Default)]
pub struct Contents {
    pub tree: FileTree,
    /// By the names that nodes use.
    pub images: Vec<String>,
    /// What no local file provides.
    pub wants: Vec<Want>,
    /// Under [`Demand::Outline`], the source or the pin of each item that was not read.
    pub outline: BTreeMap<String, String>,
    /// What only `fetch` can bring, and the lock does not pin.
    unpinned: BTreeSet<String>,
    /// A local archive was passed over, and any image may be in it.
    lacks_an_archive: bool,
    binaries: BTreeMap<String, Entry>,
    /// By their paths on a node.
    pub programs: BTreeMap<String, Program>,
    /// Where each release file of `[runtime]` lies on this machine, by its path or URL in the spec.
    pub release_files: BTreeMap<String, std::path::PathBuf>,
    /// Keeps their unpacked files, which `tree` names.
    releases: BTreeMap<Upstream, Arc<release::Programs>>,
    /// Of each image's manifest or index, or else of its configuration.
    pub image_hashes: BTreeMap<String, String>,
    /// The id of each image that its archives or pins give, even of one that a set leaves to the bases.
    image_ids: BTreeMap<String, String>,
    archived: BTreeMap<String, image_archive::ArchivedImage>,
    claims: Vec<Claim>,
    passed_over: BTreeSet<String>,
}

/// Where one of a base's programs is from.
pub struct Program {
    pub name: String,
    /// A path or a URL.
    pub source: String,
    pub release_of: Option<Upstream>,
}

impl Contents {
    /// Where a binary lies on this machine.
    pub fn binary(&self, name: &str) -> Option<&std::path::Path> {
        match self.binaries.get(name)?.parts.first()? {
            Part::File { path, .. } => Some(path),
            Part::Bytes(_) => None,
        }
    }

    /// The layers of one of its images, the lowest first.
    pub fn layers(&self, image: &str, arch: Arch) -> anyhow::Result<Vec<Part>> {
        use anyhow::Context;
        let archived = self.archived.get(image).context("the payload lacks it");
        let layers = archived.and_then(|archived| archived.layers(&arch.to_string()));
        layers.with_context(|| format!("cannot use the image {image}"))
    }

    fn provides(&self, image: &ImageRef) -> bool {
        self.all_images().any(|held| held == image.stored())
    }

    /// Those that it holds, and those that `fetch` will bring.
    fn all_images(&self) -> impl Iterator<Item = ImageRef> {
        let wanted = self.wants.iter().filter_map(|want| match want {
            Want::Image { name, .. } => Some(name),
            Want::Binary { .. } => None,
        });
        let names = self.images.iter().chain(wanted);
        names.filter_map(|name| name.parse().ok())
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
    /// For a comparison. What `fetch` brings, and these local files and patterns, are passed over, and
    /// their names and pins take their place in the base.
    Outline(&'a BTreeSet<String>),
}

pub struct Payloads {
    outputs: BTreeMap<PublicOutput, Contents>,
    /// These were only looked into, for the sake of the image sets.
    unwanted: BTreeMap<PublicOutput, Contents>,
    /// For every base, wanted or not.
    requirements: BTreeMap<Platform, Requirements>,
    /// By image set. Only an air-gapped spec looks into the sets' archives for this.
    names_in_archives: BTreeMap<String, BTreeSet<ImageRef>>,
    /// What a container seems to start, and an air-gapped base lacks.
    omitted: Vec<ImageRef>,
    /// Those whose images an air-gapped base lacks.
    operators: Vec<Operator>,
}

impl Payloads {
    /// Faults go to the plan's report.
    pub(super) fn gather(
        plan: &Plan<'_>,
        demand: Demand<'_>,
        is_wanted: impl Fn(&PublicOutput) -> bool,
    ) -> Self {
        let cluster = plan.context.cluster;
        let named = plan.images();
        let all = cluster.public_outputs();
        let claimed = Claimed::of(cluster, &all, &named, demand);
        let requirements = requirements::of_bases(plan, &named, &claimed);
        let gathered = gather_outputs(plan, &all, &named, &claimed, demand, &is_wanted);
        image_sets::refuse_rival_images(plan, &gathered);
        if matches!(demand, Demand::Whole(_)) {
            claimed.require_all_read(plan, &named);
        }
        let (outputs, unwanted): (BTreeMap<_, _>, _) =
            (gathered.into_iter()).partition(|(output, _)| is_wanted(output));
        let (mut omitted, mut operators) = (Vec::new(), Vec::new());
        if *cluster.payload.airgap {
            let is_held = |is_it: &dyn Fn(&ImageRef) -> bool| {
                let holds = |contents: &Contents| contents.all_images().any(|image| is_it(&image));
                let (bases, sets): (Vec<_>, Vec<_>) = (outputs.iter())
                    .partition(|(output, _)| matches!(output, PublicOutput::Base(_)));
                bases.iter().all(|(_, base)| holds(base)) || sets.iter().any(|(_, set)| holds(set))
            };
            omitted = plan.mentioned_images();
            omitted.retain(|image| !is_held(&|held| *held == image.stored()));
            operators = plan.operators();
            operators.retain(|it| it.is_known() && !is_held(&|held| it.starts(held)));
        }
        Self {
            outputs,
            unwanted,
            requirements,
            names_in_archives: claimed.in_archives,
            omitted,
            operators,
        }
    }

    /// These are not findings, so that a wrong guess cannot fail `check --strict`.
    pub fn warn_of_omissions(&self, observer: &dyn Observer) {
        let mut programs = self.outputs.values().flat_map(|it| it.programs.values());
        if !cfg!(target_feature = "crt-static") && programs.any(|it| it.source == THIS_PROGRAM) {
            observer.warning("the base gets this kubebale, which is not static: unless the image has this machine's C library or a later one, name a static kubebale in [payload.binaries]");
        }
        for image in &self.omitted {
            observer.warning(&format!("arguments, an environment or settings name {image}, which the bundle lacks: if the cluster runs it, add it to [payload.images]"));
        }
        for operator in &self.operators {
            observer.warning(&operator.warning());
        }
    }

    /// Reads every layer of the local archives that `contents` draws on.
    pub(super) fn verify(&self, contents: &Contents) -> anyhow::Result<()> {
        integrity::verify(&contents.claims)
    }

    pub(super) fn passed_over(&self) -> Vec<String> {
        let all = self.outputs.values().flat_map(|it| &it.passed_over);
        let distinct: BTreeSet<&String> = all.collect();
        distinct.into_iter().cloned().collect()
    }

    pub(super) fn unpinned(&self) -> Vec<&str> {
        let all = self.outputs.values().flat_map(|it| &it.unpinned);
        let distinct: BTreeSet<&str> = all.map(String::as_str).collect();
        distinct.into_iter().collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (&PublicOutput, &Contents)> {
        self.outputs.iter()
    }

    pub fn of(&self, output: &PublicOutput) -> Option<&Contents> {
        self.outputs.get(output)
    }

    /// The images of each output that is known in full, wanted or not.
    pub(super) fn images(&self) -> BTreeMap<&PublicOutput, BTreeSet<ImageRef>> {
        let all = self.outputs.iter().chain(&self.unwanted);
        let known = all.filter(|(_, contents)| !contents.lacks_an_archive);
        known
            .map(|(output, contents)| (output, contents.all_images().collect()))
            .collect()
    }

    pub(super) fn names_in_archives_of(&self, set: &str) -> Option<Vec<String>> {
        let names = self.names_in_archives.get(set)?;
        Some(names.iter().map(ToString::to_string).collect())
    }

    pub(super) fn requirements(&self, plan: &MachinePlan<'_>) -> Option<Requirements> {
        let of_base = self.requirements.get(&plan.machine.platform)?;
        Some(requirements::of_machine(plan, of_base))
    }
}

/// The bases come first in `all`, since an image set leaves out what they hold.
fn gather_outputs(
    plan: &Plan<'_>,
    all: &[PublicOutput],
    named: &[NamedImage],
    claimed: &Claimed,
    demand: Demand<'_>,
    is_wanted: impl Fn(&PublicOutput) -> bool,
) -> BTreeMap<PublicOutput, Contents> {
    let is_base = |output: &PublicOutput| matches!(output, PublicOutput::Base(_));
    let wants_a_set = all.iter().any(|it| !is_base(it) && is_wanted(it));
    let mut outputs = BTreeMap::new();
    let judges_sets = matches!(demand, Demand::Whole(_)) && !all.iter().all(is_base);
    for output in all {
        let demand = match output {
            _ if is_wanted(output) => demand,
            PublicOutput::Base(_) if wants_a_set => Demand::Local,
            _ if judges_sets => Demand::Available(None),
            _ => continue,
        };
        let mut gatherer = Gatherer {
            plan,
            output,
            demand,
            contents: Contents::default(),
        };
        let mut shelf = images::Shelf::default();
        if !is_base(output) {
            shelf = image_sets::shelf_beside_bases(plan.context.cluster, output, &outputs);
        } else if is_wanted(output) {
            // First, so that a program in `[payload]` takes the place of a release's.
            gatherer.runtime();
            gatherer.binaries();
        }
        gatherer.images(named, claimed, shelf);
        outputs.insert(output.clone(), gatherer.contents);
    }
    outputs
}

struct Gatherer<'a> {
    plan: &'a Plan<'a>,
    output: &'a PublicOutput,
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

    fn binaries(&mut self) {
        let (cluster, arch) = (self.plan.context.cluster, self.output.arch());
        for (name, source) in &cluster.payload.binaries {
            let place = source.expand(arch, *cluster.version);
            let opened = match source.is_url() {
                true => self
                    .fetched_file(source.origin, name, &place, None)
                    .map(|path| binary::open(&path, &place, arch)),
                false if self.passes_over(&source.folder, &place) => None,
                false => Some(binary::open(&source.folder.join(&place), &place, arch)),
            };
            match opened {
                Some(Ok(entry)) => {
                    let path = binary::destination(name, &cluster.host);
                    let program = Program {
                        name: name.clone(),
                        source: place,
                        release_of: None,
                    };
                    self.contents.programs.insert(path.clone(), program);
                    self.contents.tree.0.insert(path, entry.clone());
                    self.contents.binaries.insert(name.clone(), entry);
                }
                Some(Err(_)) if place == THIS_PROGRAM => {
                    let problem = format!(
                        "the base lacks a kubebale for {arch}, and the one that is running cannot serve"
                    );
                    let fix = format!(
                        "add `kubebale = \"PATH\"` to [payload.binaries], with a path or a URL of one for Linux on {arch}"
                    );
                    self.refuse(source.origin, Invalid::new(problem, fix));
                }
                Some(Err(why)) => self.refuse(source.origin, why),
                None if self.is_outline() => {
                    self.outline_binary(name, &place, binary::destination(name, &cluster.host));
                }
                None => {}
            }
        }
    }
}
