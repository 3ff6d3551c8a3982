//! How far a watch has got, and the wait for its verdict.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::record::{self, Phase, Record, Verdict, disarm};
use crate::node::root::Root;
use crate::node::services;
use crate::node::switch::Switched;
use crate::node::unit::Unit;

pub const POLL: Duration = Duration::from_millis(100);

#[derive(Serialize)]
pub struct Watched {
    /// What the switch has done, or `None` if it has failed.
    #[serde(flatten)]
    pub switched: Option<Switched>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Busy,
    AwaitsConfirmation,
}

/// Says how far the watch has got. Returns `None` if there is none, or someone has stopped its unit.
pub fn progress(root: &Root) -> Result<Option<Progress>> {
    if !services::has_systemd(root) {
        return Ok(None);
    }
    let Some(record) = Record::read()? else {
        return Ok(None);
    };
    Ok(match record.phase {
        _ if !Unit::show(record::UNIT)?.is_alive() => None,
        Phase::AwaitingConfirmation => Some(Progress::AwaitsConfirmation),
        _ => Some(Progress::Busy),
    })
}

pub fn await_verdict(root: &Root, id: u64, may_be_unconfirmed: bool) -> Result<Verdict> {
    const ASK_SYSTEMD: Duration = Duration::from_secs(10);
    let mut asked = Instant::now();
    while let Some(record) = Record::read()?.filter(|record| record.id == id) {
        if may_be_unconfirmed && matches!(record.phase, Phase::AwaitingConfirmation) {
            return Ok(Verdict::default());
        }
        if asked.elapsed() >= ASK_SYSTEMD {
            // systemd may be too busy to answer, which says nothing of the watch.
            if let Ok(None) = progress(root) {
                break;
            }
            asked = Instant::now();
        }
        std::thread::sleep(POLL);
    }
    Verdict::read(id)?.with_context(|| {
        let unit = record::UNIT;
        format!("the watch has ended without a verdict: see `journalctl -u {unit}`")
    })
}

/// Refuses while a watch is at work, and clears one that was stopped. The caller must hold the node's lock.
pub fn ensure_no_watch(root: &Root) -> Result<()> {
    ensure!(
        progress(root)?.is_none(),
        "nothing was changed: an earlier `apply --wait` is still watching this node, or taking it back. \
         Wait for that, or end it with `systemctl stop {}`",
        record::UNIT
    );
    if services::has_systemd(root) && Record::read()?.is_some() {
        disarm()?;
    }
    Ok(())
}
