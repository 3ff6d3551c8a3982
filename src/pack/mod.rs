//! The last stage: the one archiver, and the folder that its archives go into.

mod archive;
mod digests;
mod folder;
mod gzip;
pub mod installed;
mod previous;
mod shared;
mod stage;
pub mod tar;
mod tar_gzip;

pub use archive::{Archive, unpack_into};
pub use folder::{OutputFolder, Scope};
pub use gzip::Gzip;
pub use shared::SharedArchives;
pub use stage::Reuse;
pub use tar_gzip::TarGzip;
