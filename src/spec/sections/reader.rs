//! Typed reads from the merged tree. A bad value is reported and replaced, so that reading goes on.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::report::{Invalid, Origin, Report, Sourced};
use crate::spec::load::{Attachment, Attachments, Data, Value};

/// A place in the tree, which may hold nothing.
#[derive(Clone, Copy)]
pub struct At<'a> {
    value: Option<&'a Value>,
    pub report: &'a Report,
    pub files: &'a Attachments<'a>,
}

impl<'a> At<'a> {
    pub fn new(value: &'a Value, report: &'a Report, files: &'a Attachments<'a>) -> Self {
        Self {
            value: Some(value),
            report,
            files,
        }
    }

    pub fn get(self, dotted: &str) -> Self {
        Self {
            value: self.value().and_then(|value| value.find(dotted)),
            ..self
        }
    }

    pub fn value(self) -> Option<&'a Value> {
        self.value
            .filter(|value| !matches!(value.data, Data::Rejected))
    }

    pub fn present(self) -> Option<Self> {
        self.value().map(|_| self)
    }

    pub fn origin(self) -> Origin {
        self.value().map_or(Origin::Rejected, |value| value.origin)
    }

    pub fn key(self) -> Origin {
        self.value().map_or(Origin::Rejected, |value| value.key)
    }

    pub fn is_set_by_user(self) -> bool {
        self.origin().span().is_some()
    }

    /// Whether it was given, and refused for its form.
    pub fn is_rejected(self) -> bool {
        self.value.is_some() && self.value().is_none()
    }

    pub fn entries(self) -> impl Iterator<Item = (Sourced<&'a str>, Self)> {
        let entries = self.value().into_iter().flat_map(Value::entries);
        entries.map(move |(name, value)| {
            (
                value.key.of(name),
                Self {
                    value: Some(value),
                    ..self
                },
            )
        })
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.value()
            .map_or(&[][..], Value::items)
            .iter()
            .map(move |value| Self {
                value: Some(value),
                ..self
            })
    }

    pub fn refuse(self, problem: impl Into<String>, fix: impl Into<String>) {
        self.report
            .invalid(self.origin(), Invalid::new(problem, fix));
    }

    /// Reports the error of `result` at `origin`.
    pub fn accept<T>(self, origin: Origin, result: Result<T, Invalid>) -> Option<Sourced<T>> {
        result
            .map(|value| origin.of(value))
            .map_err(|why| self.report.invalid(origin, why))
            .ok()
    }

    pub fn text(self) -> Option<Sourced<String>> {
        Some(self.origin().of(self.value()?.text()?))
    }

    pub fn texts(self) -> Vec<Sourced<String>> {
        self.items().filter_map(Self::text).collect()
    }

    pub fn is(self, choice: &str) -> bool {
        self.value()
            .is_some_and(|value| matches!(&value.data, Data::Text(text) if text == choice))
    }

    /// The variant that a choice names, or else the first.
    pub fn choice<T: Copy, const N: usize>(self, variants: [(&str, T); N]) -> Sourced<T> {
        self.origin().of(variants
            .iter()
            .find(|(name, _)| self.is(name))
            .unwrap_or(&variants[0])
            .1)
    }

    pub fn truth(self) -> bool {
        self.value()
            .is_some_and(|value| matches!(value.data, Data::Bool(true)))
    }

    pub fn parse<T: FromStr<Err = Invalid>>(self) -> Option<Sourced<T>> {
        self.accept(self.origin(), self.text()?.trim().parse())
    }

    pub fn parse_all<T: FromStr<Err = Invalid>>(self) -> Vec<Sourced<T>> {
        self.items().filter_map(Self::parse).collect()
    }

    /// For a key that is required or has a default.
    pub fn need<T: FromStr<Err = Invalid> + Default>(self) -> Sourced<T> {
        self.parse()
            .unwrap_or_else(|| Origin::Rejected.of(T::default()))
    }

    pub fn number<T>(self, range: RangeInclusive<T>) -> Sourced<T>
    where
        T: TryFrom<i64> + PartialOrd + Copy + std::fmt::Display,
    {
        if let Some(Data::Integer(number)) = self.value().map(|value| &value.data) {
            match T::try_from(*number) {
                Ok(number) if range.contains(&number) => return self.origin().of(number),
                _ => self.refuse(
                    format!("{number} is out of range"),
                    format!("write a number from {} to {}", range.start(), range.end()),
                ),
            }
        }
        Origin::Rejected.of(*range.start())
    }

    pub fn document(self) -> Value {
        self.value().cloned().unwrap_or_else(Value::empty)
    }

    pub fn private_file(self) -> Option<Attachment> {
        self.files.private(self.value()?)
    }

    /// Parses the text of a private file. `read` words its problem to follow the file's name.
    pub fn parse_file<T>(
        self,
        read: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<Sourced<T>> {
        let file = self.private_file()?;
        let named = |why: Invalid| Invalid::new(format!("{} {}", file.name, why.problem), why.fix);
        self.accept(
            file.origin,
            file.text().and_then(|text| read(&text).map_err(named)),
        )
    }
}
