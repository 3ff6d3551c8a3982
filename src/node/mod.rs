//! What kubebale does on a node.

pub mod generations;
pub mod preflight;
pub mod readiness;
pub mod root;
mod services;
pub mod switch;
