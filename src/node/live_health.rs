//! Reports the live node's health, together with the state of its watch.

use anyhow::Result;

use super::health::{Health, Observer};
use super::watch;

pub fn health() -> Result<Health> {
    let mut observer = Observer::new()?;
    let problems = observer.look().problems;
    let progress = watch::progress(&observer.root)?;
    Ok(Health {
        problems,
        is_switching: progress.is_some(),
        awaits_confirmation: progress == Some(watch::Progress::AwaitsConfirmation),
    })
}
