//! Writes a set, and waits until the cluster is well with it. The watch does this, and all that it needs is on
//! disk, so that neither a lost connection nor a reboot leaves a set half written.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::with_cluster;
use crate::api::Client;
use crate::api::workloads::Workloads;
use crate::node::excuses::Excuses;
use crate::node::health::{Observer, Part};
use crate::node::place;
use crate::node::steady::{Observation, PAUSE, await_steady, node_faults};
use crate::node::watch_files::{path, read, save};
use crate::objects::{Approval, Attempt, Journal, Set, Writer, due_for_deletion, settle};
use crate::sys::poll;

/// A pod that has no readiness probe looks available until it first exits.
const STEADY: Duration = Duration::from_secs(8);
const APPROVED: &str = "set.json";
const JOURNAL: &str = "set-journal.json";
const BASELINE: &str = "set-baseline.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Write,
    Delete,
    Undo,
}

#[derive(Serialize, Deserialize)]
pub struct ApprovedSet {
    pub set: Set,
    pub approval: Approval,
}

/// How the cluster was before the set.
#[derive(Serialize, Deserialize)]
struct Baseline {
    workloads: Workloads,
    excuses: Excuses,
}

/// Removes the files of the last set, which hold Secrets. It can then no longer be undone.
pub fn forget() -> Result<()> {
    let present = [APPROVED, JOURNAL, BASELINE]
        .map(path)
        .into_iter()
        .filter(|path| path.exists());
    present
        .into_iter()
        .try_for_each(|path| place::remove(&path))
}

/// The error of an [`undo`] that has left some object as the set made it.
#[derive(Debug)]
pub struct NotUndone;

impl std::fmt::Display for NotUndone {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("the objects could not be put back")
    }
}

impl ApprovedSet {
    /// Records this set for the watch, in place of any earlier one.
    pub fn begin(&self) -> Result<()> {
        forget()?;
        save(APPROVED, self)
    }
}

pub fn run(stage: Stage, observer: &mut Observer, timeout: Duration) -> Result<()> {
    let approved: ApprovedSet = read(APPROVED)?.context("no set has been begun on this host")?;
    let (set, approval) = (&approved.set, &approved.approval);
    let baseline = baseline(observer, timeout)?;
    let journal = match stage {
        Stage::Write => attempt(timeout, |writer| writer.write(set, approval))?,
        Stage::Delete => {
            await_successors(set, &baseline, timeout)?;
            attempt(timeout, |writer| writer.delete(set, approval))?
        }
        Stage::Undo => return undo(observer, timeout).map(drop),
    };
    if journal.has_changed_objects() {
        await_well(observer, &baseline, &journal, timeout)?;
    }
    // A set that has mended the cluster stays, whatever fails later.
    if journal.has_lifted() {
        save(JOURNAL, &Journal::default())?;
    }
    Ok(())
}

/// Undoes the recorded set, and returns whether there was anything to undo.
pub fn undo(observer: &mut Observer, timeout: Duration) -> Result<bool> {
    let written: Journal = read(JOURNAL)?.unwrap_or_default();
    let baseline = read(BASELINE)?.filter(|_| written.has_changed_objects());
    let undone = attempt(timeout, |writer| writer.undo()).context(NotUndone)?;
    forget()?;
    let stuck = Vec::from_iter(undone.stuck.iter().map(ToString::to_string)).join(", ");
    if !stuck.is_empty() {
        let why = anyhow!("all is back but {stuck}, which the API server does not let go back");
        return Err(why.context(NotUndone));
    }
    if let Some(baseline) = baseline {
        await_well(observer, &baseline, &written, timeout)
            .context("the objects are back as they were")?;
    }
    Ok(written.has_changed_objects())
}

fn baseline(observer: &mut Observer, timeout: Duration) -> Result<Baseline> {
    if let Some(saved) = read(BASELINE)? {
        return Ok(saved);
    }
    let client = Client::of_this_node()?;
    let baseline = Baseline {
        workloads: poll::until(Instant::now() + timeout, PAUSE, || client.workloads())?,
        excuses: Excuses::before_set(&observer.look().problems),
    };
    save(BASELINE, &baseline).map(|()| baseline)
}

fn attempt(
    timeout: Duration,
    once: impl Fn(&mut Writer<'_, '_>) -> Result<Attempt>,
) -> Result<Journal> {
    let mut journal = read(JOURNAL)?.unwrap_or_default();
    with_cluster(|cluster| {
        let mut writer = Writer {
            cluster,
            journal: &mut journal,
            save: &|journal| save(JOURNAL, journal),
        };
        settle(timeout, || once(&mut writer)).map_err(|refusals| {
            let words = Vec::from_iter(refusals.into_iter().take(10).map(|refusal| refusal.words));
            anyhow!("the set cannot be applied:\n  {}", words.join("\n  "))
        })
    })?;
    Ok(journal)
}

/// A workload that serves is not deleted while one that the set has added is not available, since that may be the
/// same one under a new name.
fn await_successors(set: &Set, baseline: &Baseline, timeout: Duration) -> Result<()> {
    let due = with_cluster(|mut cluster| due_for_deletion(&mut cluster, set))?;
    let serves = |name: &String| {
        baseline
            .workloads
            .0
            .get(name)
            .is_some_and(|old| old.available > 0)
    };
    let Some(leaving) = due.iter().find(|name| serves(name)) else {
        return Ok(());
    };
    let created = Vec::from_iter(read::<Journal>(JOURNAL)?.unwrap_or_default().created());
    let client = Client::of_this_node()?;
    poll::until(Instant::now() + timeout, PAUSE, || {
        let workloads = client.workloads()?;
        let is_down = |name: &&String| {
            workloads
                .0
                .get(*name)
                .is_some_and(|new| !new.is_available())
        };
        match created.iter().find(is_down) {
            Some(name) => bail!("the new {name} is not available, so {leaving} is not deleted"),
            None => Ok(()),
        }
    })
}

/// Waits until the cluster is no worse than its baseline. A rolling update that makes progress starts the timeout anew,
/// since a large one takes longer than any timeout.
fn await_well(
    observer: &mut Observer,
    baseline: &Baseline,
    journal: &Journal,
    timeout: Duration,
) -> Result<()> {
    let client = Client::of_this_node()?;
    let (mut most_outdated, mut least_outdated) = (0, u64::MAX);
    await_steady("the cluster", STEADY, timeout, || {
        for name in journal
            .changed()
            .filter(|name| name.is("apps", "StatefulSet"))
        {
            drop(client.delete_stuck_pods(name));
        }
        let mut faults = node_faults(observer, &baseline.excuses, Part::Bootstrap);
        let mut has_progressed = false;
        match client.workloads() {
            Ok(now) => {
                let worse = now.worse_than(&baseline.workloads).into_iter();
                faults.extend(worse.map(|(name, words)| format!("{name} {words}")));
                faults.extend(now.unfinished_since(&baseline.workloads));
                faults.extend(now.emptied_since(&baseline.workloads));
                let outdated = now.outdated_pods();
                if outdated > most_outdated {
                    (most_outdated, least_outdated) = (outdated, outdated);
                } else if outdated < least_outdated {
                    (least_outdated, has_progressed) = (outdated, true);
                }
            }
            Err(error) => faults.push(format!("the workloads cannot be listed: {error:#}")),
        }
        Ok(Observation {
            faults,
            has_progressed,
        })
    })
}
