//! Trees of values that remember where they came from, and the shapes that they are checked against. Nothing here
//! knows which keys a spec has.

mod attachments;
mod layers;
pub mod passes;
pub mod shape;
mod value;

pub use attachments::{Attachment, Attachments, Audience, Private};
pub use layers::Layers;
pub use value::{Data, Value};
