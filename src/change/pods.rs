//! Reads the static pods of a finished archive.

use serde_json::Value as Json;

use crate::format::yaml::{self, texts};

/// Parses the first document of a YAML file.
pub fn document(bytes: &[u8]) -> Option<Json> {
    yaml::read(str::from_utf8(bytes).ok()?)
        .ok()?
        .into_iter()
        .next()
}

/// Returns the name and value of each `--name=value` of a container.
pub fn flags(container: &Json) -> impl Iterator<Item = (&str, &str)> {
    let words = texts(&container["command"]).chain(texts(&container["args"]));
    words.filter_map(|word| word.strip_prefix("--")?.split_once('='))
}
