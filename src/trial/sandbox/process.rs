//! A running program, and its log.

use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;

const POLL: Duration = Duration::from_millis(50);

pub struct Process {
    child: Child,
    log: PathBuf,
    /// Where this run's part of the log starts.
    start: u64,
}

pub enum Ending {
    Reached,
    Exited(ExitStatus),
    /// The time is up. The text is the last reason why the goal was not reached.
    TimedOut(String),
}

impl Process {
    pub(super) fn new(child: Child, log: PathBuf, start: u64) -> Self {
        Self { child, log, start }
    }

    pub fn log(&self) -> Result<String> {
        let bytes = std::fs::read(&self.log)?;
        let of_this_run = bytes.get(usize::try_from(self.start)?..).unwrap_or(&bytes);
        Ok(String::from_utf8_lossy(of_this_run).into_owned())
    }

    pub fn exit(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Asks `goal` until it passes, the program ends or the time is up.
    pub fn wait_until(
        &mut self,
        limit: Duration,
        mut goal: impl FnMut(&Self) -> Result<()>,
    ) -> Result<Ending> {
        let start = Instant::now();
        loop {
            // In this order, a goal that the program reached just before it ended still counts.
            let exit = self.exit()?;
            match (goal(self), exit) {
                (Ok(()), _) => return Ok(Ending::Reached),
                (Err(_), Some(status)) => return Ok(Ending::Exited(status)),
                (Err(why), None) if start.elapsed() > limit => {
                    return Ok(Ending::TimedOut(format!("{why:#}")));
                }
                (Err(_), None) => std::thread::sleep(POLL),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}
