//! Finds and checks the programs and images of each base and image set, without reading their bytes yet.

mod abridged;
mod absent;
pub mod binary;
mod contents;
mod demand;
mod fetched;
mod gatherer;
pub mod image_archive;
mod image_sets;
mod images;
mod integrity;
mod local_images;
pub mod release;
mod requirements;
mod runtime;
mod want;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use absent::absent_files;
pub use contents::{Contents, Program};
pub use demand::Demand;
pub(super) use requirements::possible_programs;
pub use want::{Reason, Want};

use gatherer::Gatherer;
use image_sets::ImagesInSets;

use super::Observer;
use super::plan::{MachinePlan, NamedImage, Operator, Plan};
use crate::model::{ImageRef, Platform, PublicOutput, Requirements};
use crate::spec::THIS_PROGRAM;

pub struct Payloads {
    outputs: BTreeMap<PublicOutput, Contents>,
    /// The outputs that are not being built, and that were gathered only because the image sets depend on them.
    unwanted: BTreeMap<PublicOutput, Contents>,
    /// What a node requires of each base, whether or not that base is being built.
    requirements: BTreeMap<Platform, Requirements>,
    /// The image names in each set's archives. They are read only for an air-gapped spec.
    names_in_archives: BTreeMap<String, BTreeSet<ImageRef>>,
    /// The images that a container seems to start, and that an air-gapped base lacks.
    omitted: Vec<ImageRef>,
    /// The operators whose images an air-gapped base lacks.
    operators: Vec<Operator>,
}

impl Payloads {
    /// Gathers the payload of the wanted outputs. Faults go to the plan's report.
    pub(super) fn gather(
        plan: &Plan<'_>,
        demand: Demand<'_>,
        is_wanted: impl Fn(&PublicOutput) -> bool,
    ) -> Self {
        let cluster = plan.context.cluster;
        let named = plan.images();
        let all = cluster.public_outputs();
        let in_sets = ImagesInSets::of(cluster, &all, &named, demand);
        let requirements = requirements::of_bases(plan, &named, &in_sets);
        let gathered = gather_outputs(plan, &all, &named, &in_sets, demand, &is_wanted);
        image_sets::refuse_name_clashes(plan, &gathered);
        if matches!(demand, Demand::Whole(_)) {
            in_sets.require_all_read(plan, &named);
        }
        let (outputs, unwanted): (BTreeMap<_, _>, _) =
            (gathered.into_iter()).partition(|(output, _)| is_wanted(output));
        let (mut omitted, mut operators) = (Vec::new(), Vec::new());
        if *cluster.payload.airgap {
            let is_held = |is_match: &dyn Fn(&ImageRef) -> bool| {
                let holds =
                    |contents: &Contents| contents.all_images().any(|image| is_match(&image));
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
            names_in_archives: in_sets.in_archives,
            omitted,
            operators,
        }
    }

    /// These warnings are not findings, so that a wrong guess cannot fail `check --strict`.
    pub fn warn_of_omissions(&self, observer: &dyn Observer) {
        let mut programs = self.outputs.values().flat_map(|it| it.programs.values());
        if !cfg!(target_feature = "crt-static") && programs.any(|it| it.source == THIS_PROGRAM) {
            observer.warning("the base gets this kubebale, which is not static: unless the image has this machine's C library or a later one, name a static kubebale in [payload.binaries]");
        }
        for image in &self.omitted {
            observer.warning(&format!("{image} is mentioned in a pod's arguments, environment or settings, and the bundle lacks it: if the cluster runs it, add it to [payload.images]"));
        }
        for operator in &self.operators {
            observer.warning(&operator.warning());
        }
    }

    /// Checks the digest of every layer in the local archives that `contents` uses.
    pub(super) fn verify(&self, contents: &Contents) -> anyhow::Result<()> {
        integrity::verify(&contents.digest_checks)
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
    in_sets: &ImagesInSets,
    demand: Demand<'_>,
    is_wanted: impl Fn(&PublicOutput) -> bool,
) -> BTreeMap<PublicOutput, Contents> {
    let is_base = |output: &PublicOutput| matches!(output, PublicOutput::Base(_));
    let wants_a_set = all.iter().any(|it| !is_base(it) && is_wanted(it));
    let mut outputs = BTreeMap::new();
    let checks_sets = matches!(demand, Demand::Whole(_)) && !all.iter().all(is_base);
    for output in all {
        let demand = match output {
            _ if is_wanted(output) => demand,
            PublicOutput::Base(_) if wants_a_set => Demand::Local,
            _ if checks_sets => Demand::Available(None),
            _ => continue,
        };
        let mut gatherer = Gatherer {
            plan,
            output,
            demand,
            contents: Contents::default(),
        };
        let mut inventory = contents::ImageInventory::default();
        if !is_base(output) {
            inventory = image_sets::inventory_of_bases(plan.context.cluster, output, &outputs);
        } else if is_wanted(output) {
            // The runtime comes first, so that a program in `[payload]` replaces one of a release.
            gatherer.runtime();
            gatherer.binaries();
        }
        gatherer.images(named, in_sets, inventory);
        outputs.insert(output.clone(), gatherer.contents);
    }
    outputs
}
