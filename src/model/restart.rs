//! What must restart when a file changes. The builder records it, so that a node need not guess.

use serde::{Deserialize, Serialize};

/// In the order in which restarts happen: images come before the pods that need them, and the control
/// plane before a newer kubelet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Host,
    Runtime,
    Images,
    /// The kubelet restarts it once its manifest is in place.
    Pod,
    Membership,
    Kubelet,
    Bootstrap,
    /// One of the user's own units, which restarts only if it runs.
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Restart {
    pub stage: Stage,
    /// Of a static pod, a service without its suffix, or a user's unit with it.
    pub name: String,
}

impl Restart {
    pub fn new(stage: Stage, name: impl Into<String>) -> Self {
        Self {
            stage,
            name: name.into(),
        }
    }

    pub fn unit(&self) -> Option<String> {
        match self.stage {
            Stage::Pod => None,
            Stage::User => Some(self.name.clone()),
            _ => Some(format!("{}.service", self.name)),
        }
    }
}

/// A restart, and the files of one archive that call for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    #[serde(flatten)]
    pub restart: Restart,
    /// As in the archive: with no leading `/`.
    pub files: Vec<String>,
}
