//! The last stage: the one archiver, and the folder that its archives go into.

mod archive;
mod folder;
mod gzip;
mod index;
mod manifest;
pub mod tar;

pub use archive::{Archive, Hashing, sha256_of_file, unpack_into};
pub use folder::{OutputFolder, Scope};
pub use index::{INDEX, Index, Listing, SUMS};
pub use manifest::{EncryptionKeys, Identity, Kind, Manifest, ManifestEntry, Trust};
