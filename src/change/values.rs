//! The values of charts that differ between two specs. Any text among them may be a password, so few are shown.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::Value as Json;

use super::fields::{self, FieldChange};
use crate::report::redact;
use crate::sys::sha256;

#[derive(Serialize)]
pub struct ValueChange {
    pub chart: String,
    #[serde(flatten)]
    pub field: FieldChange,
    /// This hash tells apart the sites that get different values. It is never shown.
    #[serde(skip)]
    pub(super) new_sha256: String,
}

/// Compares the values of each chart that both sides have. A chart that is added or removed is reported elsewhere.
pub fn between(old: &BTreeMap<String, Json>, new: &BTreeMap<String, Json>) -> Vec<ValueChange> {
    let mut changes = Vec::new();
    for (chart, after) in new {
        let Some(before) = old.get(chart) else {
            continue;
        };
        for (mut field, value) in fields::with_new_values(before, after) {
            if !field.is_setting() && !names_an_image(&field) {
                field.hide();
            }
            field.path = redact(&field.path);
            changes.push(ValueChange {
                chart: chart.clone(),
                field,
                new_sha256: sha256(value.to_string()),
            });
        }
    }
    changes
}

/// The names of images are public, and charts spell them in a few customary ways.
fn names_an_image(field: &FieldChange) -> bool {
    const ENDINGS: [&str; 5] = [
        "image",
        "image.registry",
        "image.repository",
        "image.tag",
        "imagetag",
    ];
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-/:@".contains(letter);
    let path = field.path.to_lowercase();
    let mut values = field.old.iter().chain(&field.new);
    ENDINGS.iter().any(|ending| path.ends_with(ending))
        && values
            .all(|value| !value.contains("://") && value.trim_matches('"').chars().all(is_plain))
}

impl fmt::Display for ValueChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "chart {}: {}", self.chart, self.field)
    }
}
