//! Makes one reference resolve, once its repository has the blobs. What is reported as done has been read back.

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::Value as Json;

use super::graph::{Document, digest_in};
use super::target::{Target, platform_of};
use crate::model::Part;
use crate::store::oci;
use crate::sys::sha256_digest;
use crate::workspace::remote::registry::Repository;
use crate::workspace::remote::upload::Refused;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The registry already had the whole image.
    Present,
    /// The image was pushed, or in a dry run would have been.
    Pushed,
    Failed,
}

#[derive(Serialize)]
pub struct PushedImage {
    pub reference: String,
    /// The names that pods use for the image.
    pub names: Vec<String>,
    pub platforms: Vec<String>,
    pub status: Status,
    /// The digest that the reference resolves to.
    pub digest: Option<String>,
    /// The digest that the tag has moved from.
    pub replaced: Option<String>,
    /// The platforms that the result lacks, and the tag still has from before.
    pub kept: Vec<String>,
    pub problem: Option<String>,
}

impl PushedImage {
    fn of(target: &Target<'_>) -> Self {
        Self {
            reference: target.reference.to_string(),
            names: target.names.iter().cloned().collect(),
            platforms: target.platforms(),
            status: Status::Present,
            digest: None,
            replaced: None,
            kept: Vec::new(),
            problem: None,
        }
    }

    pub fn refused(target: &Target<'_>, why: &str) -> Self {
        Self {
            status: Status::Failed,
            problem: Some(why.to_owned()),
            ..Self::of(target)
        }
    }
}

pub struct PublishOptions {
    pub dry_run: bool,
    /// A tag may not move if its name is only a guess, since it may be another image's.
    pub may_move_tag: bool,
}

struct Publisher<'a, 'b> {
    repository: &'a mut Repository<'b>,
    target: &'a Target<'a>,
    options: PublishOptions,
    report: PushedImage,
}

/// A failure goes into the report, which must still tell of the tags that have been moved.
pub fn publish(
    repository: &mut Repository<'_>,
    target: &Target<'_>,
    options: PublishOptions,
) -> PushedImage {
    let mut publisher = Publisher {
        repository,
        target,
        options,
        report: PushedImage::of(target),
    };
    if let Err(error) = publisher.run() {
        publisher.fail(format!("{error:#}"));
    }
    publisher.report
}

impl Publisher<'_, '_> {
    fn run(&mut self) -> Result<()> {
        let target = self.target;
        for document in &target.tree.whole {
            if !self.repository.has("manifests", &document.digest)? {
                self.put(&document.digest, document)?;
            }
        }
        match &target.reference.tag {
            Some(tag) => self.by_tag(tag),
            None => self.by_digest(),
        }
    }

    fn fail(&mut self, problem: String) {
        self.report.status = Status::Failed;
        self.report.problem = Some(problem);
    }

    fn put(&mut self, reference: &str, document: &Document) -> Result<()> {
        self.report.status = Status::Pushed;
        if self.options.dry_run {
            return Ok(());
        }
        self.repository
            .put_manifest(reference, document.media_type(), &document.bytes)
    }

    fn resolves(&mut self, reference: &str, digest: &str) -> Result<bool> {
        let found = self.repository.read("manifests", reference)?;
        Ok(found.is_some_and(|bytes| sha256_digest(&bytes) == digest))
    }

    fn by_tag(&mut self, tag: &str) -> Result<()> {
        let found = self.repository.read("manifests", tag)?;
        let before = found.map(Document::parse).transpose()?;
        let entries = before
            .as_ref()
            .map_or(Ok(Vec::new()), |it| self.entries_of(it))?;
        let before = before.map(|document| document.digest);
        if self.target.is_met_by(&entries) {
            self.report.digest = before;
            return Ok(());
        }
        ensure!(
            self.options.may_move_tag || before.is_none(),
            "the tag names another image, and no node asks for this one there: add its host to the registry's `mirrors`, \
             or give --to a prefix"
        );
        // The lock pins the index's digest, so a pod may name that too. The tag does not depend on it.
        if let Err(error) = self.put_sparse_indexes() {
            log::debug!(
                "{} is there only by its tag: {error:#}",
                self.target.reference
            );
        }
        let mut kept = Vec::new();
        for entry in self.target.foreign(&entries) {
            if oci::is_digest(digest_in(&entry))
                && self.repository.has("manifests", digest_in(&entry))?
            {
                kept.push(entry);
            }
        }
        let document = self.target.tagged(&kept);
        self.put(tag, &document)?;
        if !self.options.dry_run && !self.resolves(tag, &sha256_digest(&document.bytes))? {
            self.fail("the registry took the tag, and serves something else under it: check that it stores OCI images unchanged".into());
            return Ok(());
        }
        self.report.kept = kept.iter().filter_map(platform_of).collect();
        self.report.replaced = before;
        self.report.digest = Some(document.digest);
        Ok(())
    }

    /// Returns the entries of an index in the registry, or the one that an index would have for a manifest there.
    fn entries_of(&mut self, document: &Document) -> Result<Vec<Json>> {
        let Some(config) = document.config().filter(|digest| oci::is_digest(digest)) else {
            return Ok(document.entries().to_vec());
        };
        let known = self
            .target
            .tree
            .runnable
            .iter()
            .find(|it| digest_in(it) == document.digest);
        if let Some(entry) = known {
            return Ok(vec![entry.clone()]);
        }
        let config = self.repository.read("blobs", config)?;
        let mut entry = document.descriptor();
        entry["platform"] = config.and_then(|bytes| oci::platform_in(&bytes)).into();
        Ok(vec![entry])
    }

    fn by_digest(&mut self) -> Result<()> {
        let target = self.target;
        if let Err(error) = self.put_sparse_indexes() {
            if !error.is::<Refused>() {
                return Err(error);
            }
            let platforms = target.tree.runnable.iter();
            let choices = platforms
                .filter_map(|it| Some(format!("{} for {}", digest_in(it), platform_of(it)?)));
            self.fail(format!(
                "its index also lists platforms that the result lacks, and {error:#}. Name the image by a tag or by one platform's \
                 digest ({}), or give [payload.images] an OCI archive of all its platforms, or let the registry take sparse indexes",
                Vec::from_iter(choices).join(", ")
            ));
            return Ok(());
        }
        for digest in &target.pulled {
            let mut documents = target.tree.whole.iter().chain(&target.tree.sparse);
            let is_in_result = documents.any(|document| document.digest == *digest);
            if !((is_in_result && self.options.dry_run) || self.resolves(digest, digest)?) {
                self.fail(match is_in_result {
                    true => format!("the registry took {digest}, and does not serve it: check that it stores OCI images unchanged"),
                    false => format!(
                        "the result lacks the manifest {digest}, which `docker save` drops: let `fetch` get the image, \
                         or save it as an OCI archive, or name it by a tag"
                    ),
                });
                return Ok(());
            }
        }
        self.report.digest = target.reference.digest.clone();
        Ok(())
    }

    fn put_sparse_indexes(&mut self) -> Result<()> {
        for index in &self.target.tree.sparse {
            if self.repository.has("manifests", &index.digest)? {
                // An earlier run may have ended between the blob and its keeper.
                if self.repository.has("blobs", &index.digest)? {
                    self.keep(index)?;
                }
                continue;
            }
            match self.put(&index.digest, index) {
                Err(refusal) if refusal.is::<Refused>() => {
                    self.put_as_blob(index).map_err(|_| refusal)?
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Distribution 2 refuses a sparse index, but serves any blob of a repository as a manifest.
    fn put_as_blob(&mut self, index: &Document) -> Result<()> {
        if !self.repository.has("blobs", &index.digest)? {
            let content = Part::Bytes(index.bytes.as_slice().into());
            self.repository
                .put_blob(&index.digest, &content, &ProgressBar::hidden())?;
        }
        ensure!(
            self.resolves(&index.digest, &index.digest)?,
            "the registry serves no blob as a manifest"
        );
        self.keep(index)
    }

    /// An index that lists the blob keeps it from garbage collection.
    fn keep(&mut self, index: &Document) -> Result<()> {
        let keeper = Document::index_of(&[index.descriptor()]);
        if self.repository.has("manifests", &keeper.digest)? {
            return Ok(());
        }
        self.put(&keeper.digest, &keeper)
    }
}
