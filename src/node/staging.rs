//! Installs an archive with some of its parts deferred, as `change::staging` describes.

use std::collections::BTreeSet;

use anyhow::Result;

use super::generation::Shipped;
use super::root::Root;
use super::state::State;
use crate::bundle::Bundle;
use crate::change::{Contract, staging};
use crate::model::{Deferred, layout};
use crate::sys::sha256;

/// The manifest under which the node installs this archive.
pub fn manifest(
    root: &Root,
    state: &State,
    bundle: &Bundle,
    deferred: &BTreeSet<Deferred>,
) -> Result<Shipped> {
    let current = state.current();
    let place = bundle.manifest.path();
    let mut parts = current.parts().filter(|_| !deferred.is_empty());
    let old = parts.find(|part| part.manifest.path() == place);
    let staged = old.and_then(|old| {
        let old = Contract::new(&old.manifest, &|file| state.content(root, file));
        let shipped = sha256(&bundle.manifest_bytes);
        staging::staged(&old, &Contract::of(bundle), &shipped, deferred)
    });
    Shipped::try_from(match staged {
        Some(staged) => serde_json::to_string_pretty(&staged)? + "\n",
        None => String::from_utf8(bundle.manifest_bytes.clone())?,
    })
}

/// Adds the node's present routes to those that the archives bring.
pub fn keep_routes(root: &Root, bundles: &mut [Bundle]) {
    let path = &layout::PEERS[1..];
    let old = root.text(path).unwrap_or_default();
    for bundle in bundles {
        let entry = (bundle.manifest.files.iter_mut()).find(|file| file.path == path);
        if let Some((entry, bytes)) = entry.zip(bundle.files.get_mut(path)) {
            *bytes = staging::merged_routes(&old, &String::from_utf8_lossy(bytes)).into_bytes();
            entry.size = bytes.len() as u64;
            entry.sha256 = sha256(&*bytes);
        }
    }
}
