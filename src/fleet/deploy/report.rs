//! The plan before a run, and each node's state after it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::DeployOptions;
use super::plan::{Action, Entry, Plan};
use crate::change::{Hazard, Waiver};
use crate::fleet::host::words_of;

#[derive(Serialize)]
pub struct Deployed {
    /// Whether any host was touched.
    pub changed: bool,
    /// In the order of the rollout.
    pub nodes: Vec<NodeReport>,
    pub hazards: Vec<Hazard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    is_dry_run: bool,
    /// The plan has been shown, and there is no more to say.
    #[serde(skip)]
    pub(super) is_declined: bool,
}

#[derive(Serialize)]
pub struct NodeReport {
    name: String,
    action: Action,
    state: State,
    generation: Option<u32>,
    /// The version that it ran when this run looked.
    kubernetes: Option<String>,
    restarts: Vec<String>,
    problems: Vec<String>,
    drift: Vec<String>,
    stray: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Current,
    Pending,
    Changed,
    /// It is back on its earlier generation, and well.
    Reverted,
    Failed,
    Removed,
    Unreachable,
}

/// What became of each host that was touched, by name, and its generation if that is known.
pub type Outcomes = BTreeMap<String, (State, Option<u32>)>;

impl NodeReport {
    fn of(entry: &Entry<'_>) -> Self {
        let holding = entry.host.holding();
        let is_change = entry.action == Action::Change;
        Self {
            name: entry.name().to_owned(),
            action: if entry.is_chosen {
                entry.action
            } else {
                Action::None
            },
            state: match entry.action {
                _ if entry.host.look().is_err() => State::Unreachable,
                Action::None => State::Current,
                _ => State::Pending,
            },
            generation: holding.map(|own| own.generation),
            kubernetes: entry.host.contract().map(|held| held.kubernetes.clone()),
            restarts: entry
                .restarts
                .iter()
                .filter(|_| is_change)
                .map(|restart| restart.name.clone())
                .collect(),
            problems: entry.health().into_iter().flat_map(words_of).collect(),
            drift: holding
                .into_iter()
                .flat_map(|own| &own.drift)
                .map(|path| format!("/{path}"))
                .collect(),
            stray: holding
                .into_iter()
                .flat_map(|own| own.stray.clone())
                .collect(),
        }
    }

    fn leaving(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            action: Action::Remove,
            state: State::Pending,
            generation: None,
            kubernetes: None,
            restarts: Vec::new(),
            problems: Vec::new(),
            drift: Vec::new(),
            stray: Vec::new(),
        }
    }
}

impl Deployed {
    pub(super) fn planned(plan: &Plan<'_>, hazards: Vec<Hazard>, options: &DeployOptions) -> Self {
        let leaving = plan
            .leavers
            .iter()
            .map(|leaver| NodeReport::leaving(&leaver.name));
        let nodes = plan
            .entries
            .iter()
            .map(NodeReport::of)
            .chain(leaving)
            .collect();
        Self {
            changed: false,
            nodes,
            hazards,
            error: None,
            is_dry_run: options.is_dry_run,
            is_declined: false,
        }
    }

    pub(super) fn refuse_hazards(&self, waiver: &Waiver) -> Result<()> {
        let standing: Vec<&Hazard> = self
            .hazards
            .iter()
            .filter(|hazard| !waiver.covers(hazard.name))
            .collect();
        let reasons: Vec<String> = standing.iter().map(ToString::to_string).collect();
        let flags: BTreeSet<String> = standing
            .iter()
            .map(|hazard| format!("--allow {}", hazard.name))
            .collect();
        ensure!(
            standing.is_empty(),
            "nothing was changed, because of:\n  {}\nIf this is meant, add {}",
            reasons.join("\n  "),
            Vec::from_iter(flags).join(" ")
        );
        Ok(())
    }

    pub(super) fn record(&mut self, outcomes: Outcomes) {
        self.changed = !outcomes.is_empty();
        for node in &mut self.nodes {
            let Some((state, generation)) = outcomes.get(&node.name) else {
                continue;
            };
            node.state = *state;
            node.generation = generation.or(node.generation);
            if *state == State::Changed {
                node.problems.clear();
                node.drift.clear();
            }
        }
    }

    pub(super) fn forget_problems<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        let names: BTreeSet<&str> = names.collect();
        self.nodes
            .iter_mut()
            .filter(|node| names.contains(&*node.name))
            .for_each(|node| node.problems.clear());
    }
}

impl fmt::Display for NodeReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.state, self.action) {
            (State::Pending, Action::None) => write!(out, "behind, and left out")?,
            (State::Pending, action) => write!(out, "to {action}")?,
            (State::Reverted, _) => write!(out, "went back, and is well")?,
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
        for (label, lines) in [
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
        if self.is_declined {
            return Ok(());
        }
        let width = self
            .nodes
            .iter()
            .map(|node| node.name.len())
            .max()
            .unwrap_or(0)
            .min(60);
        self.nodes
            .iter()
            .try_for_each(|node| writeln!(out, "{:width$}  {node}", node.name))?;
        // A refusal names them itself.
        let shows_hazards = self.error.is_none() && !self.changed;
        self.hazards
            .iter()
            .filter(|_| shows_hazards)
            .try_for_each(|hazard| writeln!(out, "Allowed: {hazard}"))?;
        if self.error.is_none() && self.nodes.iter().all(|node| node.action == Action::None) {
            writeln!(out, "Nothing to do")?;
        } else if self.is_dry_run {
            writeln!(out, "A dry run: nothing was changed")?;
        }
        Ok(())
    }
}
