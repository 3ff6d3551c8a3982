//! The `--set` arguments as an index records them.

use toml::{Table, Value};

use super::keys::SPEC;
use super::sensitive::Sensitivity;
use super::tree::shape::{Key, Reach, Shape};
use crate::report::{HIDDEN, Redactor};

/// Returns the assignments to record. A public index keeps only those that can change a base, the SBOM or the index
/// itself. Others can read any index, so secrets are always hidden.
pub fn recorded_assignments(set: &[String], public: bool) -> Vec<String> {
    let kept = set.iter().flat_map(|assignment| record(assignment, public));
    let redacted = |assignment: String| {
        let mut redactor = Redactor::default();
        redactor.add_possible_roots(&assignment);
        redactor.redact(&assignment)
    };
    kept.map(redacted).collect()
}

/// Records one assignment. Its value may be a table, of which only some keys are kept.
fn record(assignment: &str, public: bool) -> Vec<String> {
    let (key, value) = assignment.split_once('=').unwrap_or((assignment, ""));
    // As when it is loaded, a value that is not plain TOML counts as a text.
    let typed = assignment
        .parse::<Table>()
        .ok()
        .filter(|_| !value.contains(['\n', '#']));
    let as_text = || format!("{key} = {}", Value::from(value)).parse().ok();
    let Some(table) = typed.or_else(as_text) else {
        return Vec::new();
    };
    let all = leaves(Vec::new(), Value::Table(table));
    let is_listed = |path: &[String]| {
        !public || reaches_base(path) || names_a_chart(path) || names_a_mirror(path)
    };
    // An escape may spell a URL's `@`, and its password would then not be found.
    let has_escape = [r"\u", r"\U", r"\x"]
        .iter()
        .any(|escape| value.contains(escape));
    if !has_escape
        && all
            .iter()
            .all(|(path, value)| is_listed(path) && is_shown(path, value, public))
    {
        return vec![assignment.to_owned()];
    }
    let mut recorded = Vec::new();
    for (path, value) in all.iter().filter(|(path, _)| is_listed(path)) {
        let quoted: Vec<String> = path
            .iter()
            .map(|name| Value::from(name.as_str()).to_string())
            .collect();
        let key = quoted.join(".");
        if is_shown(path, value, public) {
            recorded.push(format!("{key}={value}"));
        } else {
            recorded.push(format!("{key}={HIDDEN}"));
        }
    }
    recorded
}

fn is_shown(path: &[String], value: &Value, public: bool) -> bool {
    let sensitivity = Sensitivity::at(path);
    match value {
        Value::Boolean(_) => true,
        // A public output names no node.
        _ if public
            && matches!(path, [_, _, when, nodes] if when == "when" && nodes == "nodes") =>
        {
            false
        }
        Value::Array(items) => items.iter().all(|item| is_shown(path, item, public)),
        Value::Table(table) => table.iter().all(|(name, entry)| {
            is_shown(&[path, std::slice::from_ref(name)].concat(), entry, public)
        }),
        // Any text for another program may be a secret, unless a base shows it anyway.
        Value::String(text) => {
            !sensitivity.hides(text) && (!sensitivity.is_free_form() || reaches_base(path))
        }
        other => !sensitivity.hides(&other.to_string()),
    }
}

fn leaves(path: Vec<String>, value: Value) -> Vec<(Vec<String>, Value)> {
    match value {
        Value::Table(table) if !table.is_empty() => table
            .into_iter()
            .flat_map(|(key, value)| leaves([&path[..], &[key]].concat(), value))
            .collect(),
        value => vec![(path, value)],
    }
}

/// Returns the shape of each name on a path, with its row if it has one.
fn walk(path: &[String]) -> Vec<(Option<&'static Key>, Shape)> {
    let mut shape = SPEC;
    let mut steps = Vec::new();
    for name in path {
        let row = shape.key(name);
        shape = shape.entry(name).unwrap_or(Shape::Foreign);
        steps.push((row, shape));
    }
    steps
}

/// Whether a path is one of the keys by which the SBOM lists a chart.
fn names_a_chart(path: &[String]) -> bool {
    match path {
        [section, _name, key] if section == "charts" => {
            ["source", "chart", "version"].contains(&key.as_str())
        }
        [section] | [section, _] => section == "charts",
        _ => false,
    }
}

/// Whether a path can change the mirrors, which the index lists.
fn names_a_mirror(path: &[String]) -> bool {
    match path {
        [section, _host, key, ..] => section == "registries" && key == "mirrors",
        [section, ..] => section == "registries",
        [] => false,
    }
}

fn reaches_base(path: &[String]) -> bool {
    if let [section, _name, within @ ..] = path
        && section == "overlays"
    {
        return within.first().is_none_or(|key| key == "when") || reaches_base(within);
    }
    let steps = walk(path);
    let passes = |reach| {
        steps
            .iter()
            .any(|(row, _)| row.is_some_and(|row| row.reach == reach))
    };
    // Removing a whole entry, such as a node, removes its keys too.
    let is_entry_of_base = match steps.last() {
        Some((None, entry)) => entry.keys().any(|key| key.reach == Reach::Base),
        _ => false,
    };
    !passes(Reach::Private) && (passes(Reach::Base) || is_entry_of_base)
}
