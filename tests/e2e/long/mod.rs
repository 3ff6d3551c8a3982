//! Day two on running nodes. `just e2e-long` runs these, except for `vm`, which `just e2e-vm` runs.

mod by_hand;
mod company_ca;
mod harmful_sets;
mod health;
mod image_based;
mod image_sets;
mod membership;
mod mending;
mod objects;
mod pruning;
mod released;
mod rollouts;
mod seeds;
mod upgrade;
mod vm;
mod watch;
mod whole;
