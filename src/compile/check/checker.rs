//! What every rule is given: the cluster to look at, and the means to report a finding.

use jiff::Timestamp;

use crate::compile::plan::Plan;
use crate::report::{Finding, Origin, Severity, suggestion};
use crate::spec::{Audience, Cluster, Data, Value};

/// A rule reads the cluster through this, and reports its findings to it.
pub struct Checker<'a> {
    pub rule: &'static str,
    pub severity: Severity,
    pub plan: &'a Plan<'a>,
    pub cluster: &'a Cluster,
    /// The current time, which affects findings but never a build's bytes.
    pub now: Timestamp,
    pub audience: Audience,
}

impl Checker<'_> {
    pub fn report(&self, origins: &[Origin], message: impl Into<String>, fix: impl Into<String>) {
        self.add(self.severity, origins, message.into(), fix.into());
    }

    /// Reports a warning whatever the rule's severity, for a fault that is likely but not certain.
    pub fn warn(&self, origins: &[Origin], message: impl Into<String>, fix: impl Into<String>) {
        self.add(Severity::Warning, origins, message.into(), fix.into());
    }

    fn add(&self, severity: Severity, origins: &[Origin], message: String, fix: String) {
        let mut origins = origins.to_vec();
        if origins.iter().all(|origin| origin.span().is_none()) {
            // A finding about defaults still needs a place in the spec.
            let name = self.cluster.name.origin;
            origins.push(if name == Origin::Rejected {
                self.cluster.tree.key
            } else {
                name
            });
        }
        self.plan.context.report.add(Finding {
            origins,
            severity,
            rule: self.rule,
            message,
            fix,
        });
    }

    /// Reports each field of `table` that is not among `known`.
    pub fn only_fields(&self, table: &Value, what: &str, known: &[&str]) {
        for (name, value) in table.entries().filter(|(name, _)| !known.contains(name)) {
            let fix = suggestion(name, known.iter().copied())
                .unwrap_or(format!("its fields are {}", known.join(", ")));
            self.report(&[value.key], format!("{what} has no field `{name}`"), fix);
        }
    }

    pub fn only_lists(&self, table: &Value, names: &[&str]) {
        for (name, value) in table
            .entries()
            .filter(|(name, value)| names.contains(name) && !matches!(value.data, Data::List(_)))
        {
            self.report(
                &[value.origin],
                format!("`{name}` must be a list"),
                "put it in square brackets",
            );
        }
    }
}
