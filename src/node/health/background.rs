//! Runs a check on a thread of its own, with a deadline.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// A check that runs on its own thread, so that all the checks that hang cost one timeout.
pub struct BackgroundCheck<T> {
    answer: mpsc::Receiver<Result<T>>,
    deadline: Instant,
}

impl<T: Send + 'static> BackgroundCheck<T> {
    const LIMIT: Duration = Duration::from_secs(4);

    pub fn start(ask: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, answer) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(ask())));
        Self {
            answer,
            deadline: Instant::now() + Self::LIMIT,
        }
    }

    pub fn wait(self) -> Result<T> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let answer = self.answer.recv_timeout(left);
        answer.map_err(|_| anyhow!("no answer within {}s", Self::LIMIT.as_secs()))?
    }
}
