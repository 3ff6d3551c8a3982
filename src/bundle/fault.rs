//! What is wrong with a result or an archive.

use anyhow::Result;
use serde::Serialize;

/// Scripts rely on these names, so none may change. docs/guides/public-release.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    MissingFile,
    DamagedFile,
    HashMismatch,
    UnlistedFile,
    OutlineMismatch,
    NotOpened,
    Signature,
    NotYetValid,
    Expired,
    Expiring,
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub code: Code,
    pub message: String,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault {
            code: self,
            message: message.into(),
        }
    }

    /// Picks the code for a file that could not be read.
    pub(super) fn for_unreadable(path: &std::path::Path) -> Self {
        if path.exists() {
            Self::DamagedFile
        } else {
            Self::MissingFile
        }
    }

    /// Adds the error, if there is one, to `faults`.
    pub(super) fn note<T>(self, result: Result<T>, faults: &mut Vec<Fault>) -> Option<T> {
        result
            .map_err(|error| faults.push(self.because(format!("{error:#}"))))
            .ok()
    }
}
