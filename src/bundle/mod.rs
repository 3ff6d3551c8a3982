//! Reads finished archives back. An archive is untrusted input.

mod certificates;
mod export;
mod export_user;
mod fault;
mod graph;
mod inspect;
mod inspected;
pub mod integrity;
mod os_image;
pub mod outline;
mod read;
pub mod result;
mod seed;
mod sign;
pub mod signature;
pub mod signers;
mod sums;
mod user_data;
pub mod validity;
mod verify;

pub use certificates::certificates_in;
pub use export::{Delivery, ExportOptions, Exported, UserDataFormat, export};
pub use export_user::{ExportedUser, UserDelivery, UserExport, export_user};
pub use fault::Fault;
pub use inspect::{Inspection, inspect};
pub use inspected::InspectedOutput;
pub use os_image::{ExportedBase, OsImageFormat, export_base};
pub use read::{Bundle, LARGEST_IN_MEMORY};
pub use sign::{Signed, sign};
pub use sums::Sums;
pub use verify::{Verified, VerifyOptions, verify};
