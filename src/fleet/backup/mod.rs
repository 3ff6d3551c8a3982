//! The backup's format, and whether a build can run on a backup.

pub mod file;
pub mod fit;
mod key_id;
mod snapshot;

pub use crate::node::etcd::Section;
pub use snapshot::Snapshot;
