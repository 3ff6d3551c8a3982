//! A spec: its layers, its keys, and the typed [`Cluster`] that they give.

mod load;
mod recorded;
pub mod reference;
mod sections;
mod sensitive;
pub mod site;
mod tree;

pub use load::{ASSIGNMENT, load};
pub use recorded::recorded_assignments;
pub use sections::*;
pub use sensitive::Sensitivity;
pub use tree::{Attachments, Audience, Data, Layers, Value, shape};
