//! What goes into a support bundle: the files of a host, how they share its size, and how secrets are kept out.

mod known;
mod learn;
mod scrub;
mod shares;
mod spellings;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use known::KnownSecrets;
pub use scrub::Scrubber;
pub use shares::{shares, tail};

/// The most bytes that one host contributes. Its answer then fits one frame, however much of it JSON has to escape.
pub const MOST_PER_HOST: u64 = 8 << 20;

/// What one host has gathered. Only its keys are scrubbed yet: a pod here may print a Secret that only another host
/// knows, and a text that was scrubbed in part would no longer match it.
#[derive(Default, Serialize, Deserialize)]
pub struct Gathered {
    /// The cluster that the host is a node of.
    pub cluster: Option<String>,
    /// The host's files, the most important first.
    pub files: Vec<Entry>,
    pub known: KnownSecrets,
    /// Each pod's environment, by its UID. Only an API server can tell which of the values are from no Secret.
    #[serde(default)]
    pub environments: BTreeMap<String, KnownSecrets>,
    /// Whether the API server has listed the cluster's Secrets.
    pub knows_cluster_secrets: bool,
    /// A sentence for each thing that could not be gathered.
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The file's path below the host's folder.
    pub path: String,
    pub text: String,
    /// Whether this is the log of a pod whose Secrets its host does not know.
    pub needs_cluster_secrets: bool,
    /// The UID of the pod whose log it is.
    pub pod: Option<String>,
}
