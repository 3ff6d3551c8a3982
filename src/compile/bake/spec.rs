//! Writes a spec's layers and its node's overlays as one file, which names only what lies beside it.

use std::path::Path;

use anyhow::{Context, Result};
use toml::{Table, Value as Toml};

use super::attached::BakedFiles;
use crate::compile::Loaded;
use crate::compile::payload::{Payloads, binary};
use crate::model::{FileTree, below, layout};
use crate::spec::shape::Shape;
use crate::spec::{Attachments, Body, Chart, Data, ImageSources, Machine, Value, keys};
use crate::sys::disk;

const HEADING: &str =
    "# This image's spec, as `kubebale build` evaluated it. An update replaces this file.\n\n";
/// This name stands for an archive of images, since a clone does not have the archive itself.
const PACKED_ARCHIVE: &str = "packed.tar";

/// Returns the text of the evaluated spec, and the files that it names.
pub fn as_evaluated(loaded: &Loaded, payload: &Payloads) -> Result<(String, FileTree)> {
    let (node, _) = (loaded.cluster.control_plane().next()).context("it has no node")?;
    let tree = loaded.cluster.tree_for(node);
    let mut writer = Writer {
        loaded,
        payload,
        node,
        files: BakedFiles::default(),
    };
    let spec = writer.table(&tree, keys::SPEC, &[]);
    let text = format!("{HEADING}{}", toml::to_string(&spec)?);
    Ok((text, writer.files.into_tree()))
}

struct Writer<'a> {
    loaded: &'a Loaded,
    payload: &'a Payloads,
    node: &'a Machine,
    files: BakedFiles,
}

impl Writer<'_> {
    fn table(&mut self, table: &Value, shape: Shape, path: &[&str]) -> Table {
        let entry = |(name, value): (&str, &Value)| {
            let shape = shape.entry(name).unwrap_or(Shape::Foreign);
            let value = self.entry(value, shape, &[path, &[name]].concat())?;
            Some((name.to_owned(), value))
        };
        table.entries().filter_map(entry).collect()
    }

    /// Rewrites the keys that mean something only on the maker's machine. `None` leaves a key out.
    fn entry(&mut self, value: &Value, shape: Shape, path: &[&str]) -> Option<Toml> {
        let cluster = &self.loaded.cluster;
        match *path {
            ["overlays"] | ["payload", "pins"] => None,
            ["charts", _, "values" | "values-files" | "rendered"] => None,
            ["charts", name] => {
                let chart = cluster.charts.iter().find(|chart| chart.name == name)?;
                let mut table = self.table(value, shape, path);
                table.insert("rendered".into(), self.rendered(chart).into());
                Some(table.into())
            }
            ["charts", name, "source"] => {
                let chart = cluster.charts.iter().find(|chart| chart.name == name)?;
                Some(chart.local_name().or(value.text())?.into())
            }
            ["payload", "binaries", name] => Some(binary::destination(name, &cluster.host).into()),
            ["payload", "images", _] => Some(images(value, &[PACKED_ARCHIVE.into()])),
            ["image-sets", name, "images"] => {
                // These names decide which images a node requires of its base.
                let names = self.payload.names_in_archives_of(name);
                let names = names.unwrap_or_else(|| vec![PACKED_ARCHIVE.into()]);
                Some(images(value, &names))
            }
            ["runtime", name] => {
                let release = (cluster.runtime.0.iter()).find(|it| it.upstream.key() == name)?;
                let version = release.version.as_ref().map(ToString::to_string);
                Some(version.unwrap_or(name.to_owned()).into())
            }
            ["appliance", "signers"] => {
                let text = cluster.appliance.as_ref()?.signers.as_ref()?;
                // The spaces and blank lines that an editor adds must not change the base.
                let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
                let text = String::from_iter(lines.flat_map(|line| [line, "\n"]));
                let path = layout::APPLIANCE_SIGNERS;
                Some(self.files.put(path, Some(text.as_bytes())).into())
            }
            ["bootstrap", "manifests", _] => Some(self.manifests(value)),
            ["files", _, "source"] => None,
            ["files", target] => {
                let mut table = self.table(value, shape, path);
                if value.get("source").is_some() {
                    let (key, text) = self.source_of(target)?;
                    table.insert(key.into(), text.into());
                }
                Some(table.into())
            }
            _ => self.value(value, shape, path),
        }
    }

    /// Converts one value to TOML. Defaults are left out, so that they stay defaults.
    fn value(&mut self, value: &Value, shape: Shape, path: &[&str]) -> Option<Toml> {
        let is_given = value.origin.span().is_some();
        Some(match &value.data {
            Data::Table(_) => {
                let table = self.table(value, shape, path);
                return (is_given || !table.is_empty()).then(|| table.into());
            }
            _ if !is_given => return None,
            Data::List(items) => {
                let shape = match shape {
                    Shape::List(item) => *item,
                    other => other,
                };
                let items = items.iter().filter_map(|it| self.value(it, shape, path));
                Toml::Array(items.collect())
            }
            Data::Path(typed, folder) => self.attach(path.first()?, &folder.join(typed)).into(),
            Data::Text(text) => text.as_str().into(),
            Data::Integer(number) => (*number).into(),
            Data::Float(number, _) if matches!(shape, Shape::Foreign) => (*number).into(),
            // As a label or a version, 1.30 is not 1.3.
            Data::Float(_, digits) => digits.as_str().into(),
            Data::Bool(truth) => (*truth).into(),
            Data::Conflict(_) | Data::Rejected => return None,
        })
    }

    /// Returns the key and the value that replace a file's `source` in the baked spec.
    fn source_of(&mut self, target: &str) -> Option<(&'static str, String)> {
        let mut files = self.node.settings.files.iter();
        let file = files.find(|it| *it.path.value == *target.trim_end_matches('/'))?;
        let bytes = file.body.given().map(|body| body.bytes());
        // The base has the file itself, and a node needs only its path and mode. Rules read those in /etc.
        let is_copy = matches!(file.body.given(), Some(Body::Bytes(_)));
        if file.base && is_copy && below(&file.path, "/etc").is_none() {
            return Some(("content", String::new()));
        }
        // A site's `content` can replace only a `content`.
        let appliance = self.loaded.cluster.appliance.as_ref()?;
        let is_the_sites = !file.base && appliance.lists(&["files", target, "content"]);
        let text = bytes.and_then(|bytes| str::from_utf8(bytes).ok());
        Some(match text.filter(|it| is_the_sites && !it.contains('\0')) {
            Some(text) => ("content", text.to_owned()),
            None => ("source", self.files.add("files", Path::new(target), bytes)),
        })
    }

    fn attach(&mut self, section: &str, source: &Path) -> String {
        let file = self.loaded.attached.get(source);
        let text = file.and_then(|file| disk::text(&file.bytes).ok());
        (self.files).add(section, source, text.as_deref().map(str::as_bytes))
    }

    /// Lists each file that the patterns matched, since a manifest's place in the list names it on the node.
    fn manifests(&mut self, patterns: &Value) -> Toml {
        let mut names = Vec::new();
        for pattern in patterns.items() {
            let Data::Path(typed, folder) = &pattern.data else {
                continue;
            };
            for source in Attachments::matches(folder, typed).unwrap_or_default() {
                if self.loaded.attached.contains_key(&source) {
                    names.push(self.attach("manifests", &source));
                }
            }
        }
        names.into()
    }

    /// Bakes a chart's objects, and returns the name of their file. A chart that a review skipped has no objects.
    fn rendered(&mut self, chart: &Chart) -> String {
        let manifests = self.loaded.cluster.manifests.iter();
        let of_chart = manifests.filter(|manifest| manifest.text.origin == chart.origin);
        let lines = Vec::from_iter(of_chart.flat_map(|it| &it.objects).map(ToString::to_string));
        let text = format!("[\n{}\n]\n", lines.join(",\n"));
        let name = format!("{}.json", chart.name);
        (self.files).add("charts", Path::new(&name), Some(text.as_bytes()))
    }
}

/// Keeps the references of a list of images, and puts `for_archives` in the place of its archives.
fn images(list: &Value, for_archives: &[String]) -> Toml {
    let texts = list.items().iter().filter_map(Value::text);
    let (archives, mut kept): (Vec<_>, Vec<_>) =
        texts.partition(|text| ImageSources::is_archive(text));
    if !archives.is_empty() {
        kept.extend_from_slice(for_archives);
    }
    kept.into()
}
