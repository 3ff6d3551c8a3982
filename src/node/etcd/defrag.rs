//! Gives a member's unused space back. etcd keeps every old revision until it is compacted, and every page of its
//! file until it is defragmented.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::members::local;
use super::pod::Pod;
use super::restore::MARGIN_BYTES;
use crate::sys::disk;

/// The size of a member's database in bytes, before and after a defragmentation.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shrinkage {
    pub before: u64,
    pub after: u64,
}

/// Drops the old revisions on every member, and returns once this one has done so.
pub fn compact(timeout: Duration) -> Result<()> {
    local()?.compact(timeout)
}

/// Defragments this host's member, which answers nothing meanwhile. It writes a second file, and may crash if the disk
/// fills.
pub fn defragment(timeout: Duration) -> Result<Shrinkage> {
    let etcd = local()?;
    let before = etcd.status()?;
    let needed = before.bytes_in_use.saturating_add(MARGIN_BYTES);
    disk::require_room(Path::new(&Pod::installed()?.data_dir), needed)
        .context("no room for a second copy of the database")?;
    etcd.defragment(timeout)?;
    Ok(Shrinkage {
        before: before.database_bytes,
        after: etcd.status()?.database_bytes,
    })
}
