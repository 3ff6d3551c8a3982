//! Findings: what is wrong with a spec, where, and how to fix it.

mod detect;
mod origin;
mod password;
mod redact;
pub mod secret_names;
mod show;
mod values;

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

pub use detect::{holds_login, holds_private_key, long_words, may_hold_a_secret, names_a_secret};
pub use origin::{Origin, Source, Sourced, Sources};
pub use password::password_of_url;
pub use redact::{HIDDEN, Redactor, hidden_ranges, login_ranges, possible_roots, redact};
pub use show::{to_json, to_text};
pub use values::{gives_a_secret, hide_values, is_secret_field};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Ordered by place, so that a report reads from the top of the file down.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    /// The first is the one to fix; the others take part.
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

/// "did you mean `x`?", if one of `known` is close to `typed`.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(typed, known).map(|name| format!("did you mean `{name}`?"))
}

/// The one of `known` that `typed` may be a misspelling of.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > 100 {
        return None;
    }
    let typed = fold(typed);
    let distances = known
        .into_iter()
        .map(|name| (strsim::osa_distance(&typed, &fold(name)), name));
    let (distance, name) = distances.min()?;
    (distance <= (typed.len() / 4).clamp(1, 4)).then_some(name)
}

/// A name without its letter case and separators.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace(['-', '_', ' '], "")
}
