//! The operating system: files, processes, the environment and HTTP.

pub mod disk;
pub mod duplicate;
pub mod environment;
mod hashing;
pub mod http;
pub mod ignored;
pub mod interrupt;
pub mod load;
pub mod memo;
mod paths;
pub mod pattern;
pub mod poll;
pub mod process;
mod read_ahead;
pub mod scratch;
pub mod staging;
pub mod stat_cache;

pub use hashing::{Hashing, sha256, sha256_digest, sha256_of_file};
pub use read_ahead::read_ahead;
