//! Finished archives, read back. An archive is untrusted input.

mod certificates;

pub mod integrity;
mod read;
pub mod signature;
mod signers;
mod sums;
pub mod user_data;

pub use read::Bundle;
pub use sums::Sums;
