//! Finished archives, read back. An archive is untrusted input.

pub mod change;
mod read;
pub mod signature;

pub use read::Bundle;
