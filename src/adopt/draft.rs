//! The spec while it is being written, with the files that it names and the notes that go above it.

use anyhow::Result;
use serde_json::Value as Json;
use toml::{Table, Value};

use super::source::Source;

pub struct Adoption {
    /// The text of `cluster.toml`.
    pub spec: String,
    /// The files to copy, each with its path beside the spec.
    pub files: Vec<(Source, String)>,
    pub not_carried: Vec<String>,
    pub changes: Vec<String>,
}

impl Adoption {
    pub fn notes(&self) -> String {
        let section = |title: &str, notes: &[String]| {
            let lines: String = notes.iter().map(|note| format!("  - {note}\n")).collect();
            if notes.is_empty() {
                lines
            } else {
                format!("{title}:\n{lines}")
            }
        };
        section("Not carried over", &self.not_carried)
            + &section("What differs or needs attention", &self.changes)
    }
}

#[derive(Default)]
pub struct Draft {
    spec: Table,
    files: Vec<(Source, String)>,
    pub not_carried: Vec<String>,
    pub changes: Vec<String>,
}

impl Draft {
    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let Some((last, parents)) = path.split_last() else {
            return;
        };
        let table = parents.iter().try_fold(&mut self.spec, |table, key| {
            table
                .entry(*key)
                .or_insert(Table::new().into())
                .as_table_mut()
        });
        if let Some(table) = table {
            table.insert((*last).into(), value.into());
        }
    }

    pub fn set_some(&mut self, path: &[&str], value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(path, value);
        }
    }

    pub fn set_list(&mut self, path: &[&str], values: Vec<String>) {
        self.set_some(path, Some(values).filter(|values| !values.is_empty()));
    }

    /// Records that a file is to be copied to `name`, and sets a key to that name.
    pub fn copy(&mut self, path: &[&str], source: Source, name: &str) {
        self.set(path, name);
        self.files.push((source, name.into()));
    }

    pub fn finish(self) -> Result<Adoption> {
        // A control character in a field's name could end a comment, or drive the terminal.
        let printable = |notes: Vec<String>| -> Vec<String> {
            notes
                .iter()
                .map(|note| note.replace(char::is_control, "\u{fffd}"))
                .collect()
        };
        let (not_carried, changes) = (printable(self.not_carried), printable(self.changes));
        let mut adoption = Adoption {
            spec: String::new(),
            files: self.files,
            not_carried,
            changes,
        };
        let comments: String = adoption
            .notes()
            .lines()
            .map(|line| format!("# {line}\n"))
            .collect();
        adoption.spec = format!(
            "# Adopted from kubeadm.\n{comments}\n{}",
            toml::to_string(&self.spec)?
        );
        Ok(adoption)
    }
}

/// Converts JSON to TOML. Nulls are left out, since TOML has none and Kubernetes reads them as unset.
pub fn to_toml(json: &Json) -> Option<Value> {
    Some(match json {
        Json::Null => return None,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => number
            .as_i64()
            .map(Value::from)
            .or(number.as_f64().map(Value::from))?,
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::Array(items.iter().filter_map(to_toml).collect()),
        Json::Object(map) => Value::Table(
            map.iter()
                .filter_map(|(key, json)| Some((key.clone(), to_toml(json)?)))
                .collect(),
        ),
    })
}
