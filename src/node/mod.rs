//! One machine's generations, and what kubebale does on it.

pub mod admission;
mod apply;
pub mod boot;
mod containers;
pub mod etcd;
mod excuses;
pub mod fitness;
mod generation;
mod guard;
mod health;
mod installed;
mod intake;
mod kubelet;
pub mod objects;
pub mod os_base;
pub mod place;
mod preflight;
pub mod readiness;
mod reset;
mod root;
mod services;
mod staging;
mod state;
mod status;
mod switch;
mod unit;
mod watch;
mod watch_files;

pub use apply::{ApplyOptions, RollbackOptions, Trust, apply, rollback};
pub use boot::{Booted, Holding, boot, hold};
pub use excuses::Excuses;
#[cfg(test)]
pub use health::Problem;
pub use health::{Health, Part, health};
pub use installed::{Installed, installed};
pub use preflight::{Fitness, preflight};
pub use reset::{EtcdData, Reset, ResetOptions, check_reset, reset};
pub use root::Root;
pub use status::{Status, status};
pub use switch::Switched;
pub use watch::{
    Verdict, WATCH_COMMAND, WaitOptions, Watched, apply_and_wait, change_objects, confirm,
    take_back, watch,
};
