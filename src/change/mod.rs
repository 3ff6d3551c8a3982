//! What differs between two builds, and its hazards.

mod comparison;
mod contract;
mod departures;
mod difference;
pub mod fields;
mod hazard;
mod legacy;
mod lines;
mod pods;
mod results;
pub mod staging;
mod users;

pub use comparison::{ChangedFile, Comparison, Listed, Output, Side, compare};
pub use contract::Contract;
pub use hazard::{Hazard, HazardName, Waiver, allow_flags, hazards};
pub use results::ResultFolder;
