//! Decides which images go into one base or image set, and under which names.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::contents::ImageInventory;
use super::image_archive::{ArchivedImage, assemble};
use super::image_sets::{self, ImagesInSets};
use super::{Gatherer, Reason};
use crate::compile::plan::NamedImage;
use crate::model::layout::{IMAGE_SETS, IMAGES};
use crate::model::{Entry, ImageRef, PublicOutput};
use crate::report::{Origin, Sourced};
use crate::spec::ImageSources;

/// An image that an output must hold.
struct Need {
    origin: Origin,
    /// The image's upstream name.
    source: ImageRef,
    reason: Reason,
}

impl<'a> Gatherer<'a> {
    pub(super) fn images(
        &mut self,
        named: &[NamedImage],
        in_sets: &ImagesInSets,
        mut inventory: ImageInventory,
    ) {
        self.local_archives(named, &mut inventory);
        for (name, need) in self.needed(named, in_sets) {
            if inventory.held.contains_key(&name) || inventory.in_bases.contains(&name) {
                continue;
            }
            if let Some(image) = self.fetched_image(need.origin, &name, need.source, need.reason) {
                inventory.held.insert(name, image.id.clone());
                let images = [image];
                self.add_archive(&images, assemble(&images), &mut inventory);
            } else if self.is_outline() {
                let id = self.outline_image(&name);
                inventory.list.push(format!("{id} {name}\n"));
                inventory.held.insert(name, id);
            }
        }
        if self.image_folder() != IMAGES {
            // Each archive gets its own list, because a shared list would tie the layers of an OS image to each
            // other.
            for line in &inventory.list {
                let archive = line.split(' ').next().unwrap_or_default();
                let path = format!(
                    "{}/{}",
                    self.image_folder(),
                    archive.trim_end_matches(".tar")
                );
                let line = format!("{}/{line}", self.image_folder());
                self.contents
                    .tree
                    .put(format!("{path}.list"), 0o644, line.as_bytes());
            }
        } else if !inventory.list.is_empty() {
            inventory.list.sort();
            let path = match self.output {
                PublicOutput::Base(_) => format!("{IMAGES}/list"),
                PublicOutput::ImageSet { name, .. } => format!("{IMAGE_SETS}/{name}.list"),
            };
            let list = inventory.list.concat();
            self.contents.tree.put(path, 0o644, list.as_bytes());
        }
        let names = inventory.held.keys().cloned();
        self.contents.images = names
            .filter(|name| !inventory.in_bases.contains(name))
            .collect();
        inventory.held.retain(|_, _| !self.is_outline());
        self.contents.image_ids = inventory.held;
    }

    /// Image sets change without a reboot, so they are never part of an OS image.
    fn image_folder(&self) -> &'static str {
        match self.output {
            PublicOutput::Base(_) => self.plan.context.cluster.host.layout.images(),
            PublicOutput::ImageSet { .. } => IMAGES,
        }
    }

    /// Returns the images that the spec lists for this output: those of the set, or `[payload.images]` for a base.
    pub(super) fn image_sources(&self) -> &'a ImageSources {
        let cluster = self.plan.context.cluster;
        image_sets::set_of(cluster, self.output).map_or(&cluster.payload.images, |set| &set.images)
    }

    pub(super) fn listed_images(&self) -> Vec<Sourced<ImageRef>> {
        let version = *self.plan.context.cluster.version;
        let listed = self.image_sources().references(self.output.arch(), version);
        let stored = |image: Sourced<ImageRef>| image.map(|image| image.stored());
        listed.into_iter().map(stored).collect()
    }

    /// Why this output must hold an image that is in use, if it must.
    fn reason_for(&self, image: &NamedImage, in_sets: &ImagesInSets) -> Option<Reason> {
        let airgap = *self.plan.context.cluster.payload.airgap;
        match self.output {
            PublicOutput::ImageSet { name, .. } => {
                image.sets.contains(name).then_some(Reason::UserFile)
            }
            PublicOutput::Base(platform) if !airgap || !image.platforms.contains(platform) => None,
            PublicOutput::Base(platform) if image.is_built_in_on(platform.role) => {
                Some(Reason::Spec)
            }
            PublicOutput::Base(_) => {
                (!in_sets.may_have(&image.names.on_node)).then_some(Reason::UserFile)
            }
        }
    }

    /// Returns the images that this output must hold, keyed by the names that nodes use.
    fn needed(&self, named: &[NamedImage], in_sets: &ImagesInSets) -> BTreeMap<String, Need> {
        let cluster = self.plan.context.cluster;
        let airgap = &cluster.payload.airgap;
        let set = image_sets::set_of(cluster, self.output);
        let cause = set.map_or(airgap.origin, |set| set.name.origin);
        let need = |origin, source, reason| Need {
            origin,
            source,
            reason,
        };
        let listed = (self.listed_images().into_iter()).map(|image| {
            (
                image.to_string(),
                need(image.origin, image.value, Reason::Spec),
            )
        });
        let in_use = named.iter().filter_map(|image| {
            let names = &image.names;
            let origin = names.origin.span().map_or(cause, Origin::Spec);
            let reason = self.reason_for(image, in_sets)?;
            let name = names.on_node.stored().to_string();
            Some((name, need(origin, names.upstream.stored(), reason)))
        });
        let pins = self.plan.context.lock.inputs.images.iter();
        let pinned = pins.filter_map(|(name, pin)| {
            let name = name.parse::<ImageRef>().ok()?;
            let is_needed = set.is_some() || (**airgap && !in_sets.has(&name));
            let need = need(cause, pin.source.parse().ok()?, Reason::Lock);
            (is_needed && pin.lists(self.output)).then(|| (name.to_string(), need))
        });
        let mut all: Vec<_> = listed.chain(in_use).chain(pinned).collect();
        all.sort_by_key(|(_, need)| need.reason);
        let mut needed = BTreeMap::new();
        for (name, need) in all {
            needed.entry(name).or_insert(need);
        }
        needed
    }

    pub(super) fn add_archive(
        &mut self,
        images: &[ArchivedImage],
        archive: Entry,
        inventory: &mut ImageInventory,
    ) {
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
        let folder = match self.output {
            PublicOutput::Base(_) => "",
            PublicOutput::ImageSet { .. } => "sets/",
        };
        let file = format!(
            "{folder}{stem}-{}.tar",
            hex::encode(&content.finalize()[..6])
        );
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
        inventory.list.push(format!("{file} {}\n", names.join(" ")));
        let path = format!("{}/{file}", self.image_folder());
        self.contents.tree.0.insert(path, archive);
    }
}
