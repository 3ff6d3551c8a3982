//! YAML as Kubernetes reads it, which is version 1.1.

use anyhow::Result;
use serde_json::Value as Json;

/// Each object as one document.
pub fn write(objects: &[Json]) -> Result<String> {
    let options =
        || serde_saphyr::ser_options! { compact_list_indent: true, prefer_block_scalars: false };
    let documents = objects
        .iter()
        .map(|object| serde_saphyr::to_string_with_options(object, options()));
    Ok(documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

/// The documents that are not empty. An error names a line and never quotes it: it may hold a key.
pub fn read(text: &str) -> Result<Vec<Json>, String> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        // The defaults are too tight for the CRDs of common operators. Aliases stay limited.
        budget: serde_saphyr::budget! { max_nodes: 4_000_000, max_events: 8_000_000, max_documents: 10_000 },
    };
    match serde_saphyr::from_multiple_with_options::<Json>(text, options) {
        Ok(documents) => Ok(documents
            .into_iter()
            .filter(|document| !document.is_null())
            .collect()),
        Err(error) => Err(match error.location() {
            Some(place) => format!(
                "line {}, column {} is not valid YAML",
                place.line(),
                place.column()
            ),
            None => "it is not valid YAML".into(),
        }),
    }
}

/// The items of a JSON array, or none.
pub fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

pub fn texts(json: &Json) -> impl Iterator<Item = &str> {
    items(json).iter().filter_map(Json::as_str)
}
