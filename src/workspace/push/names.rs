//! Decides the name that each image gets in the registry, without any request.

use std::collections::{BTreeMap, BTreeSet};

use super::contents::ResultImage;
use crate::model::{ImageRef, Mirrors, Prefix, below};

/// The parts of `--to HOST[/PREFIX]`.
pub struct Destination {
    pub host: String,
    /// The prefix is empty if none was given.
    pub prefix: String,
}

impl Destination {
    pub fn of(Prefix(text): &Prefix) -> Self {
        let (host, prefix) = text.split_once('/').unwrap_or((text, ""));
        Self {
            host: host.to_owned(),
            prefix: prefix.to_owned(),
        }
    }

    fn is_host(&self, host: &str) -> bool {
        host.trim_end_matches(":443") == self.host.trim_end_matches(":443")
    }

    fn contains(&self, reference: &ImageRef) -> bool {
        self.prefix.is_empty() || below(&reference.path, &self.prefix).is_some()
    }

    fn name(&self, prefix: &str, image: &ImageRef) -> ImageRef {
        let path = format!("{prefix}/{}", image.path);
        ImageRef {
            host: self.host.clone(),
            path: path.trim_start_matches('/').to_owned(),
            ..image.clone()
        }
    }

    /// Returns the references that nodes ask this host for, when a pod names `image`.
    fn asked_for(&self, image: &ImageRef, mirrors: &Mirrors) -> BTreeSet<ImageRef> {
        let mirrors = mirrors.get(&image.host).into_iter().flatten();
        let places = mirrors
            .chain([&image.host])
            .map(|it| it.split_once('/').unwrap_or((it, "")));
        let here = places.filter(|(host, _)| self.is_host(host));
        here.map(|(_, prefix)| self.name(prefix, image)).collect()
    }
}

#[derive(Default)]
pub struct Naming<'a> {
    /// Each reference in the registry, with the images that are to go there.
    pub places: BTreeMap<ImageRef, Vec<&'a ResultImage>>,
    /// The images that no node asks this host for. Each keeps its path, below the prefix.
    pub unasked: BTreeSet<&'a ImageRef>,
    /// The references that the `unasked` images get.
    pub guessed: BTreeSet<ImageRef>,
    /// The references that nodes ask this host for outside the prefix. They are not pushed.
    pub outside: BTreeSet<ImageRef>,
}

pub fn assign<'a>(images: &'a [ResultImage], to: &Destination, mirrors: &Mirrors) -> Naming<'a> {
    let mut naming = Naming::default();
    // `images.registry` gives an image a second name that ends in its path, and nodes use only that.
    let is_renamed = |image: &ResultImage| {
        images.iter().any(|other| {
            other.top == image.top
                && other.name.tag == image.name.tag
                && other
                    .name
                    .repository()
                    .ends_with(&format!("/{}", image.name.path))
                && to.is_host(&other.name.host)
        })
    };
    for image in images {
        let mut references = to.asked_for(&image.name, mirrors);
        if references.is_empty() && !is_renamed(image) {
            naming.unasked.insert(&image.name);
            references.insert(to.name(&to.prefix, &image.name));
            naming.guessed.extend(references.iter().cloned());
        }
        for reference in references {
            if to.contains(&reference) {
                naming.places.entry(reference).or_default().push(image);
            } else {
                naming.outside.insert(reference);
            }
        }
    }
    naming
}
