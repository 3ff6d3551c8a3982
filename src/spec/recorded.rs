//! The `--set` arguments as an index records them.

use toml::{Table, Value};

use super::keys::SPEC;
use super::load::key::{Key, Reach};
use super::shape::Shape;
use crate::report::hide_passwords;

/// A public index keeps only what can change a base. Others can read any index, so it holds no secret.
pub fn recorded_assignments(set: &[String], public: bool) -> Vec<String> {
    let kept = set.iter().flat_map(|assignment| record(assignment, public));
    kept.map(|assignment| hide_passwords(&assignment).to_string())
        .collect()
}

/// A value may be a table, in which some keys are kept and others not.
fn record(assignment: &str, public: bool) -> Vec<String> {
    let key = assignment
        .split_once('=')
        .map_or(assignment, |(key, _)| key);
    let parsed = assignment
        .parse::<Table>()
        .or_else(|_| format!("{key} = ''").parse());
    let Ok(table) = parsed else {
        return Vec::new();
    };
    let all = leaves(Vec::new(), Value::Table(table));
    let is_kept = |path: &[String]| {
        if public {
            reaches_base(path)
        } else {
            !may_be_secret(path)
        }
    };
    if all.iter().all(|(path, _)| is_kept(path)) {
        return vec![assignment.to_owned()];
    }
    let mut recorded = Vec::new();
    for (path, value) in &all {
        let quoted: Vec<String> = path
            .iter()
            .map(|name| Value::from(name.as_str()).to_string())
            .collect();
        let key = quoted.join(".");
        if is_kept(path) {
            recorded.push(format!("{key}={value}"));
        } else if !public {
            recorded.push(format!("{key}=(hidden)"));
        }
    }
    recorded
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

/// For each name of a path, its row if it has one, and its shape.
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

fn reaches_base(path: &[String]) -> bool {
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

fn may_be_secret(path: &[String]) -> bool {
    let is_sensitive = path
        .iter()
        .zip(walk(path))
        .any(|(name, (row, _))| match row {
            Some(row) => row.sensitive,
            // Another program's `env` is no less secret than the spec's own.
            None => has_sensitive_key(SPEC, name),
        });
    let names_a_secret = path.last().is_some_and(|name| {
        let name = name.to_lowercase();
        ["password", "secret", "header"]
            .iter()
            .any(|word| name.contains(word))
    });
    is_sensitive || names_a_secret
}

fn has_sensitive_key(shape: Shape, name: &str) -> bool {
    match shape {
        Shape::Named(entry) => has_sensitive_key(*entry, name),
        _ => shape
            .keys()
            .any(|key| (key.sensitive && key.name == name) || has_sensitive_key(key.shape, name)),
    }
}
