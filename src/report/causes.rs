//! Groups the findings that one change mends, so that one mistake gives one error however many nodes it affects.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Finding, Severity};
use super::origin::Origin;

/// These rules point at each node that is affected, although the fix is to one setting of the whole cluster.
const CLUSTER_WIDE_RULES: [&str; 2] = ["address-in-cluster-range", "pod-network-nodes"];

/// One or more findings with the same rule, severity and fix.
#[derive(Clone, Debug)]
pub struct Cause {
    pub rule: &'static str,
    pub severity: Severity,
    pub fix: String,
    /// The different messages, in the order of their places.
    pub messages: Vec<String>,
    /// The places of all the findings, each once. The first is that of the first finding.
    pub origins: Vec<Origin>,
}

/// Keeps the order of the findings.
pub fn by_cause(findings: &[Finding]) -> Vec<Cause> {
    let mut positions = BTreeMap::new();
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        let key = (
            finding.rule,
            finding.severity,
            &finding.fix,
            place_to_mend(finding),
        );
        let position = *positions.entry(key).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    let cause = |group: &Vec<&Finding>| {
        let first = group.first()?;
        Some(Cause {
            rule: first.rule,
            severity: first.severity,
            fix: first.fix.clone(),
            messages: distinct(group.iter().map(|finding| &finding.message)),
            origins: distinct(group.iter().flat_map(|finding| &finding.origins)),
        })
    };
    groups.iter().filter_map(cause).collect()
}

/// Returns `None` if the fix does not depend on the finding's place, as when it is a command to run.
fn place_to_mend(finding: &Finding) -> Option<Origin> {
    let is_command = finding.fix.starts_with("run `kubebale ");
    let is_anywhere = is_command || CLUSTER_WIDE_RULES.contains(&finding.rule);
    finding.origins.first().copied().filter(|_| !is_anywhere)
}

fn distinct<'a, T: Ord + Clone + 'a>(items: impl Iterator<Item = &'a T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.filter(|item| seen.insert(*item)).cloned().collect()
}
