//! Where a value came from.

use std::ops::{Deref, Range};

use super::detect::possible_roots;
use super::redact::{Redactor, redact, star};

/// A range of bytes in one of the [`Sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub source: usize,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Spec(Span),
    Feature(&'static str),
    #[default]
    Default,
    /// Stands in for a value that was refused, so that checking goes on. Findings about it are dropped.
    Rejected,
}

impl Origin {
    pub fn at(source: usize, range: Range<usize>) -> Self {
        Self::Spec(Span {
            source,
            start: range.start,
            end: range.end,
        })
    }

    pub fn span(self) -> Option<Span> {
        match self {
            Self::Spec(span) => Some(span),
            _ => None,
        }
    }

    pub fn of<T>(self, value: T) -> Sourced<T> {
        Sourced {
            value,
            origin: self,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Sourced<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Sourced<U> {
        self.origin.of(change(self.value))
    }
}

impl<T> Deref for Sourced<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: std::fmt::Display> std::fmt::Display for Sourced<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.value.fmt(out)
    }
}

/// A spec file, or one `--set` argument.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// The text with its secrets starred out.
    shown: String,
    /// Where each secret value is, and its text, in the order of their places.
    secrets: Vec<(Range<usize>, String)>,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn without_secrets(&self) -> &str {
        &self.shown
    }
}

/// A position in a file. Lines and columns count from 1, as in an editor.
#[derive(Debug, serde::Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

#[derive(Debug, Default)]
pub struct Sources(Vec<Source>);

impl Sources {
    pub fn add(&mut self, name: String, text: String) -> usize {
        let line_starts = std::iter::once(0)
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        let mut shown = redact(&text);
        for word in possible_roots(&text) {
            let start = word.as_ptr().addr() - text.as_ptr().addr();
            star(&mut shown, start..start + word.len());
        }
        self.0.push(Source {
            shown,
            secrets: Vec::new(),
            name,
            text,
            line_starts,
        });
        self.0.len() - 1
    }

    pub fn rename(&mut self, source: usize, name: &str) {
        name.clone_into(&mut self.0[source].name);
    }

    /// Keeps these values out of quoted lines, and out of the messages about them.
    pub fn conceal(&mut self, source: usize, mut secrets: Vec<(Range<usize>, String)>) {
        let source = &mut self.0[source];
        for (range, _) in &secrets {
            star(&mut source.shown, range.clone());
        }
        secrets.sort_by_key(|(range, _)| range.start);
        source.secrets = secrets;
    }

    /// Returns a redactor for the secrets at these places.
    pub(super) fn redactor(&self, origins: &[Origin]) -> Redactor {
        let mut redactor = Redactor::default();
        for span in origins.iter().filter_map(|origin| origin.span()) {
            let source = self.get(span.source);
            if let Some(text) = source.text.get(span.start..span.end) {
                redactor.add_possible_roots(text);
            }
            let first = source
                .secrets
                .partition_point(|(range, _)| range.end <= span.start);
            let later = source.secrets[first..].iter();
            for (_, value) in later.take_while(|(range, _)| range.start < span.end) {
                redactor.add(value);
            }
        }
        redactor
    }

    pub fn redactor_of_all(&self) -> Redactor {
        let mut redactor = Redactor::default();
        for (_, value) in self.0.iter().flat_map(|source| &source.secrets) {
            redactor.add(value);
        }
        redactor
    }

    pub fn get(&self, source: usize) -> &Source {
        &self.0[source]
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The line on which `span` starts, without its secrets, and the part of it that `span` covers.
    pub fn line(&self, span: Span) -> (Place, &str, Range<usize>) {
        let source = self.get(span.source);
        let start = source.text.floor_char_boundary(span.start);
        let line = source.line_starts.partition_point(|&at| at <= start);
        let line_start = source.line_starts[line - 1];
        let text = source.shown[line_start..]
            .lines()
            .next()
            .unwrap_or_default();
        let from = text.floor_char_boundary(start - line_start);
        let to = text
            .floor_char_boundary(span.end.saturating_sub(line_start))
            .max(from);
        (
            Place {
                file: source.name.clone(),
                line,
                column: text[..from].chars().count() + 1,
            },
            text,
            from..to,
        )
    }

    pub fn describe(&self, origin: Origin) -> String {
        match origin {
            Origin::Spec(span) => self.line(span).0.to_string(),
            Origin::Feature(name) => format!("feature {name}"),
            Origin::Default | Origin::Rejected => "default".into(),
        }
    }
}
