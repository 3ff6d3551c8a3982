//! Packs each archive as soon as it is made, and keeps only its listing.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::listed;
use crate::bundle::outline::Outline;
use crate::compile::{Built, Checked, Observer, Unit};
use crate::model::{Listing, Manifest};
use crate::pack::{Archive, OutputFolder};
use crate::sys::sha256_of_file;

/// By output.
type Listings = BTreeMap<String, Listing>;

#[derive(Default)]
pub struct Packed {
    pub listings: Listings,
    pub bases: Vec<Manifest>,
}

pub struct Packer<'a> {
    /// Without one, the archives are only hashed.
    pub folder: Option<&'a OutputFolder>,
    pub path: &'a Path,
    /// The folder's index has the checksum that this cluster's secret gives, so its archives need no packing again.
    pub trusts_previous: bool,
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
    /// A public build has no `built`.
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
        let (secret, public) = rayon::join(|| self.pack_secret(built), || self.pack_bases(checked));
        let secret = secret?;
        let mut packed = public?;
        packed.listings.extend(secret);
        Ok(packed)
    }

    /// One at a time, since each uses every thread and a few blocks' worth of memory.
    fn pack_bases(&self, checked: &Checked<'_>) -> Result<Packed> {
        let mut packed = Packed::default();
        for public in checked.public_outputs() {
            let output = public.to_string();
            if is_chosen(self.only, &output) {
                let mut archive = checked.public_archive(&public)?;
                let what = format!("Packing {output}");
                let progress = self.observer.progress(&what, archive.size(), Unit::Bytes);
                packed
                    .listings
                    .insert(output, self.pack(&mut archive, &progress)?);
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
        let no_bar = ProgressBar::hidden();
        let pack = |archive: Result<Archive>| {
            let mut archive = archive?;
            let listing = self.pack(&mut archive, &no_bar)?;
            progress.inc(1);
            Ok((archive.manifest.output, listing))
        };
        built.archives(is_wanted).map(pack).collect()
    }

    fn pack(&self, archive: &mut Archive, progress: &ProgressBar) -> Result<Listing> {
        let listing = match self.folder {
            Some(folder) if self.trusts_previous => {
                archive.trust_earlier();
                folder.stage(archive, progress)?
            }
            Some(folder) => self.stage_without_trust(folder, archive, progress)?,
            None => Listing::of(archive, archive.write(io::sink(), progress)?),
        };
        Ok(Listing {
            outline: Outline::sha256_for(archive)?,
            ..listing
        })
    }

    /// The folder keeps an archive that its index lists with the same manifest, so this checks that claim first.
    fn stage_without_trust(
        &self,
        folder: &OutputFolder,
        archive: &Archive,
        progress: &ProgressBar,
    ) -> Result<Listing> {
        let previous = folder.previous();
        let known = previous.and_then(|index| index.outputs.get(&archive.manifest.output));
        let Some(known) = known.filter(|known| known.identity == Some(archive.identity())) else {
            return folder.stage(archive, progress);
        };
        let own = Listing::of(archive, archive.write(io::sink(), progress)?);
        let path = self.path.join(&known.file);
        let is_foreign = |found: String| found != own.sha256 || known.file != own.file;
        if sha256_of_file(&path).is_ok_and(is_foreign) {
            self.observer.warning(&format!(
                "{} is not what this spec builds, so it is made again",
                path.display()
            ));
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        folder.stage(archive, &ProgressBar::hidden())?;
        Ok(own)
    }
}
