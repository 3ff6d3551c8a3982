//! The text formats that kubebale reads and writes.

mod template;
pub mod yaml;

pub use template::{Template, render_user_template};
