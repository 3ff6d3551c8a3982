//! The backup's format, and whether a build can run on a backup.

mod bolt;
pub mod file;
pub mod fit;
mod section;
mod snapshot;

pub use section::Section;
pub use snapshot::Snapshot;
