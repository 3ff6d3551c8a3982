//! One finding, and the report that collects them.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::origin::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Ordered by place, so that a report reads from the top of the file down.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    /// The first place is the one to fix, and the others are related to it.
    pub origins: Vec<Origin>,
    pub severity: Severity,
    pub rule: &'static str,
    pub message: String,
    pub fix: String,
}

/// Why a text is not the value that was wanted.
#[derive(Debug)]
pub struct Invalid {
    pub problem: String,
    pub fix: String,
}

impl Invalid {
    pub fn new(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            fix: fix.into(),
        }
    }
}

impl std::fmt::Display for Invalid {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}: {}", self.problem, self.fix)
    }
}

impl std::error::Error for Invalid {}

/// Collects findings from every stage and thread. The same finding on many nodes counts once.
#[derive(Debug, Default)]
pub struct Report(Mutex<BTreeSet<Finding>>);

impl Report {
    pub fn add(&self, mut finding: Finding) {
        if finding.origins.contains(&Origin::Rejected) {
            return;
        }
        finding.origins.retain(|origin| origin.span().is_some());
        finding.origins.dedup();
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(finding);
    }

    /// A fault in the spec's form. Unlike a rule's finding, it cannot be waived.
    pub fn error(
        &self,
        code: &'static str,
        origins: &[Origin],
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let (origins, severity) = (origins.to_vec(), Severity::Error);
        self.add(Finding {
            origins,
            severity,
            rule: code,
            message: message.into(),
            fix: fix.into(),
        });
    }

    pub fn invalid(&self, origin: Origin, why: Invalid) {
        self.error("invalid-value", &[origin], why.problem, why.fix);
    }

    pub fn has_errors(&self) -> bool {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .any(|found| found.severity == Severity::Error)
    }

    pub fn has_error_at(&self, origin: Origin) -> bool {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .any(|found| found.origins == [origin])
    }

    pub fn findings(&self) -> Vec<Finding> {
        let findings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        findings.iter().cloned().collect()
    }
}
