//! How much of the payload a command needs to be present.

use std::collections::BTreeSet;
use std::path::Path;

use crate::store::Cache;
use crate::sys::pattern;

/// Whether what `fetch` brings must be there.
#[derive(Clone, Copy)]
pub enum Demand<'a> {
    Local,
    Whole(&'a Cache),
    /// Nothing must be there, not even a local file. What is absent is passed over, and without a cache so
    /// is all that `fetch` brings.
    Available(Option<&'a Cache>),
    /// For a comparison. What `fetch` brings, and these local files and patterns, are passed over, and
    /// their names and pins take their place in the base.
    Outline(&'a BTreeSet<String>),
}

impl Demand<'_> {
    /// Whether a local file or pattern is left unread.
    pub(super) fn passes_over(self, folder: &Path, place: &str) -> bool {
        match self {
            Self::Local | Self::Whole(_) => false,
            Self::Available(_) => is_absent(folder, place),
            Self::Outline(unread) => unread.contains(place),
        }
    }
}

pub(super) fn is_absent(folder: &Path, place: &str) -> bool {
    pattern::matches(folder, place).is_ok_and(|paths| paths.is_empty())
}
