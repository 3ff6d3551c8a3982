//! Polls for a condition that sends no event.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Tries at once, and again after each pause. Past the deadline, it returns the last failure.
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
