//! The copies of kubebale on a host: the agent, and the command on the PATH.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{incoming, look};
use crate::model::{Manifest, layout, limits};
use crate::node::place;
use crate::sys::{disk, sha256_of_file};

const THIS_PROGRAM: &str = "/proc/self/exe";

/// Returns the command's path, which is beside the base's own scripts, or `None` if the base ships a kubebale itself.
pub fn path() -> Option<PathBuf> {
    let manifest = Path::new("/").join(Manifest::BASE_PATH);
    let base = Manifest::parse(&disk::read(&manifest, limits::FILE_BYTES).ok()?).ok()?;
    let named = |name: &str| {
        let mut paths = base.files.iter().map(|file| Path::new(&file.path));
        paths.find(|path| path.ends_with(name))
    };
    let beside = named("kubebale-host").filter(|_| named("kubebale").is_none())?;
    // A link belongs to a package manager, or to the host's owner.
    Some(Path::new("/").join(beside).with_file_name("kubebale")).filter(|path| !path.is_symlink())
}

pub fn install() -> Result<()> {
    let Some(path) = path() else { return Ok(()) };
    if sha256_of_file(&path).ok() == Some(sha256_of_file(Path::new(THIS_PROGRAM))?) {
        return Ok(());
    }
    place::program(Path::new(THIS_PROGRAM), &path, 0o755)
}

fn is_agent(name: &OsStr) -> bool {
    name.to_string_lossy().starts_with(layout::AGENT_PREFIX)
}

pub fn remove_other_agents() -> Result<()> {
    let this = std::env::current_exe()?;
    for entry in fs::read_dir(disk::folder_of(&this))? {
        let entry = entry?;
        let name = entry.file_name();
        if is_agent(&name) && Some(&*name) != this.file_name() {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Takes the agent off a host that nothing was done to.
pub fn leave_if_bare() -> Result<()> {
    let traces = [layout::KUBEBALE, incoming::FOLDER, look::FOUNDER];
    let this = std::env::current_exe()?;
    let is_copy = this.file_name().is_some_and(is_agent);
    if is_copy && !traces.iter().any(|path| Path::new(path).exists()) {
        disk::optional(fs::remove_file(&this))?;
        // The folder stays if it holds anything else.
        drop(fs::remove_dir(disk::folder_of(&this)));
    }
    Ok(())
}
