//! The first stage: reads a spec with its imports and `--set` values, remembering where each value came from.

mod attachments;
pub(super) mod key;
pub mod reference;
pub mod shape;
mod value;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toml::de::{DeTable, DeValue};

pub use attachments::{Attachment, Attachments, Audience, Private};
pub use value::{Data, Value};

use crate::model::limits;
use crate::report::{Origin, Report, Sources};
use crate::spec::keys;
use crate::sys::disk;

/// A spec's layers, each checked against the table of keys.
pub struct Layers {
    /// The spec's files merged, imports beneath their importers.
    pub files: Value,
    /// The `--set` values, which lie above overlays.
    pub overrides: Value,
    /// Each file and `--set` by itself, from the lowest to the highest.
    pub separate: Vec<Value>,
    /// How many of those are `--set`.
    pub assignments: usize,
}

/// `None` if a layer is unreadable, since any other finding could then be false.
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

pub fn load_text(
    spec: &Path,
    text: String,
    overrides: &[String],
    sources: &mut Sources,
    report: &Report,
) -> Option<Layers> {
    let mut loader = Loader {
        sources,
        report,
        separate: Vec::new(),
        done: BTreeMap::new(),
        open: Vec::new(),
        bytes: 0,
    };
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

struct Loader<'a> {
    sources: &'a mut Sources,
    report: &'a Report,
    separate: Vec<Value>,
    /// A file that several others import is read once.
    done: BTreeMap<PathBuf, Option<Value>>,
    /// The chain of imports that leads here, by real path and as typed.
    open: Vec<(PathBuf, String)>,
    bytes: u64,
}

impl Loader<'_> {
    fn parse(&mut self, name: String, folder: &Path, text: String) -> Option<Value> {
        let source = self.sources.add(name, text);
        let (table, errors) = DeTable::parse_recoverable(&self.sources.get(source).text);
        let mut lines = Vec::new();
        for error in &errors {
            let origin = Origin::at(source, error.span().unwrap_or(0..0));
            // What follows the first error of a line is an echo of it.
            let Some((place, line, _)) = origin.span().map(|span| self.sources.line(span)) else {
                continue;
            };
            if !lines.contains(&place.line) && lines.len() < 50 {
                lines.push(place.line);
                self.report
                    .error("syntax", &[origin], error.message(), syntax_fix(line));
            }
        }
        if !errors.is_empty() {
            return None;
        }
        let root = toml::Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        let mut value = Value::from_toml(&root, source, 0, self.report);
        shape::conform(&mut value, keys::SPEC, "", folder, self.report);
        Some(value)
    }

    fn file(&mut self, path: &Path, text: String) -> Option<Value> {
        self.bytes += text.len() as u64;
        let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
        let own = self.parse(name.clone(), disk::folder_of(path), text)?;
        self.open.push((
            path.canonicalize().unwrap_or_else(|_| path.to_owned()),
            name,
        ));
        let imports = own.get("imports").map_or(&[][..], Value::items);
        let mut merged = Some(Value::empty());
        for import in imports {
            match (self.import(import), &mut merged) {
                (Some(layer), Some(merged)) => merged.join(&layer),
                _ => merged = None,
            }
        }
        self.open.pop();
        let mut merged = merged?;
        merged.cover(&own);
        if let Data::Table(table) = &mut merged.data {
            table.remove("imports");
        }
        self.separate.push(own);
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

    /// `KEY=VALUE`, where a value that is not TOML counts as a text.
    fn assignment(&mut self, assignment: &str, folder: &Path) -> Option<Value> {
        let (key, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        let typed = format!("{} = {}", key.trim(), value.trim());
        let is_toml = !value.contains(['\n', '#']) && DeTable::parse(&typed).is_ok();
        let quoted = || format!("{} = {}", key.trim(), toml::Value::from(value));
        let layer = self.parse(
            "--set".into(),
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

fn syntax_fix(line: &str) -> String {
    // Web pages and word processors put these in, and they look like the right ones.
    match line
        .chars()
        .find(|letter| "“”‘’".contains(*letter) || (letter.is_whitespace() && !letter.is_ascii()))
    {
        Some(letter) => format!(
            "this line has U+{:04X}: type a plain space or quote in its place",
            u32::from(letter)
        ),
        None => {
            "correct the TOML here: texts need quotes, and a key or table can be given only once"
                .into()
        }
    }
}
