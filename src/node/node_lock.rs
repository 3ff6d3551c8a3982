//! The lock that a command holds while it changes the node.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::root::Root;
use super::switch::{Switch, Switched};
use super::{place, seeding, state};
use crate::sys::disk::{self, FolderLock};

/// Keeps other commands from changing the node. The lock is on a folder that only root can open, so that no other
/// user can hold it.
pub struct NodeLock {
    _lock: FolderLock,
    /// An empty file, which fits on a full disk. It tells `rollback` that an `apply` ended before it could
    /// record anything, so that the node is still on the generation to go back to.
    mark: PathBuf,
}

const MARK: &str = "begun";

/// The folder holds every key of the node, so it is closed before anything goes into it.
fn private_folder(root: &Root) -> Result<PathBuf> {
    let folder = state::folder(root)?;
    place::make_folder(&folder, 0o700).with_context(|| {
        format!(
            "cannot create {}, which needs root and a disk with room",
            folder.display()
        )
    })?;
    Ok(folder)
}

impl NodeLock {
    pub fn wait_for(root: &Root) -> Result<Self> {
        let folder = private_folder(root)?;
        Ok(Self {
            _lock: FolderLock::wait_for(&folder)?,
            mark: folder.join(MARK),
        })
    }

    /// Gives `None` while another command has the lock.
    pub fn if_free(root: &Root) -> Result<Option<Self>> {
        let folder = private_folder(root)?;
        Ok(FolderLock::if_free(&folder)?.map(|lock| Self {
            _lock: lock,
            mark: folder.join(MARK),
        }))
    }

    /// Gives `None` on a host without a record of generations, as one that only `tar` has installed on.
    pub fn if_recorded(root: &Root) -> Result<Option<Self>> {
        state::folder(root)?
            .exists()
            .then(|| Self::wait_for(root))
            .transpose()
    }

    pub(super) fn is_marked(&self) -> bool {
        self.mark.exists()
    }

    pub(super) fn mark(&self) -> Result<()> {
        let created = File::create(&self.mark).map(drop);
        created.with_context(|| {
            format!(
                "cannot write {}. There is nothing to roll back",
                self.mark.display()
            )
        })
    }

    pub fn unmark(&self) -> Result<()> {
        let removed = disk::optional(fs::remove_file(&self.mark)).map(drop);
        removed.with_context(|| format!("cannot remove {}", self.mark.display()))
    }

    pub fn carry_out(&self, switch: Switch<'_>) -> Result<Switched> {
        self.carry_out_bare(switch).context(UNFINISHED)
    }

    /// Gives no advice with a failure, since the caller undoes it.
    pub fn carry_out_bare(&self, switch: Switch<'_>) -> Result<Switched> {
        seeding::through_switch(switch.root, || {
            let begun = switch.begin()?;
            self.unmark()?;
            begun.finish()
        })
    }
}

pub(super) const UNFINISHED: &str =
    "the switch is unfinished: run `apply` again to complete it, or `rollback` to undo it";
