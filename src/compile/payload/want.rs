//! The downloads that a base or an image set needs `fetch` to bring.

use crate::model::{Arch, ImageRef, PublicOutput};
use crate::spec::Upstream;

pub enum Want {
    Binary {
        url: String,
        arch: Arch,
        /// The runtime whose release file this is, or `None` for a single program from `[payload]`.
        release_of: Option<Upstream>,
    },
    Image {
        name: String,
        source: ImageRef,
        output: PublicOutput,
        reason: Reason,
    },
}

/// Why a base or an image set needs an image. The first that applies counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Spec,
    UserFile,
    /// A user's file named the image when `fetch` last ran.
    Lock,
}

impl Reason {
    /// Whether a public build, which reads no user's file, can learn of the image only from the lock.
    pub fn is_private(self) -> bool {
        self != Self::Spec
    }
}
