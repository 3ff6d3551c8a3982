//! Findings together with the text that they point into, so that they can outlive their spec.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::report::{self, Finding, Report, Severity, Sources};

#[derive(Clone, Debug)]
pub struct Findings {
    list: Vec<Finding>,
    sources: Arc<Sources>,
}

impl Findings {
    pub(super) fn of(report: &Report, sources: &Arc<Sources>) -> Self {
        Self {
            list: report.findings(),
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

    /// Each by itself.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        self.list.iter().map(|finding| Self {
            list: vec![finding.clone()],
            sources: Arc::clone(&self.sources),
        })
    }

    /// Equal for findings that say the same of the same text, wherever that stands.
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

/// The error of a spec that may go no further.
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
