//! The folder in which an appliance keeps its secret, lock and ledger. docs/reference/formats.md lists its files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::limits;
use crate::node::{self, Root};
use crate::store::Project;
use crate::sys::disk::{self, FolderLock};

const FOLDER: &str = "/var/lib/kubebale/firstboot";
pub const SITE: &str = "site.toml";
pub const SNAPSHOT: &str = "before-update.db";

pub struct Home {
    pub root: Root,
    pub path: PathBuf,
}

impl Home {
    pub fn at(root: &Path) -> Result<Self> {
        let root = Root::at(root)?;
        Ok(Self {
            path: root.path(FOLDER)?,
            root,
        })
    }

    /// Makes the folder if need be, and keeps other commands out of it.
    pub fn hold(&self) -> Result<FolderLock> {
        fs::create_dir_all(disk::folder_of(&self.path))
            .and_then(|()| disk::create_private_folder(&self.path))
            .with_context(|| format!("cannot create {}", self.path.display()))?;
        FolderLock::wait_for(&self.path)
    }

    /// Whether this is the running system, which a watch can judge.
    pub fn is_running(&self) -> bool {
        node::has_systemd(&self.root)
    }

    /// Returns the folder as a project, which has a lock and a secret, but no spec.
    pub fn project(&self) -> Project {
        Project::at(&self.path.join("cluster.toml"))
    }

    /// Whether a first boot has issued this clone's certificates.
    pub fn is_founded(&self) -> Result<bool> {
        Ok((self.project().read_lock()?).is_some_and(|lock| !lock.is_unused()))
    }

    /// Reads the customer's settings that the node runs with.
    pub fn accepted_site(&self) -> Result<String> {
        let path = self.path.join(SITE);
        let text = disk::optional(disk::read_text(&path, limits::FILE_BYTES));
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(text.unwrap_or_default())
    }

    /// Returns the folder of the change that is under way.
    pub fn staged(&self) -> PathBuf {
        self.path.join("staged")
    }

    /// Returns the folder in which a release is put together.
    pub fn incoming(&self) -> PathBuf {
        self.path.join("incoming")
    }
}

pub fn remove_folder(path: &Path) -> Result<()> {
    let removed = disk::optional(fs::remove_dir_all(path)).map(drop);
    removed.with_context(|| format!("cannot remove {}", path.display()))
}

pub fn fresh_folder(path: &Path) -> Result<()> {
    remove_folder(path)?;
    disk::create_private_folder(path).with_context(|| format!("cannot create {}", path.display()))
}
