//! The sixth stage: fills one ordered [`FileTree`] for each output.

mod base;
mod machine;
mod static_pod;
mod template;
mod tree;

pub use base::{base, base_paths};
pub use machine::{admin, machine};
pub use template::{Template, render_user_template};
pub use tree::{Entry, FileTree, Part};
