//! Packs each archive as soon as it is made, and keeps only its listing.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use glob::Pattern;
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::listed;
use crate::bundle::outline::Outline;
use crate::compile::{Built, Checked, Observer, Unit};
use crate::model::{Listing, Manifest};
use crate::pack::{Archive, OutputFolder, Reuse};

/// Each output's listing, by its name.
type Listings = BTreeMap<String, Listing>;

#[derive(Default)]
pub struct Packed {
    pub listings: Listings,
    pub bases: Vec<Manifest>,
}

pub struct Packer<'a> {
    /// Where the archives go. Without a folder, they are only hashed.
    pub folder: Option<&'a OutputFolder>,
    pub reuse: Reuse<'a>,
    pub only: &'a [Pattern],
    pub observer: &'a dyn Observer,
}

pub fn is_chosen(only: &[Pattern], output: &str) -> bool {
    only.is_empty() || only.iter().any(|pattern| pattern.matches(output))
}

/// Another version may compress in another way, so the checksum covers the version too.
pub fn checksum(built: &Built<'_>, listings: &Listings) -> Result<String> {
    built.checksum(&serde_json::to_vec(&("index", crate::VERSION, listings))?)
}

impl Packer<'_> {
    /// Packs the chosen outputs. A public build has no `built`, and packs only the public ones.
    pub fn pack_all(&self, checked: &Checked<'_>, built: Option<&Built<'_>>) -> Result<Packed> {
        let mut names: Vec<String> = checked
            .public_outputs()
            .iter()
            .map(ToString::to_string)
            .collect();
        names.extend(built.into_iter().flat_map(Built::output_names));
        for pattern in self.only {
            ensure!(
                names.iter().any(|name| pattern.matches(name)),
                "--only {pattern} matches no output. They are {}",
                listed(&names)
            );
        }
        let Some(built) = built else {
            return self.pack_bases(checked);
        };
        // The public archives are packed on this thread, since a thread of rayon's must not wait for another spec's
        // archive.
        let mut secret = Ok(Listings::new());
        let public = rayon::in_place_scope(|scope| {
            scope.spawn(|_| secret = self.pack_secret(built));
            self.pack_bases(checked)
        });
        let secret = secret?;
        let mut packed = public?;
        packed.listings.extend(secret);
        Ok(packed)
    }

    /// Packs the public archives one at a time, since each uses every thread and a few blocks' worth of memory.
    fn pack_bases(&self, checked: &Checked<'_>) -> Result<Packed> {
        let mut packed = Packed::default();
        for public in checked.public_outputs() {
            let output = public.to_string();
            if is_chosen(self.only, &output) {
                let archive = checked.public_archive(&public)?;
                let what = format!("Packing {output}");
                let progress = || self.observer.progress(&what, archive.size(), Unit::Bytes);
                packed
                    .listings
                    .insert(output, self.pack(&archive, &progress)?);
                packed.bases.push(archive.manifest);
            }
        }
        Ok(packed)
    }

    fn pack_secret(&self, built: &Built<'_>) -> Result<Listings> {
        let is_wanted = |output: &str| is_chosen(self.only, output);
        let names = built.output_names();
        let total = names.iter().filter(|name| is_wanted(name)).count();
        let progress = self
            .observer
            .progress("Packing the nodes", total as u64, Unit::Items);
        let pack = |archive: Result<Archive>| {
            let archive = archive?;
            let listing = self.pack(&archive, &ProgressBar::hidden)?;
            progress.inc(1);
            Ok((archive.manifest.output, listing))
        };
        built.archives(is_wanted).map(pack).collect()
    }

    fn pack(&self, archive: &Archive, progress: &dyn Fn() -> ProgressBar) -> Result<Listing> {
        let listing = match self.folder {
            Some(folder) => {
                let staged = folder.stage(archive, &self.reuse, progress)?;
                if let Some(path) = staged.foreign {
                    self.observer.warning(&format!(
                        "{} is not what this spec builds, so it is made again",
                        path.display()
                    ));
                }
                staged.listing
            }
            None => Listing::of(archive, self.reuse.shared.hash(archive, progress)?),
        };
        Ok(Listing {
            outline: Outline::sha256_for(archive)?,
            ..listing
        })
    }
}
