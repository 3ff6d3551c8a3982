//! What a cluster keeps between builds: its lock and its secret, beside its spec, and the cache of
//! fetched inputs.

mod cache;
mod day_two;
pub mod gitignore;
mod inputs;
mod lock;
pub mod oci;
mod partial;
mod pins_file;
mod pod_ranges;
mod project;
mod search;
mod secret;
mod secret_place;
mod shared_pins;
mod signers;
mod upkeep;

pub use cache::Cache;
pub use inputs::{ChartPin, ImagePin, Inputs, PinsPlace};
pub use lock::{Lock, Root};
pub use partial::Partial;
pub use pins_file::PinsFile;
pub use project::Project;
pub use search::find_specs;
pub use secret::Secrets;
pub use secret_place::SecretPlace;
pub use shared_pins::SharedPins;
pub use signers::{Trusted, certifying, tidying};
