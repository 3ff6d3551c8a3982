//! A result's folder, sealed or not, as a list of files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::outline::SEALED;
use super::{Bundle, Sums};
use crate::model::{INDEX, Index, Listing, SUMS};
use crate::pki::seal::{self, Identities};
use crate::sys::sha256_of_file;

pub struct ResultFolder {
    pub path: PathBuf,
    pub index: Index,
    pub files: Vec<ResultFile>,
}

pub struct ResultFile {
    pub name: String,
    pub sha256: String,
    /// Whether the file holds keys that are not sealed.
    pub is_secret: bool,
    /// Whether the sums list the file, as it is or as it was before sealing.
    pub is_listed: bool,
}

impl ResultFile {
    pub fn is_archive(&self) -> bool {
        self.name.ends_with(".tar.gz")
    }
}

/// Returns the path of a listed file, or of its sealed copy if only that exists.
pub fn locate(folder: &Path, file: &str) -> PathBuf {
    let plain = folder.join(file);
    let sealed = folder.join(format!("{file}{}", seal::ENDING));
    if !plain.exists() && sealed.exists() {
        sealed
    } else {
        plain
    }
}

pub(super) fn read_index(result: &Path) -> Result<Index> {
    let folder = result.display();
    Index::read(result)?.with_context(|| {
        format!("{folder} has no {INDEX}: name a folder that `kubebale build` wrote")
    })
}

pub(super) fn open_listed(
    result: &Path,
    listing: &Listing,
    identities: &Identities,
) -> Result<Bundle> {
    let path = locate(result, &listing.file);
    let bundle = Bundle::open_with(&path, identities)?;
    ensure!(
        bundle.sha256 == listing.sha256,
        "{} has another hash than {INDEX} lists: build again",
        listing.file
    );
    Ok(bundle)
}

impl ResultFolder {
    /// Lists a result's files. A listed file is assumed to have its listed hash, so whoever reads it must check that.
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let index = Index::read(path)?
            .with_context(|| format!("{shown} has no {INDEX}: name a folder that `build` wrote"))?;
        ensure!(
            Sums::read(path)?.files.get(INDEX) == Some(&sha256_of_file(&path.join(INDEX))?),
            "{SUMS} and {INDEX} in {shown} are not from one build: copy or build it again"
        );
        let unlisted = |name: String, is_listed: bool| {
            let sha256 = sha256_of_file(&path.join(&name))
                .with_context(|| format!("cannot read {name} in {shown}"))?;
            anyhow::Ok(ResultFile {
                name,
                sha256,
                is_secret: false,
                is_listed,
            })
        };
        let mut files = Vec::new();
        for listing in index.listings() {
            if locate(path, &listing.file).ends_with(&listing.file) {
                files.push(ResultFile {
                    name: listing.file.clone(),
                    sha256: listing.sha256.clone(),
                    is_secret: listing.secret,
                    is_listed: true,
                });
            } else {
                files.push(unlisted(format!("{}{}", listing.file, seal::ENDING), true)?);
            }
        }
        // Anything else in the folder may be a secret, or an archive of another build.
        let is_companion = |name: &str| {
            [INDEX, SUMS, SEALED, ".gitignore"].contains(&name)
                || name.starts_with(&format!("{SUMS}."))
        };
        for entry in path.read_dir()? {
            if let Ok(name) = entry?.file_name().into_string()
                && is_companion(&name)
            {
                files.push(unlisted(name, false)?);
            }
        }
        files.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self {
            path: path.to_owned(),
            index,
            files,
        })
    }
}
