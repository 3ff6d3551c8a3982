//! Downloads what the payload lacks into a cache, and pins it. Nothing else goes to other machines.

mod client;

mod registry;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use url::Url;

use crate::store::{Cache, oci};
use client::{Answer, Client, retry};
use registry::Repository;

use crate::compile::payload::{Want, binary};
use crate::model::{Arch, ImageRef, is_sha256};
use crate::store::{ImagePin, Inputs};

/// It publishes a checksum beside each file.
const UPSTREAM: &str = "dl.k8s.io";
const LOCK: &str = "the lock. If the change is meant, delete that pin and fetch again";

/// The pins that `wants` need, with the digests that `old` has. The others' digests are empty.
pub fn carry_over(wants: &[&Want], old: &Inputs) -> Inputs {
    let mut new = Inputs::default();
    for want in wants {
        match want {
            Want::Binary { url, .. } => {
                new.binaries.insert(
                    url.clone(),
                    old.binaries.get(url).cloned().unwrap_or_default(),
                );
            }
            Want::Image {
                name,
                source,
                platform,
                reason,
            } => {
                let source = source.to_string();
                let known = old
                    .images
                    .get(name)
                    .into_iter()
                    .chain(old.images.values())
                    .find(|pin| pin.source == source);
                let digest = known.map(|pin| pin.digest.clone()).unwrap_or_default();
                let pin = new.images.entry(name.clone()).or_insert(ImagePin {
                    source,
                    digest,
                    ..ImagePin::default()
                });
                if reason.is_private() {
                    pin.roles
                        .entry(platform.arch.to_string())
                        .or_default()
                        .insert(platform.role);
                }
            }
        }
    }
    new
}

/// Makes a bar from a name and a number of bytes.
pub type Progress<'a> = dyn Fn(&str, u64) -> ProgressBar + 'a;

pub struct Fetcher<'a> {
    client: Client,
    cache: &'a Cache,
    progress: &'a Progress<'a>,
}

impl<'a> Fetcher<'a> {
    pub fn new(cache: &'a Cache, progress: &'a Progress<'a>) -> Result<Self> {
        Ok(Self {
            client: Client::new()?,
            cache,
            progress,
        })
    }

    /// Brings one input into the cache, and fills in its digest if `pins` lacks it.
    pub fn fetch(&self, want: &Want, pins: &mut Inputs) -> Result<()> {
        match want {
            Want::Binary { url, arch } => {
                let pin = pins.binaries.entry(url.clone()).or_default();
                *pin = self
                    .binary(url, *arch, pin)
                    .with_context(|| format!("cannot fetch {url}"))?;
            }
            Want::Image {
                source, platform, ..
            } => {
                // A tag is asked for once, however many names and architectures it serves.
                let name = source.to_string();
                let mut same: Vec<&mut ImagePin> = pins
                    .images
                    .values_mut()
                    .filter(|pin| pin.source == name)
                    .collect();
                let pinned = same
                    .iter()
                    .map(|pin| &*pin.digest)
                    .find(|digest| !digest.is_empty());
                let digest = self
                    .image(source, platform.arch, pinned)
                    .with_context(|| format!("cannot fetch {name}"))?;
                same.iter_mut()
                    .filter(|pin| pin.digest.is_empty())
                    .for_each(|pin| pin.digest.clone_from(&digest));
            }
        }
        Ok(())
    }

    fn binary(&self, text: &str, arch: Arch, pinned: &str) -> Result<String> {
        let url = Url::parse(text)?;
        let expected = match pinned {
            "" => self.published(&url)?.map(|digest| {
                (
                    digest,
                    "its published .sha256: try again, or name another source",
                )
            }),
            _ => Some((pinned.to_owned(), LOCK)),
        };
        let expected = expected
            .as_ref()
            .map(|(digest, witness)| (digest.as_str(), *witness));
        let digest = match expected.filter(|(digest, _)| self.cache.get(digest).is_ok()) {
            Some((digest, _)) => digest.to_owned(),
            None => retry(|| self.store(text, self.client.get(&url, "*/*", None)?, expected))?,
        };
        binary::open(&self.cache.get(&digest)?, "it", arch)?;
        Ok(digest)
    }

    fn published(&self, url: &Url) -> Result<Option<String>> {
        let mut beside = url.clone();
        beside.set_path(&format!("{}.sha256", url.path()));
        let bytes = retry(|| {
            let answer = self.client.get(&beside, "*/*", None)?;
            if answer.response.status() == 200 {
                answer.bytes()
            } else {
                Ok(Vec::new())
            }
        })?;
        let text = String::from_utf8_lossy(&bytes).to_lowercase();
        let sum = text
            .split_whitespace()
            .next()
            .filter(|word| is_sha256(word));
        ensure!(
            sum.is_some() || url.host_str() != Some(UPSTREAM),
            "{beside} gives no checksum: check the version"
        );
        Ok(sum.map(|sum| format!("sha256:{sum}")))
    }

    fn image(&self, source: &ImageRef, arch: Arch, pinned: Option<&str>) -> Result<String> {
        let (name, mut repository) = (source.to_string(), Repository::new(&self.client, source));
        let digest = match pinned.or(source.digest.as_deref()) {
            Some(digest) => digest.to_owned(),
            None => {
                let tag = source.tag.as_deref().unwrap_or("latest");
                retry(|| {
                    self.cache
                        .put(&repository.get("manifests", tag)?.bytes()?[..], None)
                })?
            }
        };
        oci::walk(&digest, arch, |digest, kind| {
            self.cache.get(digest).or_else(|_| {
                let expected = Some((
                    digest,
                    "the lock or the image's manifest: name a sound registry",
                ));
                retry(|| self.store(&name, repository.get(kind, digest)?, expected))?;
                self.cache.get(digest)
            })
        })?;
        Ok(digest)
    }

    fn store(&self, name: &str, answer: Answer, expected: Option<(&str, &str)>) -> Result<String> {
        let body = answer.body()?;
        let progress = (self.progress)(name, body.content_length().unwrap_or(0));
        self.cache
            .put(progress.wrap_read(body.into_reader()), expected)
    }
}
