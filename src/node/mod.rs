//! One machine's generations, and what kubebale does on it.

pub mod admission;
mod apply;
pub mod boot;
mod containers;
pub mod etcd;
mod excuses;
pub mod fitness;
mod folder;
mod generation;
mod guard;
mod health;
mod holdings;
mod incoming;
mod installed;
mod intake;
mod kubelet;
mod live_health;
mod node_lock;
pub mod objects;
pub mod os_base;
pub mod place;
mod preflight;
pub mod readiness;
mod reset;
mod room;
mod root;
mod runnable;
mod seeding;
mod services;
mod shutdown;
mod staging;
mod state;
mod status;
mod steady;
pub mod support;
mod switch;
mod timer_backups;
mod unit;
mod watch;
mod watch_files;

pub use apply::{RollbackOptions, apply, rollback};
pub use boot::stale::stale_archives;
pub use boot::{Booted, Holding, boot, hold};
pub use excuses::Excuses;
pub use folder::locate_folder;
#[cfg(test)]
pub use health::Problem;
pub use health::{Health, Part};
pub use holdings::{HeldArchive, HeldGeneration, Holdings};
pub use incoming::{ApplyOptions, Trust};
pub use installed::{Installed, installed};
pub use live_health::health;
pub use preflight::{Fitness, preflight};
pub use reset::{EtcdData, Reset, ResetOptions, check_reset, reset};
pub use room::{require_room, room};
pub use root::Root;
pub use runnable::runnable_place;
pub use services::has_systemd;
pub use shutdown::limit_wait_for_api_server;
pub use status::{Status, status};
pub use switch::Switched;
pub use unit::Unit;
pub use watch::update;
pub use watch::{
    Verdict, WATCH_COMMAND, WaitOptions, Watched, apply_and_wait, change_objects, confirm,
    take_back, watch,
};
