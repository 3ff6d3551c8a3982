//! What kubebale does on a node.

pub mod readiness;
