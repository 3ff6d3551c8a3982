//! The lock's inputs while `fetch` works on them: a digest is `None` until it is known.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use crate::compile::payload::Want;
use crate::model::{PublicOutput, Role};
use crate::store::{ChartPin, ImagePin, Inputs};

#[derive(Default)]
pub struct Pins {
    /// Each program's digest, by its URL.
    pub binaries: BTreeMap<String, Option<String>>,
    images: BTreeMap<String, WantedImage>,
}

struct WantedImage {
    source: String,
    digest: Option<String>,
    roles: BTreeMap<String, BTreeSet<Role>>,
    sets: BTreeMap<String, BTreeSet<String>>,
}

impl WantedImage {
    fn pin(&self) -> Option<ImagePin> {
        Some(ImagePin {
            source: self.source.clone(),
            digest: self.digest.clone()?,
            roles: self.roles.clone(),
            sets: self.sets.clone(),
        })
    }
}

impl Pins {
    /// Makes the pins that `wants` need, with the digests that `old` has, or else those in `shared`.
    pub fn carry_over(wants: &[&Want], old: &Inputs, shared: &BTreeMap<String, String>) -> Self {
        let mut pins = Self::default();
        for want in wants {
            match want {
                Want::Binary { url, .. } => {
                    let digest = old.binaries.get(url).or(shared.get(url)).cloned();
                    pins.binaries.insert(url.clone(), digest);
                }
                Want::Image {
                    name,
                    source,
                    output,
                    reason,
                } => {
                    let source = source.to_string();
                    let mut candidates =
                        old.images.get(name).into_iter().chain(old.images.values());
                    let known = candidates.find(|pin| pin.source == source);
                    let known = known.map(|pin| &pin.digest).or(shared.get(&source));
                    let image = pins.images.entry(name.clone()).or_insert(WantedImage {
                        source,
                        digest: known.cloned(),
                        roles: BTreeMap::new(),
                        sets: BTreeMap::new(),
                    });
                    let arch = output.arch().to_string();
                    match output {
                        _ if !reason.is_private() => {}
                        PublicOutput::Base(platform) => {
                            image.roles.entry(arch).or_default().insert(platform.role);
                        }
                        PublicOutput::ImageSet { name, .. } => {
                            image.sets.entry(arch).or_default().insert(name.clone());
                        }
                    }
                }
            }
        }
        pins
    }

    pub fn image_digest(&self, source: &str) -> Option<&str> {
        let mut same = self.images.values().filter(|image| image.source == source);
        same.find_map(|image| image.digest.as_deref())
    }

    /// A tag is asked for once, however many names and architectures it serves.
    pub fn pin_image(&mut self, source: &str, digest: &str) {
        for image in self.images.values_mut() {
            if image.source == source && image.digest.is_none() {
                image.digest = Some(digest.to_owned());
            }
        }
    }

    /// Describes how these pins and `charts` differ from `old`.
    pub fn changes(&self, charts: &BTreeMap<String, ChartPin>, old: &Inputs) -> Vec<String> {
        let known = |(name, pin): (&String, &ChartPin)| (name.clone(), Some(pin.clone()));
        let charts = charts.iter().map(known).collect();
        let mut all = changes("the chart ", &old.charts, &charts);
        all.extend(changes("", &old.binaries, &self.binaries));
        all.extend(changes("", &old.images, &self.image_pins()));
        all
    }

    pub fn into_inputs(self, charts: BTreeMap<String, ChartPin>) -> Result<Inputs> {
        Ok(Inputs {
            images: complete(self.image_pins())?,
            binaries: complete(self.binaries)?,
            charts,
        })
    }

    fn image_pins(&self) -> BTreeMap<String, Option<ImagePin>> {
        let images = self.images.iter();
        images
            .map(|(name, image)| (name.clone(), image.pin()))
            .collect()
    }
}

fn changes<T: PartialEq>(
    kind: &str,
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, Option<T>>,
) -> Vec<String> {
    let mut changes = Vec::new();
    for (name, pin) in new {
        if pin.is_none() || pin.as_ref() != old.get(name) {
            changes.push(format!("pin {kind}{name}"));
        }
    }
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        changes.push(format!("drop {kind}{name}"));
    }
    changes
}

fn complete<T>(pins: BTreeMap<String, Option<T>>) -> Result<BTreeMap<String, T>> {
    let mut known = BTreeMap::new();
    for (name, pin) in pins {
        let pin = pin.with_context(|| format!("{name} was not fetched"))?;
        known.insert(name, pin);
    }
    Ok(known)
}
