//! Shortens an error that says the same of many hosts, as when `ssh` is missing.

use std::collections::BTreeMap;

use crate::workspace::listed;

/// Two lines are no longer than one line and a note.
const FEWEST_HOSTS: usize = 3;

/// Keeps the first of the lines that differ only in a leading `HOST: `, and names the other hosts below it.
pub fn fold_hosts(error: &str) -> String {
    let mut hosts: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (host, fault) in error.lines().filter_map(host_and_fault) {
        hosts.entry(fault).or_default().push(host.to_owned());
    }
    let mut lines = Vec::new();
    for line in error.lines() {
        let alike = host_and_fault(line).and_then(|(host, fault)| Some((host, hosts.get(fault)?)));
        match alike.filter(|(_, all)| all.len() >= FEWEST_HOSTS && all[0] != all[1]) {
            None => lines.push(line.to_owned()),
            Some((host, all)) if host == all[0] => {
                let indent = &line[..line.len() - line.trim_start().len()];
                lines.push(format!(
                    "{line}\n{indent}  and the same for {}",
                    listed(&all[1..])
                ));
            }
            Some(_) => {}
        }
    }
    lines.join("\n")
}

fn host_and_fault(line: &str) -> Option<(&str, &str)> {
    let parts = line.trim_start().split_once(": ");
    parts.filter(|(host, _)| !host.contains([' ', '/']))
}
