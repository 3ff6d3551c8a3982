//! Tries a write again for as long as that can help.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::plan::Refusal;
use crate::model::ObjectName;
use crate::report::redact;

/// The server takes a moment to serve a new CRD, and to see a new namespace, account or policy.
const SETTLING: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(500);

pub enum Attempt {
    Done,
    /// Something was written, and more remains to be done.
    Advanced,
    Blocked(Vec<Refusal>),
}

/// Repeats an attempt until it is done. Returns the refusals once one is final, or once `patience` has passed without
/// progress.
pub fn settle(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<Attempt>,
) -> Result<(), Vec<Refusal>> {
    // Objects that a webhook changes at each write would advance for ever.
    const MOST_ADVANCES: usize = 20;
    let (mut advances, mut since) = (0, Instant::now());
    loop {
        let waited = since.elapsed();
        let refusals = match attempt() {
            Ok(Attempt::Done) => return Ok(()),
            Ok(Attempt::Advanced) if advances < MOST_ADVANCES => {
                (advances, since) = (advances + 1, Instant::now());
                continue;
            }
            Ok(Attempt::Advanced) => {
                vec![passing_refusal(
                    None,
                    &anyhow::anyhow!("the objects keep changing"),
                )]
            }
            Ok(Attempt::Blocked(refusals)) => refusals,
            Err(error) => vec![passing_refusal(None, &error)],
        };
        let is_final = refusals.iter().any(|refusal| !refusal.may_pass);
        if waited
            > if is_final {
                SETTLING
            } else {
                patience.max(SETTLING)
            }
        {
            return Err(refusals);
        }
        std::thread::sleep(PAUSE);
    }
}

pub(super) fn passing_refusal(object: Option<ObjectName>, error: &anyhow::Error) -> Refusal {
    Refusal {
        object,
        words: redact(&format!("{error:#}")),
        may_pass: true,
    }
}
