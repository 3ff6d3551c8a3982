//! What can be wrong with a node, and in which of its parts.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub problems: Vec<Problem>,
    /// An `apply --wait` is being watched, awaits its confirmation, or is being undone.
    pub is_switching: bool,
    pub awaits_confirmation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub part: Part,
    /// A sentence that names the program, with the end of its log if it has failed.
    pub words: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    Runtime,
    Kubelet,
    Etcd,
    ApiServer,
    /// etcd has an alarm, or the API server takes no write.
    Writes,
    /// A static pod other than etcd and the API server.
    Pod,
    Node,
    /// The Node is not Ready, only because it lacks a network plugin.
    Network,
    Bootstrap,
    Dns,
    Certificates,
    Backups,
}

impl Part {
    pub(super) fn because(self, words: impl Into<String>) -> Problem {
        Problem {
            part: self,
            words: words.into(),
        }
    }
}

impl Health {
    /// The network plugin is the user's to install, so its absence does not count.
    pub fn is_well(&self) -> bool {
        let mut parts = self.problems.iter().map(|problem| problem.part);
        parts.all(|part| part == Part::Network)
    }
}
