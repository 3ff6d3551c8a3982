//! What a cluster keeps between builds: its lock and its secret, beside its spec.

mod day_two;
mod inputs;
mod lock;
mod project;
mod secret;

pub use inputs::{ImagePin, Inputs};
pub use lock::{Lock, Root};
pub use project::{Project, SecretPlace};
pub use secret::{RootId, RootSecret, Secrets};
