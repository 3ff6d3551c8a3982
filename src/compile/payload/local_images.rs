//! Decides which images of the user's archives go into one base or image set, and under which names.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::path::Path;

use super::contents::ImageInventory;
use super::image_archive::{ArchivedImage, ImageArchive, assemble, saved_names_of, stored};
use super::{Demand, Gatherer};
use crate::compile::plan::NamedImage;
use crate::model::{ImageRef, Platform, PublicOutput, Role};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::{Attachments, ImageNames, Pattern};

struct LocalArchive {
    origin: Origin,
    file_name: String,
    archive: ImageArchive,
    /// The archive's images that are for this output's architecture.
    fitting: Vec<ArchivedImage>,
}

impl Gatherer<'_> {
    pub(super) fn local_archives(&mut self, named: &[NamedImage], inventory: &mut ImageInventory) {
        let mut wanted = named.to_vec();
        wanted.extend(self.listed_images().into_iter().map(|image| NamedImage {
            names: image.map(|image| ImageNames {
                upstream: image.clone(),
                on_node: image,
            }),
            platforms: self.base().into_iter().collect(),
            built_in: None,
            always_pulled: false,
            sets: BTreeSet::new(),
        }));
        let mut archives = Vec::new();
        for pattern in &self.image_sources().archives {
            archives.extend(self.open_all(pattern, inventory));
        }
        free_overridden_names(&mut archives, &wanted);
        let all = archives.iter().flat_map(|local| &local.fitting);
        let saved_names: BTreeSet<ImageRef> = all.flat_map(saved_names_of).collect();
        for local in archives {
            self.require_a_name(&local, &wanted);
            let chosen: Vec<ArchivedImage> = local
                .fitting
                .iter()
                .filter_map(|image| {
                    self.choose(image, &wanted, &saved_names, inventory, local.origin)
                })
                .collect();
            let ImageArchive {
                images,
                whole,
                digest_checks,
                ..
            } = local.archive;
            let is_unchanged = chosen.len() == images.len()
                && chosen
                    .iter()
                    .zip(&images)
                    .all(|(new, old)| new.is_same_entry(old));
            self.contents.digest_checks.extend(digest_checks);
            if self.base().is_none() {
                // With a file for each image, a node keeps it once, whichever sets and generations have it.
                for image in chosen.chunks(1) {
                    self.add_archive(image, assemble(image), inventory);
                }
                continue;
            }
            let entry = if is_unchanged {
                whole
            } else {
                assemble(&chosen)
            };
            self.add_archive(&chosen, entry, inventory);
        }
    }

    fn base(&self) -> Option<Platform> {
        match self.output {
            PublicOutput::Base(platform) => Some(*platform),
            PublicOutput::ImageSet { .. } => None,
        }
    }

    fn open_all(
        &mut self,
        pattern: &Sourced<Pattern>,
        inventory: &mut ImageInventory,
    ) -> Vec<LocalArchive> {
        let text = pattern.expand(self.output.arch(), *self.plan.context.cluster.version);
        if self.passes_over(&pattern.folder, &text) {
            self.contents.lacks_an_archive = true;
            if self.is_outline() {
                inventory.list.push(format!("{text}\n"));
                let outline = &mut self.contents.outline;
                outline.insert(format!("image archive {text}"), "listed".into());
            }
            return Vec::new();
        }
        let arch = self.output.arch().to_string();
        let refuse = |why| self.refuse(pattern.origin, why);
        let paths = Attachments::matches(&pattern.folder, &text).map_err(refuse);
        let archives: Vec<LocalArchive> = paths
            .iter()
            .flatten()
            .filter_map(|path| open(path, pattern.origin, &arch).map_err(refuse).ok())
            .collect();
        if !archives.is_empty() && archives.iter().all(|local| local.fitting.is_empty()) {
            refuse(Invalid::new(
                format!("{text} holds no image for the architecture {arch}"),
                "name archives for each architecture, with {arch} in the path",
            ));
        }
        archives
    }

    /// Requires that a set lists each alias itself, because a public build reads no manifest and must give the same
    /// set.
    fn require_listed(&self, alias: &ImageRef, origin: Origin) {
        let listed = self.listed_images();
        if self.base().is_none() && !listed.iter().any(|image| image.value == *alias) {
            let problem =
                format!("an object asks for {alias}, which this archive holds under another name");
            let fix = format!("add \"{alias}\" to the image set's `images`");
            self.refuse(origin, Invalid::new(problem, fix));
        }
    }

    /// An image that was saved by its digest has no name, and gets one from whatever asks for that digest.
    fn require_a_name(&self, local: &LocalArchive, wanted: &[NamedImage]) {
        let has_name =
            |image: &ArchivedImage| !image.names.is_empty() || !uses_of(image, wanted).is_empty();
        // A review reads no chart's objects, and one of those may ask for the image.
        let is_review = matches!(self.demand, Demand::Available(_) | Demand::Outline(_));
        let may_be_wanted = is_review && !self.plan.context.cluster.charts.is_empty();
        if !may_be_wanted && !local.archive.images.iter().any(has_name) {
            let problem = format!(
                "{} names no image, and holds no digest that is asked for",
                local.file_name
            );
            let fix = "save the image under its full name, or list its `NAME@sha256:…` beside the archive";
            self.refuse(local.origin, Invalid::new(problem, fix));
        }
    }

    /// Returns the image under the names that nodes use, or `None` if this output has it already or does not need it.
    fn choose(
        &self,
        image: &ArchivedImage,
        wanted: &[NamedImage],
        saved_names: &BTreeSet<ImageRef>,
        inventory: &mut ImageInventory,
        origin: Origin,
    ) -> Option<ArchivedImage> {
        let uses = uses_of(image, wanted);
        let is_needless = |base: Platform| {
            base.role == Role::Worker
                && uses.iter().any(|used| used.built_in.is_some())
                && !uses.iter().any(|used| used.platforms.contains(&base))
        };
        if self.base().is_some_and(is_needless) {
            return None;
        }
        let mut chosen = image.clone();
        chosen.names.clear();
        for name in saved_names_of(image).map(|name| name.to_string()) {
            match inventory.held.insert(name.clone(), image.id.clone()) {
                None => chosen.names.push(name),
                Some(id) if id == image.id => {}
                Some(_) => {
                    let problem = format!("two different images are called {name}");
                    self.refuse(origin, Invalid::new(problem, "remove one of them"));
                }
            }
        }
        // An alias never takes a name under which another image was saved.
        let aliases = uses.iter().map(|used| (used, used.names.on_node.stored()));
        for (used, alias) in aliases.filter(|(_, alias)| !saved_names.contains(alias)) {
            if let Entry::Vacant(place) = inventory.held.entry(alias.to_string()) {
                if used.built_in.is_none() {
                    self.require_listed(&alias, origin);
                }
                place.insert(image.id.clone());
                chosen.names.push(alias.to_string());
            }
        }
        chosen
            .names
            .retain(|name| !inventory.in_bases.contains(name));
        (!chosen.names.is_empty()).then_some(chosen)
    }
}

fn open(path: &Path, origin: Origin, arch: &str) -> Result<LocalArchive, Invalid> {
    let file_name = path.file_name().unwrap_or_default().display().to_string();
    let unusable = |error: anyhow::Error| {
        let fix = "make it with `docker save`, `ctr images export` or `skopeo copy`, giving the image its full name";
        Invalid::new(format!("cannot use {file_name}: {error:#}"), fix)
    };
    let archive = ImageArchive::open(path).map_err(unusable)?;
    let mut fitting = Vec::new();
    for image in &archive.images {
        fitting.extend(image.for_architecture(arch).map_err(unusable)?);
    }
    Ok(LocalArchive {
        origin,
        file_name,
        archive,
        fitting,
    })
}

/// Frees the on-node name of each image that `[images]` chooses, in case a stock image was saved under that name.
fn free_overridden_names(archives: &mut [LocalArchive], wanted: &[NamedImage]) {
    let is_chosen = |names: &&Sourced<ImageNames>| {
        names.origin.span().is_some() && names.upstream != names.on_node
    };
    for names in wanted.iter().map(|used| &used.names).filter(is_chosen) {
        let is_match =
            |image: &ArchivedImage| saved_names_of(image).any(|it| it == names.upstream.stored());
        if !archives
            .iter()
            .flat_map(|local| &local.fitting)
            .any(is_match)
        {
            continue;
        }
        let all = archives.iter_mut().flat_map(|local| &mut local.fitting);
        for image in all.filter(|image| !is_match(image)) {
            image
                .names
                .retain(|name| stored(name) != Some(names.on_node.stored()));
        }
    }
}

/// Finds the wanted images that refer to this one, by one of its names or by its digest.
fn uses_of<'a>(image: &ArchivedImage, wanted: &'a [NamedImage]) -> Vec<&'a NamedImage> {
    let saved_names: Vec<ImageRef> = saved_names_of(image).collect();
    let is_match = |name: &ImageRef| {
        saved_names.contains(&name.stored())
            || name
                .digest
                .as_ref()
                .is_some_and(|it| image.has_manifest(it))
    };
    let asks = |used: &&NamedImage| is_match(&used.names.upstream) || is_match(&used.names.on_node);
    wanted.iter().filter(asks).collect()
}
