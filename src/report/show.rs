//! Findings as text for people, and as JSON for scripts.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_json::{Value as Json, json};

use super::{Finding, Severity, Sources};

/// More than this would only bury the first ones. `--json` gives all.
const MOST_SHOWN: usize = 200;

pub fn to_text(findings: &[Finding], sources: &Sources, colour: bool) -> String {
    let renderer = if colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let mut text = String::new();
    for finding in findings.iter().take(MOST_SHOWN) {
        let redactor = sources.redactor(&finding.origins);
        let level = if finding.severity == Severity::Error {
            Level::ERROR
        } else {
            Level::WARNING
        };
        let mut group = annotate_snippets::Group::with_title(
            level
                .primary_title(redactor.redact(&finding.message))
                .id(finding.rule),
        );
        for (index, span) in finding
            .origins
            .iter()
            .filter_map(|origin| origin.span())
            .enumerate()
        {
            let (place, line, range) = sources.line(span);
            let kind = if index == 0 {
                AnnotationKind::Primary
            } else {
                AnnotationKind::Context
            };
            let snippet = Snippet::source(line)
                .path(place.file)
                .line_start(place.line);
            group = group.element(snippet.annotation(kind.span(range)));
        }
        text +=
            &renderer.render(&[group.element(Level::HELP.message(redactor.redact(&finding.fix)))]);
        text += "\n\n";
    }
    if findings.len() > MOST_SHOWN {
        text += &format!(
            "and {} more: `check --json` lists them all\n",
            findings.len() - MOST_SHOWN
        );
    }
    text
}

pub fn to_json(findings: &[Finding], sources: &Sources) -> Vec<Json> {
    let one = |finding: &Finding| {
        let mut lines = finding
            .origins
            .iter()
            .filter_map(|origin| origin.span())
            .map(|span| sources.line(span));
        let first = lines.next();
        let redactor = sources.redactor(&finding.origins);
        json!({
            "rule": finding.rule,
            "severity": finding.severity,
            "message": redactor.redact(&finding.message),
            "fix": redactor.redact(&finding.fix),
            "file": first.as_ref().map(|line| &line.0.file),
            "line": first.as_ref().map(|line| line.0.line),
            "column": first.as_ref().map(|line| line.0.column),
            "text": first.as_ref().map(|(_, line, range)| line[range.clone()].to_owned()),
            "related": lines.map(|line| line.0).collect::<Vec<_>>(),
        })
    };
    findings.iter().map(one).collect()
}
