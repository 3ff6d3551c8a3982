//! Divides the images between the bases and the image sets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::contents::ImageInventory;
use super::image_archive::{ArchivedImage, ImageArchive, saved_names_of};

use super::{Contents, Demand};
use crate::compile::plan::{NamedImage, Plan};
use crate::model::{Arch, ImageRef, PublicOutput};
use crate::report::Sourced;
use crate::spec::{Attachments, Cluster, ImageSet};

/// The images that are in an image set. A base does not get these merely because they are in use.
#[derive(Default)]
pub(super) struct ImagesInSets {
    names: BTreeSet<ImageRef>,
    /// The images in the sets' archives. A reference by digest may mean one of these, whatever its name.
    local: Vec<ArchivedImage>,
    /// The sets' files and patterns that were not read, and may hold any image.
    unread: Vec<Sourced<String>>,
    /// For each set, the names under which its archives' images are saved or are asked for by digest.
    pub in_archives: BTreeMap<String, BTreeSet<ImageRef>>,
}

pub(super) fn set_of<'a>(cluster: &'a Cluster, output: &PublicOutput) -> Option<&'a ImageSet> {
    let mut sets = cluster.image_sets.iter();
    sets.find(|set| set.output(output.arch()) == *output)
}

fn built_sets<'a>(
    cluster: &'a Cluster,
    outputs: &'a [PublicOutput],
) -> impl Iterator<Item = (&'a ImageSet, Arch)> {
    let with_set = |output: &PublicOutput| Some((set_of(cluster, output)?, output.arch()));
    outputs.iter().filter_map(with_set)
}

impl ImagesInSets {
    /// Only an air-gapped base gets images because they are in use, so the result is empty for any other spec.
    pub fn of(
        cluster: &Cluster,
        outputs: &[PublicOutput],
        named: &[NamedImage],
        demand: Demand<'_>,
    ) -> Self {
        let mut in_sets = Self::default();
        for (set, arch) in built_sets(cluster, outputs).filter(|_| *cluster.payload.airgap) {
            let listed = set.images.references(arch, *cluster.version);
            in_sets.names.extend(listed.iter().map(|it| it.stored()));
            let of_charts = named.iter().filter(|it| it.sets.contains(&*set.name));
            (in_sets.names).extend(of_charts.map(|it| it.names.on_node.stored()));
            let first = in_sets.local.len();
            for pattern in &set.images.archives {
                let text = pattern.expand(arch, *cluster.version);
                let is_read = !demand.passes_over(&pattern.folder, &text)
                    && in_sets.add_archives(&pattern.folder, &text).is_some();
                in_sets
                    .unread
                    .extend((!is_read).then(|| pattern.origin.of(text)));
            }
            for image in &in_sets.local[first..] {
                let in_use = named.iter().map(|it| it.names.on_node.stored());
                let is_match =
                    |name: &ImageRef| name.digest.iter().any(|it| image.has_manifest(it));
                let names = in_sets.in_archives.entry(set.name.to_string());
                (names.or_default()).extend(saved_names_of(image).chain(in_use.filter(is_match)));
            }
        }
        in_sets
    }

    /// Adds the images of the matching archives. A failure is reported later, when the set is gathered.
    fn add_archives(&mut self, folder: &Path, pattern: &str) -> Option<()> {
        for path in Attachments::matches(folder, pattern).ok()? {
            for image in ImageArchive::open(&path).ok()?.images {
                self.names.extend(saved_names_of(&image));
                self.local.push(image);
            }
        }
        Some(())
    }

    /// Reports a set's unread archive. Even a build without the sets must read it, to know which images go into the
    /// bases.
    pub fn require_all_read(&self, plan: &Plan<'_>, named: &[NamedImage]) {
        let is_open =
            |image: &NamedImage| image.built_in.is_none() && !self.has(&image.names.on_node);
        let report = plan.context.report;
        for pattern in self.unread.iter().filter(|_| named.iter().any(is_open)) {
            if !report.has_error_at(pattern.origin) {
                report.error(
                    "payload",
                    &[pattern.origin],
                    format!(
                        "cannot read {}, which decides what the bases must hold",
                        pattern.value
                    ),
                    "put the image set's archives in place, even for a build with --only",
                );
            }
        }
    }

    /// Whether a set has the image, or an unread archive could hold it.
    pub fn may_have(&self, image: &ImageRef) -> bool {
        !self.unread.is_empty() || self.has(image)
    }

    pub fn has(&self, image: &ImageRef) -> bool {
        self.names.contains(&image.stored())
            || (image.digest.as_ref())
                .is_some_and(|digest| self.local.iter().any(|it| it.has_manifest(digest)))
    }
}

/// Starts a set's inventory with the images that the bases of all its machines hold, so that no machine gets one
/// twice.
pub(super) fn inventory_of_bases(
    cluster: &Cluster,
    output: &PublicOutput,
    gathered: &BTreeMap<PublicOutput, Contents>,
) -> ImageInventory {
    let set = set_of(cluster, output);
    let machines = cluster.machines.iter().filter(|machine| {
        machine.platform.arch == output.arch() && set.is_some_and(|set| set.goes_to(machine))
    });
    let platforms: BTreeSet<_> = machines.map(|machine| machine.platform).collect();
    let bases = platforms.into_iter().map(PublicOutput::Base);
    let bases: Vec<&Contents> = bases.filter_map(|base| gathered.get(&base)).collect();
    let mut inventory = ImageInventory::default();
    for image in bases.iter().take(1).flat_map(|first| first.all_images()) {
        if bases.iter().all(|base| base.provides(&image)) {
            inventory.in_bases.insert(image.to_string());
        }
    }
    inventory
}

/// containerd keeps one image for each name, so two images with one name would keep replacing each other on a node.
pub(super) fn refuse_name_clashes(plan: &Plan<'_>, gathered: &BTreeMap<PublicOutput, Contents>) {
    let cluster = plan.context.cluster;
    let machines = cluster.machines.iter();
    let distinct: BTreeSet<_> =
        (machines.map(|machine| (machine.platform, cluster.image_sets_of(machine)))).collect();
    for (platform, sets) in distinct {
        let mut holders = BTreeMap::new();
        for output in [PublicOutput::Base(platform)].into_iter().chain(sets) {
            for (name, id) in gathered
                .get(&output)
                .into_iter()
                .flat_map(|it| &it.image_ids)
            {
                let (first, first_id) = holders.entry(name).or_insert((output.clone(), id));
                if let Some(set) = set_of(cluster, &output).filter(|_| *first_id != id) {
                    plan.context.report.error(
                        "payload",
                        &[set.name.origin],
                        format!(
                            "{first} and {output} have different images that are called {name}"
                        ),
                        "remove one of them, or give it another tag",
                    );
                }
            }
        }
    }
}
