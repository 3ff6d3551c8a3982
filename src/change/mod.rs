//! What differs between two builds, and its hazards.

mod comparison;
mod contract;
mod difference;
pub mod fields;
mod hazard;
mod legacy;
mod lines;
mod objects;
mod pods;
mod results;
mod set;
pub mod staging;
mod users;

pub use comparison::{ChangedFile, Comparison, Listed, Output, Side, compare};
pub use contract::Contract;
pub use hazard::{Hazard, HazardName, Waiver, allow_flags, hazards};
pub use objects::ObjectAction;
pub use results::ResultFolder;
