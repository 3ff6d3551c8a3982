//! This host's etcd member: the cluster as it sees it, its data, and how it joins or is restored.

mod containers;
mod data;
mod join;
mod members;
mod pod;
pub mod restore;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use data::{fence, has_data, is_fenced};
pub use join::join;
pub use members::{Member, has_healthy_peer, members, remove_member, step_down};

/// Tries until the deadline, and then gives the last failure.
fn retry<T>(deadline: Instant, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(500)),
            outcome => return outcome,
        }
    }
}
