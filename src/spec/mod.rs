//! A spec: its layers, its keys, and the typed [`Cluster`] that they give.

mod load;
mod sections;

pub use load::*;
pub use sections::*;
