//! The text formats that kubebale reads and writes.

mod depth;
pub mod log;
mod lookalike;
pub mod script;
mod template;
mod unknowns;
mod user_template;
pub mod yaml;
mod yaml_cache;

pub use lookalike::lookalike_fix;
pub use template::{Template, shell_word};
pub use user_template::UserTemplate;
pub use yaml_cache::YamlCache;
