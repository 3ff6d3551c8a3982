//! The pins of several specs, which are called sites here. A program or an image has one digest for all of them.
//! What a site uses is recorded too, so that no site sees or drops the pins of another.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::lock::{has_merge_conflict, parse_error};
use super::{ChartPin, ImagePin, Inputs};
use crate::model::Role;

const FORMAT: i64 = 1;
const HEADER: &str = "# The pins of several specs, written by `kubebale fetch`. Keep it in git: it holds no secret.\n\
                      # To take a new version of a moved tag, delete its line under [digests] and fetch every spec.\n";

#[derive(Clone, Default, PartialEq)]
pub struct SharedPins {
    /// Each digest, by a program's URL or by an image's upstream name.
    digests: BTreeMap<String, String>,
    sites: BTreeMap<String, BTreeSet<Use>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Binary(String),
    Image(String, ImageUse),
    Chart(String, Box<ChartPin>),
    /// A source and the site's own digest for it, which differed from the shared one when the site joined.
    Digest(String, String),
}

/// An [`ImagePin`] without its digest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ImageUse {
    source: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    roles: BTreeMap<String, BTreeSet<Role>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    sets: BTreeMap<String, BTreeSet<String>>,
}

impl ImageUse {
    fn of(pin: &ImagePin) -> Self {
        let ImagePin {
            source,
            digest: _,
            roles,
            sets,
        } = pin.clone();
        Self {
            source,
            roles,
            sets,
        }
    }

    /// Makes a use without roles or sets, which puts the image into no archive by itself.
    fn bare(source: &str) -> Self {
        Self {
            source: source.to_owned(),
            roles: BTreeMap::new(),
            sets: BTreeMap::new(),
        }
    }

    fn pinned_to(self, digest: &str) -> ImagePin {
        ImagePin {
            source: self.source,
            digest: digest.to_owned(),
            roles: self.roles,
            sets: self.sets,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    format: i64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    digests: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<Group>,
}

/// The pins that all of these sites use, and no other site does.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    sites: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    binaries: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    digests: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    images: BTreeMap<String, ImageUse>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    charts: BTreeMap<String, ChartPin>,
}

impl Group {
    fn add(&mut self, used: Use) {
        match used {
            Use::Binary(url) => drop(self.binaries.insert(url)),
            Use::Image(name, image) => drop(self.images.insert(name, image)),
            Use::Chart(name, pin) => drop(self.charts.insert(name, *pin)),
            Use::Digest(source, digest) => drop(self.digests.insert(source, digest)),
        }
    }

    fn uses(self) -> Vec<Use> {
        let mut all = Vec::from_iter(self.binaries.into_iter().map(Use::Binary));
        let (images, charts) = (self.images.into_iter(), self.charts.into_iter());
        all.extend(images.map(|(name, image)| Use::Image(name, image)));
        all.extend(charts.map(|(name, pin)| Use::Chart(name, pin.into())));
        let digests = self.digests.into_iter();
        all.extend(digests.map(|(source, digest)| Use::Digest(source, digest)));
        all
    }
}

impl SharedPins {
    pub fn parse(text: &str) -> Result<Self> {
        if has_merge_conflict(text) {
            bail!(
                "it has a merge conflict: take one side, with `git checkout --ours` or `--theirs`, and then run \
                 `kubebale fetch` with every spec that shares it"
            );
        }
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let document = match toml::from_str::<Document>(text) {
            Ok(document) if document.format == FORMAT => document,
            other => {
                let fix = "restore it from git, or give `payload.pins` a file of its own";
                return Err(parse_error(text, other.err(), fix));
            }
        };
        let mut sites: BTreeMap<String, BTreeSet<Use>> = BTreeMap::new();
        for mut group in document.inputs {
            let names = std::mem::take(&mut group.sites);
            let uses = group.uses();
            for name in names {
                sites.entry(name).or_default().extend(uses.iter().cloned());
            }
        }
        Ok(Self {
            digests: document.digests,
            sites,
        })
    }

    /// Each pin is written once, with the sites that use it.
    pub fn to_text(&self) -> Result<String> {
        let mut users: BTreeMap<&Use, BTreeSet<&String>> = BTreeMap::new();
        for (site, uses) in &self.sites {
            for used in uses {
                users.entry(used).or_default().insert(site);
            }
        }
        let mut groups: BTreeMap<BTreeSet<&String>, Group> = BTreeMap::new();
        for (used, sites) in users {
            groups.entry(sites).or_default().add(used.clone());
        }
        let with_sites = |(sites, group): (BTreeSet<&String>, Group)| Group {
            sites: sites.into_iter().cloned().collect(),
            ..group
        };
        let document = Document {
            format: FORMAT,
            digests: self.digests.clone(),
            inputs: groups.into_iter().map(with_sites).collect(),
        };
        Ok(format!("{HEADER}{}", toml::to_string_pretty(&document)?))
    }

    pub fn sites(&self) -> impl Iterator<Item = &str> {
        self.sites.keys().map(String::as_str)
    }

    pub fn has(&self, site: &str) -> bool {
        self.sites.contains_key(site)
    }

    /// Returns each source's digest for this site: its own if it has one, or else the shared one.
    pub fn digests_for(&self, site: &str) -> BTreeMap<String, String> {
        let mut digests = self.digests.clone();
        for used in self.sites.get(site).into_iter().flatten() {
            if let Use::Digest(source, digest) = used {
                digests.insert(source.clone(), digest.clone());
            }
        }
        digests
    }

    /// Returns what `fetch` has recorded for a site. A pin whose digest was deleted is left out.
    pub fn of(&self, site: &str) -> Inputs {
        let digests = self.digests_for(site);
        let mut inputs = Inputs::default();
        for used in self.sites.get(site).into_iter().flatten().cloned() {
            match used {
                Use::Binary(url) => {
                    let digest = digests.get(&url).cloned();
                    inputs.binaries.extend(digest.map(|digest| (url, digest)));
                }
                Use::Image(name, image) => {
                    let pin = digests.get(&image.source).map(|it| image.pinned_to(it));
                    inputs.images.extend(pin.map(|pin| (name, pin)));
                }
                Use::Chart(name, pin) => drop(inputs.charts.insert(name, *pin)),
                Use::Digest(..) => {}
            }
        }
        inputs
    }

    /// Adds the programs and images that only other sites have fetched. They count only if the spec asks for them.
    pub fn lend_downloads(&self, site: &str, inputs: &mut Inputs) {
        let digests = self.digests_for(site);
        for used in self.sites.values().flatten() {
            match used {
                Use::Binary(url) if !inputs.binaries.contains_key(url) => {
                    let pin = digests.get(url).map(|it| (url.clone(), it.clone()));
                    inputs.binaries.extend(pin);
                }
                Use::Image(name, ImageUse { source, .. }) => {
                    for name in [name, source] {
                        if !inputs.images.contains_key(name)
                            && let Some(digest) = digests.get(source)
                        {
                            let pin = ImageUse::bare(source).pinned_to(digest);
                            inputs.images.insert(name.clone(), pin);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Lists every site's pins of charts, each with its release's name.
    pub fn charts(&self) -> impl Iterator<Item = (&str, &ChartPin)> {
        self.sites.values().flatten().filter_map(|used| match used {
            Use::Chart(name, pin) => Some((name.as_str(), &**pin)),
            _ => None,
        })
    }

    /// Replaces a site's pins, and leaves those of the other sites as they are.
    pub fn record(&mut self, site: &str, inputs: &Inputs) {
        let before = self.sites.get(site).cloned().unwrap_or_default();
        self.remove(site);
        let mut uses = BTreeSet::new();
        for (source, digest) in inputs.digests() {
            let site_digest = Use::Digest(source.clone(), digest.clone());
            // The shared line may have been deleted to take a new version, and this site's is an old one.
            if !before.contains(&site_digest) {
                self.digests
                    .entry(source.clone())
                    .or_insert_with(|| digest.clone());
            }
            if self.digests.get(source) != Some(digest) {
                uses.insert(site_digest);
            }
        }
        uses.extend(inputs.binaries.keys().cloned().map(Use::Binary));
        let (images, charts) = (inputs.images.iter(), inputs.charts.clone().into_iter());
        uses.extend(images.map(|(name, pin)| Use::Image(name.clone(), ImageUse::of(pin))));
        uses.extend(charts.map(|(name, pin)| Use::Chart(name, pin.into())));
        if !uses.is_empty() {
            self.sites.insert(site.to_owned(), uses);
        }
    }

    /// Removes a site, and each digest that no other site uses.
    pub fn remove(&mut self, site: &str) {
        self.sites.remove(site);
        let uses = self.sites.values().flatten();
        let in_use: BTreeSet<&String> = uses
            .filter_map(|used| match used {
                Use::Binary(source) | Use::Image(_, ImageUse { source, .. }) => Some(source),
                Use::Chart(..) | Use::Digest(..) => None,
            })
            .collect();
        self.digests.retain(|source, _| in_use.contains(source));
    }
}
