//! The documents that describe a result. They have no time or serial number, so that they are reproducible.

mod document;
mod inventory;
mod provenance;
mod purl;
mod sbom;

pub use inventory::Inventory;
pub use provenance::provenance;
pub use sbom::sbom;
