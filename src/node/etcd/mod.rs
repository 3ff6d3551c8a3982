//! This host's etcd member: the cluster as it sees it, its data, and how it joins, leaves or is restored.

mod alarms;
pub mod bolt;
mod containers;
mod data;
pub mod defrag;
mod join;
mod leave;
mod members;
mod pod;
pub mod protobuf;
pub mod restore;
pub mod salvage;
mod section;
mod usage;
mod wal;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use alarms::{clear_own_alarm, describe_alarms, require_no_own_alarm};
pub use data::{fence, has_data, is_asking, is_fenced};
pub use join::join;
pub use leave::{check_leave, leave};
pub use members::{Member, members, remove_member, step_down, update_member};
pub use section::Section;
pub use usage::Usage;
#[cfg(test)]
pub use wal::Position;

pub fn is_installed_member_asking() -> bool {
    pod::Pod::installed().is_ok_and(|pod| is_asking(&pod.data_dir))
}

fn retry<T>(deadline: Instant, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    crate::sys::poll::until(deadline, Duration::from_millis(500), attempt)
}
