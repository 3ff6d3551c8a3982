//! Typed reads from the merged tree. A bad value is reported and replaced, so that reading goes on.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::report::{Invalid, Origin, Report, Sourced};
use crate::spec::tree::shape::{Key, Shape};
use crate::spec::tree::{Attachment, Attachments, Data, Value};

/// What a place in the tree holds.
#[derive(Clone, Copy)]
enum Slot<'a> {
    Given(&'a Value),
    Absent,
    /// The value, or a table above it, was refused, and that has been reported.
    Rejected,
}

impl<'a> Slot<'a> {
    fn of(value: &'a Value) -> Self {
        match value.data {
            Data::Rejected => Self::Rejected,
            _ => Self::Given(value),
        }
    }
}

/// A cursor into the merged tree, with the shape that its key declares. Reading it as another shape fails a debug
/// assertion.
#[derive(Clone, Copy)]
pub struct At<'a> {
    slot: Slot<'a>,
    shape: Shape,
    pub report: &'a Report,
    pub files: &'a Attachments<'a>,
}

macro_rules! expect_shape {
    ($at:expr, $shapes:pat) => {
        debug_assert!(
            matches!($at.shape, $shapes),
            "this key is declared as {}",
            $at.shape.describe()
        )
    };
}

impl<'a> At<'a> {
    pub fn new(
        value: &'a Value,
        shape: Shape,
        report: &'a Report,
        files: &'a Attachments<'a>,
    ) -> Self {
        Self {
            slot: Slot::of(value),
            shape,
            report,
            files,
        }
    }

    pub fn get(self, dotted: &str) -> Self {
        dotted.split('.').fold(self, Self::entry)
    }

    fn entry(self, name: &str) -> Self {
        let shape = self.shape.entry(name);
        debug_assert!(shape.is_some(), "no row declares the key `{name}` here");
        let slot = match self.slot {
            Slot::Given(table) => table.get(name).map_or(Slot::Absent, Slot::of),
            other => other,
        };
        Self {
            slot,
            shape: shape.unwrap_or(Shape::Foreign),
            ..self
        }
    }

    /// Views this table as a group of keys that only some tables have. In the other tables, those keys read as absent.
    pub fn group(self, keys: &'static [&'static [Key]]) -> Self {
        expect_shape!(self, Shape::Table(_));
        Self {
            shape: Shape::Table(keys),
            ..self
        }
    }

    pub fn shape(self) -> Shape {
        self.shape
    }

    pub fn value(self) -> Option<&'a Value> {
        match self.slot {
            Slot::Given(value) => Some(value),
            Slot::Absent | Slot::Rejected => None,
        }
    }

    pub fn present(self) -> Option<Self> {
        self.value().map(|_| self)
    }

    pub fn origin(self) -> Origin {
        match self.slot {
            Slot::Given(value) => value.origin,
            Slot::Absent => Origin::Default,
            Slot::Rejected => Origin::Rejected,
        }
    }

    pub fn key(self) -> Origin {
        self.value().map_or(self.origin(), |value| value.key)
    }

    pub fn is_set_by_user(self) -> bool {
        self.origin().span().is_some()
    }

    pub fn is_absent(self) -> bool {
        matches!(self.slot, Slot::Absent)
    }

    pub fn is_rejected(self) -> bool {
        matches!(self.slot, Slot::Rejected)
    }

    pub fn entries(self) -> impl Iterator<Item = (Sourced<&'a str>, Self)> {
        expect_shape!(self, Shape::Table(_) | Shape::Named(_) | Shape::Switches(_));
        let entries = self.value().into_iter().flat_map(Value::entries);
        entries.map(move |(name, value)| (value.key.of(name), self.entry(name)))
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        expect_shape!(self, Shape::List(_));
        let shape = match self.shape {
            Shape::List(item) => *item,
            other => other,
        };
        let items = self.value().into_iter().flat_map(Value::items);
        items.map(move |item| Self {
            slot: Slot::of(item),
            shape,
            ..self
        })
    }

    /// Refuses the value here, if one is given.
    pub fn refuse(self, problem: impl Into<String>, fix: impl Into<String>) {
        if let Some(value) = self.value() {
            self.report
                .invalid(value.origin, Invalid::new(problem, fix));
        }
    }

    /// Returns the value of `result` with its origin, or reports the error at that origin.
    pub fn accept<T>(self, origin: Origin, result: Result<T, Invalid>) -> Option<Sourced<T>> {
        result
            .map(|value| origin.of(value))
            .map_err(|why| self.report.invalid(origin, why))
            .ok()
    }

    pub fn text(self) -> Option<Sourced<String>> {
        expect_shape!(
            self,
            Shape::Text | Shape::File | Shape::Scalar | Shape::Choice(_)
        );
        Some(self.origin().of(self.value()?.text()?))
    }

    pub fn texts(self) -> Vec<Sourced<String>> {
        self.items().filter_map(Self::text).collect()
    }

    /// Returns the chosen variant. `variants` must be the list that the key's row was made from.
    pub fn choice<T: Copy>(self, variants: &[(&str, T)]) -> Option<Sourced<T>> {
        let names = variants.iter().map(|(name, _)| name);
        debug_assert!(
            matches!(self.shape, Shape::Choice(declared) if names.eq(declared)),
            "this key is declared as {}",
            self.shape.describe()
        );
        let chosen = self.text()?;
        let (_, variant) = variants.iter().find(|(name, _)| *name == *chosen)?;
        Some(chosen.origin.of(*variant))
    }

    /// Reads a choice that is required or has a default. A rejected value gives `stand_in`.
    pub fn choice_or<T: Copy>(self, variants: &[(&str, T)], stand_in: T) -> Sourced<T> {
        debug_assert!(!self.is_absent(), "this key is declared as optional");
        self.choice(variants)
            .unwrap_or(Origin::Rejected.of(stand_in))
    }

    pub fn integer(self) -> Option<i64> {
        expect_shape!(self, Shape::Integer);
        match self.value()?.data {
            Data::Integer(number) => Some(number),
            _ => None,
        }
    }

    pub fn truth(self) -> bool {
        expect_shape!(self, Shape::Bool);
        self.value()
            .is_some_and(|value| matches!(value.data, Data::Bool(true)))
    }

    pub fn parse<T: FromStr<Err = Invalid>>(self) -> Option<Sourced<T>> {
        self.accept(self.origin(), self.text()?.trim().parse())
    }

    pub fn parse_all<T: FromStr<Err = Invalid>>(self) -> Vec<Sourced<T>> {
        self.items().filter_map(Self::parse).collect()
    }

    /// Parses a key that is required or has a default. A rejected value gives the type's default.
    pub fn need<T: FromStr<Err = Invalid> + Default>(self) -> Sourced<T> {
        debug_assert!(!self.is_absent(), "this key is declared as optional");
        self.parse()
            .unwrap_or_else(|| Origin::Rejected.of(T::default()))
    }

    pub fn number<T>(self, range: RangeInclusive<T>) -> Sourced<T>
    where
        T: TryFrom<i64> + PartialOrd + Copy + std::fmt::Display,
    {
        if let Some(number) = self.integer() {
            match T::try_from(number) {
                Ok(number) if range.contains(&number) => return self.origin().of(number),
                _ => self.refuse(
                    format!("{number} is out of range"),
                    format!("write a number from {} to {}", range.start(), range.end()),
                ),
            }
        }
        let origin = if self.is_absent() {
            Origin::Default
        } else {
            Origin::Rejected
        };
        origin.of(*range.start())
    }

    pub fn document(self) -> Value {
        expect_shape!(self, Shape::Foreign);
        self.value().cloned().unwrap_or_else(Value::empty)
    }

    pub fn private_file(self) -> Option<Attachment> {
        expect_shape!(self, Shape::File);
        self.files.private(self.value()?)
    }

    /// Whether a review skips the secret file that is named here.
    pub fn is_passed_over(self) -> bool {
        expect_shape!(self, Shape::File);
        self.value()
            .is_some_and(|value| self.files.passes_over(value))
    }

    /// Parses a file that holds a secret, like [`Self::parse_file`]. In a review, an absent file gives `stand_in`.
    pub fn parse_secret_file<T>(
        self,
        read: impl FnOnce(&str) -> Result<T, Invalid>,
        stand_in: impl FnOnce() -> T,
    ) -> Option<Sourced<T>> {
        if self.is_passed_over() {
            return Some(self.origin().of(stand_in()));
        }
        self.parse_file(read)
    }

    /// Parses the text of a private file. The file's name is put before the text of any error from `read`.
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

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::spec::{Audience, keys};

    fn read_empty_spec(read: impl FnOnce(At<'_>)) {
        let tree = Value::empty();
        let report = Report::default();
        let files = Attachments::new(Audience::Private, &report);
        read(At::new(&tree, keys::SPEC, &report, &files));
    }

    #[test]
    #[should_panic(expected = "no row declares the key `max-fiels`")]
    fn an_undeclared_key_cannot_be_read() {
        read_empty_spec(|root| assert!(root.get("audit.max-fiels").is_absent()));
    }

    #[test]
    #[should_panic(expected = "declared as a whole number")]
    fn a_key_cannot_be_read_as_another_shape() {
        read_empty_spec(|root| assert!(!root.get("audit.max-files").truth()));
    }
}
