//! The sixth stage fills one ordered [`FileTree`] for each output.

mod base;
mod machine;
mod static_pod;

pub use base::base;
pub use machine::{admin, machine};
