//! How much of the payload a command needs to be present.

use std::collections::BTreeSet;
use std::path::Path;

use crate::store::Cache;
use crate::sys::pattern;

/// Says which items of the payload must be present.
#[derive(Clone, Copy)]
pub enum Demand<'a> {
    /// Every local file must be present, and the cache is not read.
    Local,
    /// Every local file must be present, and the cache must hold every download.
    Whole(&'a Cache),
    /// Nothing has to be present, not even a local file. What is absent is skipped, and without a cache so is
    /// everything that `fetch` brings.
    Available(Option<&'a Cache>),
    /// A comparison skips what `fetch` brings, and these local files and patterns. Their names and pins take their
    /// place in the base.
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
