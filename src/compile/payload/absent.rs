//! Records the payload items that a review skips, and what a comparison still knows of them.

use std::collections::BTreeSet;
use std::path::Path;

use super::demand::is_absent;
use super::{Demand, Gatherer};
use crate::spec::Cluster;

/// The local files and patterns that match nothing, for [`Demand::Outline`].
pub fn absent_files(cluster: &Cluster) -> BTreeSet<String> {
    let binaries = cluster.payload.binaries.iter().map(|(_, source)| source);
    let releases = cluster.runtime.0.iter().map(|release| &release.source);
    let archives = cluster.image_sources().flat_map(|list| &list.archives);
    let sources = binaries.chain(releases).chain(archives);
    let mut absent = BTreeSet::new();
    for source in sources.filter(|source| !source.is_url()) {
        for platform in cluster.platforms() {
            let place = source.expand(platform.arch, *cluster.version);
            if is_absent(&source.folder, &place) {
                absent.insert(place);
            }
        }
    }
    absent
}

impl Gatherer<'_> {
    /// Whether a local file or pattern is left unread. If it is, that is recorded in the contents.
    pub(super) fn passes_over(&mut self, folder: &Path, place: &str) -> bool {
        let passes = self.demand.passes_over(folder, place);
        if passes {
            self.contents.passed_over.insert(place.to_owned());
        }
        passes
    }

    pub(super) fn is_outline(&self) -> bool {
        matches!(self.demand, Demand::Outline(_))
    }

    /// Puts a program's source and pin in the place of its bytes, so that a change of either restarts what the
    /// program would.
    pub(super) fn outline_binary(&mut self, name: &str, place: &str, destination: String) {
        let source = match self.plan.context.lock.inputs.binaries.get(place) {
            Some(pin) => format!("{place} ({pin})"),
            None => place.to_owned(),
        };
        self.contents
            .tree
            .put(destination, 0o755, source.as_bytes());
        let outline = &mut self.contents.outline;
        outline.insert(format!("program {name}"), source);
    }

    /// Records an image's pin, and returns the text that stands for the image's content.
    pub(super) fn outline_image(&mut self, name: &str) -> String {
        let pin = self.plan.context.lock.inputs.images.get(name);
        let Some(digest) = pin.map(|pin| pin.digest.clone()) else {
            return "unpinned".into();
        };
        let outline = &mut self.contents.outline;
        outline.insert(format!("pin of {name}"), digest.clone());
        digest
    }
}
