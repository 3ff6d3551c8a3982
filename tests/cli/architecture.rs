//! The layers of docs/architecture.md, held against the imports in `src`.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::common::*;

/// Each source file's text, by its path below `src`.
type Files = BTreeMap<String, String>;
/// By module, such as `compile::plan`, the modules beside it that it imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn sources() -> Files {
    let paths = glob::glob(&format!("{ROOT}/src/**/*.rs"))
        .unwrap()
        .map(Result::unwrap);
    let name = |path: &std::path::Path| {
        path.strip_prefix(format!("{ROOT}/src"))
            .unwrap()
            .display()
            .to_string()
    };
    paths
        .map(|path| (name(&path), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// From the table in the manual.
fn layers() -> BTreeMap<String, u8> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| (\d) \| `(\w+)` \|").unwrap();
    row.captures_iter(&page)
        .map(|row| (row[2].to_owned(), row[1].parse().unwrap()))
        .collect()
}

/// The paths at the start of a text: `a::{b, c::{d}}` gives `a::b` and `a::c::d`.
fn expand(text: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut open: Vec<String> = Vec::new();
    let mut name = String::new();
    for letter in text.chars() {
        if letter.is_alphanumeric() || "_:".contains(letter) {
            name.push(letter);
            continue;
        }
        let path = format!("{}{name}", open.last().map_or("", String::as_str));
        match letter {
            '{' if name.ends_with("::") => open.push(path),
            _ if !name.is_empty() => paths.push(path),
            _ => {}
        }
        if letter == '}' {
            open.pop();
        }
        if open.is_empty() {
            break;
        }
        name.clear();
    }
    paths
}

/// Imports between top-level modules, and between the parts of `compile`.
fn graph(files: &Files) -> Graph {
    let start = Regex::new(r"\b(crate|super)(::super)*::").unwrap();
    let module_of = |file: &str| {
        file.trim_end_matches(".rs")
            .trim_end_matches("/mod")
            .replace('/', "::")
    };
    let modules: BTreeSet<String> = files.keys().map(|file| module_of(file)).collect();
    let mut graph = Graph::new();
    for (file, text) in files.iter().filter(|(file, _)| file.contains('/')) {
        let module = module_of(file);
        let from: Vec<&str> = module.split("::").collect();
        let code: String = text
            .lines()
            .filter(|line| !line.trim().starts_with("//"))
            .collect();
        for path in start
            .find_iter(&code)
            .flat_map(|found| expand(&code[found.start()..]))
        {
            let mut to = from.clone();
            for name in path.split("::") {
                match name {
                    "crate" => to.clear(),
                    "super" => drop(to.pop()),
                    _ => to.push(name),
                }
            }
            let parting = from.iter().zip(&to).position(|(own, other)| own != other);
            if let Some(depth) =
                parting.filter(|depth| *depth == 0 || (*depth == 1 && from[0] == "compile"))
            {
                let imports = graph.entry(from[..=depth].join("::")).or_default();
                imports.extend(modules.get(&to[..=depth].join("::")).cloned());
            }
        }
    }
    graph
}

fn faults(files: &Files) -> Vec<String> {
    let graph = graph(files);
    let layers = layers();
    let mut faults = Vec::new();
    for (module, imports) in graph.iter().filter(|(module, _)| !module.contains("::")) {
        let Some(own) = layers.get(module) else {
            faults.push(format!("{module} has no layer in docs/architecture.md"));
            continue;
        };
        let higher = imports
            .iter()
            .filter(|imported| layers.get(*imported).is_none_or(|other| other > own));
        faults.extend(higher.map(|imported| format!("{module} imports upward from {imported}")));
    }
    for module in graph.keys() {
        let mut reached = BTreeSet::new();
        let mut pending = vec![module];
        while let Some(next) = pending.pop() {
            pending.extend(
                graph
                    .get(next)
                    .into_iter()
                    .flatten()
                    .filter(|imported| reached.insert(*imported)),
            );
        }
        if reached.contains(module) {
            faults.push(format!("{module} lies on a cycle"));
        }
    }
    faults
}

#[test]
fn no_module_imports_upward_or_in_a_cycle() {
    assert_eq!(faults(&sources()), [""; 0]);
}

#[test]
fn an_upward_import_and_a_cycle_are_found() {
    for (file, line, fault) in [
        (
            "model/names.rs",
            "use crate::{report::Invalid, spec::{self, Cluster}};",
            "model imports upward from spec",
        ),
        (
            "pki/key.rs",
            "fn a() { super::super::cli::run() }",
            "pki imports upward from cli",
        ),
        (
            "report/show.rs",
            "use crate::model::Name;",
            "report lies on a cycle",
        ),
        (
            "compile/plan/mod.rs",
            "use super::check::RULES;",
            "compile::plan lies on a cycle",
        ),
    ] {
        let mut files = sources();
        files.get_mut(file).unwrap().push_str(line);
        assert!(
            faults(&files).contains(&fault.to_owned()),
            "{line}: {:?}",
            faults(&files)
        );
    }
}
