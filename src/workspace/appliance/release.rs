//! A release as it reaches an appliance: a result's folder, or a delta against the archives that are installed.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::change::Appliance;
use super::home;
use super::install::Trusted;
use super::ledger;
use crate::bundle::signature::{SIGNATURE, Signers};
use crate::bundle::{Bundle, Sums};
use crate::model::{INDEX, Index, Listing, SUMS, limits};
use crate::node::{self, HeldArchive, Holdings};
use crate::pki::seal::Identities;
use crate::ship::{self, Received};
use crate::sys::{disk, sha256};

/// A release whose index is trusted. Its archives have not been read.
pub struct Offer {
    pub index: Index,
    folder: PathBuf,
    delta: Option<Received>,
}

impl Offer {
    /// `path` is a folder, one of its files, or a delta. Without `signers`, the release is trusted as it is.
    pub fn open(
        appliance: &Appliance<'_>,
        path: &Path,
        identities: &Identities,
        signers: Option<&Signers>,
    ) -> Result<Self> {
        let (folder, delta) = if path.is_dir() {
            (path.to_owned(), None)
        } else if path.exists() && !ship::may_be_delta(path) && is_part_of_result(path) {
            (disk::folder_of(path).to_owned(), None)
        } else {
            let folder = appliance.home.incoming();
            (
                folder.clone(),
                Some(receive(appliance, path, identities, &folder)?),
            )
        };
        let index = disk::read(&folder.join(INDEX), limits::FILE_BYTES).with_context(|| {
            let shown = folder.display();
            format!("cannot read {INDEX} in {shown}: name a folder that `build --public` wrote, or a delta")
        })?;
        let sums = Sums::read(&folder)?;
        if let Some(signers) = signers {
            signers.signer_of_sums(&folder, &sums, appliance.now)?;
        }
        ensure!(
            sums.files.get(INDEX) == Some(&sha256(&index)),
            "{SUMS} and {INDEX} are not from one build: copy the release again"
        );
        Ok(Self {
            index: Index::parse(&index).context("its index is not one that this kubebale reads")?,
            folder,
            delta,
        })
    }

    fn listings(&self) -> impl Iterator<Item = &Listing> {
        self.index.outputs.values().filter(|it| !it.secret)
    }

    pub fn digest(&self) -> String {
        ledger::digest(self.listings().filter_map(|it| it.identity.clone()))
    }

    /// Returns the archives that the appliance lacks, each checked against the hash that the index lists.
    pub fn archives(mut self, appliance: &Appliance<'_>) -> Result<Vec<Trusted>> {
        let holdings = appliance.holdings()?;
        let installed = Vec::from_iter(holdings.current().public().map(HeldArchive::identity));
        let lacking = self.listings().filter(|it| {
            !it.identity
                .as_ref()
                .is_some_and(|it| installed.contains(it))
        });
        let lacking = Vec::from_iter(lacking.cloned());
        if let Some(delta) = &mut self.delta {
            patch(appliance, &holdings, delta, &self.index.cluster, &lacking)?;
        }
        let skim = |listing: &Listing| {
            let path = self.folder.join(&listing.file);
            let damaged = || {
                format!(
                    "{} is missing, damaged or cut short: copy it again",
                    path.display()
                )
            };
            let bundle = Bundle::skim(&path).with_context(damaged)?;
            ensure!(
                bundle.sha256 == listing.sha256 && bundle.manifest.kind.is_public(),
                damaged()
            );
            Ok((path, bundle))
        };
        lacking.iter().map(skim).collect()
    }
}

fn is_part_of_result(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == INDEX || name.starts_with(SUMS) || name.ends_with(".tar.gz")
}

/// Opens a delta. Nothing is trusted yet, so only the small files that can show a signature are made.
fn receive(
    appliance: &Appliance<'_>,
    path: &Path,
    identities: &Identities,
    folder: &Path,
) -> Result<Received> {
    home::fresh_folder(folder)?;
    let room = node::room(&appliance.home.root, folder)?;
    let delta = Received::open(path, identities, folder, room)?;
    for name in [INDEX, SUMS, SIGNATURE] {
        if name != SIGNATURE || delta.gives(name) {
            let made = delta.make(name, folder, limits::FILE_BYTES);
            made.with_context(|| format!("cannot use {}", path.display()))?;
        }
    }
    Ok(delta)
}

/// Makes the lacking archives from the delta and the node's own files.
fn patch(
    appliance: &Appliance<'_>,
    holdings: &Holdings,
    delta: &mut Received,
    cluster: &str,
    lacking: &[Listing],
) -> Result<()> {
    let (home, current) = (&appliance.home, holdings.current());
    let folder = home.incoming();
    let installed_archive = |name: &String| {
        let is_named = |it: &&HeldArchive| {
            let rest = name.strip_prefix(&format!("{cluster}-{}-", it.manifest().output));
            rest.is_some_and(|hash| !hash.contains('-'))
        };
        current.public().find(is_named)
    };
    let sources = Vec::from_iter(delta.sources().iter().map(installed_archive));
    let files = sources.iter().flatten().flat_map(|it| &it.manifest().files);
    let sizes = files
        .map(|it| it.size)
        .chain(lacking.iter().map(|it| it.size));
    node::require_room(&home.root, &folder, sizes.fold(0, u64::saturating_add))
        .context("nothing was changed")?;

    let mut tars = Vec::new();
    for (number, source) in sources.into_iter().enumerate() {
        let path = folder.join(format!("source-{number}.tar"));
        if let Some(archive) = source {
            let mut out = BufWriter::new(File::create(&path)?);
            let written = holdings
                .write_tar(archive, &mut out)
                .and_then(|()| Ok(out.flush()?));
            written.context(
                "the delta needs the installed release whole: bring the whole new release",
            )?;
        }
        tars.push(path);
    }
    delta.draw_on(tars.clone());
    for listing in lacking {
        if let Err(error) = delta.make(&listing.file, &folder, limits::ARCHIVE_BYTES) {
            let base = current
                .base
                .as_ref()
                .and_then(|it| it.manifest().release.as_ref());
            let installed = base.map_or(String::new(), |release| format!(" {release}"));
            bail!(
                "the delta does not give {} ({error:#}). Most likely it was not made from the installed release{installed}: \
                 bring one that was, or the whole new release",
                listing.file
            );
        }
    }
    for tar in tars {
        disk::optional(std::fs::remove_file(tar))?;
    }
    Ok(())
}
