//! `deploy`: looks at the hosts, shows the plan, asks, and rolls it out.

use anyhow::Result;

use super::executor::{Run, Until};
use super::goal::{Aim, Goal, Rollout};
use super::inventory::Inventory;
use super::planner::Fleet;
use super::prediction::predict;
use super::report::{Deployed, Objects};
use super::transport::Transport;
use super::{Operator, RunOptions, ssh};
use crate::compile::Unit;

pub fn deploy(options: &RunOptions, rollout: Rollout, operator: &dyn Operator) -> Result<Deployed> {
    let access = &options.access;
    let goal = options.goal(access.targets()?, Aim::Deploy(rollout));
    ssh::with_hosts(access, operator, |hosts| roll_out(&goal, hosts, operator))
}

/// Plans a rollout, asks the operator, and carries it out. A goal that takes no locks is a dry run.
pub fn roll_out(goal: &Goal, hosts: &mut dyn Transport, operator: &dyn Operator) -> Deployed {
    let is_dry_run = goal.holder.is_none();
    operator.note("Looking at the hosts");
    let mut run = Run::new(goal, Inventory::new(goal), hosts, Some(operator));
    let has_more = run.go(if is_dry_run {
        Until::Looked
    } else {
        Until::Change
    });
    let fleet = Fleet::new(goal, &run.inventory);
    let mut report = Deployed::of(&fleet, is_dry_run);
    let mut failures = Vec::new();
    let is_any_chosen = fleet.machines.iter().any(|machine| machine.host.is_chosen)
        || fleet.leaving().next().is_some();
    if !is_any_chosen && run.inventory.failures.is_empty() {
        failures.push("--only matches no node, and no host that --host names".to_owned());
    } else if has_more && is_dry_run {
        let plan = predict(goal, &run.inventory);
        report.follow(plan.steps);
        let unwell = fleet
            .machines
            .iter()
            .filter(|machine| machine.host.is_unwell());
        let unwell = Vec::from_iter(unwell.map(|machine| machine.name())).join(", ");
        failures = match unwell.is_empty() {
            true => plan.failures,
            false => vec![format!("not well: {unwell}")],
        };
    } else if has_more {
        report.follow(predict(goal, &run.inventory).steps);
        if let Err(error) = operator.confirm(&report.to_string()) {
            report.decline(format!("{error:#}"));
            return report;
        }
        run.progress = operator.progress("Deploying", report.steps.len() as u64, Unit::Steps);
        run.inventory.set.approve();
        while run.go(Until::End) {
            // The cluster could not be asked before, or has changed since.
            report.follow_objects(&Fleet::new(goal, &run.inventory));
            match operator.confirm(&Objects(&report.objects).to_string()) {
                Ok(()) => run.inventory.set.approve(),
                Err(error) => run.inventory.fail(format!("{error:#}")),
            }
        }
        report.record(&Fleet::new(goal, &run.inventory), run.steps, run.refused);
    }
    failures.append(&mut run.inventory.failures);
    report.error = (!failures.is_empty()).then(|| failures.join("\n"));
    report
}
