//! The plan before a run, and each node's state after it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::executor::TakenStep;
pub use super::inventory::State;
use super::inventory::{Host, words_of};
use super::planner::{Action, Fleet, Machine, lacks_archives};
use super::step::StepKind;
use crate::change::Hazard;
use crate::model::Deferred;
use crate::objects;

#[derive(Serialize)]
pub struct Deployed {
    /// Whether any host was changed.
    pub changed: bool,
    /// The nodes, in the order of the rollout.
    pub nodes: Vec<NodeReport>,
    /// The steps that were taken, or in a dry run those that would be.
    pub steps: Vec<TakenStep>,
    /// The plan of the cluster's objects, as it was last made.
    pub objects: Vec<objects::Action>,
    /// Notes on what the plan leaves out, and on faults that the run is not to blame for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub hazards: Vec<Hazard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    DryRun,
    Planned,
    /// The plan has been shown, and there is no more to say.
    Declined,
    Ended,
}

#[derive(Serialize)]
pub struct NodeReport {
    pub name: String,
    action: Action,
    pub state: State,
    generation: Option<u32>,
    /// The version that it ran when this run first looked.
    kubernetes: Option<String>,
    restarts: Vec<String>,
    /// The parts that wait for the rest of the cluster.
    deferred: Vec<Deferred>,
    /// The base that its OS image has yet to bring.
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_for: Option<String>,
    problems: Vec<String>,
    drift: Vec<String>,
    stray: Vec<String>,
}

impl NodeReport {
    fn named(name: &str, action: Action, state: State) -> Self {
        Self {
            name: name.to_owned(),
            action,
            state,
            generation: None,
            kubernetes: None,
            restarts: Vec::new(),
            deferred: Vec::new(),
            waits_for: None,
            problems: Vec::new(),
            drift: Vec::new(),
            stray: Vec::new(),
        }
    }

    fn of(machine: &Machine<'_>) -> Self {
        let host = machine.host;
        // What is deferred now may follow later in the run.
        let action = match machine.action {
            Action::None | Action::Finish if machine.look.is_some() && lacks_archives(host) => {
                Action::Change
            }
            action => action,
        };
        let state = match action {
            _ if machine.is_unreachable() => State::Unreachable,
            _ if machine.look.is_none() => State::Skipped,
            Action::None if machine.waits_for().is_some() => State::Waiting,
            Action::None => State::Current,
            _ => State::Pending,
        };
        let action = if host.is_chosen { action } else { Action::None };
        let mut report = Self::named(machine.name(), action, state);
        report.kubernetes = host.manifest().map(|manifest| manifest.kubernetes.clone());
        report.waits_for = machine.waits_for();
        if action == Action::Change {
            let restarts = machine.change_deferring(BTreeSet::new()).restarts;
            report.restarts = restarts.into_iter().map(|restart| restart.name).collect();
        }
        report.follow(host);
        report
    }

    fn follow(&mut self, host: &Host) {
        self.problems = host.health.seen().map(words_of).unwrap_or_default();
        let staged = host
            .manifest()
            .and_then(|manifest| manifest.staged.as_ref());
        self.deferred = staged
            .iter()
            .flat_map(|staged| staged.deferred.keys().copied())
            .collect();
        if let Some(installed) = host.installed() {
            self.generation = Some(installed.generation);
            self.drift = installed
                .drift
                .iter()
                .map(|path| format!("/{path}"))
                .collect();
            self.stray = installed.stray.clone();
        }
    }
}

impl Deployed {
    pub(super) fn of(fleet: &Fleet<'_>, is_dry_run: bool) -> Self {
        let leaving = fleet
            .leaving()
            .map(|leaver| NodeReport::named(&leaver.name, Action::Remove, State::Pending));
        // A run that could not take the locks has looked at nothing.
        let has_looked = fleet
            .machines
            .iter()
            .all(|machine| !machine.host.is_chosen || machine.host.look.round.is_some());
        let nodes = fleet.machines.iter().map(NodeReport::of).chain(leaving);
        let mut report = Self {
            changed: false,
            objects: Vec::new(),
            notes: Vec::new(),
            nodes: nodes.filter(|_| has_looked).collect(),
            steps: Vec::new(),
            hazards: if has_looked {
                fleet.hazards()
            } else {
                Vec::new()
            },
            error: None,
            stage: if is_dry_run {
                Stage::DryRun
            } else {
                Stage::Planned
            },
        };
        report.follow_objects(fleet);
        report
    }

    pub(super) fn follow_objects(&mut self, fleet: &Fleet<'_>) {
        let inventory = fleet.inventory;
        self.objects = fleet
            .objects_plan()
            .map(|plan| plan.actions.clone())
            .unwrap_or_default();
        let unavailable = inventory
            .workloads
            .seen()
            .into_iter()
            .flat_map(|all| all.unavailable());
        self.notes = unavailable
            .map(|name| format!("{name} is not available"))
            .collect();
        for (name, host) in &inventory.hosts {
            let note = |path| format!("{name} keeps a backup from before the upgrade in {path}");
            self.notes.extend(host.backup.iter().map(note));
        }
        if inventory.failures.is_empty() {
            self.notes.extend(fleet.boot_order());
        }
        match &inventory.set.plan.value {
            Err(why) if inventory.set.plan.round.is_some() => {
                self.notes
                    .push(format!("the objects cannot be planned: {why}"));
            }
            _ if self.stage == Stage::Ended && fleet.set_waits && inventory.set.is_pending() => {
                self.notes.push(
                    "the cluster's objects are updated only once every node is upgraded".into(),
                );
            }
            Ok(plan) if self.stage != Stage::Ended => self.notes.extend(plan.refusals.clone()),
            _ => {}
        }
    }

    /// Stores the steps, and sorts the nodes into their order. A node without steps keeps its place after the node
    /// before it.
    pub(super) fn follow(&mut self, steps: Vec<TakenStep>) {
        let mut first: BTreeMap<&str, u32> = BTreeMap::new();
        for taken in steps.iter().filter(|taken| taken.step.disrupts()) {
            first.entry(&taken.node).or_insert(taken.round);
        }
        let mut round = 0;
        let with_round = self.nodes.drain(..).map(|node| {
            round = first.get(&*node.name).copied().unwrap_or(round);
            (round, node)
        });
        let mut nodes = Vec::from_iter(with_round);
        nodes.sort_by_key(|(round, _)| *round);
        self.nodes = nodes.into_iter().map(|(_, node)| node).collect();
        self.steps = steps;
    }

    pub(super) fn decline(&mut self, why: String) {
        (self.stage, self.error) = (Stage::Declined, Some(why));
    }

    pub(super) fn record(
        &mut self,
        fleet: &Fleet<'_>,
        steps: Vec<TakenStep>,
        refused: Vec<Hazard>,
    ) {
        let inventory = fleet.inventory;
        self.stage = Stage::Ended;
        self.changed = inventory.has_changed;
        self.follow_objects(fleet);
        self.hazards.extend(refused);
        self.hazards.sort();
        self.hazards.dedup();
        // A cluster that was down at the start shows its leavers only later.
        let listed: BTreeSet<String> = self.nodes.iter().map(|node| node.name.clone()).collect();
        let late = inventory
            .hosts
            .keys()
            .filter(|name| !listed.contains(*name));
        (self.nodes)
            .extend(late.map(|name| NodeReport::named(name, Action::Remove, State::Pending)));
        for node in &mut self.nodes {
            let Some(host) = inventory.hosts.get(&node.name) else {
                continue;
            };
            node.follow(host);
            let is_finished = node.action == Action::Finish && inventory.failures.is_empty();
            node.state = match host.state {
                _ if inventory.suspects.contains_key(&node.name) => State::Failed,
                Some(State::Failed)
                    if host.reset_fault.is_some() && inventory.failures.is_empty() =>
                {
                    State::Removed
                }
                Some(State::Changed) if node.waits_for.is_some() => State::Waiting,
                Some(state) => state,
                None if node.action == Action::Hold && !lacks_archives(host) => State::Waiting,
                None if is_finished => State::Changed,
                None => node.state,
            };
        }
        self.follow(steps);
    }
}

impl fmt::Display for NodeReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.state, self.action) {
            (State::Pending, Action::None) => write!(out, "behind, and left out")?,
            (State::Pending, action) => write!(out, "to {action}")?,
            (State::Reverted, _) => write!(out, "went back, and is well")?,
            (State::Skipped, _) => write!(out, "left out")?,
            (state, _) => write!(out, "{state}")?,
        }
        if let Some(generation) = self.generation {
            write!(out, "; on generation {generation}")?;
        }
        if let Some(version) = self
            .kubernetes
            .as_ref()
            .filter(|_| self.state != State::Changed)
        {
            write!(out, " with Kubernetes {version}")?;
        }
        if !self.restarts.is_empty() && self.state == State::Pending {
            write!(out, "; restarts {}", self.restarts.join(", "))?;
        }
        let deferred = Vec::from_iter(self.deferred.iter().map(Deferred::to_string));
        for (label, lines) in [
            ("waits for the other nodes", &deferred),
            (
                "waits for an OS image with",
                &Vec::from_iter(self.waits_for.clone()),
            ),
            ("not well", &self.problems),
            ("drift", &self.drift),
            ("stray", &self.stray),
        ] {
            lines
                .iter()
                .try_for_each(|line| write!(out, "\n    {label}: {line}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Deployed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.stage == Stage::Declined {
            return Ok(());
        }
        let widths = self.nodes.iter().map(|node| node.name.len());
        let width = widths.max().unwrap_or(0).min(60);
        (self.nodes.iter()).try_for_each(|node| writeln!(out, "{:width$}  {node}", node.name))?;
        (self.notes.iter()).try_for_each(|note| writeln!(out, "Note: {note}"))?;
        if self.stage == Stage::Ended {
            return Ok(());
        }
        write!(out, "{}{}", Objects(&self.objects), Steps(&self.steps))?;
        // A refusal names its hazards itself.
        let allowed = self.hazards.iter().filter(|_| self.error.is_none());
        allowed
            .into_iter()
            .try_for_each(|hazard| writeln!(out, "Allowed: {hazard}"))?;
        if self.error.is_none() && self.steps.is_empty() {
            match self.nodes.iter().any(|node| node.waits_for.is_some()) {
                true => writeln!(out, "Nothing to do until the hosts have booted")?,
                false => writeln!(out, "Nothing to do")?,
            }
        } else if self.stage == Stage::DryRun {
            writeln!(out, "A dry run: nothing was changed")?;
        }
        Ok(())
    }
}

pub struct Objects<'a>(pub &'a [objects::Action]);

impl fmt::Display for Objects<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.is_empty() {
            writeln!(out, "Objects:")?;
        }
        self.0.iter().try_for_each(|action| write!(out, "{action}"))
    }
}

/// Shows a numbered line for each round, in which nodes with the same steps stand together.
pub struct Steps<'a>(pub &'a [TakenStep]);

impl fmt::Display for Steps<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMES: usize = 8;
        for round in self.0.chunk_by(|one, other| one.round == other.round) {
            let mut by_node: BTreeMap<&str, Vec<String>> = BTreeMap::new();
            // Every switch is confirmed, so that step is not worth showing.
            for taken in round.iter().filter(|taken| taken.step != StepKind::Confirm) {
                by_node
                    .entry(&taken.node)
                    .or_default()
                    .push(match taken.restarts.join(", ") {
                        restarts if restarts.is_empty() => taken.step.to_string(),
                        restarts => format!("{} (restarts {restarts})", taken.step),
                    });
            }
            let mut by_steps: BTreeMap<String, Vec<&str>> = BTreeMap::new();
            for (node, mut steps) in by_node {
                steps.dedup();
                by_steps.entry(steps.join(", ")).or_default().push(node);
            }
            let mut number = round.first().map(|taken| format!("{}.", taken.round));
            for (steps, nodes) in by_steps {
                let mut names = nodes[..nodes.len().min(MOST_NAMES)].join(", ");
                if nodes.len() > MOST_NAMES {
                    names += &format!(" and {} more", nodes.len() - MOST_NAMES);
                }
                writeln!(
                    out,
                    "{:>4} {names}: {steps}",
                    number.take().unwrap_or_default()
                )?;
            }
        }
        Ok(())
    }
}
