//! Carries results across an air gap: `delta` and `patch` send only what has changed, and `seal` encrypts the keys.

mod delta;
mod parts;
mod patch;
pub mod pieces;
mod received;
pub mod recipe;
mod seal;

pub use delta::{DeltaOptions, DeltaWritten, delta};
pub use parts::may_be_delta;
pub use patch::{Patched, patch};
pub use received::Received;
pub use seal::{Sealed, seal};
