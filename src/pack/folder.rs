//! The output folder. Everything is written aside first, so that a failed or killed build leaves the
//! previous result whole. Nothing is synced to disk: a result can always be built again.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::archive::Archive;
use crate::model::{INDEX, Index, Listing, SUMS, limits, sum_lines};
use crate::sys::disk::{self, FolderLock};
use crate::sys::scratch::Scratch;
use crate::sys::{interrupt, stat_cache};

/// The staged name of the sums that list both the old and the new archives.
const INTERIM_SUMS: &str = "both";

/// Which archives of the previous index a build supersedes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everything,
    Public,
    Chosen,
}

pub struct OutputFolder {
    pub(super) path: PathBuf,
    pub(super) staging: Scratch,
    previous: Option<Index>,
    _lock: Option<FolderLock>,
}

impl Listing {
    pub fn of(archive: &Archive, (sha256, size): (String, u64)) -> Self {
        let manifest = &archive.manifest;
        Self {
            file: format!(
                "{}-{}-{}.tar.gz",
                archive.cluster(),
                manifest.output,
                &sha256[..12]
            ),
            sha256,
            size,
            secret: archive.is_secret(),
            base: manifest.base.clone(),
            image_sets: manifest.image_sets.clone(),
            identity: Some(archive.identity()),
            outline: None,
            recipient: None,
        }
    }

    pub(super) fn mode(&self) -> Permissions {
        Permissions::from_mode(if self.secret { 0o600 } else { 0o644 })
    }
}

/// Whether the folder's `SHA256SUMS` lists files that are not this cluster's. A build that was killed may have left
/// sums without an index, but those list only the cluster's files.
fn has_foreign_sums(folder: &Path, cluster: &str) -> bool {
    let sums = disk::read_text(&folder.join(SUMS), limits::FILE_BYTES).unwrap_or_default();
    let mut names = sums
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1));
    names.any(|name| name != INDEX && !name.starts_with(&format!("{cluster}-")))
}

impl OutputFolder {
    pub fn open(path: &Path, cluster: &str, held: &FolderLock) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
        let lock = (!held.covers(path))
            .then(|| FolderLock::wait_for(path))
            .transpose()?;
        let previous =
            Index::read(path).context("cannot use the output folder: name another with --out")?;
        if let Some(other) = previous.as_ref().filter(|index| index.cluster != cluster) {
            bail!(
                "{} holds the result of the cluster {:?}: name another folder with --out",
                path.display(),
                other.cluster
            );
        }
        if previous.is_none() && has_foreign_sums(path, cluster) {
            bail!(
                "{SUMS} in {} lists other files, and would be lost: name another folder with --out",
                path.display()
            );
        }
        let staging =
            Scratch::within(path).with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(Self {
            path: path.to_owned(),
            staging,
            previous,
            _lock: lock,
        })
    }

    pub fn stage_public(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut file = File::create(self.staging.path().join(name))?;
            file.write_all(bytes)?;
            file.set_permissions(Permissions::from_mode(0o644))
        };
        write().with_context(|| format!("cannot write to {}", self.path.display()))
    }

    /// Stages the index. After this, publishing needs no more space.
    pub fn stage_index(&self, index: &Index) -> Result<()> {
        let old = self
            .previous
            .iter()
            .flat_map(Index::listings)
            .filter(|old| self.path.join(&old.file).exists());
        let present = old.chain(index.listings());
        self.stage_public(
            INTERIM_SUMS,
            sum_lines(present.map(|listing| (&*listing.file, &*listing.sha256))).as_bytes(),
        )?;
        let bytes = index.to_bytes()?;
        self.stage_public(INDEX, &bytes)?;
        self.stage_public(SUMS, index.sums_with(&bytes).as_bytes())
    }

    /// Moves the staged files into place. Two files cannot be renamed at once, so in between `SHA256SUMS`
    /// lists the old and the new archives and no index: at every moment it is true, and covers what the
    /// index names.
    pub fn publish(self, index: &Index, scope: Scope) -> Result<()> {
        let place = |staged: &str, name: &str| {
            disk::optional(stat_cache::rename(
                &self.staging.path().join(staged),
                &self.path.join(name),
            ))
            .map(drop)
        };
        let publish = || -> io::Result<()> {
            index
                .outputs
                .iter()
                .try_for_each(|(output, listing)| place(output, &listing.file))?;
            index
                .documents()
                .try_for_each(|document| place(&document.file, &document.file))?;
            if self.previous.as_ref() != Some(index) {
                place(INTERIM_SUMS, SUMS)?;
            }
            place(INDEX, INDEX)?;
            place(SUMS, SUMS)?;
            let current: BTreeSet<&str> = index
                .listings()
                .map(|listing| listing.file.as_str())
                .collect();
            let superseded = |old: &&Listing| {
                scope == Scope::Everything || (scope == Scope::Public && !old.secret)
            };
            let old = self
                .previous
                .iter()
                .flat_map(Index::listings)
                .filter(superseded);
            old.filter(|old| !current.contains(&*old.file))
                .try_for_each(|old| {
                    disk::optional(stat_cache::remove_file(&self.path.join(&old.file))).map(drop)
                })
        };
        interrupt::deferred(publish)
            .with_context(|| format!("cannot write to {}", self.path.display()))
    }

    pub fn previous(&self) -> Option<&Index> {
        self.previous.as_ref()
    }
}
