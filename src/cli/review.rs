//! The text of a review that compares two folders of spec folders.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::console::Outcome;
use super::diff_policy::{Policy, allow_advice};
use super::markdown::Comment;
use super::printable::harmless;
use crate::change::{Group, HazardName, Remark, Review, SharedChange, Subject};

#[derive(Serialize)]
pub struct Verdict<'a> {
    #[serde(flatten)]
    review: Review,
    /// The hazards that fail the command.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    denied: BTreeSet<HazardName>,
    #[serde(skip)]
    policy: &'a Policy,
}

impl Outcome for Verdict<'_> {
    fn text(&self) -> String {
        if self.policy.markdown {
            self.markdown()
        } else {
            self.plain()
        }
    }

    fn is_ok(&self) -> bool {
        self.denied.is_empty() && self.review.failures.is_empty()
    }
}

impl<'a> Verdict<'a> {
    pub fn new(review: Review, policy: &'a Policy) -> Self {
        Self {
            denied: policy.denied(review.hazards.iter().filter_map(|it| it.name)),
            review,
            policy,
        }
    }

    /// What matters most comes last, where a terminal shows it.
    fn plain(&self) -> String {
        let review = &self.review;
        let mut parts = Vec::from_iter(review.groups.iter().map(|it| self.group(it)));
        parts.extend([
            self.remarks("Passed over in", &review.passed_over),
            self.remarks("Warnings in", &review.warnings),
            self.membership(),
            self.remarks("FAILED in", &review.failures),
            self.remarks("DANGEROUS in", &review.hazards),
            Vec::from_iter(
                [self.summary()]
                    .into_iter()
                    .chain(allow_advice(&self.denied)),
            ),
        ]);
        parts.retain(|lines| !lines.is_empty());
        let lines = parts.join(&String::new());
        lines.iter().map(|line| harmless(line) + "\n").collect()
    }

    /// What matters most comes first, since a comment has a limit.
    fn markdown(&self) -> String {
        let review = &self.review;
        let mut comment = Comment::default();
        comment.sentence(&self.summary());
        if let Some(advice) = allow_advice(&self.denied) {
            comment.sentence(&advice);
        }
        let hazards = self.remarks("DANGEROUS in", &review.hazards);
        comment.section("Hazards", "text", hazards);
        comment.section("Failures", "text", self.remarks("In", &review.failures));
        comment.section("Sites", "text", self.membership());
        let passed_over = self.remarks("In", &review.passed_over);
        comment.section("Passed over", "text", passed_over);
        let groups = Vec::from_iter(review.groups.iter().map(|it| self.group(it)));
        comment.section("Changes", "diff", groups.join(&String::new()));
        comment.section("Warnings", "text", self.remarks("In", &review.warnings));
        comment.finish()
    }

    fn summary(&self) -> String {
        let review = &self.review;
        let changed = review.groups.iter().flat_map(|group| &group.sites);
        let failed = review.failures.iter().flat_map(|failure| &failure.sites);
        let mut text = format!(
            "{} of {} compared site(s) change",
            BTreeSet::from_iter(changed).len(),
            review.compared.len()
        );
        for (count, what) in [
            (review.added.len(), "added"),
            (review.removed.len(), "removed"),
            (BTreeSet::from_iter(failed).len(), "failed"),
        ] {
            if count > 0 {
                text += &format!(", {count} {what}");
            }
        }
        text + "."
    }

    fn membership(&self) -> Vec<String> {
        let review = &self.review;
        let mut lines = Vec::new();
        if !review.added.is_empty() {
            lines.push(format!("Added: {}", joined(&review.added)));
        }
        if !review.removed.is_empty() {
            let removed = joined(&review.removed);
            lines.push(format!(
                "Removed, while their nodes keep running: {removed}"
            ));
        }
        if !review.moved.is_empty() {
            let moves = review.moved.iter();
            let moves = Vec::from_iter(moves.map(|(new, old)| format!("{old} -> {new}")));
            lines.push(format!("Moved: {}", moves.join(", ")));
        }
        lines
    }

    /// Names the sites, or the others if those are fewer.
    fn sites(&self, sites: &BTreeSet<String>) -> String {
        const FEW: usize = 5;
        let compared = &self.review.compared;
        let others = compared - sites;
        match sites.len() {
            count if count <= FEW || others.len() >= count || !sites.is_subset(compared) => {
                joined(sites)
            }
            count if others.is_empty() => format!("all {count} compared sites"),
            count => format!(
                "{count} sites, which are all compared but {}",
                joined(&others)
            ),
        }
    }

    fn remarks(&self, start: &str, remarks: &[Remark]) -> Vec<String> {
        let mut by_sites: BTreeMap<&BTreeSet<String>, Vec<String>> = BTreeMap::new();
        for remark in remarks {
            let name = match remark.name {
                Some(name) if self.policy.allow.contains(&name) => format!(" [{name}] (allowed)"),
                Some(name) => format!(" [{name}]"),
                None => String::new(),
            };
            let line = format!("  {}{name}", remark.message);
            by_sites.entry(&remark.sites).or_default().push(line);
        }
        let mut all = Vec::new();
        for (sites, lines) in by_sites {
            all.push(format!("{start} {}:", self.sites(sites)));
            all.extend(lines);
        }
        all
    }

    fn group(&self, group: &Group) -> Vec<String> {
        // Each heading with its lines. Changed lines keep their sign in the first column, as a diff has it.
        let mut blocks: Vec<(Option<String>, Vec<String>)> = Vec::new();
        for change in &group.changes {
            let (heading, lines) = block(change);
            match blocks.iter_mut().rfind(|(known, _)| *known == heading) {
                Some((_, known)) => known.extend(lines),
                None => blocks.push((heading, lines)),
            }
        }
        let mut all = vec![format!("In {}:", self.sites(&group.sites))];
        for (heading, lines) in blocks {
            all.extend(heading.map(|heading| format!("  {heading}")));
            all.extend(lines);
        }
        all
    }
}

fn block(change: &SharedChange) -> (Option<String>, Vec<String>) {
    let indented = |by: &str, lines: &[String]| -> Vec<String> {
        lines.iter().map(|line| format!("{by}{line}")).collect()
    };
    match (change.kind, &change.outputs, &change.lines[..]) {
        (Subject::File, Some(outputs), [path, lines @ ..]) => {
            (Some(format!("{path} in {outputs}")), lines.to_vec())
        }
        (Subject::Object, _, [heading, fields @ ..]) => {
            (Some(heading.clone()), indented("  ", fields))
        }
        (_, Some(outputs), lines) => (Some(outputs.clone()), indented("    ", lines)),
        (_, None, lines) => (None, indented("  ", lines)),
    }
}

fn joined(sites: &BTreeSet<String>) -> String {
    Vec::from_iter(sites.iter().map(String::as_str)).join(", ")
}
