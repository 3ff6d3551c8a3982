use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::console::{Console, Outcome};
use super::diff_policy::{Policy, allow_advice};
use super::flags::{CacheArgs, Clock, SecretArgs};
use super::markdown::Comment;
use super::printable::harmless;
use super::review;
use crate::change::{ChangedFile, Comparison, HazardName, ObjectAction};
use crate::workspace::{self, DiffOptions};

#[derive(clap::Args)]
pub struct Args {
    /// What the cluster runs: a result, a spec file, a folder with a cluster.toml, or a folder of such folders
    old: PathBuf,
    /// What you want to roll out, in any of those forms. Comparing a spec with a result needs the secret
    new: PathBuf,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    clock: Clock,
    #[command(flatten)]
    secret: SecretArgs,
    #[command(flatten)]
    cache: CacheArgs,
}

#[derive(Serialize)]
struct Verdict<'a> {
    #[serde(flatten)]
    comparison: Comparison,
    /// The hazards that fail the command.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    denied: BTreeSet<HazardName>,
    #[serde(skip)]
    policy: &'a Policy,
}

pub fn run(args: &Args, console: &Console) -> Result<()> {
    let options = DiffOptions {
        old: args.old.clone(),
        new: args.new.clone(),
        now: args.clock.now(),
        cache: args.cache.open(),
        secret_file: args.secret.secret_file.clone(),
        identities: args.secret.identity.read()?,
    };
    if let Some(review) = workspace::review(&options, console)? {
        return console.show(&review::Verdict::new(review, &args.policy));
    }
    let comparison = workspace::diff(&options, console)?;
    console.show(&Verdict {
        denied: args
            .policy
            .denied(comparison.hazards.iter().map(|hazard| hazard.name)),
        comparison,
        policy: &args.policy,
    })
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
        self.refusal().is_none()
    }
}

const ORDER: &str = "`kubebale deploy` rolls this out. By hand, keep this order, and wait after each control-plane node until it is ready:";

impl Verdict<'_> {
    fn plain(&self) -> String {
        let comparison = &self.comparison;
        let indented = |line: &String| format!("  {line}");
        let mut lines = Vec::new();
        for (output, changes) in &comparison.changes {
            lines.push(output.clone());
            lines.extend(changes.iter().map(indented));
        }
        lines.extend(self.nothing_changes().map(str::to_owned));
        for file in &comparison.files {
            lines.push(String::new());
            lines.extend(file_lines(file));
        }
        if !comparison.values.is_empty() {
            lines.extend([String::new(), "Values:".to_owned()]);
            lines.extend(self.values().iter().map(indented));
        }
        let objects = self.objects();
        if !objects.is_empty() {
            lines.extend([String::new(), "Objects:".to_owned()]);
            lines.extend(objects.iter().map(indented));
        }
        if !comparison.rollout.is_empty() {
            lines.extend([String::new(), ORDER.to_owned()]);
            lines.extend(self.turns().iter().map(indented));
        }
        for object in &comparison.pruned {
            lines.push(format!("Pruned: {object}"));
        }
        for object in &comparison.left_behind {
            lines.push(format!("Left behind: {object}"));
        }
        for item in &comparison.passed_over {
            lines.push(format!("Passed over: {item}"));
        }
        lines.extend(self.hazards());
        lines.extend(self.refusal());
        lines.iter().map(|line| harmless(line) + "\n").collect()
    }

    /// What matters most comes first, since a comment has a limit.
    fn markdown(&self) -> String {
        let comparison = &self.comparison;
        let mut comment = Comment::default();
        if let Some(sentence) = self.nothing_changes() {
            comment.sentence(sentence);
        }
        comment.section("Hazards", "text", self.hazards());
        if let Some(refusal) = self.refusal() {
            comment.sentence(&refusal);
        }
        comment.section("Passed over", "text", comparison.passed_over.clone());
        comment.section("Pruned", "text", Vec::from_iter(comparison.pruned.clone()));
        comment.section(
            "Left behind",
            "text",
            Vec::from_iter(comparison.left_behind.clone()),
        );
        comment.section("Values", "text", self.values());
        comment.section("Objects", "text", self.objects());
        comment.section("Changes", "text", self.grouped_changes());
        comment.section("Rollout and restarts", "text", self.turns());
        let files = comparison.files.iter().flat_map(file_lines);
        comment.section("Changed lines", "diff", files.collect());
        comment.finish()
    }

    fn nothing_changes(&self) -> Option<&'static str> {
        let comparison = &self.comparison;
        if !comparison.changes.is_empty()
            || !comparison.values.is_empty()
            || !comparison.hazards.is_empty()
        {
            None
        } else if comparison.passed_over.is_empty() {
            Some("No changes.")
        } else {
            Some("Nothing differs in what could be compared.")
        }
    }

    /// Outputs that change alike are listed together.
    fn grouped_changes(&self) -> Vec<String> {
        let mut alike: BTreeMap<&Vec<String>, Vec<String>> = BTreeMap::new();
        for (output, changes) in &self.comparison.changes {
            alike.entry(changes).or_default().push(output.clone());
        }
        let mut groups: Vec<_> = alike.into_iter().collect();
        groups.sort_by(|(_, one), (_, other)| one.cmp(other));
        let mut lines = Vec::new();
        for (changes, outputs) in groups {
            lines.push(workspace::listed(&outputs));
            lines.extend(changes.iter().map(|change| format!("  {change}")));
        }
        lines
    }

    fn values(&self) -> Vec<String> {
        let all = self.comparison.values.iter();
        all.map(ToString::to_string).collect()
    }

    /// The objects that are left behind are listed separately.
    fn objects(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let all = self.comparison.objects.iter();
        for change in all.filter(|change| change.action != ObjectAction::Leave) {
            lines.push(change.heading());
            lines.extend(change.fields.iter().map(|field| format!("  {field}")));
        }
        lines
    }

    fn turns(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (number, turn) in (1..).zip(&self.comparison.rollout) {
            lines.push(format!("{number}. {}: {}", turn.output, turn.action()));
        }
        lines
    }

    fn hazards(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for hazard in &self.comparison.hazards {
            let is_allowed = self.policy.allow.contains(&hazard.name);
            let remark = if is_allowed { " (allowed)" } else { "" };
            lines.push(format!("DANGEROUS: {hazard}{remark}"));
        }
        lines
    }

    fn refusal(&self) -> Option<String> {
        if self.denied.is_empty() && self.policy.deny_danger && self.comparison.objects_unseen {
            let why = "Refused, since a sealed archive hides the objects' hazards: give an --identity that opens it.";
            return Some(why.into());
        }
        allow_advice(&self.denied)
    }
}

fn file_lines(file: &ChangedFile) -> Vec<String> {
    let heading = format!("{} in {}", file.path, workspace::listed(&file.outputs));
    [heading].into_iter().chain(file.lines.clone()).collect()
}
