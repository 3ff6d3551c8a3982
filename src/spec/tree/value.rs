//! A tree of values that remember their origin, and how two trees merge.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value as Json;
use toml::de::DeValue;

use crate::model::limits;
use crate::report::{Origin, Report};

pub type Table = BTreeMap<String, Value>;

#[derive(Clone, Debug)]
pub struct Value {
    pub data: Data,
    pub origin: Origin,
    /// The origin of the key that holds the value.
    pub key: Origin,
    /// Whether the value took the place of a lower layer's. A `false` that did so removes an entry.
    pub replaces: bool,
}

#[derive(Clone, Debug)]
pub enum Data {
    Text(String),
    /// A path as it was typed, with the folder of the file that names it.
    Path(String, PathBuf),
    Integer(i64),
    /// A number with its digits as they were typed, since 1.30 is not 1.3 in a label or a version.
    Float(f64, String),
    Bool(bool),
    List(Vec<Value>),
    Table(Table),
    /// Layers of equal rank disagree. A higher layer may still settle the conflict.
    Conflict(Vec<Value>),
    /// The value was invalid, and that has been reported.
    Rejected,
}

impl Value {
    pub fn new(data: Data, origin: Origin) -> Self {
        Self {
            data,
            origin,
            key: origin,
            replaces: false,
        }
    }

    pub fn empty() -> Self {
        Self::new(Data::Table(Table::new()), Origin::Default)
    }

    pub fn from_toml(
        value: &toml::Spanned<DeValue<'_>>,
        source: usize,
        depth: usize,
        report: &Report,
    ) -> Self {
        let origin = Origin::at(source, value.span());
        let reject = |problem: &str, fix: &str| {
            report.error("invalid-value", &[origin], problem, fix);
            Data::Rejected
        };
        let child = |value| Self::from_toml(value, source, depth + 1, report);
        let data = match value.get_ref() {
            _ if depth > limits::VALUE_DEPTH => reject(
                &format!(
                    "values nest deeper than the limit of {}",
                    limits::VALUE_DEPTH
                ),
                "flatten them",
            ),
            DeValue::String(text) if text.contains('\0') => {
                reject("a text holds a NUL character", "remove it")
            }
            DeValue::String(text) => Data::Text(text.to_string()),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(
                    |_| reject("this number does not fit in 64 bits", "write it in quotes"),
                    Data::Integer,
                ),
            DeValue::Float(number) => match number.as_str().parse::<f64>() {
                Ok(parsed) if parsed.is_finite() => Data::Float(parsed, number.as_str().to_owned()),
                _ => reject("this number is not finite", "write a finite number"),
            },
            DeValue::Boolean(truth) => Data::Bool(*truth),
            DeValue::Datetime(time) => Data::Text(time.to_string()),
            DeValue::Array(items) => Data::List(items.iter().map(child).collect()),
            DeValue::Table(table) => Data::Table(
                table
                    .iter()
                    .map(|(key, value)| {
                        (
                            key.get_ref().to_string(),
                            Self {
                                key: Origin::at(source, key.span()),
                                ..child(value)
                            },
                        )
                    })
                    .collect(),
            ),
        };
        Self::new(data, origin)
    }

    /// Nulls in tables are left out, as TOML has none.
    pub fn from_json(json: &Json, origin: Origin) -> Self {
        let data = match json {
            Json::Null => Data::Rejected,
            Json::Bool(truth) => Data::Bool(*truth),
            Json::Number(number) => match (number.as_i64(), number.as_f64()) {
                (Some(whole), _) => Data::Integer(whole),
                (None, Some(float)) => Data::Float(float, number.to_string()),
                (None, None) => Data::Text(number.to_string()),
            },
            Json::String(text) => Data::Text(text.clone()),
            Json::Array(items) => Data::List(
                items
                    .iter()
                    .map(|item| Self::from_json(item, origin))
                    .collect(),
            ),
            Json::Object(fields) => {
                let fields = fields.iter().filter(|(_, field)| !field.is_null());
                Data::Table(
                    fields
                        .map(|(name, field)| (name.clone(), Self::from_json(field, origin)))
                        .collect(),
                )
            }
        };
        Self::new(data, origin)
    }

    pub fn to_json(&self) -> Json {
        match &self.data {
            Data::Text(text) | Data::Path(text, _) => text.as_str().into(),
            Data::Integer(number) => (*number).into(),
            Data::Float(number, _) => (*number).into(),
            Data::Bool(truth) => (*truth).into(),
            Data::List(items) => items.iter().map(Self::to_json).collect(),
            Data::Table(table) => table
                .iter()
                .map(|(name, value)| (name.clone(), value.to_json()))
                .collect(),
            Data::Conflict(_) | Data::Rejected => Json::Null,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        match &self.data {
            Data::Table(table) => table.get(name),
            _ => None,
        }
    }

    pub fn set(&mut self, name: &str, value: Self) {
        if let Data::Table(table) = &mut self.data {
            table.insert(name.to_owned(), value);
        }
    }

    /// Finds the value at a dotted path. No name on the path may hold a dot.
    pub fn find(&self, dotted: &str) -> Option<&Self> {
        dotted.split('.').try_fold(self, Self::get)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let table = if let Data::Table(table) = &self.data {
            Some(table)
        } else {
            None
        };
        table
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.as_str(), value))
    }

    pub fn items(&self) -> &[Self] {
        if let Data::List(items) = &self.data {
            items
        } else {
            &[]
        }
    }

    /// Returns a string, number or boolean as a command line would spell it.
    pub fn text(&self) -> Option<String> {
        match &self.data {
            Data::Text(text) | Data::Path(text, _) | Data::Float(_, text) => Some(text.clone()),
            Data::Integer(number) => Some(number.to_string()),
            Data::Bool(truth) => Some(truth.to_string()),
            _ => None,
        }
    }

    pub fn is_false(&self) -> bool {
        matches!(self.data, Data::Bool(false))
    }

    /// Lays a higher layer over this one: tables merge by key, and anything else is replaced.
    pub fn cover(&mut self, higher: &Self) {
        self.merge(higher, &|lower, higher| {
            let had_value = lower.replaces || !lower.is_false();
            *lower = higher.clone();
            lower.replaces |= had_value;
        });
    }

    /// Adds a layer of the same rank. Where the two disagree, the value becomes a conflict.
    pub fn join(&mut self, sibling: &Self) {
        self.merge(sibling, &|value, sibling| {
            let sides = |side: &Self| match &side.data {
                Data::Conflict(sides) => sides.clone(),
                _ => vec![side.clone()],
            };
            value.replaces |= sibling.replaces;
            let mut all = sides(value);
            for side in sides(sibling) {
                if !all.iter().any(|known| known.agrees_with(&side)) {
                    all.push(side);
                }
            }
            if all.len() > 1 {
                value.data = Data::Conflict(all);
            }
        });
    }

    fn merge(&mut self, other: &Self, settle: &dyn Fn(&mut Self, &Self)) {
        let (Data::Table(entries), Data::Table(others)) = (&mut self.data, &other.data) else {
            return settle(self, other);
        };
        for (name, value) in others {
            match entries.get_mut(name) {
                Some(known) => known.merge(value, settle),
                None => drop(entries.insert(name.clone(), value.clone())),
            }
        }
        if self.key.span().is_none() {
            (self.key, self.origin) = (other.key, other.origin);
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        match (&self.data, &other.data) {
            (Data::Rejected, _) | (_, Data::Rejected) => true,
            (Data::Path(one, _), Data::Path(two, _)) if one.contains("://") => one == two,
            (Data::Path(one, here), Data::Path(two, there)) => here.join(one) == there.join(two),
            (Data::Float(_, one), Data::Float(_, two)) => one == two,
            (Data::List(one), Data::List(two)) => {
                one.len() == two.len() && one.iter().zip(two).all(|(one, two)| one.agrees_with(two))
            }
            _ => self.to_json() == other.to_json(),
        }
    }
}
