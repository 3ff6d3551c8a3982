//! What differs between two builds, and its hazards.

mod contract;
mod difference;
mod hazard;
mod legacy;
mod pods;
mod results;

pub use contract::Contract;
pub use hazard::{Hazard, HazardName, Waiver, hazards};
pub use results::{Comparison, compare_results};
