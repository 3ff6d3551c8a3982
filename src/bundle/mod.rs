//! Finished archives, read back. An archive is untrusted input.

mod read;
pub mod signature;

pub use read::Bundle;
