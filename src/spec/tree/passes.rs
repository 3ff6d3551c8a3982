//! The two passes that check a tree of values against the shapes of its keys.

use std::path::Path;

use super::shape::{Key, Presence, Shape, parse_default};
use super::value::{Data, Table, Value};
use crate::report::{Origin, Report, closest, fold, suggestion};

fn join(path: &str, name: &str) -> String {
    let plain = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    let name = if plain {
        name.to_owned()
    } else {
        format!("{name:?}")
    };
    if path.is_empty() {
        name
    } else {
        format!("{path}.{name}")
    }
}

/// The first pass runs on each layer. It refuses unknown keys and wrong types, and normalises each value.
pub fn conform(value: &mut Value, shape: Shape, path: &str, folder: &Path, report: &Report) {
    match (shape, &mut value.data) {
        (_, Data::Rejected)
        | (Shape::Text, Data::Text(_))
        | (Shape::Integer, Data::Integer(_))
        | (Shape::Bool, Data::Bool(_))
        | (Shape::Scalar, Data::Text(_) | Data::Integer(_) | Data::Float(..) | Data::Bool(_))
        | (Shape::Foreign, Data::Table(_)) => {}
        (Shape::File, Data::Text(text)) => {
            value.data = Data::Path(text.trim().to_owned(), folder.to_owned())
        }
        (Shape::Choice(choices), Data::Text(text)) => {
            match choices.iter().find(|choice| fold(choice) == fold(text)) {
                Some(choice) => *text = (*choice).to_owned(),
                None => {
                    let fix = suggestion(text, choices.iter().copied())
                        .unwrap_or(format!("write {}", shape.describe()));
                    report.error(
                        "invalid-value",
                        &[value.origin],
                        format!("`{path}` cannot be {text:?}"),
                        fix,
                    );
                    value.data = Data::Rejected;
                }
            }
        }
        (Shape::List(item), Data::List(items)) => {
            items
                .iter_mut()
                .for_each(|each| conform(each, *item, path, folder, report));
        }
        (Shape::List(item), _) => {
            let mut only = value.clone();
            conform(&mut only, *item, path, folder, report);
            value.data = Data::List(vec![only]);
        }
        (Shape::Named(entry) | Shape::Switches(entry), Data::Table(table)) => {
            for (name, each) in table {
                if let Some(dotted) = unquoted_name(name, each, *entry) {
                    let fix = format!(
                        "put a name that holds dots in quotes: [{}]",
                        join(path, &dotted)
                    );
                    let message = format!("unknown key `{}.{dotted}`", path);
                    report.error("unknown-key", &[each.key], message, fix);
                    each.data = Data::Rejected;
                } else if !(matches!(shape, Shape::Named(_)) && each.is_false()) {
                    conform(each, *entry, &join(path, name), folder, report);
                }
            }
        }
        (Shape::Table(_), Data::Table(table)) => conform_table(table, shape, path, folder, report),
        (_, found) => {
            let fix = match (shape, found) {
                (
                    Shape::Scalar | Shape::Bool | Shape::Text | Shape::File | Shape::Choice(_),
                    Data::Table(_),
                ) => "put a name that holds dots in quotes".into(),
                (Shape::Text | Shape::File, Data::Integer(_) | Data::Float(..)) => {
                    "put it in quotes".into()
                }
                (Shape::Integer | Shape::Bool, Data::Text(_)) => {
                    format!("write {}, without quotes", shape.describe())
                }
                _ => format!("write {}", shape.describe()),
            };
            report.error(
                "wrong-type",
                &[value.origin],
                format!("`{path}` must be {}", shape.describe()),
                fix,
            );
            value.data = Data::Rejected;
        }
    }
}

/// Returns the name that the user meant, if TOML has read `[nodes.a.example.com]` as tables within tables.
fn unquoted_name(name: &str, value: &Value, shape: Shape) -> Option<String> {
    let is_stray = |(name, inner): (&str, &Value)| {
        matches!(inner.data, Data::Table(_)) && shape.key(name).is_none()
    };
    let holds_only_strays = |table: &Value| table.entries().all(is_stray);
    let mut parts = vec![name];
    let mut table = value;
    while holds_only_strays(table)
        && let Some((part, inner)) = table.entries().next()
    {
        parts.push(part);
        table = inner;
    }
    let holds_keys = table.entries().any(|(name, _)| shape.key(name).is_some());
    let is_empty = table.entries().next().is_none();
    let is_entry = matches!(shape, Shape::Table(_)) && (holds_keys || is_empty);
    (is_entry && parts.len() > 1).then(|| parts.join("."))
}

fn conform_key(value: &mut Value, key: &Key, path: &str, folder: &Path, report: &Report) {
    match (key.is_switchable, &value.data) {
        (false, _) | (true, Data::Table(_) | Data::Rejected) => {
            conform(value, key.shape, path, folder, report)
        }
        (true, Data::Bool(false)) => {}
        (true, Data::Bool(true)) => value.data = Data::Table(Table::new()),
        (true, _) => {
            let message = format!("`{path}` must be {}", key.describe());
            let fix = "write `false` without quotes to turn it off, or set the table's keys";
            report.error("wrong-type", &[value.origin], message, fix);
            value.data = Data::Rejected;
        }
    }
}

fn conform_table(table: &mut Table, shape: Shape, path: &str, folder: &Path, report: &Report) {
    let names = shape.keys().map(|key| key.name);
    let mut misspelt: Vec<&Key> = Vec::new();
    table.retain(|name, each| {
        if let Some(key) = shape.key(name) {
            conform_key(each, key, &join(path, name), folder, report);
            return true;
        }
        let fix = suggestion(name, names.clone()).unwrap_or_else(|| {
            let all: Vec<_> = names.clone().collect();
            format!("the keys here are {}", all.join(", "))
        });
        let message = format!("unknown key `{}`", join(path, name));
        report.error("unknown-key", &[each.key], message, fix);
        misspelt.extend(closest(name, names.clone()).and_then(|meant| shape.key(meant)));
        false
    });
    // The key that was meant is rejected, not absent, so that it is not reported as missing and no rule judges its default.
    for meant in misspelt {
        let rejected = Value::new(Data::Rejected, Origin::Rejected);
        table.entry(meant.name.to_owned()).or_insert(rejected);
    }
}

/// The second pass runs on the merged layers. It reports conflicts and missing keys, and fills in defaults.
pub fn complete(value: &mut Value, shape: Shape, path: &str, report: &Report) {
    let owner = value.key;
    match &mut value.data {
        // Another program gets the number and not its digits, so 1.30 and 1.3 are no conflict here.
        Data::Conflict(sides)
            if matches!(shape, Shape::Foreign)
                && sides
                    .iter()
                    .all(|side| side.to_json() == sides[0].to_json()) =>
        {
            value.data = sides.swap_remove(0).data;
        }
        Data::Conflict(sides) => {
            let origins: Vec<Origin> = sides.iter().map(|side| side.origin).collect();
            let fix = "make them agree, or set it in a higher layer: the importing file for imports, --set for overlays";
            report.error(
                "conflict",
                &origins,
                format!("layers of equal rank disagree on `{path}`"),
                fix,
            );
            value.data = Data::Rejected;
        }
        Data::Table(table) => match shape {
            Shape::Table(_) => shape
                .keys()
                .for_each(|key| complete_key(table, key, owner, path, report)),
            Shape::Named(entry) => {
                let takes_false = matches!(entry, Shape::Scalar);
                table.retain(|_, each| !each.is_false() || (takes_false && !each.replaces));
                table
                    .iter_mut()
                    .for_each(|(name, each)| complete(each, *entry, &join(path, name), report));
            }
            Shape::Switches(entry) => table
                .iter_mut()
                .for_each(|(name, each)| complete(each, *entry, &join(path, name), report)),
            _ => table
                .iter_mut()
                .for_each(|(name, each)| complete(each, Shape::Foreign, &join(path, name), report)),
        },
        _ => {}
    }
}

fn complete_key(table: &mut Table, key: &Key, owner: Origin, path: &str, report: &Report) {
    if !table.contains_key(key.name) {
        let value = match key.presence {
            Presence::Optional => return,
            Presence::Default(json) => match parse_default(json) {
                Some(default) => Value::from_json(&default, Origin::Default),
                None => return,
            },
            Presence::Required => {
                let fix = format!(
                    "add `{}`, which is {}. {}",
                    key.name,
                    key.shape.describe(),
                    key.doc
                );
                report.error(
                    "missing-key",
                    &[owner],
                    format!("`{}` is missing", join(path, key.name)),
                    fix,
                );
                Value::new(Data::Rejected, Origin::Rejected)
            }
        };
        table.insert(key.name.to_owned(), value);
    }
    if let Some(value) = table.get_mut(key.name) {
        complete(value, key.shape, &join(path, key.name), report);
    }
}
