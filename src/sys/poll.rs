//! Waiting for something that can only be asked.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Tries at once, and again after each pause. Past the deadline, the last failure counts.
pub fn until<T>(
    deadline: Instant,
    pause: Duration,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(pause),
            outcome => return outcome,
        }
    }
}
