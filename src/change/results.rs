//! An output folder as one side of a comparison.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Listed, Output, Side, lines};
use crate::bundle::outline::{SEALED, SealedIndex, SealedOutput};
use crate::bundle::{Bundle, result};
use crate::model::{INDEX, Index, Listing};
use crate::pki::seal::{self, Identities, Locked};
use crate::sys::sha256_of_file;

pub struct ResultSide {
    folder: PathBuf,
    index: Index,
    sealed: Option<SealedIndex>,
    identities: Identities,
}

impl ResultSide {
    pub fn open(folder: &Path, identities: &Identities) -> Result<Self> {
        let missing = || format!("{} has no {INDEX}: name an output folder", folder.display());
        Ok(Self {
            folder: folder.to_owned(),
            index: Index::read(folder)?.with_context(missing)?,
            sealed: SealedIndex::read(folder)?,
            identities: identities.clone(),
        })
    }

    /// Returns the entry of `sealed.json` for the archive at `path`, after checking it against the file and the index.
    fn outline(&self, output: &str, path: &Path) -> Result<&SealedOutput> {
        let listing = self.listing(output)?;
        let sha256 =
            sha256_of_file(path).with_context(|| format!("cannot read {}", path.display()))?;
        let known = self.sealed.as_ref().and_then(|it| it.outputs.get(output));
        known
            .filter(|known| known.sha256 == sha256 && known.is_listed_by(listing) != Some(false))
            .with_context(|| {
                format!(
                    "{} is not what {SEALED} and {INDEX} list: copy or seal the result again",
                    path.display()
                )
            })
    }

    fn listing(&self, output: &str) -> Result<&Listing> {
        let listing = self.index.outputs.get(output);
        listing.with_context(|| format!("{} has no {output}", self.folder.display()))
    }
}

impl Side for ResultSide {
    fn cluster(&self) -> &str {
        &self.index.cluster
    }

    fn outputs(&self) -> BTreeMap<String, Listed> {
        let listed = |(name, listing): (&String, &Listing)| {
            let listed = Listed {
                is_secret: listing.secret,
                base: listing.base.clone(),
                image_sets: listing.image_sets.clone(),
            };
            (name.clone(), listed)
        };
        self.index.outputs.iter().map(listed).collect()
    }

    /// The hash in the index is used only after the archive has been checked against it.
    fn sha256(&self, output: &str) -> Result<Option<&str>> {
        let listing = self.listing(output)?;
        let path = result::locate(&self.folder, &listing.file);
        if seal::is_sealed_file(&path) {
            self.open(output)?;
        } else {
            let sha256 =
                sha256_of_file(&path).with_context(|| format!("cannot read {}", path.display()))?;
            require_listed(&path, &sha256, listing)?;
        }
        Ok(Some(&listing.sha256))
    }

    fn open(&self, output: &str) -> Result<Output> {
        let listing = self.listing(output)?;
        let path = result::locate(&self.folder, &listing.file);
        let opened = Bundle::open_with(&path, &self.identities);
        let is_sealed = opened.as_ref().is_err_and(|error| error.is::<Locked>());
        let bundle = if is_sealed {
            Bundle {
                manifest: self.outline(output, &path)?.outline.manifest.clone(),
                manifest_bytes: Vec::new(),
                sha256: listing.sha256.clone(),
                files: BTreeMap::new(),
            }
        } else {
            opened?
        };
        require_listed(&path, &bundle.sha256, listing)?;
        let paths = bundle.files.keys();
        let non_secret_files = paths.filter(|path| lines::is_non_secret_in(&bundle, path));
        Ok(Output {
            non_secret_files: non_secret_files.cloned().collect(),
            bundle,
            payload: BTreeMap::new(),
            sealed: is_sealed.then(|| listing.identity.clone().unwrap_or_default()),
        })
    }
}

fn require_listed(path: &Path, sha256: &str, listing: &Listing) -> Result<()> {
    ensure!(
        sha256 == listing.sha256,
        "{} has another hash than {INDEX} lists: copy or build it again",
        path.display()
    );
    Ok(())
}
