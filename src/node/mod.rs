//! One machine's generations, and what kubebale does on it.

mod apply;
pub mod etcd;
mod generation;
mod objections;
mod place;
mod preflight;
pub mod readiness;
mod root;
mod services;
mod state;
mod status;
mod switch;

pub use apply::{ApplyOptions, RollbackOptions, Trust, apply, rollback};
pub use preflight::{Fitness, preflight};
pub use root::Root;
pub use status::{Status, status};
pub use switch::Switched;
