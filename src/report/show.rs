//! Findings as text for people, and as JSON for scripts.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_json::{Value as Json, json};

use super::causes::Cause;
use super::finding::Severity;
use super::origin::Sources;

// More than these would only bury the first ones. `--json` gives all.
const MOST_CAUSES: usize = 200;
const MOST_MESSAGES: usize = 24;
const MOST_PLACES: usize = 6;

pub fn to_text(causes: &[Cause], sources: &Sources, colour: bool) -> String {
    let renderer = if colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let mut text = String::new();
    for cause in causes.iter().take(MOST_CAUSES) {
        text += &renderer.render(&[diagnostic(cause, sources)]);
        text += "\n\n";
    }
    if causes.len() > MOST_CAUSES {
        text += &format!(
            "and {} more: `--json` lists them all\n",
            causes.len() - MOST_CAUSES
        );
    }
    text
}

fn diagnostic<'a>(cause: &Cause, sources: &'a Sources) -> annotate_snippets::Group<'a> {
    let redactor = sources.redactor(&cause.origins);
    let level = match cause.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    let messages = cause.messages.iter().take(MOST_MESSAGES);
    let mut messages = messages.map(|message| redactor.redact(message));
    let title = level.primary_title(messages.next().unwrap_or_default());
    let mut group = annotate_snippets::Group::with_title(title.id(cause.rule));
    let spans = cause.origins.iter().filter_map(|origin| origin.span());
    for (index, span) in spans.take(MOST_PLACES).enumerate() {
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
    // Unlike a title, a note is printed as it is, and a user's file must not drive the terminal.
    let mut notes = Vec::from_iter(messages.map(|text| text.replace(char::is_control, " ")));
    for (count, most, what) in [
        (cause.messages.len(), MOST_MESSAGES, "like these"),
        (cause.origins.len(), MOST_PLACES, "place(s)"),
    ] {
        if count > most {
            notes.push(format!(
                "{} more {what}, which `--json` lists",
                count - most
            ));
        }
    }
    if !notes.is_empty() {
        group = group.element(Level::NOTE.with_name("also").message(notes.join("\n")));
    }
    group.element(Level::HELP.message(redactor.redact(&cause.fix)))
}

pub fn to_json(causes: &[Cause], sources: &Sources) -> Vec<Json> {
    let one = |cause: &Cause| {
        let spans = cause.origins.iter().filter_map(|origin| origin.span());
        let mut lines = spans.map(|span| sources.line(span));
        let first = lines.next();
        let redactor = sources.redactor(&cause.origins);
        let messages = cause.messages.iter().map(|text| redactor.redact(text));
        json!({
            "rule": cause.rule,
            "severity": cause.severity,
            "message": Vec::from_iter(messages).join("; "),
            "fix": redactor.redact(&cause.fix),
            "file": first.as_ref().map(|line| &line.0.file),
            "line": first.as_ref().map(|line| line.0.line),
            "column": first.as_ref().map(|line| line.0.column),
            "text": first.as_ref().map(|(_, line, range)| line[range.clone()].to_owned()),
            "related": lines.map(|line| line.0).collect::<Vec<_>>(),
        })
    };
    causes.iter().map(one).collect()
}
