//! The `--set` arguments as an index records them.

use toml::{Table, Value};

use crate::report::hide_passwords;

pub fn assignments(set: &[String], public: bool) -> Vec<String> {
    // A public index keeps only what can change a base.
    let is_private = |path: &[String]| match path.iter().map(String::as_str).collect::<Vec<_>>()[..]
    {
        ["cluster", "endpoint"] | ["cloud", "config"] => true,
        [
            "cluster" | "network" | "host" | "images" | "payload" | "containerd" | "cloud"
            | "allow",
            ..,
        ] => false,
        ["nodes" | "pools", _]
        | ["nodes" | "pools", _, "role" | "arch"]
        | ["api-server", "port"] => false,
        ["files", _] | ["files", _, "source" | "mode" | "base" | "template"] => false,
        _ => true,
    };
    // Others can read any index, so it names these keys without their values.
    let may_be_secret = |path: &[String]| {
        let names_one = |key: &String| {
            ["password", "secret", "header"]
                .iter()
                .any(|word| key.to_lowercase().contains(word))
        };
        path.iter()
            .any(|key| ["content", "env", "vars", "unit"].contains(&key.as_str()))
            || path.last().is_some_and(names_one)
    };
    let is_left_out = |path: &[String]| public && is_private(path);
    let mut kept = Vec::new();
    for assignment in set {
        // A value may be a table, which can hold both kinds of key.
        let key = assignment.split('=').next().unwrap_or_default();
        let table = assignment
            .parse::<Table>()
            .or_else(|_| format!("{key} = ''").parse())
            .unwrap_or_default();
        let all = leaves(Vec::new(), Value::Table(table));
        if !all
            .iter()
            .any(|(path, _)| is_left_out(path) || (!public && may_be_secret(path)))
        {
            kept.push(assignment.clone());
            continue;
        }
        kept.extend(
            all.iter()
                .filter(|(path, _)| !is_left_out(path))
                .map(|(path, value)| {
                    let value = if !public && may_be_secret(path) {
                        "(hidden)".to_owned()
                    } else {
                        value.to_string()
                    };
                    let quoted: Vec<String> = path
                        .iter()
                        .map(|key| Value::from(key.as_str()).to_string())
                        .collect();
                    format!("{}={value}", quoted.join("."))
                }),
        );
    }
    kept.iter()
        .map(|assignment| hide_passwords(assignment).to_string())
        .collect()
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
