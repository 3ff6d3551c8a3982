//! Findings together with the text that they point into, so that they can outlive their spec.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::report::{self, Cause, Report, Severity, Sources};

#[derive(Clone, Debug)]
pub struct Findings {
    list: Vec<Cause>,
    sources: Arc<Sources>,
}

impl Findings {
    pub(super) fn of(report: &Report, sources: &Arc<Sources>) -> Self {
        Self {
            list: report::by_cause(&report.findings()),
            sources: Arc::clone(sources),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn count(&self, severity: Severity) -> usize {
        let matching = self.list.iter().filter(|found| found.severity == severity);
        matching.count()
    }

    /// Returns a copy in which each fix is rewritten.
    pub fn with_fixes(&self, rewrite: impl Fn(&str) -> String) -> Self {
        let mut findings = self.clone();
        for cause in &mut findings.list {
            cause.fix = rewrite(&cause.fix);
        }
        findings
    }

    /// Splits the list into lists of one finding each.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        self.list.iter().map(|finding| Self {
            list: vec![finding.clone()],
            sources: Arc::clone(&self.sources),
        })
    }

    /// Returns a key that is equal for findings that say the same about the same text, in whichever file and line.
    pub fn without_places(&self) -> String {
        let all = report::to_json(&self.list, &self.sources);
        let fields = ["severity", "rule", "message", "fix", "text"];
        all.iter()
            .flat_map(|finding| fields.map(|field| finding[field].to_string()))
            .collect()
    }

    pub fn to_text(&self, colour: bool) -> String {
        report::to_text(&self.list, &self.sources, colour)
    }

    pub fn to_json(&self) -> Vec<serde_json::Value> {
        report::to_json(&self.list, &self.sources)
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

/// The error that stops a command when a spec has mistakes.
#[derive(Debug)]
pub struct Refusal {
    pub findings: Findings,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let errors = self.findings.count(Severity::Error);
        let warnings = self.findings.count(Severity::Warning);
        write!(out, "refused: {errors} error(s), {warnings} warning(s)")
    }
}

impl std::error::Error for Refusal {}
