//! Extracts a program's flags. The names come from its log, which shows the hidden ones too, and the types from its
//! help.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use regex::Regex;

use super::program::Release;
use crate::catalog::Flag;

/// These type names in `--help` are taken as they are. Any other may be a backquoted word of the flag's description.
const PLAIN: &[&str] = &[
    "bool", "duration", "float", "float32", "int", "int32", "ip", "quantity", "string", "strings",
    "uint",
];
const REPEATING: &[&str] = &[
    "cidrs",
    "colonSeparatedMultimapStringString",
    "int32Slice",
    "mapStringBool",
    "mapStringString",
    "namedCertKey",
    "pattern=N,...",
    "reserved-memory",
    "stringArray",
    "stringToString",
    "strings",
];
/// Each pair gives a parser's complaint about a bad value, and the type that this parser reads.
const COMPLAINTS: &[(&str, &str)] = &[
    ("ParseBool", "bool"),
    ("ParseInt", "int"),
    ("ParseUint", "uint"),
    ("ParseFloat", "float"),
    ("invalid duration", "duration"),
    ("invalid CIDR", "cidrs"),
];

pub fn read(release: &Release, program: &str, help: &str) -> Result<BTreeMap<String, Flag>> {
    let line = Regex::new(r"(?m)^  (?:-[a-zA-Z], |    )--([a-zA-Z0-9_.-]+)(?: ([^ \n]+))?")?;
    let mut listed = BTreeMap::new();
    for found in line.captures_iter(help) {
        let word = found.get(2).map_or("bool", |word| word.as_str());
        listed.insert(
            found[1].replace('_', "-"),
            word.split_once("[=").map_or(word, |(kind, _)| kind),
        );
    }

    let log = release.run_until_validation(program, "-v=1")?;
    let mut flags = BTreeMap::new();
    for (name, default) in log
        .lines()
        .filter_map(|line| line.split_once("] FLAG: --")?.1.split_once('='))
    {
        let name = name.replace('_', "-");
        let kind = match listed.get(&name).copied() {
            Some(kind) if PLAIN.contains(&kind) || REPEATING.contains(&kind) => kind,
            // These types parse a number or a boolean inside, which would mislead the probe.
            Some(kind @ ("version" | "portRange")) => kind,
            Some(word) => probe(release, program, &name)?.unwrap_or(word),
            None => probe(release, program, &name)?.unwrap_or(if default == "\"[]\"" {
                "strings"
            } else {
                "string"
            }),
        };
        flags.insert(
            name,
            Flag {
                kind: kind.into(),
                repeats: REPEATING.contains(&kind) || kind.ends_with("Slice"),
            },
        );
    }
    ensure!(
        !flags.is_empty() && !listed.is_empty(),
        "{program} did not list its flags"
    );
    Ok(flags)
}

fn probe(release: &Release, program: &str, name: &str) -> Result<Option<&'static str>> {
    let output = release.run(program, &[&format!("--{name}=x"), "--help"])?;
    let error = output
        .lines()
        .find(|line| line.contains("invalid argument"))
        .unwrap_or_default();
    Ok(COMPLAINTS
        .iter()
        .find(|(complaint, _)| error.contains(complaint))
        .map(|(_, kind)| *kind))
}
