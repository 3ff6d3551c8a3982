//! `restore`: shows the plan, asks, and replaces the cluster's data with a backup's or with one member's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::executor::{Run, TakenStep, Until};
use super::goal::{Aim, Goal, Restoration, Salvage, Target};
use super::inventory::Inventory;
use super::planner::Fleet;
use super::prediction::predict;
use super::report::Steps;
use super::step::StepKind;
use super::transport::Transport;
use super::{Operator, RunOptions, ssh};
use crate::fleet::backup::file::Backup;
use crate::fleet::backup::fit::Reader;
use crate::fleet::backup::{Section, Snapshot};
use crate::node::etcd::restore::Founding;
use crate::sys::environment;

const KEEPS_DATA: &str = "Each member keeps its old data aside.";

pub enum Source {
    File(PathBuf),
    /// A member's own data. Without a name, it is the member that has the most.
    Node(Option<String>),
}

#[derive(Serialize)]
pub struct Restored {
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(flatten)]
    pub outcome: Replaced,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Origin {
    File {
        file: PathBuf,
        /// A plain snapshot does not say when it was taken.
        created: Option<Timestamp>,
    },
    Node {
        node: String,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Replaced {
    /// Where each member's old data is, if it had any. A dry run lists no member.
    pub old_data: BTreeMap<String, Option<String>>,
    /// The steps that were taken, or in a dry run those that would be.
    pub steps: Vec<TakenStep>,
    /// The text that a dry run shows.
    #[serde(skip)]
    pub plan: Option<String>,
}

pub fn restore(options: &RunOptions, from: &Source, operator: &dyn Operator) -> Result<Restored> {
    match from {
        Source::File(path) => restore_file(options, path, operator),
        Source::Node(name) => restore_node(options, name.as_ref(), operator),
    }
}

fn restore_file(options: &RunOptions, from: &Path, operator: &dyn Operator) -> Result<Restored> {
    let access = &options.access;
    let cannot_restore = || format!("cannot restore {}", from.display());
    let backup = Backup::open(from, &access.identities).with_context(cannot_restore)?;
    let targets = access.targets()?;
    check_fit(&targets, &backup).with_context(cannot_restore)?;
    let origin = origin(from, &backup);
    let Snapshot {
        bytes, revision, ..
    } = backup.snapshot;
    let aim = Aim::Restore(restoration(&targets, bytes, revision)?);
    let goal = options.goal(targets, aim);
    let replace = |hosts: &mut dyn Transport| replace_data(&goal, &origin, hosts, operator);
    Ok(Restored {
        origin: Origin::File {
            file: from.to_owned(),
            created: backup.record.map(|record| record.created),
        },
        outcome: ssh::with_hosts(access, operator, replace)??,
    })
}

fn restore_node(
    options: &RunOptions,
    name: Option<&String>,
    operator: &dyn Operator,
) -> Result<Restored> {
    let targets = options.access.targets()?;
    let mut names = Vec::new();
    for server in targets.iter().filter(|target| target.is_control_plane()) {
        Reader::of(&server.node.contract)?;
        names.push(server.name.as_str());
    }
    if let Some(name) = name.filter(|name| !names.contains(&name.as_str())) {
        let names = names.join(", ");
        bail!("the result has no control-plane node {name:?}: name one of {names}");
    }
    let file = tempfile::tempfile()?;
    let salvage = Salvage {
        node: name.cloned(),
        file: file.try_clone()?,
    };
    let goal = options.goal(targets, Aim::Salvage(salvage));
    let read = || {
        let snapshot = Snapshot::read(Section::whole(file.try_clone()?)?)?;
        let record = None;
        let backup = Backup { record, snapshot };
        check_fit(&goal.targets, &backup)?;
        restoration(
            &goal.targets,
            backup.snapshot.bytes,
            backup.snapshot.revision,
        )
    };
    ssh::with_hosts(&options.access, operator, |hosts| {
        rebuild(&goal, &read, hosts, operator)
    })?
}

fn check_fit(targets: &[Target], backup: &Backup) -> Result<()> {
    let mut servers = targets.iter().filter(|target| target.is_control_plane());
    servers.try_for_each(|server| Reader::of(&server.node.contract)?.check(backup))
}

fn origin(from: &Path, backup: &Backup) -> String {
    let from = from.display();
    match &backup.record {
        Some(record) => format!("{from} was taken on {} at {}.", record.node, record.created),
        None => format!(
            "{from} does not say when it was taken. If it is a member's `db`, `--from-node` also has the last writes of its log."
        ),
    }
}

fn restoration(targets: &[Target], snapshot: Section, revision: u64) -> Result<Restoration> {
    let now = environment::now();
    let label = now.to_string().replace([':', '-'], "");
    let mut members = BTreeMap::new();
    for server in targets.iter().filter(|target| target.is_control_plane()) {
        let url = server.peer_url();
        let url = url.with_context(|| format!("{} has no peer URL", server.name))?;
        members.insert(server.name.clone(), url.clone());
    }
    Ok(Restoration {
        sha256: snapshot.sha256()?,
        founding: Founding {
            members,
            token: format!("restored-{label}"),
            revision_bump: revision_bump(revision, now),
        },
        snapshot: snapshot.into(),
        label,
        has_moved: false,
    })
}

/// Plans a restore from a backup, asks the operator, and carries it out. A goal that takes no locks is a dry run.
/// `origin` is the plan's first line.
pub fn replace_data(
    goal: &Goal,
    origin: &str,
    hosts: &mut dyn Transport,
    operator: &dyn Operator,
) -> Result<Replaced> {
    let mut run = Run::new(goal, Inventory::new(goal), hosts, Some(operator));
    look(&mut run)?;
    let steps = predict(goal, &run.inventory).steps;
    let plan = format!(
        "{origin}\n{}The control plane stops, and the cluster loses all that was written since. {KEEPS_DATA}",
        Steps(&steps)
    );
    if goal.holder.is_none() {
        return Ok(Replaced::planned(steps, plan));
    }
    operator.confirm(&plan)?;
    finish(run, operator)
}

/// Brings about a goal of [`Aim::Salvage`], and then restores what `read` makes of the snapshot. Both parts hold the
/// same locks.
pub fn rebuild(
    goal: &Goal,
    read: &dyn Fn() -> Result<Restoration>,
    hosts: &mut dyn Transport,
    operator: &dyn Operator,
) -> Result<Restored> {
    let restoring = |fleet: &Fleet<'_>, restoration: Restoration| Goal {
        aim: Aim::Restore(Restoration {
            has_moved: fleet.has_moved(),
            ..restoration
        }),
        targets: goal.targets.clone(),
        waiver: goal.waiver.clone(),
        holder: goal.holder.clone(),
        ..*goal
    };
    let origin = |fleet: &Fleet<'_>| {
        let salvaged = fleet.servers().find(|it| it.has_tried(StepKind::Salvage));
        salvaged.map_or(String::new(), |server| server.name().to_owned())
    };
    let mut run = Run::new(goal, Inventory::new(goal), hosts, Some(operator));
    look(&mut run)?;

    let first = predict(goal, &run.inventory);
    let salvaged = Fleet::new(goal, &first.inventory);
    let no_snapshot = restoration(&goal.targets, Section::whole(tempfile::tempfile()?)?, 0)?;
    let second = predict(&restoring(&salvaged, no_snapshot), &first.inventory);
    let (node, steps) = (origin(&salvaged), joined(first.steps.clone(), second.steps));
    let plan = format!(
        "{}\n{}The control plane stops, and starts again on the data of {node}. {KEEPS_DATA}",
        Fleet::new(goal, &run.inventory).describe_data().join("\n"),
        Steps(&steps)
    );
    if goal.holder.is_none() {
        let (origin, outcome) = (Origin::Node { node }, Replaced::planned(steps, plan));
        return Ok(Restored { origin, outcome });
    }
    operator.confirm(&plan)?;

    run.go(Until::End);
    let has_failed = !run.inventory.failures.is_empty();
    let restoration = match (!has_failed).then(read) {
        Some(Ok(restoration)) => restoration,
        Some(Err(error)) => {
            (run.inventory).fail(format!("the data cannot be restored: {error:#}"));
            run.go(Until::End);
            return Err(failure(&run));
        }
        None => return Err(failure(&run)),
    };
    let salvaged = Fleet::new(goal, &run.inventory);
    let (node, goal) = (origin(&salvaged), restoring(&salvaged, restoration));
    let Run {
        inventory, steps, ..
    } = run;
    let mut outcome = finish(Run::new(&goal, inventory, hosts, Some(operator)), operator)?;
    outcome.steps = joined(steps, outcome.steps);
    let origin = Origin::Node { node };
    Ok(Restored { origin, outcome })
}

/// Appends the steps of a second run, whose rounds are numbered on from those of the first.
fn joined(mut steps: Vec<TakenStep>, later: Vec<TakenStep>) -> Vec<TakenStep> {
    let rounds = steps.last().map_or(0, |last| last.round);
    steps.extend(later.into_iter().map(|step| TakenStep {
        round: step.round + rounds,
        ..step
    }));
    steps
}

impl Replaced {
    fn planned(steps: Vec<TakenStep>, plan: String) -> Self {
        Self {
            old_data: BTreeMap::new(),
            steps,
            plan: Some(plan),
        }
    }
}

/// Takes the run as far as its first change.
fn look(run: &mut Run<'_>) -> Result<()> {
    let has_more = run.go(Until::Change);
    let failures = run.inventory.failures.join("\n");
    ensure!(
        has_more || !run.refused.is_empty(),
        "nothing was changed: {failures}"
    );
    ensure!(has_more, failures);
    Ok(())
}

fn failure(run: &Run<'_>) -> anyhow::Error {
    let fleet = Fleet::new(run.goal, &run.inventory);
    let any = |kind| fleet.servers().any(|server| server.has_tried(kind));
    let how_far = if any(StepKind::AwaitWell) {
        "the data is restored, but not all is well"
    } else if fleet.has_stopped() || (any(StepKind::Halt) && !any(StepKind::RestartKubelet)) {
        "the control plane may be stopped: fix this, and run restore again"
    } else if any(StepKind::Halt) {
        "no data was replaced, and the members start again"
    } else {
        "no member was stopped"
    };
    anyhow!("{how_far}: {}", run.inventory.failures.join("\n"))
}

fn finish(mut run: Run<'_>, operator: &dyn Operator) -> Result<Replaced> {
    run.go(Until::End);
    if !run.inventory.failures.is_empty() {
        return Err(failure(&run));
    }
    let fleet = Fleet::new(run.goal, &run.inventory);
    for worker in fleet.workers() {
        let name = worker.name();
        operator.warning(&match &worker.host.look.value {
            Err(why) => format!(
                "{name} does not answer, so restart its kubelet, and run deploy, once it is back: {why}"
            ),
            Ok(_) if !worker.is_of_this_cluster() => {
                format!("{name} is not a node of this cluster: run deploy")
            }
            Ok(_) if worker.has_change() => format!("{name} lacks the result: run deploy"),
            Ok(_) => continue,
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
