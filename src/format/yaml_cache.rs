//! Writes each distinct document once. Most nodes have the same kubelet configuration, and YAML is slow to write.

use anyhow::Result;
use serde_json::Value as Json;

use super::yaml;
use crate::sys::memo::Memo;

/// The key is the document as JSON.
#[derive(Default)]
pub struct YamlCache(Memo<String, String>);

impl YamlCache {
    pub fn write(&self, document: Json) -> Result<String> {
        let key = serde_json::to_string(&document)?;
        self.0.get_or_try(key, || yaml::write(&[document]))
    }
}
