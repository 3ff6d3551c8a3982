//! What differs between two builds, and its hazards.

mod comparison;
mod contract;
mod difference;
pub mod fields;
mod hazard;
mod legacy;
mod lines;
mod objects;
mod own_words;
mod pods;
mod results;
mod review;
mod set;
pub mod staging;
mod users;
mod values;

pub use comparison::{ChangedFile, Comparison, Listed, Output, Side, compare};
pub use contract::Contract;
pub use hazard::{Hazard, HazardName, Waiver, allow_flags, hazards};
pub use objects::ObjectAction;
pub use own_words::{OwnWords, Words};
pub use results::ResultFolder;
pub use review::{Group, OutputClass, Remark, Review, SharedChange, SiteReport, Subject};
