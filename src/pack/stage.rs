//! Gets one archive into an output folder by the cheapest sound way: it is kept, shared, copied, or packed once.
//! No file is ever written to after it has been staged, since it may be another result's too.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::archive::Archive;
use super::folder::OutputFolder;
use super::previous::PreviousArchive;
use super::shared::{Shared, SharedArchives};
use crate::model::Listing;
use crate::sys::{disk, duplicate, sha256_of_file, stat_cache};

/// The stat cache's fact for a file that this version is known to have packed. Its answer is the identity.
const PACKED: &str = "packed";

type Duplicate = fn(&Path, &Path) -> std::io::Result<()>;

pub struct Reuse<'a> {
    /// The folder's index has the checksum that the cluster's secret gives, so what it lists was packed by a build.
    pub trusts_previous: bool,
    pub shared: &'a SharedArchives,
}

pub struct Staged {
    pub listing: Listing,
    /// A file that the folder's index listed as this archive, but that has other bytes.
    pub foreign: Option<PathBuf>,
}

impl OutputFolder {
    /// `progress` is called only if the archive has to be packed.
    pub fn stage(
        &self,
        archive: &Archive,
        reuse: &Reuse<'_>,
        progress: &dyn Fn() -> ProgressBar,
    ) -> Result<Staged> {
        let output = &archive.manifest.output;
        let stager = Stager {
            folder: self,
            archive,
            identity: archive.identity(),
            staged: self.staging.path().join(output),
            trusts_previous: reuse.trusts_previous,
            progress,
        };
        if archive.is_secret() {
            return stager.keep_or_pack();
        }
        reuse.shared.0.with(stager.identity.clone(), |shared| {
            if let Some(listing) = shared.as_mut().and_then(|shared| stager.share(shared)) {
                return Ok(stager.remember(listing.into()));
            }
            let staged = stager.keep_or_pack()?;
            *shared = Some(Shared {
                sha256: staged.listing.sha256.clone(),
                size: staged.listing.size,
                paths: stager.paths(&staged.listing).into(),
            });
            Ok(stager.remember(staged))
        })
    }
}

impl From<Listing> for Staged {
    fn from(listing: Listing) -> Self {
        Self {
            listing,
            foreign: None,
        }
    }
}

struct Stager<'a> {
    folder: &'a OutputFolder,
    archive: &'a Archive,
    identity: String,
    staged: PathBuf,
    trusts_previous: bool,
    progress: &'a dyn Fn() -> ProgressBar,
}

impl Stager<'_> {
    /// The stat cache outlasts a result, so it records nothing about a secret archive.
    fn has_hash(&self, path: &Path, sha256: &str) -> bool {
        let found = match self.archive.is_secret() {
            true => sha256_of_file(path),
            false => stat_cache::sha256_of(path),
        };
        found.is_ok_and(|found| found == sha256)
    }

    fn listing(&self, sha256: &str, size: u64) -> Listing {
        Listing::of(self.archive, (sha256.to_owned(), size))
    }

    fn published(&self, listing: &Listing) -> PathBuf {
        self.folder.path.join(&listing.file)
    }

    /// The staged path and then the published one. The file moves in that order, so whoever tries both finds it.
    fn paths(&self, listing: &Listing) -> [PathBuf; 2] {
        [self.staged.clone(), self.published(listing)]
    }

    fn remember(&self, staged: Staged) -> Staged {
        for path in self.paths(&staged.listing) {
            stat_cache::note(&path, &staged.listing.sha256, PACKED, &self.identity);
        }
        staged
    }

    /// Shares the archive's storage with another folder. Where that is impossible, this folder gets a copy, which the
    /// next folder on the same file system can share.
    fn share(&self, shared: &mut Shared) -> Option<Listing> {
        let listing = self.listing(&shared.sha256, shared.size);
        let published = self.published(&listing);
        let sources = || {
            let paths = shared.paths.iter();
            paths.filter(|path| self.has_hash(path, &listing.sha256))
        };
        let is_shared = sources().any(|source| {
            duplicate::is_same_file(source, &published)
                || self.duplicate(duplicate::reflink, source, &listing)
                || self.link(source, &listing)
        });
        if !is_shared {
            let copy = |source: &PathBuf| self.duplicate(duplicate::copy, source, &listing);
            (self.keep(&listing) || sources().any(copy)).then_some(())?;
            shared.paths.extend(self.paths(&listing));
        }
        Some(listing)
    }

    fn link(&self, source: &Path, listing: &Listing) -> bool {
        duplicate::hard_link(source, &self.staged).is_ok()
            && self.discard_unless(self.has_hash(&self.staged, &listing.sha256))
    }

    /// The source's hash is checked after the copy, so that a change during it shows.
    fn duplicate(&self, make: Duplicate, source: &Path, listing: &Listing) -> bool {
        let sha256 = &listing.sha256;
        make(source, &self.staged).is_ok()
            && self.discard_unless(
                self.has_hash(source, sha256) && stat_cache::wrote(&self.staged, sha256).is_ok(),
            )
    }

    fn discard_unless(&self, is_sound: bool) -> bool {
        if !is_sound {
            drop(stat_cache::remove_file(&self.staged));
        }
        is_sound
    }

    /// Keeps the published file if it has the listed hash, and mends its mode. Returns whether it was kept.
    fn keep(&self, listing: &Listing) -> bool {
        let path = self.published(listing);
        let mode = listing.mode();
        let has_mode = |found: fs::Metadata| found.permissions().mode() & 0o7777 == mode.mode();
        self.has_hash(&path, &listing.sha256)
            && (path.metadata().is_ok_and(has_mode) || fs::set_permissions(path, mode).is_ok())
    }

    fn keep_or_pack(&self) -> Result<Staged> {
        let previous = self.folder.previous();
        let known = previous.and_then(|index| index.outputs.get(&self.archive.manifest.output));
        // Anyone who can write to the folder could have changed an archive and its listing.
        let trusted = known.and_then(|known| match self.trusts_previous {
            true => Some((known, known.identity.clone()?)),
            false => Some((known, stat_cache::recall(&self.published(known), PACKED)?)),
        });
        let is_same = |(known, identity): &&(&Listing, String)| {
            *identity == self.identity && self.has_hash(&self.published(known), &known.sha256)
        };
        let kept = trusted.iter().filter(is_same).find_map(|(known, _)| {
            let size = self.published(known).metadata().ok()?.len();
            let listing = self.listing(&known.sha256, size);
            self.keep(&listing).then_some(listing)
        });
        let reused = kept.or_else(|| self.pack_from(trusted.as_ref()?.0));
        let listing = reused.map_or_else(|| self.pack(None), Ok)?;

        let claimed = known.filter(|known| known.identity.as_ref() == Some(&self.identity));
        let Some(claimed) = claimed.filter(|_| !self.trusts_previous) else {
            return Ok(listing.into());
        };
        let path = self.published(claimed);
        let is_genuine = claimed.file == listing.file && self.keep(&listing);
        // The published file is preferred to the new one, since it may share its storage with other results.
        self.discard_unless(!is_genuine);
        let foreign = (!is_genuine && path.exists()).then_some(path);
        Ok(Staged { listing, foreign })
    }

    /// Packs with the unchanged large files of the previous archive. On any doubt it gives `None`, for a plain write.
    fn pack_from(&self, known: &Listing) -> Option<Listing> {
        let path = self.published(known);
        let previous = PreviousArchive::open(&path, &self.archive.manifest).ok()?;
        if !self.has_hash(&path, &known.sha256) {
            return None;
        }
        let listing = self.pack(Some(&previous)).ok()?;
        self.discard_unless(self.has_hash(&path, &known.sha256))
            .then_some(listing)
    }

    fn pack(&self, previous: Option<&PreviousArchive>) -> Result<Listing> {
        let pack = || {
            disk::optional(fs::remove_file(&self.staged))?;
            let file = File::create_new(&self.staged)?;
            let (sha256, size) = self
                .archive
                .write_from(previous, &file, &(self.progress)())?;
            let listing = self.listing(&sha256, size);
            file.set_permissions(listing.mode())?;
            if !listing.secret {
                stat_cache::wrote(&self.staged, &sha256)?;
            }
            anyhow::Ok(listing)
        };
        pack().with_context(|| {
            let (output, folder) = (&self.archive.manifest.output, &self.folder.path);
            format!("cannot pack {output} into {}", folder.display())
        })
    }
}
