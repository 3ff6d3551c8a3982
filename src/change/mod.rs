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
mod review;
mod set;
mod side;
mod site_words;
pub mod staging;
mod users;
mod values;

pub use comparison::{ChangedFile, Comparison, compare};
pub use contract::Contract;
pub use hazard::{Hazard, HazardName, Waiver, allow_flags, hazards};
pub use objects::ObjectAction;
pub use results::ResultSide;
pub use review::{Group, OutputClass, Remark, Review, SharedChange, SiteReport, Subject};
pub use side::{Listed, Output, Side};
pub use site_words::{SiteWords, Words};
