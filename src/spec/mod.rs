//! A spec: its layers, its keys, and the typed [`Cluster`] that they give.

mod load;
mod recorded;
mod sections;
pub mod site;

pub use load::*;
pub use recorded::recorded_assignments;
pub use sections::*;
