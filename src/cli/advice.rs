//! Completes the commands that messages advise, so that they work when pasted.
//!
//! The lower layers write "run `kubebale fetch`", and know nothing of the command line. Here that command gets the spec,
//! the result and the flags that the user gave to the running one, as far as it takes them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use super::secret_arguments::may_be_secret;
use crate::report::{Redactor, shell_argument};

/// These arguments say what to work on and how to reach it. One that agrees to something, such as `--yes`, is never repeated.
const REPEATED: [&str; 11] = [
    SPEC,
    RESULT,
    "set",
    "cache",
    SECRET_FILE,
    "identity",
    "host",
    "ssh_config",
    "signers",
    "agent",
    "root",
];
const SPEC: &str = "spec";
const RESULT: &str = "result";
const SECRET_FILE: &str = "secret_file";

#[derive(Clone, Default)]
pub struct Advice {
    cli: Command,
    /// The values that the user gave, quoted for a shell, by the name of their argument.
    given: BTreeMap<&'static str, Vec<String>>,
}

impl Advice {
    pub fn new(cli: Command, matches: &ArgMatches, redactor: &Redactor) -> Self {
        let mut given = BTreeMap::new();
        if let Some((_, arguments)) = matches.subcommand() {
            for id in arguments.ids().map(clap::Id::as_str) {
                let name = match id {
                    // The next command reads the secret from where this one writes it.
                    "secret_out" => Some(SECRET_FILE),
                    SECRET_FILE if arguments.ids().any(|other| other == "secret_out") => None,
                    _ => repeated_name(id),
                };
                let was_typed = arguments.value_source(id) == Some(ValueSource::CommandLine);
                let Some(name) = name.filter(|_| was_typed) else {
                    continue;
                };
                let values = arguments.try_get_raw(id).into_iter().flatten().flatten();
                let words = values.map(|value| match value.to_string_lossy() {
                    value if name == "set" && may_be_secret(&value) => "KEY=VALUE".to_owned(),
                    value => shell_argument(redactor.redact(&value)),
                });
                given.insert(name, words.collect());
            }
        }
        // A message about one of several specs must name that one: see `for_specs`.
        given.retain(|name, words: &mut Vec<String>| *name != SPEC || words.len() == 1);
        Self { cli, given }
    }

    /// Makes the advice name these specs, which are quoted already.
    pub fn for_specs(&self, words: Vec<String>) -> Self {
        let mut advice = self.clone();
        advice.given.insert(SPEC, words);
        advice
    }

    pub fn for_result(&self, folder: &Path) -> Self {
        let mut advice = self.clone();
        let folder = folder.strip_prefix(".").unwrap_or(folder);
        advice.given.insert(RESULT, vec![shell_argument(folder)]);
        advice
    }

    /// Completes each command that stands between backticks in a message.
    pub fn complete(&self, message: &str) -> String {
        let mut parts = message.split("`kubebale ");
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            text += &match part.split_once('`') {
                Some((words, rest)) => format!("`{}`{rest}", self.command(words)),
                None => format!("`kubebale {part}"),
            };
        }
        text
    }

    /// Returns the whole command line for the words after `kubebale`, such as `build --public`.
    pub fn command(&self, words: &str) -> String {
        let (name, rest) = words.split_once(' ').unwrap_or((words, ""));
        let Some(command) = self.cli.find_subcommand(name).filter(|_| rest != "--help") else {
            return format!("kubebale {words}");
        };
        let mut line = vec!["kubebale", name];
        if rest.is_empty() || rest.starts_with('-') {
            line.extend(command.get_positionals().flat_map(|path| self.values(path)));
        }
        line.extend(Some(rest).filter(|rest| !rest.is_empty()));
        let mut line = line.join(" ");
        for argument in command.get_arguments() {
            let flag = argument.get_long().map(|long| format!("--{long}"));
            let Some(flag) = flag.filter(|flag| !rest.split(' ').any(|word| word == flag)) else {
                continue;
            };
            // `fetch` seldom needs the secret, and would take standard input from the `build` that follows it.
            for value in self
                .values(argument)
                .filter(|value| (name, *value) != ("fetch", "-"))
            {
                line += &format!(" {flag} {value}");
            }
        }
        line
    }

    /// Returns what the user gave for an argument, unless that is its default.
    fn values<'a>(&'a self, argument: &'a Arg) -> impl Iterator<Item = &'a str> {
        let name = repeated_name(argument.get_id().as_str());
        let defaults = argument
            .get_default_values()
            .iter()
            .map(|value| value.as_os_str());
        let words = name.and_then(|name| self.given.get(name));
        let words = words.filter(|words| !words.iter().map(OsStr::new).eq(defaults));
        words.into_iter().flatten().map(String::as_str)
    }
}

fn repeated_name(id: &str) -> Option<&'static str> {
    let id = if id == "specs" { SPEC } else { id };
    REPEATED.into_iter().find(|name| *name == id)
}
