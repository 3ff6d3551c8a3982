//! Files and folders that appear whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::disk;
use super::scratch::Scratch;

/// Reads the first bytes of the file that writing to `out` would replace. Returns `None` if it is absent or empty.
pub fn start_of_earlier(out: &Path) -> Result<Option<Vec<u8>>> {
    const BLOCK: u64 = 512;
    let Some(found) = disk::optional(out.symlink_metadata())? else {
        return Ok(None);
    };
    ensure!(found.is_file(), "it is not a plain file");
    let mut start = Vec::new();
    File::open(out)?.take(BLOCK).read_to_end(&mut start)?;
    Ok(Some(start).filter(|start| !start.is_empty()))
}

pub fn set_mode(file: &File, is_secret: bool) -> std::io::Result<()> {
    file.set_permissions(Permissions::from_mode(if is_secret {
        0o600
    } else {
        0o644
    }))
}

/// A folder that only its owner sees until it is published.
pub struct NewFolder {
    scratch: Scratch,
    staged: PathBuf,
    out: PathBuf,
}

impl NewFolder {
    const NAME: &str = "folder";

    pub fn for_path(out: &Path) -> Result<Self> {
        let stage = || {
            let mut entries = disk::optional(fs::read_dir(out))?.into_iter().flatten();
            ensure!(
                entries.next().is_none(),
                "it is not empty: remove it, or name a new folder"
            );
            fs::create_dir_all(disk::folder_of(out))?;
            let scratch = Scratch::beside(out)?;
            let staged = scratch.path().join(Self::NAME);
            fs::create_dir(&staged)?;
            Ok(Self {
                scratch,
                staged,
                out: out.to_owned(),
            })
        };
        stage().with_context(|| format!("cannot write to {}", out.display()))
    }

    pub fn path(&self) -> &Path {
        &self.staged
    }

    pub fn create(&self, name: &str, is_secret: bool) -> Result<File> {
        let file = File::create_new(self.path().join(name))
            .with_context(|| format!("cannot write {name} into {}", self.out.display()))?;
        set_mode(&file, is_secret)?;
        Ok(file)
    }

    /// Moves the folder into place. It is synced first, since it may be on a stick that is about to be pulled out.
    pub fn publish(self) -> Result<()> {
        let publish = || -> std::io::Result<()> {
            rustix::fs::syncfs(File::open(self.path())?)?;
            fs::set_permissions(self.path(), Permissions::from_mode(0o755))?;
            self.scratch.publish(Self::NAME, &self.out)
        };
        publish().with_context(|| format!("cannot write to {}", self.out.display()))
    }
}
