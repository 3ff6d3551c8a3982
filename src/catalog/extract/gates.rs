//! Extracts the feature gates. `--help` omits the GA and deprecated ones, so candidates are tried on the scheduler.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use regex::Regex;

use super::elf::Elf;
use super::map_keys;
use super::program::{Release, SCHEDULER};
use crate::catalog::{Catalog, Gate};

type Gates = BTreeMap<String, Gate>;

/// The scheduler must refuse this gate, which shows that it checks gates at all.
const CANARY: &str = "NoSuchGate";

pub fn read(release: &Release, helps: &BTreeMap<&str, String>, minor: u16) -> Result<Gates> {
    let mut gates = listed(helps)?;
    let mut candidates = map_keys::beside(&Elf::read(&release.path(SCHEDULER))?, |name| {
        gates.contains_key(name)
    });
    // That search misses a map with too few listed gates, so the previous minor's gates are candidates too.
    candidates.extend(
        Catalog::built_in(minor.saturating_sub(1))
            .gates
            .keys()
            .cloned(),
    );
    candidates.insert(CANARY.into());
    for name in candidates {
        gates.entry(name).or_default();
    }
    for value in [false, true] {
        try_all(release, &mut gates, value)?;
    }
    ensure!(
        !gates.contains_key(CANARY),
        "{SCHEDULER} did not refuse an unknown feature gate"
    );
    find_requirements(release, &mut gates)?;
    Ok(gates)
}

fn listed(helps: &BTreeMap<&str, String>) -> Result<Gates> {
    let parse = |line: &str| {
        let (name, rest) = line.trim_start().split_once("=true|false (")?;
        Some((
            name.strip_prefix("kube:").unwrap_or(name).to_owned(),
            rest.contains("default=true"),
        ))
    };
    let lists: Vec<(&str, BTreeMap<_, _>)> = helps
        .iter()
        .map(|(program, help)| (*program, help.lines().filter_map(parse).collect()))
        .collect();
    let mut gates = Gates::new();
    for (program, list) in &lists {
        ensure!(!list.is_empty(), "{program} --help lists no feature gates");
        for (name, default) in list {
            let lacking = lists.iter().filter(|(_, list)| !list.contains_key(name));
            let unknown_to = lacking.map(|(program, _)| (*program).to_owned()).collect();
            gates.entry(name.clone()).or_insert(Gate {
                default: Some(*default),
                unknown_to,
                ..Gate::default()
            });
        }
    }
    Ok(gates)
}

fn settable(gates: &Gates) -> Vec<String> {
    let open =
        |gate: &Gate| !gate.locked && !gate.unknown_to.iter().any(|program| program == SCHEDULER);
    gates
        .iter()
        .filter(|(_, gate)| open(gate))
        .map(|(name, _)| name.clone())
        .collect()
}

fn set(release: &Release, names: &[String], value: impl Fn(usize) -> bool) -> Result<String> {
    let pairs: Vec<_> = names
        .iter()
        .enumerate()
        .map(|(index, name)| format!("{name}={}", value(index)))
        .collect();
    release.run_until_validation(SCHEDULER, &format!("--feature-gates={}", pairs.join(",")))
}

/// Sets every gate at once, then again without those that were refused, until none is refused.
fn try_all(release: &Release, gates: &mut Gates, value: bool) -> Result<()> {
    let mut names = settable(gates);
    loop {
        let output = set(release, &names, |_| value)?;
        for name in names_after(&output, "unrecognized feature gate: ") {
            gates.remove(name);
        }
        for name in names_after(&output, "cannot set feature gate ") {
            if let Some(gate) = gates.get_mut(name) {
                (gate.default, gate.locked) = (Some(!value), true);
            }
        }
        let left = settable(gates);
        if left == names {
            return Ok(());
        }
        names = left;
    }
}

fn names_after<'a>(output: &'a str, words: &'a str) -> impl Iterator<Item = &'a str> {
    output
        .split(words)
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next())
}

/// Finds which gates depend on which. Any two indices differ in some bit, so two runs for each bit try every gate on
/// while any other is off.
fn find_requirements(release: &Release, gates: &mut Gates) -> Result<()> {
    let complaint = Regex::new(
        r"([A-Za-z0-9]+) is enabled, but depends on features that are disabled: \[([A-Za-z0-9 ]+)\]",
    )?;
    let names = settable(gates);
    for bit in 0..usize::BITS - names.len().leading_zeros() {
        for side in [0, 1] {
            let output = set(release, &names, |index| (index >> bit) & 1 == side)?;
            for (_, [name, required]) in complaint
                .captures_iter(&output)
                .map(|found| found.extract())
            {
                if let Some(gate) = gates.get_mut(name) {
                    gate.requires
                        .extend(required.split_whitespace().map(String::from));
                    gate.requires.sort();
                    gate.requires.dedup();
                }
            }
        }
    }
    Ok(())
}
