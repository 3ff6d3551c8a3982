//! Tells the bootstrap unit which set is not for it to seed, since a plan brings that one.

use anyhow::Result;

use crate::model::{layout, limits};
use crate::node::place;
use crate::node::root::Root;
use crate::objects::digest;
use crate::sys::disk;

/// The unit's script reads this file. It holds the set's digest, or [`ANY`] while a switch has the files in a mixture.
const PLANNED: &str = "/var/lib/kubebale/bootstrap-planned";
const ANY: &str = "any\n";

/// The digest of the manifests that are on disk.
pub fn digest_on_disk(root: &Root) -> Result<String> {
    let paths = root.list(layout::BOOTSTRAP).into_iter();
    let paths = paths.map(|name| format!("{}/{name}", layout::BOOTSTRAP));
    let read = |path: String| anyhow::Ok(disk::read(&root.path(&path)?, limits::ATTACHED_BYTES)?);
    let files: Result<Vec<Vec<u8>>> = paths
        .filter(|path| layout::is_bootstrap_manifest(path))
        .map(read)
        .collect();
    Ok(digest(&files?))
}

pub fn forbid(root: &Root) -> Result<()> {
    place::text(&root.path(PLANNED)?, ANY, 0o644)
}

pub fn allow(root: &Root) -> Result<()> {
    match root.has(PLANNED) {
        true => place::remove(&root.path(PLANNED)?),
        false => Ok(()),
    }
}

/// Keeps the ban, if there is one, through a switch. Afterwards it holds for that generation's set alone, so that
/// a set that tar brings later is seeded.
pub fn through_switch<T>(root: &Root, switch: impl FnOnce() -> Result<T>) -> Result<T> {
    if !root.has(PLANNED) {
        return switch();
    }
    // A full disk must not keep the node from going back, and the cluster has had the set that it goes back to.
    drop(forbid(root));
    let switched = switch()?;
    let narrow = || place::text(&root.path(PLANNED)?, &(digest_on_disk(root)? + "\n"), 0o644);
    if let Err(error) = narrow() {
        log::debug!("the bootstrap unit seeds no set until the next switch: {error:#}");
    }
    Ok(switched)
}
