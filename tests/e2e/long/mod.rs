//! Day two on running nodes. `just e2e-long` runs these.

mod by_hand;
pub mod deploy;
mod membership;
mod upgrade;
