//! Waits until something that runs on the node has been well for a while.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::excuses::Excuses;
use super::health::{Observer, Part};

/// The time between two looks.
pub const PAUSE: Duration = Duration::from_secs(1);

/// What one look has found.
pub struct Observation {
    pub faults: Vec<String>,
    /// Progress since the look before starts the timeout anew.
    pub has_progressed: bool,
}

/// Describes the node's problems, except those that are excused or belong to the part `ignored`.
pub fn node_faults(observer: &mut Observer, excuses: &Excuses, ignored: Part) -> Vec<String> {
    let mut problems = observer.look().problems;
    problems.retain(|problem| problem.part != ignored);
    excuses.drop_from(&mut problems);
    problems.into_iter().map(|problem| problem.words).collect()
}

/// Returns once `look` has found no fault for the time `steady`. Fails if it finds one after `timeout`, with a
/// message that starts with `subject`.
pub fn await_steady(
    subject: &str,
    steady: Duration,
    timeout: Duration,
    mut look: impl FnMut() -> Result<Observation>,
) -> Result<()> {
    let (mut start, mut well_since) = (Instant::now(), None);
    loop {
        let Observation {
            faults,
            has_progressed,
        } = look()?;
        if has_progressed {
            start = Instant::now();
        }
        well_since = well_since
            .or(Some(Instant::now()))
            .filter(|_| faults.is_empty());
        match well_since {
            Some(since) if since.elapsed() >= steady => return Ok(()),
            None if start.elapsed() >= timeout => bail!(
                "{subject} is not well after {}s:\n  {}",
                timeout.as_secs(),
                faults.join("\n  ")
            ),
            _ => std::thread::sleep(PAUSE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(faults: &[&str]) -> Result<()> {
        await_steady("the cluster", Duration::ZERO, Duration::ZERO, || {
            Ok(Observation {
                faults: faults.iter().map(ToString::to_string).collect(),
                has_progressed: false,
            })
        })
    }

    #[test]
    fn a_wait_passes_without_faults_and_otherwise_lists_them() {
        wait(&[]).unwrap();
        let error = wait(&["one", "two"]).unwrap_err().to_string();
        assert_eq!(error, "the cluster is not well after 0s:\n  one\n  two");
    }
}
