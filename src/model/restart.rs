//! What must restart when a file changes. The builder records it, so that a node need not guess.

use serde::{Deserialize, Serialize};

/// Restarts happen in the order of these stages: images come before the pods that need them, and the control plane
/// before a newer kubelet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Host,
    Runtime,
    Images,
    /// A static pod, which the kubelet restarts once its manifest is in place.
    Pod,
    Membership,
    Kubelet,
    Bootstrap,
    /// One of the user's own units, which is restarted only if it is running.
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Restart {
    pub stage: Stage,
    /// The name of a static pod, of a service without `.service`, or of a user's unit with its suffix.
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

/// A restart, and the files of one archive whose change causes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    #[serde(flatten)]
    pub restart: Restart,
    /// The paths as the archive has them, with no leading `/`.
    pub files: Vec<String>,
}
