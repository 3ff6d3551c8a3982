//! The fields in which two versions of an object differ.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::report::{HIDDEN, fold, may_hold_a_secret, names_a_secret};

const LONGEST_VALUE: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FieldChange {
    /// The field's path, such as `spec.template.spec.containers[web].image`.
    pub path: String,
    /// The old and the new value as they may be shown. An absent field has no value.
    pub old: Option<String>,
    pub new: Option<String>,
}

/// Lists the changed fields. It hides every value of a Secret, and any other value that looks like a secret.
pub fn between(old: &Json, new: &Json) -> Vec<FieldChange> {
    let changes = with_new_values(old, new).into_iter();
    changes.map(|(change, _)| change).collect()
}

/// Lists the changed fields, each with its real new value, which must not be shown.
pub fn with_new_values<'a>(old: &Json, new: &'a Json) -> Vec<(FieldChange, &'a Json)> {
    let mut changes = Vec::new();
    let is_hidden = [old, new].iter().any(|object| object["kind"] == "Secret");
    compare("", old, new, is_hidden, &mut changes);
    changes
}

fn compare<'a>(
    path: &str,
    old: &Json,
    new: &'a Json,
    is_hidden: bool,
    changes: &mut Vec<(FieldChange, &'a Json)>,
) {
    if old == new {
        return;
    }
    let is_table = |value: &Json| value.is_object() || value.is_null();
    let found = changes.len();
    if is_table(old) && is_table(new) {
        let tables = [old, new].into_iter().filter_map(Json::as_object);
        for key in BTreeSet::from_iter(tables.flat_map(|table| table.keys())) {
            let path = format!("{path}{}{key}", if path.is_empty() { "" } else { "." });
            let is_hidden = is_hidden || names_a_secret(key);
            compare(&path, &old[key], &new[key], is_hidden, changes);
        }
    } else if let Some((before, after)) = by_name(old).zip(by_name(new)) {
        for name in BTreeSet::from_iter(before.iter().chain(&after).map(|(name, _)| *name)) {
            let (old, new) = (named(&before, name), named(&after, name));
            // In a container's `env`, it is the item's name that marks its value as a secret.
            let is_hidden = is_hidden || names_a_secret(name);
            compare(&format!("{path}[{name}]"), old, new, is_hidden, changes);
        }
    }
    // The two can differ although no inner field does: a list in its order, or an empty table from an absent one.
    if changes.len() == found {
        let change = FieldChange {
            path: path.to_owned(),
            old: shown(old, is_hidden),
            new: shown(new, is_hidden),
        };
        changes.push((change, new));
    }
}

fn named<'a>(items: &[(&str, &'a Json)], name: &str) -> &'a Json {
    let item = items.iter().find(|(other, _)| *other == name);
    item.map_or(&Json::Null, |(_, item)| item)
}

/// Returns a list's items with their names, if every item has a name. An absent list counts as empty.
fn by_name(list: &Json) -> Option<Vec<(&str, &Json)>> {
    if list.is_null() {
        return Some(Vec::new());
    }
    let items = list.as_array()?.iter();
    items
        .map(|item| Some((item["name"].as_str()?, item)))
        .collect()
}

fn shown(value: &Json, is_hidden: bool) -> Option<String> {
    let text = value.to_string();
    let is_secret = || may_hold_a_secret(&text) || value.as_str().is_some_and(may_hold_a_secret);
    match value {
        Json::Null => None,
        _ if text.len() > LONGEST_VALUE && !is_hidden => Some("(a long value)".into()),
        _ if is_hidden || is_secret() => Some(HIDDEN.into()),
        _ => Some(text),
    }
}

impl FieldChange {
    /// Whether the field is a container's image, whose name is public.
    pub fn is_image(&self) -> bool {
        self.path.ends_with("].image") && self.path.to_lowercase().contains("containers[")
    }

    /// Whether the old or the new value is something other than a number or a boolean.
    pub fn has_text(&self) -> bool {
        let mut values = self.old.iter().chain(&self.new);
        values.any(|value| value.parse::<f64>().is_err() && value.parse::<bool>().is_err())
    }

    /// Whether both values are switches or counts, which cannot be a password. A longer number may be a PIN,
    /// unless its name says what it counts.
    pub fn is_setting(&self) -> bool {
        const SMALL: u64 = 99;
        const COUNTS: [&str; 9] = [
            "replicas",
            "count",
            "port",
            "size",
            "seconds",
            "timeout",
            "limit",
            "connections",
            "percentage",
        ];
        const CODES: [&str; 6] = ["pin", "pass", "pwd", "code", "key", "seed"];
        let name = fold(self.path.rsplit('.').next().unwrap_or_default());
        let is_one_of = |words: &[&str]| words.iter().any(|word| name.ends_with(word));
        let largest = if is_one_of(&COUNTS) {
            u16::MAX.into()
        } else {
            SMALL
        };
        let is_count = |value: &str| {
            !is_one_of(&CODES) && value.parse::<u64>().is_ok_and(|number| number <= largest)
        };
        let mut values = self.old.iter().chain(&self.new);
        values.all(|value| value.parse::<bool>().is_ok() || is_count(value))
    }

    /// Whether the field is a checksum annotation. Showing it would let a reader confirm a guess at the file that it
    /// was made from.
    pub fn is_checksum(&self) -> bool {
        self.path.contains(".checksum/")
    }

    pub fn hide(&mut self) {
        for value in self.old.iter_mut().chain(&mut self.new) {
            *value = HIDDEN.into();
        }
    }
}

impl fmt::Display for FieldChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] = [&self.old, &self.new].map(|value| value.as_deref().unwrap_or("(none)"));
        write!(out, "{}: {old} -> {new}", self.path)
    }
}
