//! A host's part of a support bundle.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use super::lock;
use crate::node::support::{self, GatherOptions};
use crate::support::Gathered;

pub fn gather(root: &Path, order: &GatherOptions, now: Timestamp) -> Result<Gathered> {
    let holder = (root == Path::new("/")).then(lock::holder).flatten();
    let mut gathered = support::gather(root, order, now)?;
    if let Some(holder) = holder {
        let note = format!(
            "a command that {holder} started holds this host's lock, and may be changing the host"
        );
        gathered.notes.insert(0, note);
    }
    Ok(gathered)
}
