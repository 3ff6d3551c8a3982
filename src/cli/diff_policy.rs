//! The flags that decide what fails `diff`, and how it reports. They apply to two specs and to two folders of specs alike.

use std::collections::BTreeSet;

use crate::change::HazardName;

#[derive(clap::Args)]
pub struct Policy {
    /// Fail if a change is a hazard, which is one that endangers a running cluster
    #[arg(long)]
    pub deny_danger: bool,
    /// Do not fail on this hazard, which the report names in brackets
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub allow: Vec<HazardName>,
    /// Print Markdown, for a review comment
    #[arg(long)]
    pub markdown: bool,
}

impl Policy {
    /// Returns those of `hazards` that fail the command.
    pub fn denied(&self, hazards: impl Iterator<Item = HazardName>) -> BTreeSet<HazardName> {
        let denied = hazards.filter(|name| self.deny_danger && !self.allow.contains(name));
        denied.collect()
    }
}

pub fn allow_advice(denied: &BTreeSet<HazardName>) -> Option<String> {
    let names = Vec::from_iter(denied.iter().map(HazardName::to_string)).join(",");
    (!denied.is_empty()).then(|| format!("Refused. If this is meant, add `--allow {names}`."))
}
