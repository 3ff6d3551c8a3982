//! `reboot` and `defrag`: runs that take the nodes in turn, and leave their files as they are.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::executor::{Run, TakenStep, Until};
use super::goal::{Aim, Goal, Reboot, Target};
use super::inventory::{Inventory, State};
use super::planner::{Fleet, Machine};
use super::prediction::predict;
use super::report::Steps;
use super::transport::Transport;
use super::{Operator, RunOptions, ssh};
use crate::change::Hazard;
use crate::compile::Unit;
use crate::fleet::backup::fit::Reader;
use crate::node::etcd::defrag::Shrinkage;

#[derive(Serialize)]
pub struct Maintained {
    /// The hosts that the run is for.
    pub nodes: Vec<MaintainedNode>,
    /// The steps that were taken, or in a dry run those that would be.
    pub steps: Vec<TakenStep>,
    pub hazards: Vec<Hazard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    is_dry_run: bool,
    /// The word that the report uses for a finished node.
    #[serde(skip)]
    done: &'static str,
}

#[derive(Serialize)]
pub struct MaintainedNode {
    pub name: String,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    database: Option<Shrinkage>,
}

pub fn reboot(
    options: &RunOptions,
    only: Vec<glob::Pattern>,
    command: Option<String>,
    operator: &dyn Operator,
) -> Result<Maintained> {
    let aim = Aim::Reboot(Reboot { only, command });
    reach(options, options.access.targets()?, aim, operator)
}

pub fn defrag(options: &RunOptions, operator: &dyn Operator) -> Result<Maintained> {
    let mut servers = options.access.targets()?;
    servers.retain(Target::is_control_plane);
    for server in &servers {
        Reader::of(&server.node.contract)?;
    }
    reach(options, servers, Aim::Defrag, operator)
}

fn reach(
    options: &RunOptions,
    targets: Vec<Target>,
    aim: Aim,
    operator: &dyn Operator,
) -> Result<Maintained> {
    let goal = options.goal(targets, aim);
    anyhow::ensure!(
        goal.targets.iter().any(|it| goal.chooses_target(it)),
        "--only matches no node, and no host that --host names"
    );
    ssh::with_hosts(&options.access, operator, |hosts| {
        maintain(&goal, hosts, operator)
    })
}

/// Plans a reboot or a defragmentation, asks the operator, and carries it out. A goal that takes no locks is a dry run.
pub fn maintain(goal: &Goal, hosts: &mut dyn Transport, operator: &dyn Operator) -> Maintained {
    operator.note("Looking at the hosts");
    let mut run = Run::new(goal, Inventory::new(goal), hosts, Some(operator));
    let is_dry_run = goal.holder.is_none();
    let pause = if is_dry_run {
        Until::Looked
    } else {
        Until::Change
    };
    if run.go(pause) {
        let plan = predict(goal, &run.inventory);
        if is_dry_run {
            (run.steps, run.inventory.failures) = (plan.steps, plan.failures);
        } else if let Err(error) = operator.confirm(&Steps(&plan.steps).to_string()) {
            run.inventory.fail(format!("{error:#}"));
        } else {
            run.progress = operator.progress("Working", plan.steps.len() as u64, Unit::Steps);
            run.go(Until::End);
        }
    }
    let fleet = Fleet::new(goal, &run.inventory);
    let chosen = fleet.machines.iter().filter(|it| it.host.is_chosen);
    let failures = &run.inventory.failures;
    Maintained {
        nodes: chosen.map(|it| MaintainedNode::of(it, goal)).collect(),
        steps: run.steps,
        hazards: run.refused,
        error: (!failures.is_empty()).then(|| failures.join("\n")),
        is_dry_run,
        done: match goal.aim {
            Aim::Reboot(_) => "rebooted",
            _ => "defragmented",
        },
    }
}

impl MaintainedNode {
    fn of(machine: &Machine<'_>, goal: &Goal) -> Self {
        let is_done = match goal.aim {
            Aim::Reboot(_) => machine.has_rebooted(goal),
            _ => machine.host.database.is_some(),
        };
        let state = match machine.host.state {
            Some(State::Failed) => State::Failed,
            _ if machine.is_unreachable() => State::Unreachable,
            _ if is_done => State::Changed,
            _ => State::Pending,
        };
        Self {
            name: machine.name().to_owned(),
            state,
            database: machine.host.database,
        }
    }
}

impl fmt::Display for Maintained {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.nodes.iter().map(|node| node.name.len());
        let width = widths.max().unwrap_or(0).min(60);
        for node in &self.nodes {
            match node.state {
                State::Changed => write!(out, "{:width$}  {}", node.name, self.done)?,
                State::Pending => write!(out, "{:width$}  not yet {}", node.name, self.done)?,
                state => write!(out, "{:width$}  {state}", node.name)?,
            }
            if let Some(Shrinkage { before, after }) = node.database {
                let [before, after] = [before, after].map(indicatif::HumanBytes);
                write!(out, ", from {before} to {after}")?;
            }
            writeln!(out)?;
        }
        if self.is_dry_run && !self.steps.is_empty() {
            writeln!(out, "{}A dry run: nothing was changed", Steps(&self.steps))?;
        }
        Ok(())
    }
}
