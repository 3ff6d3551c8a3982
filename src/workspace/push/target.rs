//! Decides what one reference in the registry must lead to, without any request.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};

use super::contents::ResultImage;
use super::graph::{Document, Graph, Tree, digest_in};
use crate::model::{Arch, ImageRef};
use crate::store::oci::{self, platform_name};

pub struct Target<'a> {
    pub reference: ImageRef,
    /// The names that pods use for the image.
    pub names: BTreeSet<String>,
    /// All that the result has of the image, with one runnable entry for each platform.
    pub tree: Tree<'a>,
    /// For a reference by digest: the manifests that nodes read when they pull it.
    pub pulled: BTreeSet<&'a str>,
    /// The image's manifest or index, if every output has the same one, and the result lacks nothing of it.
    original: Option<&'a Document>,
    graph: &'a Graph,
}

impl<'a> Target<'a> {
    /// Fails if the images are not one and the same.
    pub fn new(reference: ImageRef, images: &[&'a ResultImage], graph: &'a Graph) -> Result<Self> {
        let tops = BTreeSet::from_iter(images.iter().map(|image| image.top.as_str()));
        let trees = BTreeMap::from_iter(tops.iter().map(|top| (*top, graph.tree(top))));
        let (mut tree, mut pulled) = (Tree::default(), BTreeSet::new());
        if reference.digest.is_some() {
            pulled.extend(&tops);
            pulled.extend(
                images
                    .iter()
                    .map(|image| graph.pulled(&image.top, image.arch)),
            );
        } else {
            tree.runnable = run_by_nodes(&reference, images, &trees, graph)?;
        }
        for part in trees.into_values() {
            tree.whole.extend(part.whole);
            tree.sparse.extend(part.sparse);
            tree.runnable.extend(part.runnable);
        }
        let mut seen = BTreeSet::new();
        tree.runnable
            .retain(|entry| seen.insert(platform_of(entry)));
        tree.runnable.sort_by_key(platform_of);
        let is_only_top = |document: &&Document| tops.iter().all(|top| *top == document.digest);
        Ok(Self {
            reference,
            names: images.iter().map(|image| image.name.to_string()).collect(),
            original: tree.whole.iter().copied().find(is_only_top),
            tree,
            pulled,
            graph,
        })
    }

    pub fn blobs(&self) -> impl Iterator<Item = &'a str> {
        self.tree.whole.iter().copied().flat_map(Document::blobs)
    }

    pub fn platforms(&self) -> Vec<String> {
        self.tree.runnable.iter().filter_map(platform_of).collect()
    }

    /// Whether a tag with these entries gives each platform what the result would.
    pub fn is_met_by(&self, entries: &[Json]) -> bool {
        self.tree.runnable.iter().all(|wanted| {
            let found = entries
                .iter()
                .find(|it| platform_of(it) == platform_of(wanted));
            found.map(digest_in) == Some(digest_in(wanted))
        })
    }

    /// Returns a tag's entries for the architectures that the result lacks. Another site's nodes may pull them.
    pub fn foreign(&self, entries: &[Json]) -> Vec<Json> {
        let architecture = |entry: &Json| {
            let name = platform_of(entry)?;
            Some(Vec::from_iter(name.split('/').take(2).map(str::to_owned)))
        };
        let in_result = BTreeSet::from_iter(self.tree.runnable.iter().filter_map(architecture));
        let is_foreign =
            |entry: &&Json| architecture(entry).is_some_and(|it| !in_result.contains(&it));
        entries.iter().filter(is_foreign).cloned().collect()
    }

    /// Returns the document that the tag is to name. It lists nothing that the registry lacks, so every registry takes
    /// it.
    pub fn tagged(&self, kept: &[Json]) -> Document {
        let entries = [&self.tree.runnable, kept].concat();
        let unchanged = match &entries[..] {
            _ if kept.is_empty() && self.original.is_some() => self.original,
            [only] => self.graph.documents.get(digest_in(only)),
            _ => None,
        };
        unchanged
            .cloned()
            .unwrap_or_else(|| Document::index_of(&entries))
    }
}

pub fn platform_of(entry: &Json) -> Option<String> {
    platform_name(&entry["platform"])
}

/// Finds the entry that each architecture's nodes run. Two images are the same if their configurations are, whichever
/// tool saved them.
fn run_by_nodes(
    reference: &ImageRef,
    images: &[&ResultImage],
    trees: &BTreeMap<&str, Tree<'_>>,
    graph: &Graph,
) -> Result<Vec<Json>> {
    let config = |entry: &Json| {
        graph
            .documents
            .get(digest_in(entry))
            .and_then(Document::config)
    };
    let entries_of = |image: &ResultImage| {
        trees
            .get(image.top.as_str())
            .map_or(&[][..], |it| &it.runnable)
    };
    let mut chosen: BTreeMap<Arch, (&ResultImage, Json)> = BTreeMap::new();
    let mut configs: BTreeMap<&ImageRef, BTreeSet<&str>> = BTreeMap::new();
    for image in images {
        let index = json!({ "manifests": entries_of(image) });
        let entry = oci::imported(&index, &image.arch.to_string())
            .first()
            .copied()
            .cloned();
        let entry = entry.with_context(|| {
            format!(
                "the result lacks the layers of {} for {}: build it again",
                image.name, image.arch
            )
        })?;
        let (first, earlier) = chosen
            .entry(image.arch)
            .or_insert_with(|| (image, entry.clone()));
        if config(earlier) != config(&entry) {
            return clash(reference, &first.name, &image.name);
        }
        configs
            .entry(&image.name)
            .or_default()
            .extend(entries_of(image).iter().filter_map(config));
    }
    for (one, ours) in &configs {
        if let Some((other, _)) = configs.iter().find(|(_, theirs)| ours.is_disjoint(theirs)) {
            return clash(reference, one, other);
        }
    }
    Ok(chosen.into_values().map(|(_, entry)| entry).collect())
}

fn clash<T>(reference: &ImageRef, one: &ImageRef, other: &ImageRef) -> Result<T> {
    if one == other {
        bail!(
            "nothing was sent, since the result has two different images called {one}: give one another tag, and build again"
        );
    }
    bail!(
        "nothing was sent, since {one} and {other} are different images, and both would be {reference}: \
         give each of their hosts a path of its own in the registry's `mirrors`, and build again"
    )
}
