//! Finds the secrets that a command line or the environment may hold, on purpose or by mistake, so that no message repeats them.

use std::ffi::OsString;

use crate::model::Destination;
use crate::report::Redactor;
use crate::spec::Sensitivity;
use crate::sys::environment;

pub fn secrets_in(arguments: &[OsString]) -> Redactor {
    let mut redactor = Redactor::default();
    let variables = ["KUBEBALE_SECRET_FILE", "KUBEBALE_CACHE"].map(environment::variable);
    for word in arguments.iter().chain(variables.iter().flatten()) {
        let word = word.to_string_lossy();
        redactor.add_possible_roots(&word);
        if let Some(value) = secret_value(word.trim_start_matches("--set=")) {
            redactor.add(value);
        }
    }
    let mut follows_host = false;
    for word in arguments.iter().map(|word| word.to_string_lossy()) {
        let host = word
            .strip_prefix("--host=")
            .or(follows_host.then_some(&word));
        if let Some(host) = host.filter(|host| has_password(host)) {
            redactor.add(host);
        }
        follows_host = word == "--host";
    }
    redactor
}

/// The pool may have been left out of `POOL=HOST`, and a password may have a `=` of its own.
fn has_password(pool_host: &str) -> bool {
    let host = pool_host
        .split_once('=')
        .filter(|(pool, _)| !pool.contains(':'));
    Destination::holds_password(host.map_or(pool_host, |(_, host)| host))
}

/// Whether a `--set` may hold a secret. The keys inside an inline table are not looked at, so any of them may.
pub fn may_be_secret(assignment: &str) -> bool {
    secret_value(assignment).is_some() || assignment.contains(['{', '\n'])
}

/// Returns the value that follows a sensitive key, even if its `--set` or its `=` was mistyped.
fn secret_value(word: &str) -> Option<&str> {
    let (key, value) = word
        .split_once('=')
        .or_else(|| word.split_once([':', ' ']))?;
    let table: toml::Table = format!("{key} = 0").parse().ok()?;
    let mut path = Vec::new();
    let mut level = Some(&table);
    while let Some((name, inner)) = level.and_then(|table| table.iter().next()) {
        path.push(name);
        level = inner.as_table();
    }
    let is_flag = key.starts_with('-');
    (!is_flag && Sensitivity::at(&path).hides(value)).then_some(value.trim())
}
