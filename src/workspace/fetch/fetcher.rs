//! Brings binaries and images into the cache, each held to its digest.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use url::Url;

use super::download::Download;
use super::pins::Pins;
use super::shared::Shared;
use crate::compile::Observer;
use crate::compile::payload::release::Programs;
use crate::compile::payload::{Want, binary};
use crate::model::{Arch, ImageRef, is_sha256};
use crate::spec::Upstream;
use crate::store::{Cache, oci};
use crate::sys::disk;
use crate::workspace::remote::client::{Answer, Client, Headers};
use crate::workspace::remote::registry::Repository;
use crate::workspace::remote::retry::retry;

/// Kubernetes' download host publishes a checksum beside each file.
const UPSTREAM: &str = "dl.k8s.io";
const PUBLISHED: &str = "its published checksum: try again, or name another source";
const LOCK: &str = "the lock. If the change is meant, delete that pin, there or in the file of `payload.pins`, and fetch again";

pub struct Fetcher<'a> {
    client: Arc<Client>,
    cache: &'a Cache,
    shared: &'a Shared,
    observer: &'a dyn Observer,
}

impl<'a> Fetcher<'a> {
    pub fn new(cache: &'a Cache, shared: &'a Shared, observer: &'a dyn Observer) -> Result<Self> {
        Ok(Self {
            client: shared.client.once((), || Client::new().map(Arc::new))?,
            cache,
            shared,
            observer,
        })
    }

    /// Brings one input into the cache, and fills in its digest if `pins` lacks it.
    pub fn fetch(&self, want: &Want, pins: &mut Pins) -> Result<()> {
        match want {
            Want::Binary {
                url,
                arch,
                release_of,
            } => {
                let pinned = pins.binaries.get(url).and_then(Option::as_deref);
                let digest = self
                    .binary(url, *arch, *release_of, pinned)
                    .with_context(|| format!("cannot fetch {url}"))?;
                pins.binaries.insert(url.clone(), Some(digest));
            }
            Want::Image { source, output, .. } => {
                let name = source.to_string();
                let digest = self
                    .image(source, output.arch(), pins.image_digest(&name))
                    .with_context(|| format!("cannot fetch {name}"))?;
                pins.pin_image(&name, &digest);
            }
        }
        Ok(())
    }

    fn binary(
        &self,
        text: &str,
        arch: Arch,
        release_of: Option<Upstream>,
        pinned: Option<&str>,
    ) -> Result<String> {
        let url = Url::parse(text)?;
        let expected = match pinned {
            Some(digest) => Some((digest.to_owned(), LOCK)),
            None => self
                .published_digest(&url, release_of)?
                .map(|digest| (digest, PUBLISHED)),
        };
        let expected = expected
            .as_ref()
            .map(|(digest, origin)| (digest.as_str(), *origin));
        let digest = self.shared.served.with(text.to_owned(), |served| {
            let known = expected.map(|(digest, _)| digest).or(served.as_deref());
            if let Some(digest) = known.filter(|digest| self.cache.get(digest).is_ok()) {
                return anyhow::Ok(digest.to_owned());
            }
            let digest = self.download(text, expected, |headers| self.client.get(&url, headers))?;
            Ok(served.insert(digest).clone())
        })?;
        let file = self.cache.get(&digest)?;
        match release_of {
            Some(upstream) => drop(Programs::open(upstream, &file, "it", arch)?),
            None => drop(binary::open(&file, "it", arch)?),
        }
        Ok(digest)
    }

    fn published_digest(&self, url: &Url, release_of: Option<Upstream>) -> Result<Option<String>> {
        let (folder, file) = url.path().rsplit_once('/').unwrap_or_default();
        let sums = release_of.map_or(format!("{file}.sha256"), |upstream| upstream.sums_of(file));
        let mut beside = url.clone();
        beside.set_path(&format!("{folder}/{sums}"));
        let sums = self.shared.sums.once(beside.to_string(), || {
            let bytes = retry(|| {
                let answer = self.client.get(&beside, &[])?;
                if answer.response.status() == 200 {
                    answer.bytes()
                } else {
                    Ok(Vec::new())
                }
            })?;
            Ok(disk::lossy_text(&bytes).to_lowercase().into())
        })?;
        let sum = sum_of(&file.to_lowercase(), &sums);
        let is_upstream = match release_of {
            Some(upstream) => url
                .as_str()
                .starts_with(&format!("https://github.com/{}/", upstream.repository())),
            None => url.host_str() == Some(UPSTREAM),
        };
        ensure!(
            sum.is_some() || !is_upstream,
            "{beside} gives no checksum: check the version"
        );
        if sum.is_none() && release_of.is_some() {
            self.observer.warning(&format!(
                "{beside} gives no checksum, so {file} is pinned as it is served"
            ));
        }
        Ok(sum.map(|sum| format!("sha256:{sum}")))
    }

    fn image(&self, source: &ImageRef, arch: Arch, pinned: Option<&str>) -> Result<String> {
        let name = source.to_string();
        let mut repository = Repository::new(&self.client, source);
        let digest = match pinned.or(source.digest.as_deref()) {
            Some(digest) => digest.to_owned(),
            None => {
                let tag = source.tag.as_deref().unwrap_or("latest");
                self.shared.tags.once(name.clone(), || {
                    retry(|| {
                        self.cache
                            .put(&repository.get("manifests", tag, &[])?.bytes()?)
                    })
                })?
            }
        };
        oci::walk(&digest, arch, |digest, kind| {
            self.shared.blobs.with(digest.to_owned(), |_| {
                self.cache.get(digest).or_else(|_| {
                    let origin = "the lock or the image's manifest: name a sound registry";
                    self.download(&name, Some((digest, origin)), |headers| {
                        repository.get(kind, digest, headers)
                    })?;
                    self.cache.get(digest)
                })
            })
        })?;
        Ok(digest)
    }

    /// Downloads a file at most once in a run, and returns its digest.
    fn download(
        &self,
        name: &str,
        expected: Option<(&str, &str)>,
        get: impl FnMut(&Headers<'_>) -> Result<Answer>,
    ) -> Result<String> {
        let download = Download {
            name,
            expected,
            observer: self.observer,
        };
        let key = (name.to_owned(), expected.map(|(it, _)| it.to_owned()));
        let downloads = &self.shared.downloads;
        downloads.once(key, || download.store(self.cache, get))
    }
}

/// Returns the only sum in the text, or else the one on the line that names `file`.
fn sum_of<'a>(file: &str, sums: &'a str) -> Option<&'a str> {
    let mut listed = Vec::new();
    for line in sums.lines() {
        let mut words = line.split_whitespace();
        if let Some(sum) = words.next().filter(|word| is_sha256(word)) {
            let name = words.next().and_then(|path| path.rsplit(['/', '*']).next());
            listed.push((sum, name));
        }
    }
    match listed[..] {
        [(only, _)] => Some(only),
        _ => listed
            .iter()
            .find(|(_, name)| *name == Some(file))
            .map(|(sum, _)| *sum),
    }
}
