//! The `--set` arguments as an index records them.

pub use crate::spec::recorded_assignments as assignments;
