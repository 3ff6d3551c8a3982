//! The first stage: reads a spec with its imports and `--set` values, remembering where each value came from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toml::de::{DeTable, DeValue};

use super::sections::keys;
use super::sensitive::Sensitivity;
use super::tree::{Data, Layers, Value, passes};
use crate::format::lookalike_fix;
use crate::model::limits;
use crate::report::{Origin, Report, Sources, closest, names_a_secret};
use crate::sys::disk;

/// Findings show this in place of a file's name for a value from the command line.
pub const ASSIGNMENT: &str = "--set";

/// Loads a spec. Returns `None` if a layer is unreadable, since any other finding could then be false.
pub fn load(
    spec: &Path,
    overrides: &[String],
    sources: &mut Sources,
    report: &Report,
) -> Result<Option<Layers>> {
    let text = disk::read_text(spec, limits::SPEC_BYTES)
        .with_context(|| format!("cannot read {}", spec.display()))?;
    Ok(load_text(spec, text, overrides, sources, report))
}

fn load_text(
    spec: &Path,
    text: String,
    overrides: &[String],
    sources: &mut Sources,
    report: &Report,
) -> Option<Layers> {
    let mut loader = Loader::new(sources, report);
    let files = loader.file(spec, text);
    let mut merged = Some(Value::empty());
    for assignment in overrides {
        match (
            loader.assignment(assignment, disk::folder_of(spec)),
            &mut merged,
        ) {
            (Some(layer), Some(merged)) => merged.cover(&layer),
            _ => merged = None,
        }
    }
    let mut files = files?;
    files.key = Origin::at(0, 0..0);
    Some(Layers {
        files,
        overrides: merged?,
        separate: loader.separate,
        assignments: overrides.len(),
    })
}

/// Parses one file by itself, without following its imports.
pub(super) fn parse_layer(
    path: &Path,
    text: String,
    sources: &mut Sources,
    report: &Report,
) -> Option<Value> {
    let name = path.display().to_string();
    Loader::new(sources, report).parse(name, disk::folder_of(path), text)
}

struct Loader<'a> {
    sources: &'a mut Sources,
    report: &'a Report,
    separate: Vec<Value>,
    /// A file that several others import is read once.
    done: BTreeMap<PathBuf, Option<Value>>,
    /// The chain of imports that leads to the current file, each by its canonical path and by its name in messages.
    open: Vec<(PathBuf, String)>,
    bytes: u64,
}

impl<'a> Loader<'a> {
    fn new(sources: &'a mut Sources, report: &'a Report) -> Self {
        Self {
            sources,
            report,
            separate: Vec::new(),
            done: BTreeMap::new(),
            open: Vec::new(),
            bytes: 0,
        }
    }

    fn parse(&mut self, name: String, folder: &Path, text: String) -> Option<Value> {
        let is_file = name != ASSIGNMENT;
        let source = self.sources.add(name, text.clone());
        let (table, errors) = DeTable::parse_recoverable(&text);
        let mut names = table.get_ref().keys();
        let is_spec = !is_file || names.any(|name| is_near_a_section(name.get_ref()));
        let root = toml::Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        if let Some(error) = errors.first().filter(|_| !is_spec) {
            // A file that is no spec may be a key or a login, so nothing of it is shown.
            self.sources
                .conceal(source, vec![(0..text.len(), String::new())]);
            let origin = Origin::at(source, error.span().unwrap_or(0..0));
            let fix =
                "name a spec in TOML: this file has none of a spec's keys, so it is not quoted";
            self.report.error("syntax", &[origin], error.message(), fix);
            return None;
        }
        let mut secrets = Vec::new();
        let top = if is_spec {
            Sensitivity::ROOT
        } else {
            Sensitivity::UNKNOWN
        };
        top.find(&root, &mut secrets);
        if !errors.is_empty() {
            self.refuse_syntax(source, &errors, secrets);
            return None;
        }
        self.sources.conceal(source, secrets);
        let mut value = Value::from_toml(&root, source, 0, self.report);
        passes::conform(&mut value, keys::SPEC, "", folder, self.report);
        Some(value)
    }

    fn refuse_syntax(
        &mut self,
        source: usize,
        errors: &[toml::de::Error],
        mut secrets: Vec<(Range<usize>, String)>,
    ) {
        const MOST_LINES: usize = 50;
        let text = &self.sources.get(source).text;
        // It is not known where a broken value ends, so the rest of its line is hidden too.
        for (range, _) in &mut secrets {
            let rest = text.get(range.end..).and_then(|rest| rest.lines().next());
            range.end += rest.map_or(0, str::len);
        }
        secrets.dedup_by_key(|(range, _)| range.end);
        let mut lines = Vec::new();
        for error in errors {
            let origin = Origin::at(source, error.span().unwrap_or(0..0));
            let Some(span) = origin.span() else { continue };
            let (place, line, _) = self.sources.line(span);
            // Further errors in one line only follow from the first.
            if lines.contains(&place.line) {
                continue;
            }
            lines.push(place.line);
            self.report
                .error("syntax", &[origin], error.message(), syntax_fix(line));
            // The parser drops a repeated key, and the lines of a string whose quotes are broken, so any secret in them
            // has not been found yet.
            let start = text[..text.floor_char_boundary(span.start)]
                .rfind('\n')
                .map_or(0, |at| at + 1);
            let follows_secret = secrets.iter().any(|(range, _)| range.start < start);
            let (key, _) = line.split_once(['=', ':']).unwrap_or(("", line));
            let is_header = line.trim_start().starts_with('[');
            if !is_header && (follows_secret || names_a_secret(key.trim_matches([' ', '"']))) {
                let value = if key.is_empty() {
                    start
                } else {
                    start + key.len() + 1
                };
                secrets.push((value..start + line.len(), String::new()));
            }
            if lines.len() == MOST_LINES {
                break;
            }
        }
        self.sources.conceal(source, secrets);
    }

    fn file(&mut self, path: &Path, text: String) -> Option<Value> {
        self.bytes += text.len() as u64;
        let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
        let layer_of_file = self.parse(name.clone(), disk::folder_of(path), text)?;
        self.open.push((
            path.canonicalize().unwrap_or_else(|_| path.to_owned()),
            name,
        ));
        let imports = layer_of_file.get("imports").map_or(&[][..], Value::items);
        let mut merged = Some(Value::empty());
        for import in imports {
            match (self.import(import), &mut merged) {
                (Some(layer), Some(merged)) => merged.join(&layer),
                _ => merged = None,
            }
        }
        self.open.pop();
        let mut merged = merged?;
        merged.cover(&layer_of_file);
        if let Data::Table(table) = &mut merged.data {
            table.remove("imports");
        }
        self.separate.push(layer_of_file);
        Some(merged)
    }

    fn import(&mut self, import: &Value) -> Option<Value> {
        let Data::Path(typed, folder) = &import.data else {
            return None;
        };
        let path = folder.join(typed);
        let report = self.report;
        let refuse = |message: String, fix: &str| {
            report.error("import", &[import.origin], message, fix);
            None
        };
        let unreadable = |error| {
            refuse(
                format!("cannot import {typed}: {error}"),
                "paths are relative to the file that names them",
            )
        };
        let real = match path.canonicalize() {
            Ok(real) => real,
            Err(error) => return unreadable(error),
        };
        if let Some(start) = self.open.iter().position(|(open, _)| *open == real) {
            let chain: Vec<&str> = self.open[start..]
                .iter()
                .map(|(_, name)| name.as_str())
                .collect();
            let message = format!(
                "imports form a cycle: {} -> {}",
                chain.join(" -> "),
                self.open[start].1
            );
            return refuse(
                message,
                "move what they share into a file that imports neither",
            );
        }
        if let Some(done) = self.done.get(&real) {
            return done.clone();
        }
        if self.open.len() > limits::IMPORT_DEPTH || self.sources.count() >= limits::SPEC_FILES {
            let message = format!(
                "imports pass the limit of {} levels or {} files",
                limits::IMPORT_DEPTH,
                limits::SPEC_FILES
            );
            return refuse(message, "merge some of the files");
        }
        let value = match disk::read_text(&path, limits::SPEC_BYTES) {
            Ok(text) if self.bytes + text.len() as u64 > limits::SPEC_BYTES => refuse(
                format!(
                    "the spec and its imports pass the limit of {} KiB in all",
                    limits::SPEC_BYTES >> 10
                ),
                "move long texts into files, and name them with `source`",
            ),
            Ok(text) => self.file(&path, text),
            Err(error) => unreadable(error),
        };
        self.done.insert(real, value.clone());
        value
    }

    /// Parses a `--set KEY=VALUE`. A value that is not TOML counts as a string.
    fn assignment(&mut self, assignment: &str, folder: &Path) -> Option<Value> {
        let (key, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        let typed = format!("{} = {}", key.trim(), value.trim());
        let is_toml = !value.contains(['\n', '#']) && DeTable::parse(&typed).is_ok();
        let quoted = || format!("{} = {}", key.trim(), toml::Value::from(value));
        let layer = self.parse(
            ASSIGNMENT.into(),
            folder,
            if is_toml { typed } else { quoted() },
        )?;
        if let Some(imports) = layer.get("imports") {
            self.report.error(
                "import",
                &[imports.key],
                "--set cannot add imports",
                "list them in the spec",
            );
        }
        self.separate.push(layer.clone());
        Some(layer)
    }
}

fn is_near_a_section(name: &str) -> bool {
    closest(name, keys::SPEC.keys().map(|key| key.name)).is_some()
}

fn syntax_fix(line: &str) -> String {
    if ["<<<<<<<", "=======", ">>>>>>>"]
        .iter()
        .any(|mark| line.starts_with(mark))
    {
        return "this marks a merge conflict: resolve it".into();
    }
    match lookalike_fix(line) {
        Some(fix) => format!("this line {fix}"),
        None => {
            "correct the TOML here: texts need quotes, and a key or table can be given only once"
                .into()
        }
    }
}
