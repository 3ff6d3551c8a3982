//! `[image-sets]`: images that travel in archives of their own, to the chosen nodes alone.

use std::collections::BTreeSet;

use super::condition::Condition;
use super::machines::Machine;
use super::payload::ImageSources;
use super::reader::At;
use crate::model::{Arch, PublicOutput, Version, is_dns_label};
use crate::report::{Invalid, Sourced};
use crate::spec::tree::shape::Shape::{File, List, Named, Table};
use crate::spec::tree::shape::{Key, Scope, optional};

pub const SECTION: Key = optional(
    "image-sets",
    Named(&Table(&[IMAGE_SET])),
    "[Image sets](../guides/images.md#image-sets) by name. Each becomes a public archive `images-<name>-<arch>`, which only the chosen nodes get.",
)
.scope(Scope::Cluster)
.in_base();

const IMAGE_SET: &[Key] = &[
    optional(
        "images",
        List(&File),
        "OCI or docker archives (paths or glob patterns), or image references to `fetch`.",
    ),
    optional(
        "when",
        Condition::SHAPE,
        "Chooses the nodes and pools that get the set. Without `role` and `nodes`, all that run workloads get it.",
    ),
];

pub struct ImageSet {
    pub name: Sourced<String>,
    pub images: ImageSources,
    /// A set that only a chart names has no condition.
    pub when: Option<Condition>,
}

impl ImageSet {
    pub fn goes_to(&self, machine: &Machine) -> bool {
        let when = self.when.as_ref();
        let chooses_machines = when.is_some_and(|when| when.scope() > Scope::Version);
        let takes_workloads = machine.control_plane().is_none_or(|node| node.schedulable);
        (chooses_machines || takes_workloads)
            && when.is_none_or(|when| when.holds_for(machine.platform.role, Some(&machine.name)))
    }

    /// Returns the architectures of the machines that get this set.
    pub fn architectures(&self, machines: &[Machine]) -> BTreeSet<Arch> {
        let chosen = machines.iter().filter(|machine| self.goes_to(machine));
        chosen.map(|machine| machine.platform.arch).collect()
    }

    pub fn output(&self, arch: Arch) -> PublicOutput {
        PublicOutput::ImageSet {
            name: self.name.to_string(),
            arch,
        }
    }
}

pub(super) fn check_name(name: &str) -> Result<String, Invalid> {
    let fix = "use at most 63 lower-case letters, digits and `-`";
    is_dns_label(name)
        .then(|| name.to_owned())
        .ok_or_else(|| Invalid::new(format!("{name:?} cannot name an image set"), fix))
}

/// Returns the declared sets and those that charts name, in the order of their names.
pub(super) fn read<'a>(
    at: At<'_>,
    of_charts: impl Iterator<Item = &'a Sourced<String>>,
    version: Version,
) -> Vec<ImageSet> {
    let mut sets = Vec::new();
    for (name, entry) in at.entries() {
        let images = ImageSources::read(entry, entry.get("images").items());
        let when = Some(Condition::read(entry.get("when"), version));
        let name = at.accept(name.origin, check_name(&name));
        sets.extend(name.map(|name| ImageSet { name, images, when }));
    }
    for name in of_charts {
        if !sets.iter().any(|set| set.name.value == name.value) {
            sets.push(ImageSet {
                name: name.clone(),
                images: ImageSources::default(),
                when: None,
            });
        }
    }
    sets.sort_by(|one, other| one.name.value.cmp(&other.name.value));
    sets
}
