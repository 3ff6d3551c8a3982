//! The programs and images that were found for one base or image set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::integrity::DigestCheck;
use super::{Want, image_archive, release};
use crate::model::{Arch, Part};
use crate::model::{Entry, FileTree, ImageRef};
use crate::spec::Upstream;

#[derive(Default)]
pub struct Contents {
    pub tree: FileTree,
    /// The output's images, by the names that nodes use.
    pub images: Vec<String>,
    /// The downloads for what no local file provides.
    pub wants: Vec<Want>,
    /// Under [`Demand::Outline`], the source or the pin of each item that was not read.
    pub outline: BTreeMap<String, String>,
    /// The items that only `fetch` can bring, and that the lock does not pin.
    pub(super) unpinned: BTreeSet<String>,
    /// Whether a local archive was skipped. Any image may be in it.
    pub(super) lacks_an_archive: bool,
    pub(super) binaries: BTreeMap<String, Entry>,
    /// The source of each program, keyed by its path on a node.
    pub programs: BTreeMap<String, Program>,
    /// Where each release file of `[runtime]` lies on this machine, by its path or URL in the spec.
    pub release_files: BTreeMap<String, std::path::PathBuf>,
    /// The unpacked releases, which are kept alive because `tree` refers to their temporary files.
    pub(super) releases: BTreeMap<Upstream, Arc<release::Programs>>,
    /// The hash of each image's manifest or index, or else of its configuration.
    pub image_hashes: BTreeMap<String, String>,
    /// The id of each image from the output's archives or pins, including those that a set leaves to the bases.
    pub(super) image_ids: BTreeMap<String, String>,
    pub(super) archived: BTreeMap<String, image_archive::ArchivedImage>,
    pub(super) digest_checks: Vec<DigestCheck>,
    pub(super) passed_over: BTreeSet<String>,
}

/// Where one of a base's programs is from.
pub struct Program {
    pub name: String,
    /// The path or URL that the program comes from.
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

    pub(super) fn provides(&self, image: &ImageRef) -> bool {
        self.all_images().any(|held| held == image.stored())
    }

    /// Lists the images that the output holds, and those that `fetch` will bring.
    pub(super) fn all_images(&self) -> impl Iterator<Item = ImageRef> {
        let wanted = self.wants.iter().filter_map(|want| match want {
            Want::Image { name, .. } => Some(name),
            Want::Binary { .. } => None,
        });
        let names = self.images.iter().chain(wanted);
        names.filter_map(|name| name.parse().ok())
    }
}

/// The images that an output holds so far.
#[derive(Default)]
pub(super) struct ImageInventory {
    /// Each image's id, by name.
    pub held: BTreeMap<String, String>,
    /// The names that an image set leaves to the bases.
    pub in_bases: BTreeSet<String>,
    /// The lines that kubebale-images reads: an archive, then its images.
    pub list: Vec<String>,
}
