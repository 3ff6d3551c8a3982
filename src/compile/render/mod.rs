//! The sixth stage: fills one ordered [`FileTree`] for each output.

mod base;
mod machine;
mod static_pod;

pub use base::{base, base_paths};
pub use machine::{admin, machine};
