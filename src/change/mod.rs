//! What differs between two builds, and its hazards.

pub mod difference;
pub mod hazard;
