//! One machine's generations, and what kubebale does on it.

mod apply;
mod containers;
pub mod etcd;
mod generation;
mod health;
mod held;
mod holding;
mod intake;
mod kubelet;
mod left_behind;
mod objections;
mod place;
mod preflight;
pub mod readiness;
mod reset;
mod root;
mod services;
mod state;
mod status;
mod switch;
mod unit;
mod watch;

pub use apply::{ApplyOptions, RollbackOptions, Trust, apply, rollback};
pub use health::{Health, Part, health};
pub use held::HOLDABLE;
pub use holding::{Held, Holding, holding};
pub use preflight::{Fitness, preflight, preflight_for};
pub use reset::{EtcdData, Reset, ResetOptions, check_reset, reset};
pub use root::Root;
pub use status::{Status, status};
pub use switch::Switched;
pub use watch::{
    WATCH_COMMAND, WaitOptions, Watched, apply_and_wait, confirm, release_held, watch,
};
