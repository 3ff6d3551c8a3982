//! The text formats that kubebale reads and writes.

mod depth;
pub mod log;
mod template;
mod user_template;
pub mod yaml;

pub use template::Template;
pub use user_template::UserTemplate;
