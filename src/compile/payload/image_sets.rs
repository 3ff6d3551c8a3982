//! How the images are divided between the bases and the image sets.

use std::collections::{BTreeMap, BTreeSet};

use super::Contents;
use super::image_archive::{ArchivedImage, ImageArchive};
use super::images::Shelf;
use super::local_images::own_names;
use crate::compile::plan::{NamedImage, Plan};
use crate::model::{Arch, ImageRef, PublicOutput};
use crate::spec::{Attachments, Cluster, ImageSet};

/// The images that are in an image set, and that a base therefore does not get for being in use.
#[derive(Default)]
pub(super) struct Claimed {
    names: BTreeSet<ImageRef>,
    /// A reference by digest may mean one of these, whatever its name.
    local: Vec<ArchivedImage>,
    /// A set has local archives, which have not been opened and may hold any image.
    pub is_partial: bool,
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

impl Claimed {
    /// What the spec alone tells.
    pub fn by_name(cluster: &Cluster, outputs: &[PublicOutput], named: &[NamedImage]) -> Self {
        let mut claimed = Self::default();
        for (set, arch) in built_sets(cluster, outputs) {
            let listed = set.images.references(arch, *cluster.version);
            claimed.names.extend(listed.iter().map(|it| it.stored()));
            let of_charts = named.iter().filter(|it| it.sets.contains(&*set.name));
            claimed
                .names
                .extend(of_charts.map(|it| it.names.on_node.stored()));
            claimed.is_partial |= !set.images.archives.is_empty();
        }
        claimed
    }

    /// An archive that cannot be read is reported when its set is gathered.
    pub fn add_local_images(&mut self, cluster: &Cluster, outputs: &[PublicOutput]) {
        for (set, arch) in built_sets(cluster, outputs) {
            for pattern in &set.images.archives {
                let text = pattern.expand(arch, *cluster.version);
                let paths = Attachments::matches(&pattern.folder, &text).unwrap_or_default();
                let archives = paths.iter().filter_map(|it| ImageArchive::open(it).ok());
                for image in archives.flat_map(|archive| archive.images) {
                    self.names.extend(own_names(&image));
                    self.local.push(image);
                }
            }
        }
    }

    pub fn has(&self, image: &ImageRef) -> bool {
        self.names.contains(&image.stored())
            || (image.digest.as_ref())
                .is_some_and(|digest| self.local.iter().any(|it| it.has_manifest(digest)))
    }
}

/// Starts a set's shelf with the images that the base of each of its machines holds, so that none has one twice.
pub(super) fn shelf_beside_bases(
    cluster: &Cluster,
    output: &PublicOutput,
    gathered: &BTreeMap<PublicOutput, Contents>,
) -> Shelf {
    let set = set_of(cluster, output);
    let machines = cluster.machines.iter().filter(|machine| {
        machine.platform.arch == output.arch() && set.is_some_and(|set| set.goes_to(machine))
    });
    let platforms: BTreeSet<_> = machines.map(|machine| machine.platform).collect();
    let bases = platforms.into_iter().map(PublicOutput::Base);
    let bases: Vec<&Contents> = bases.filter_map(|base| gathered.get(&base)).collect();
    let mut shelf = Shelf::default();
    for image in bases.iter().take(1).flat_map(|first| first.all_images()) {
        if bases.iter().all(|base| base.provides(&image)) {
            shelf.in_bases.insert(image.to_string());
        }
    }
    shelf
}

/// containerd has one image under a name, so two that share a name would take turns on a node.
pub(super) fn refuse_rival_images(plan: &Plan<'_>, gathered: &BTreeMap<PublicOutput, Contents>) {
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
