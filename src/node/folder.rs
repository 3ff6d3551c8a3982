//! Finds a folder of a node on this machine's disk.

use std::path::PathBuf;

use anyhow::Result;

use super::root::Root;
use crate::sys::disk;

/// Resolves a folder's path, also if the folder itself is a link.
pub fn locate_folder(root: &Root, folder: &str) -> Result<PathBuf> {
    Ok(disk::folder_of(&root.path(&format!("{folder}/x"))?).to_owned())
}
