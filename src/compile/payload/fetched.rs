//! Handles the programs and images that no local file provides. Each is noted for `fetch`, and read from the cache by
//! its pin.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::image_archive::ArchivedImage;
use super::{Demand, Gatherer, Reason, Want};
use crate::model::ImageRef;
use crate::report::{Invalid, Origin};
use crate::spec::Upstream;
use crate::store::{Cache, oci};
use crate::sys::http;

const UNPINNED: &str = "the lock does not pin it";

impl Gatherer<'_> {
    fn cached<T>(
        &mut self,
        origin: Origin,
        what: &str,
        take: impl FnOnce(&Cache) -> Result<T>,
    ) -> Option<T> {
        let cache = match self.demand {
            Demand::Local => return None,
            Demand::Whole(cache) => cache,
            Demand::Outline(_) => {
                self.contents.passed_over.insert(what.to_owned());
                return None;
            }
            Demand::Available(cache) => {
                let taken = cache.and_then(|cache| take(cache).ok());
                if taken.is_none() {
                    self.contents.passed_over.insert(what.to_owned());
                }
                return taken;
            }
        };
        let fix = "run `kubebale fetch` on a connected machine and bring its cache, or name a local file in the spec. \
                   If no node runs an image, list it in `payload.exclude-images`";
        let lacks = |error| {
            Invalid::new(
                format!(
                    "the bundle lacks {what} for {}: {error:#}",
                    self.output.arch()
                ),
                fix,
            )
        };
        take(cache)
            .map_err(|error| self.refuse(origin, lacks(error)))
            .ok()
    }

    pub(super) fn fetched_file(
        &mut self,
        origin: Origin,
        name: &str,
        url: &str,
        release_of: Option<Upstream>,
    ) -> Option<PathBuf> {
        let (arch, pin) = (
            self.output.arch(),
            self.plan.context.lock.inputs.binaries.get(url),
        );
        if pin.is_none() {
            self.contents.unpinned.insert(url.to_owned());
        }
        self.contents.wants.push(Want::Binary {
            url: url.to_owned(),
            arch,
            release_of,
        });
        self.cached(
            origin,
            &format!("{name} ({})", http::without_secrets(url)),
            |cache| cache.get(pin.context(UNPINNED)?),
        )
    }

    pub(super) fn fetched_image(
        &mut self,
        origin: Origin,
        name: &str,
        source: ImageRef,
        reason: Reason,
    ) -> Option<ArchivedImage> {
        let output = self.output;
        // The pin must list this output, or a full build would hold an image that a public build lacks.
        let pin = self.plan.context.lock.inputs.images.get(name);
        let pin = pin.filter(|pin| {
            pin.source == source.to_string() && (!reason.is_private() || pin.lists(output))
        });
        if pin.is_none() && !self.contents.lacks_an_archive {
            self.contents.unpinned.insert(name.to_owned());
        }
        let shown = match source.to_string() {
            source if source == name => format!("the image {name}"),
            source => format!("the image {source} (on nodes, {name})"),
        };
        self.contents.wants.push(Want::Image {
            name: name.to_owned(),
            source,
            output: output.clone(),
            reason,
        });
        self.cached(origin, &shown, |cache| {
            let blobs = oci::walk(
                &pin.context(UNPINNED)?.digest,
                output.arch(),
                |digest, _| cache.get(digest),
            )?;
            let mut image =
                ArchivedImage::oci(&blobs.descriptor, &|path| blobs.files.get(path).cloned())?;
            image.names = vec![name.to_owned()];
            Ok(image)
        })
    }
}
