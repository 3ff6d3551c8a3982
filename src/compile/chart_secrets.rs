//! Decides which charts may be given a password. The pin of such a chart must not let anyone confirm a guess at it.

use serde_json::Value as Json;

use super::charts::Recipe;
use super::loaded::Loaded;
use crate::report::{names_a_secret, redact};

impl Loaded {
    /// Only what stands in the spec's own file, or in a chart that git keeps, is known to be as public as the lock.
    pub fn may_hold_a_secret(&self, recipe: &Recipe<'_>) -> bool {
        let Some((inline, files)) = recipe.values.split_last() else {
            return false;
        };
        let inline: Json = serde_json::from_str(inline).unwrap_or_default();
        let has_inline = inline.as_object().is_some_and(|fields| !fields.is_empty());
        let mut other_layers = (1..self.sources.count()).map(|index| self.sources.get(index));
        !files.is_empty()
            || looks_secret(&inline)
            || (has_inline && other_layers.any(|layer| layer.text.contains("values")))
            || recipe.has_ignored_file()
    }
}

fn looks_secret(value: &Json) -> bool {
    match value {
        Json::Object(fields) => fields.iter().any(|(name, field)| {
            (names_a_secret(name) && !field.is_boolean()) || looks_secret(field)
        }),
        Json::Array(items) => items.iter().any(looks_secret),
        Json::String(text) => redact(text) != *text,
        _ => false,
    }
}
