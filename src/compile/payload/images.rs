//! Which images go into one base, and under which names.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::image_archive::{ArchivedImage, assemble};
use super::{Gatherer, Reason};
use crate::compile::plan::{NamedImage, runs_on};
use crate::model::layout::IMAGES;
use crate::model::{Entry, ImageRef};
use crate::report::{Origin, Sourced};
use crate::spec::Image;

/// What a base holds so far.
#[derive(Default)]
pub(super) struct Shelf {
    /// Each image's id, by name.
    pub held: BTreeMap<String, String>,
    /// The lines that kubebale-images reads: an archive, then its images.
    pub list: Vec<String>,
}

impl Gatherer<'_> {
    pub(super) fn images(&mut self, named: &[NamedImage]) {
        let mut shelf = Shelf::default();
        self.local_archives(named, &mut shelf);
        for (name, (origin, source, reason)) in self.needed(named) {
            if shelf.held.contains_key(&name) {
                continue;
            }
            if let Some(image) = self.fetched_image(origin, &name, source, reason) {
                shelf.held.insert(name, image.id.clone());
                let images = [image];
                self.shelve(&images, assemble(&images), &mut shelf);
            } else if self.is_outline() {
                let id = self.outline_image(&name);
                shelf.list.push(format!("{id} {name}\n"));
                shelf.held.insert(name, id);
            }
        }
        if !shelf.list.is_empty() {
            shelf.list.sort();
            self.contents.tree.put(
                format!("{IMAGES}/list"),
                0o644,
                shelf.list.concat().as_bytes(),
            );
        }
        self.contents.images = shelf.held.into_keys().collect();
    }

    /// The references in `[payload.images]`.
    pub(super) fn listed_images(&self) -> Vec<Sourced<ImageRef>> {
        let cluster = self.plan.context.cluster;
        let references = cluster.payload.references.iter();
        references
            .filter_map(|reference| {
                let name = reference.expand(self.platform.arch, *cluster.version);
                Some(reference.origin.of(name.parse::<ImageRef>().ok()?.stored()))
            })
            .collect()
    }

    /// The images that this base must hold, by the names that nodes use, each with its upstream name.
    fn needed(&self, named: &[NamedImage]) -> BTreeMap<String, (Origin, ImageRef, Reason)> {
        let (cluster, platform) = (self.plan.context.cluster, self.platform);
        let airgap = &cluster.payload.airgap;
        let listed = self
            .listed_images()
            .into_iter()
            .map(|image| (image.to_string(), (image.origin, image.value, Reason::Spec)));
        let in_use = named
            .iter()
            .filter(|image| **airgap && image.platforms.contains(&platform))
            .map(|image| {
                let runs_here = |image: Image| runs_on(image, platform.role);
                let reason = if image.built_in.is_some_and(runs_here) {
                    Reason::Spec
                } else {
                    Reason::UserFile
                };
                let origin = image
                    .names
                    .origin
                    .span()
                    .map_or(airgap.origin, Origin::Spec);
                (
                    image.names.on_node.stored().to_string(),
                    (origin, image.names.upstream.stored(), reason),
                )
            });
        let pins = self
            .plan
            .context
            .lock
            .inputs
            .images
            .iter()
            .filter(|(_, pin)| **airgap && pin.lists(platform));
        let pinned = pins.filter_map(|(name, pin)| {
            let name = name.parse::<ImageRef>().ok()?.to_string();
            Some((
                name,
                (airgap.origin, pin.source.parse().ok()?, Reason::Lock),
            ))
        });
        let mut all: Vec<_> = listed.chain(in_use).chain(pinned).collect();
        all.sort_by_key(|(_, (.., reason))| *reason);
        let mut needed = BTreeMap::new();
        for (name, need) in all {
            needed.entry(name).or_insert(need);
        }
        needed
    }

    pub(super) fn shelve(&mut self, images: &[ArchivedImage], archive: Entry, shelf: &mut Shelf) {
        let names: Vec<&str> = images
            .iter()
            .flat_map(|image| &image.names)
            .map(String::as_str)
            .collect();
        let Some(first) = names.first() else { return };
        let stem: String = first
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .chars()
            .take_while(|letter| !":@".contains(*letter))
            .take(60)
            .collect();
        let content = images.iter().fold(
            Sha256::new().chain_update(names.join(" ")),
            |hash, image| hash.chain_update(&image.id),
        );
        let file = format!("{stem}-{}.tar", hex::encode(&content.finalize()[..6]));
        for image in images {
            self.contents
                .archived
                .extend(image.names.iter().map(|name| (name.clone(), image.clone())));
            self.contents.image_hashes.extend(
                image
                    .names
                    .iter()
                    .map(|name| (name.clone(), image.sha256.clone())),
            );
        }
        shelf.list.push(format!("{file} {}\n", names.join(" ")));
        self.contents
            .tree
            .0
            .insert(format!("{IMAGES}/{file}"), archive);
    }
}
