//! What the specs of one run have asked of servers and of helm. A failure is kept too, so that no later spec waits
//! for the same one again.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::store::ChartPin;
use crate::sys::memo::{Memo, Outcomes};
use crate::workspace::remote::client::Client;

/// A recipe's digest, the digest of its download, and the APIs that helm is told of.
pub type HelmInput = (String, Option<String>, Option<BTreeSet<String>>);

#[derive(Default)]
pub struct Shared {
    pub client: Outcomes<(), Arc<Client>>,
    /// The text of each file of checksums, by its URL.
    pub sums: Outcomes<String, Arc<str>>,
    /// The digest of what each URL has served. Its slot is held while it is being fetched.
    pub served: Memo<String, String>,
    /// A slot is locked while the blob with its digest is being fetched.
    pub blobs: Memo<String, ()>,
    /// A download's digest, by its source and the digest that was expected.
    pub downloads: Outcomes<(String, Option<String>), String>,
    /// The digest that each tag resolved to.
    pub tags: Outcomes<String, String>,
    /// The digest of a chart's archive, by its source.
    pub pulls: Outcomes<String, String>,
    /// A pin that helm rendered twice alike, and whose objects are in the cache.
    pub pinned: Outcomes<HelmInput, ChartPin>,
    /// A pin for objects that were rendered only once, to be compared with a lock's pin.
    pub restored: Memo<HelmInput, ChartPin>,
    /// Whether helm now renders other objects than those with this digest.
    pub outdated: Memo<(HelmInput, String), bool>,
}
