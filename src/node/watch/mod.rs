//! `apply --wait`. The command makes the switch. A unit of systemd's, armed before that, judges the node
//! and takes it back, so that neither a lost connection nor a reboot can leave a bad generation in place.

mod health_wait;
mod pod_replacer;
mod record;
mod watcher;
mod way_back;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::apply::{self, ApplyOptions, Turn};
use super::health::{Observer, Part};
use super::root::Root;
use super::services::{self, Restarts};
use super::switch::Switched;
use super::unit::{self, Unit};
use super::{held, state};
use crate::change::Waiver;
use crate::model::Stage;
use health_wait::HealthWait;
use record::{Phase, Record};
pub use record::{Verdict, disarm};
pub use watcher::{WATCH_COMMAND, watch};
use way_back::WayBack;

const POLL: Duration = Duration::from_millis(100);

pub struct WaitOptions {
    pub timeout: Duration,
    pub may_revert: bool,
    /// Once well, the node goes back all the same unless [`confirm`] is called within this time.
    pub confirm_within: Option<Duration>,
}

#[derive(Serialize)]
pub struct Watched {
    /// `None` if the switch itself failed.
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

/// `None` if there is no watch, or someone has stopped its unit.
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

/// For a command that has its turn, and is about to switch.
pub fn make_way(root: &Root) -> Result<()> {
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

pub fn apply_and_wait(options: &ApplyOptions, wait: &WaitOptions) -> Result<Watched> {
    let root = Root::at(&options.root)?;
    ensure!(
        services::has_systemd(&root),
        "nothing was changed: --wait needs a running node, and nothing runs under --root or without systemd"
    );
    let mut observer = Observer::new()?;
    let before = observer.look();
    let id = getrandom::u64()?;

    let switched = apply::with_switch(&root, options, |turn, mut switch| {
        if switch.target.base.is_none() || switch.target.node.is_none() {
            turn.unmark()?;
            bail!("nothing was changed: --wait needs a base archive and a node or pool archive");
        }
        let mut record = Record {
            id,
            timeout: wait.timeout,
            confirm_within: wait.confirm_within,
            way_back: WayBack::of(&root, &switch, wait.may_revert),
            is_first: before.units.is_empty(),
            needs_network: !before.units.is_empty()
                && !before.has(Part::Node)
                && !before.has(Part::Network),
            was_down: before.has(Part::ApiServer),
            held_before: held::list(&root),
            restarted: BTreeSet::new(),
            has_served: false,
            starts: 0,
            phase: Phase::Switching,
        };
        record.arm()?;
        switch.keeps_previous = true;
        switch.restarts.limit = Some(wait.timeout.max(crate::sys::process::SLOW));
        let switched = turn.carry_out_bare(switch);
        record.phase = match &switched {
            Ok(_) => Phase::Watching,
            Err(error) => Phase::Failed(format!("{error:#}")),
        };
        let restarts = switched.iter().flat_map(|done| &done.restarts);
        record.restarted = restarts.cloned().collect();
        // Without this the watcher takes the switch for interrupted, and its verdict says so.
        drop(record.save());
        Ok(switched.ok())
    })?;
    Ok(Watched {
        switched,
        verdict: await_verdict(&root, id, true)?,
    })
}

fn await_verdict(root: &Root, id: u64, may_be_unconfirmed: bool) -> Result<Verdict> {
    const ASK_SYSTEMD: Duration = Duration::from_secs(10);
    let mut asked = Instant::now();
    while let Some(record) = Record::read()?.filter(|record| record.id == id) {
        if may_be_unconfirmed && matches!(record.phase, Phase::AwaitingConfirmation) {
            return Ok(Verdict::default());
        }
        if asked.elapsed() >= ASK_SYSTEMD {
            // It may be too busy to answer, which says nothing of the watch.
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

/// Keeps the generation that awaits confirmation, if one does. Fails unless the node is then on `expected`:
/// its watch may have given up and ended.
pub fn confirm(expected: Option<u32>) -> Result<()> {
    let root = Root::at(Path::new("/"))?;
    confirm_watch(&root)?;
    let current = state::State::read(&root, &Waiver::default())?
        .current()
        .number;
    ensure!(
        expected.is_none_or(|expected| expected == current),
        "it is too late to confirm: the node has gone back to generation {current}"
    );
    Ok(())
}

fn confirm_watch(root: &Root) -> Result<()> {
    if !state::folder(root)?.exists() || progress(root)?.is_none() {
        return Ok(());
    }
    let turn = Turn::wait_for(root)?;
    let Some(mut record) = Record::read()? else {
        return Ok(());
    };
    match &record.phase {
        Phase::AwaitingConfirmation | Phase::Confirmed => record.phase = Phase::Confirmed,
        Phase::Failed(reason) | Phase::WentBack(reason) => {
            bail!("it is too late to confirm: {reason}")
        }
        Phase::Switching | Phase::Watching => return Ok(()),
    }
    record.save()?;
    drop(turn);
    match await_verdict(root, record.id, false)?.error {
        Some(error) => bail!(error),
        None => Ok(()),
    }
}

/// Makes up for a restart that `apply --hold` put off, and waits until the node is well.
pub fn release_held(name: &str, timeout: Duration) -> Result<()> {
    let restart = held::restart_of(name).with_context(|| format!("{name} cannot be held"))?;
    let mut observer = Observer::new()?;
    let before = observer.look();
    let is_held = held::list(&observer.root).contains(name);
    if is_held {
        let restarts = Restarts {
            limit: Some(crate::sys::process::SLOW),
            ..Restarts::default()
        };
        restarts.make(&observer.root, [&restart].into_iter())?;
    }
    let is_kubelet = restart.stage == Stage::Kubelet;
    let health_wait = HealthWait {
        needs_network: !before.has(Part::Node) && !before.has(Part::Network),
        steady: if is_held && is_kubelet {
            health_wait::STEADY
        } else {
            Duration::ZERO
        },
        ..HealthWait::new(timeout)
    };
    health_wait.run(&mut observer, &mut |_| {})
}

/// That ends its back-off. And a kubelet that has not reached an API server since it started replaces no
/// static pod, but a new one starts the pods that it finds.
fn restart_kubelet(root: &Root) -> Result<()> {
    if held::list(root).contains(unit::KUBELET) {
        return Ok(());
    }
    let arguments = ["restart", "--no-block", "kubelet.service"];
    crate::sys::process::run(crate::sys::process::SLOW, "systemctl", &arguments).map(drop)
}
