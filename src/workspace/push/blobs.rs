//! Gives each repository the blobs that it lacks. A blob crosses the network once, if the registry can mount it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;

use super::contents::Contents;
use super::target::Target;
use crate::bundle::result::ResultFolder;
use crate::compile::{Observer, Unit};
use crate::workspace::remote::registry::Repository;
use crate::workspace::remote::upload::Refused;

/// The repositories, by their paths.
pub type Repositories<'a> = BTreeMap<&'a str, Repository<'a>>;

/// A blob counts once for each repository that needs it.
#[derive(Default, Serialize)]
pub struct BlobCounts {
    pub sent: usize,
    pub mounted: usize,
    pub present: usize,
    /// The size of the blobs that were sent.
    pub bytes: u64,
}

/// For each blob's digest, the paths of the repositories that have it and of those that lack it.
#[derive(Default)]
pub struct Survey<'a> {
    holders: BTreeMap<&'a str, Vec<&'a str>>,
    lacking: BTreeMap<&'a str, Vec<&'a str>>,
    pub refusals: Refusals,
}

/// Why a repository cannot be pushed to, by its path. The others may still work.
#[derive(Default)]
pub struct Refusals(BTreeMap<String, String>);

impl Refusals {
    pub fn of(&self, path: &str) -> Option<&String> {
        self.0.get(path)
    }

    /// Returns `None` if the repository refuses the request, or has refused an earlier one.
    fn attempt<T>(
        &mut self,
        path: &str,
        repository: &mut Repository<'_>,
        request: impl FnOnce(&mut Repository<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.0.contains_key(path) {
            return Ok(None);
        }
        match request(repository) {
            Err(error) if error.is::<Refused>() => {
                self.0.insert(path.to_owned(), format!("{error:#}"));
                Ok(None)
            }
            outcome => outcome.map(Some).with_context(|| repository.failure()),
        }
    }
}

impl<'a> Survey<'a> {
    pub fn take(
        targets: &'a [Target<'a>],
        repositories: &mut Repositories<'_>,
        observer: &dyn Observer,
    ) -> Result<Self> {
        let mut survey = Self::default();
        let progress = observer.progress(
            "Asking the registry",
            repositories.len() as u64,
            Unit::Items,
        );
        let needs = targets.iter().flat_map(|target| {
            let path = target.reference.path.as_str();
            target.blobs().map(move |digest| (path, digest))
        });
        let needs = BTreeSet::from_iter(needs);
        for (name, repository) in progress.wrap_iter(repositories.iter_mut()) {
            for (path, digest) in needs.iter().filter(|(path, _)| path == name) {
                let has = (survey.refusals).attempt(path, repository, |it| it.has("blobs", digest));
                let Some(has) = has? else { continue };
                let list = if has {
                    &mut survey.holders
                } else {
                    &mut survey.lacking
                };
                list.entry(digest).or_default().push(path);
            }
        }
        Ok(survey)
    }

    pub fn lacks_a_blob_of(&self, target: &Target<'_>) -> bool {
        let mut lacking = target.blobs().filter_map(|digest| self.lacking.get(digest));
        lacking.any(|paths| paths.contains(&target.reference.path.as_str()))
    }

    fn nothing_sent(&self) -> BlobCounts {
        BlobCounts {
            present: self.holders.values().map(Vec::len).sum(),
            ..BlobCounts::default()
        }
    }

    /// Counts what [`Self::send`] would do if the registry mounts whatever it is asked to.
    pub fn predict(&self, contents: &Contents<'_>) -> BlobCounts {
        let mut counts = self.nothing_sent();
        for (digest, paths) in &self.lacking {
            counts.mounted += paths.len();
            if let Some(blob) = contents
                .graph
                .blobs
                .get(*digest)
                .filter(|_| !self.holders.contains_key(digest))
            {
                counts.mounted -= 1;
                counts.sent += 1;
                counts.bytes += blob.size;
            }
        }
        counts
    }

    pub fn send(
        &mut self,
        result: &ResultFolder,
        contents: &Contents<'_>,
        repositories: &mut Repositories<'_>,
        observer: &dyn Observer,
    ) -> Result<BlobCounts> {
        let mut counts = self.nothing_sent();
        let mut unmounted: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (digest, paths) in &self.lacking {
            let holder = self.holders.get(digest).and_then(|paths| paths.first());
            for (path, repository) in repositories
                .iter_mut()
                .filter(|(path, _)| paths.contains(path))
            {
                if holder.is_some_and(|from| repository.mount(digest, from)) {
                    counts.mounted += 1;
                } else {
                    unmounted.entry(digest).or_default().insert(path);
                }
            }
        }
        contents.extract(
            result,
            &unmounted.keys().copied().collect(),
            |digest, content| {
                let lacks = |path: &str| {
                    unmounted
                        .get(digest)
                        .is_some_and(|paths| paths.contains(path))
                };
                let mut holder = None;
                for (path, repository) in repositories.iter_mut().filter(|(path, _)| lacks(path)) {
                    if holder.is_some_and(|from| repository.mount(digest, from)) {
                        counts.mounted += 1;
                        continue;
                    }
                    let progress =
                        observer.progress(&format!("Pushing {path}"), content.size(), Unit::Bytes);
                    let put = |it: &mut Repository<'_>| it.put_blob(digest, content, &progress);
                    if self.refusals.attempt(path, repository, put)?.is_none() {
                        continue;
                    }
                    counts.sent += 1;
                    counts.bytes += content.size();
                    holder = Some(*path);
                }
                Ok(())
            },
        )?;
        Ok(counts)
    }
}
