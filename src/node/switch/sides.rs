//! The files of the generations that take part in a switch.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{ManifestEntry, is_in_usr, layout};
use crate::node::generation::Generation;
use crate::node::state::State;

/// The files of the generations that take part, by path.
pub struct Sides {
    pub current: BTreeMap<String, ManifestEntry>,
    pub wanted: BTreeMap<String, ManifestEntry>,
    /// The hashes of what `tar` or an unfinished switch may have left.
    pub leftovers: BTreeMap<String, BTreeSet<String>>,
    /// The folders of the node's own data, which no archive may write.
    pub data: BTreeSet<String>,
}

impl Sides {
    pub fn of(state: &State, target: &Generation) -> Self {
        let current = state.current();
        let mut leftovers: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (path, file) in state.leftovers().iter().flat_map(Generation::files) {
            leftovers.entry(path).or_default().insert(file.sha256);
        }
        let mut data: BTreeSet<String> = layout::STATE
            .iter()
            .map(|folder| (*folder).to_owned())
            .collect();
        data.extend(
            [&current, target]
                .iter()
                .filter_map(|generation| generation.identity()?.etcd_data.clone()),
        );
        let mut present = current.files();
        // What the other layout has left below /usr is the OS image's now.
        if target.is_image_based() {
            present.retain(|path, _| !is_in_usr(&format!("/{path}")));
            leftovers.retain(|path, _| !is_in_usr(&format!("/{path}")));
        }
        Self {
            current: present,
            wanted: target.files(),
            leftovers,
            data,
        }
    }
}

/// Lists a location's parent folders, from the outermost to the innermost.
pub fn parents(location: &str) -> impl DoubleEndedIterator<Item = &str> {
    location.match_indices('/').map(|(end, _)| &location[..end])
}
