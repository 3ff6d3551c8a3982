//! What the executor and the inventory tell each other about a call.

use std::time::Duration;

/// When a call was sent.
#[derive(Clone, Copy)]
pub struct SentAt {
    pub at: Duration,
    pub round: u32,
}

/// Why a step is not done.
pub enum StepError {
    /// Trying again may help, while the step has patience left.
    NotYet(String),
    Final(String),
}

impl StepError {
    pub fn words(&self) -> &str {
        let (Self::NotYet(words) | Self::Final(words)) = self;
        words
    }
}
