//! `restore`: checks a backup against the result, shows the plan, asks, and replaces the cluster's data.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::executor::{Run, TakenStep, Until};
use super::goal::{Aim, Goal, Restoration, Target};
use super::inventory::Inventory;
use super::planner::Fleet;
use super::prediction::predict;
use super::report::Steps;
use super::step::StepKind;
use super::transport::Transport;
use super::{Access, Operator, ssh};
use crate::change::Waiver;
use crate::fleet::backup::Snapshot;
use crate::fleet::backup::file::Backup;
use crate::fleet::backup::fit::Reader;
use crate::node::etcd::restore::Founding;
use crate::sys::environment;

pub struct RestoreOptions {
    pub access: Access,
    pub from: PathBuf,
    pub waiver: Waiver,
    pub is_dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Restored {
    pub file: PathBuf,
    /// A plain snapshot does not say when it was taken.
    pub created: Option<Timestamp>,
    #[serde(flatten)]
    pub outcome: Replaced,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Replaced {
    /// Where each member's old data is, if it had any. A dry run lists no member.
    pub old_data: BTreeMap<String, Option<String>>,
    /// The steps that were taken, or in a dry run those that would be.
    pub steps: Vec<TakenStep>,
    /// What a dry run shows.
    #[serde(skip)]
    pub plan: Option<String>,
}

pub fn restore(options: &RestoreOptions, operator: &dyn Operator) -> Result<Restored> {
    let RestoreOptions { access, from, .. } = options;
    let cannot_restore = || format!("cannot restore {}", from.display());
    let backup = Backup::open(from, &access.identities).with_context(cannot_restore)?;
    let targets = access.targets()?;
    for target in targets.iter().filter(|target| target.is_control_plane()) {
        let fits = Reader::of(&target.node.contract)?.check(&backup);
        fits.with_context(cannot_restore)?;
    }
    let origin = origin(from, &backup);
    let aim = Aim::Restore(restoration(&targets, backup.snapshot)?);
    let mut goal = access.goal(targets, aim, &options.waiver);
    goal.holder = goal.holder.filter(|_| !options.is_dry_run);
    let replace = |hosts: &mut dyn Transport| replace_data(&goal, &origin, hosts, operator);
    Ok(Restored {
        file: from.clone(),
        created: backup.record.map(|record| record.created),
        outcome: ssh::with_hosts(access, operator, replace)??,
    })
}

fn origin(from: &Path, backup: &Backup) -> String {
    let from = from.display();
    match &backup.record {
        Some(record) => format!("{from} was taken on {} at {}.", record.node, record.created),
        None => format!("{from} is a plain snapshot."),
    }
}

fn restoration(targets: &[Target], snapshot: Snapshot) -> Result<Restoration> {
    let now = environment::now();
    let label = now.to_string().replace([':', '-'], "");
    let mut members = BTreeMap::new();
    for server in targets.iter().filter(|target| target.is_control_plane()) {
        let url = server.peer_url();
        let url = url.with_context(|| format!("{} has no peer URL", server.name))?;
        members.insert(server.name.clone(), url.clone());
    }
    Ok(Restoration {
        sha256: snapshot.bytes.sha256()?,
        founding: Founding {
            members,
            token: format!("restored-{label}"),
            revision_bump: revision_bump(snapshot.revision, now),
        },
        snapshot: snapshot.bytes.into(),
        label,
    })
}

/// A goal that takes no locks is a dry run. `origin` is the plan's first line.
pub fn replace_data(
    goal: &Goal,
    origin: &str,
    hosts: &mut dyn Transport,
    operator: &dyn Operator,
) -> Result<Replaced> {
    let mut run = Run::new(goal, Inventory::new(goal), hosts, Some(operator));
    let has_more = run.go(Until::Change);
    let failures = run.inventory.failures.join("\n");
    ensure!(
        has_more || !run.refused.is_empty(),
        "nothing was changed: {failures}"
    );
    ensure!(has_more, failures);
    let steps = predict(goal, &run.inventory).steps;
    let plan = format!(
        "{origin}\n{}The control plane stops, and the cluster loses all that was written since. \
         Each member keeps its old data aside.",
        Steps(&steps)
    );
    if goal.holder.is_none() {
        let (old_data, plan) = (BTreeMap::new(), Some(plan));
        return Ok(Replaced {
            old_data,
            steps,
            plan,
        });
    }
    operator.confirm(&plan)?;
    run.go(Until::End);

    let fleet = Fleet::new(goal, &run.inventory);
    let failures = run.inventory.failures.join("\n");
    if !failures.is_empty() {
        let how_far = if !fleet.has_stopped() {
            "no member was stopped"
        } else if fleet
            .servers()
            .all(|server| server.has_tried(StepKind::AwaitWell))
        {
            "the data is restored, but not all is well"
        } else {
            "the control plane may be stopped: mend this, and run restore again"
        };
        bail!("{how_far}: {failures}");
    }
    for worker in fleet
        .workers()
        .filter(|worker| !worker.is_of_this_cluster())
    {
        let name = worker.name();
        operator.warning(&match &worker.host.look.value {
            Err(why) => format!("{name} does not answer, so restart its kubelet: {why}"),
            Ok(_) => format!("{name} is not a node of this cluster: run deploy"),
        });
    }
    let old_data = fleet
        .servers()
        .map(|server| (server.name().to_owned(), server.host.old_data.clone()));
    Ok(Replaced {
        old_data: old_data.collect(),
        steps: run.steps,
        plan: None,
    })
}

/// The new revision follows the clock, so that it is above every earlier one even if the same file was
/// restored before. No cluster writes as fast as it rises.
fn revision_bump(revision: u64, now: Timestamp) -> u64 {
    const PER_SECOND: u64 = 100_000;
    const IF_THE_CLOCK_IS_BEHIND: u64 = 1_000_000_000;
    let wanted = now.as_second().unsigned_abs() * PER_SECOND;
    if wanted > revision {
        wanted - revision
    } else {
        IF_THE_CLOCK_IS_BEHIND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_restore_ends_above_the_one_before_whichever_file_it_takes() {
        let at = |second: i64| Timestamp::from_second(1_800_000_000 + second).unwrap();
        let restored = |revision: u64, second: i64| revision + revision_bump(revision, at(second));
        let first = restored(500, 0);
        let of_a_later_backup = restored(first + 40, 60);
        let of_that_again = restored(first + 40, 120);
        let of_the_oldest = restored(500, 180);
        let writes = 1_000_000;
        assert!(first + writes < of_a_later_backup);
        assert!(of_a_later_backup + writes < of_that_again);
        assert!(of_that_again + writes < of_the_oldest);
        assert!(restored(first, -60) > first + writes);
    }
}
