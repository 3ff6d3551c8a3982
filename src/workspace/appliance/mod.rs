//! An appliance builds its own node from the spec in its base, and keeps that up to date.
//!
//! Every change goes one way. `stage` builds the node's archive aside, with a copy of the lock. `change` records its
//! intent in the `ledger`, and switches. Whichever command comes next settles it: the staged lock and settings take
//! effect if the node has stayed on that archive, and are dropped if it has not.

mod addresses;
mod change;
mod clock;
mod firstboot;
mod home;
mod inbox;
mod install;
mod ledger;
mod receipt;
mod release;
mod rollback;
mod stage;
mod surroundings;
mod update;

pub use firstboot::{FirstbootOptions, firstboot};
pub use install::{apply_base, takes_as_release};
pub use receipt::{Outcome, Receipt};
pub use rollback::{is_appliance, rollback};
pub use stage::{STAGE_COMMAND, stage_for_parent};
pub use update::{ReleaseTrust, UpdateOptions, Updates, update};
