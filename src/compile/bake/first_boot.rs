//! Builds a node from the baked files alone, as a clone does, so that the image's maker finds a fault before a
//! customer does.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;

use super::site::Baked;
use crate::compile::payload::Demand;
use crate::compile::plan::Public;
use crate::compile::{Checked, Loaded, Locks, Refusal, SpecOptions};
use crate::model::{FileTree, layout};
use crate::spec::Audience;
use crate::store::Secrets;
use crate::sys::scratch::Scratch;
use crate::sys::{disk, interrupt};

/// The baked files of a base, in a temporary folder.
pub struct Unpacked {
    _folder: Scratch,
    spec: SpecOptions,
    /// The files with `base = true`, most of which the baked spec only names.
    user_files: FileTree,
}

impl Checked<'_> {
    /// Unpacks the baked files. Returns `None` unless the spec is an appliance and its base is being built.
    pub fn unpack_baked(&self, now: Timestamp) -> Result<Option<Unpacked>> {
        let mut bases = self.plan.bases.iter();
        let Some(base) = bases.find(|base| !base.baked.0.is_empty()) else {
            return Ok(None);
        };
        let folder = Scratch::temporary().context("cannot create a temporary folder")?;
        let place = |path: &str| folder.path().join(path.trim_start_matches('/'));
        for (path, entry) in &base.baked.0 {
            let (path, bytes) = (place(path), entry.to_bytes()?);
            interrupt::deferred(|| {
                fs::create_dir_all(disk::folder_of(&path)).and_then(|()| fs::write(&path, bytes))
            })
            .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let spec = SpecOptions {
            path: place(layout::APPLIANCE_SPEC),
            set: Vec::new(),
            now,
        };
        let mut user_files = FileTree::default();
        for (path, file) in &base.user_files {
            if let Public::Bytes(bytes) = &file.content {
                user_files.put(path, file.mode, bytes.clone());
            }
        }
        Ok(Some(Unpacked {
            user_files,
            _folder: folder,
            spec,
        }))
    }
}

impl Unpacked {
    /// Renders the files of a clone's node and of its base, without the payload and the baked files.
    pub fn first_boot(
        &self,
        locks: &Locks,
        secrets: &Secrets,
        demand: Demand<'_>,
    ) -> Result<FileTree> {
        let boot = || {
            // Only a review may build a node whose address is still `auto`.
            let clone = self.baked().alone(Audience::Review)?.with_charts(None)?;
            let absent = clone.passed_over();
            ensure!(absent.is_empty(), "it lacks {}", absent.join(", "));
            let checked = clone.check(locks, demand, |_| false)?;
            let node = *checked.subjects().first().context("it has no node")?;
            let mut files = checked.issue(secrets)?.files(node)?;
            files.0.extend(self.user_files.0.clone());
            Ok(files)
        };
        // The findings point into a temporary file, so they become plain text and cannot be taken for findings in the
        // maker's spec.
        let in_words = |error: anyhow::Error| match error.downcast_ref::<Refusal>() {
            Some(refusal) => anyhow!("\n{}", refusal.findings.to_text(false).trim_end()),
            None => error,
        };
        (boot().map_err(in_words)).context("a clone could not build its node from this image")
    }

    pub fn with_site(&self, site: &Path) -> Result<Loaded> {
        let bytes = disk::read(site, crate::model::limits::SPEC_BYTES);
        let bytes = bytes.with_context(|| format!("cannot read {}", site.display()))?;
        self.baked().with_site(site, &bytes)
    }

    /// Findings name the spec by its path on a node, because the temporary folder is gone by the time that anyone
    /// reads them.
    fn baked(&self) -> Baked<'_> {
        Baked {
            options: &self.spec,
            shown: layout::APPLIANCE_SPEC,
        }
    }
}
