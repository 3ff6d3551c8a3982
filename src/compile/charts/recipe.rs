//! A recipe is everything that the spec gives Helm for one chart. A pin is stale once its recipe changes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use crate::format::yaml;
use crate::model::{Version, limits};
use crate::spec::{Chart, ChartSource};
use crate::store::ChartPin;
use crate::sys::{disk, ignored, sha256};

/// The depth of folders is limited, because symbolic links can lead in a circle.
const DEEPEST: usize = 32;

/// A chart as it lies on this machine. Helm gets a copy, so that it renders the very bytes that were hashed.
pub enum LocalChart {
    Archive(Vec<u8>),
    Folder(BTreeMap<PathBuf, Vec<u8>>),
}

pub struct Recipe<'a> {
    pub chart: &'a Chart,
    pub kubernetes: Version,
    pub values: &'a [String],
    pub local: Option<LocalChart>,
}

impl<'a> Recipe<'a> {
    /// Returns `None` if one of the chart's files of values was not read.
    pub fn of(chart: &'a Chart, kubernetes: Version) -> Result<Option<Self>> {
        let Some(values) = chart.values.given() else {
            return Ok(None);
        };
        let local = match &chart.source {
            ChartSource::Local { typed, path } => {
                Some(LocalChart::read(path).with_context(|| format!("cannot read {typed}"))?)
            }
            _ => None,
        };
        Ok(Some(Self {
            chart,
            kubernetes,
            values,
            local,
        }))
    }

    /// Hashes the whole recipe. This digest could confirm a guess at any value, so the lock has it only for a chart
    /// without a secret.
    pub fn digest(&self) -> String {
        self.digest_of(json!(self.values), |_| true)
    }

    /// Hashes only what cannot be a password: the values' keys, switches and counts, and the chart's templates.
    pub fn masked_digest(&self) -> String {
        let layers = self.values.iter().map(|text| {
            let objects = yaml::read_as_kubectl(text).map_or(Vec::new(), |read| read.objects);
            let mut layer = Json::from(objects);
            mask(&mut layer);
            layer.sort_all_objects();
            layer
        });
        // A file of values is often kept in the chart's own folder, and an ignored template may spell out a password.
        let is_public = |path: &Path| {
            ["Chart.yaml", "templates", "crds"]
                .iter()
                .any(|top| path.starts_with(top))
                && !self.is_ignored(path)
        };
        self.digest_of(json!({ "masked": layers.collect::<Json>() }), is_public)
    }

    /// Whether a pin is current, as far as the lock alone can tell.
    pub fn fits(&self, pin: &ChartPin) -> bool {
        match pin.salted {
            Some(_) => pin.recipe == self.masked_digest(),
            None => pin.recipe == self.digest(),
        }
    }

    /// Whether git ignores a file of the chart's folder.
    pub fn has_ignored_file(&self) -> bool {
        matches!(&self.local, Some(LocalChart::Folder(files)) if files.keys().any(|file| self.is_ignored(file)))
    }

    fn is_ignored(&self, file: &Path) -> bool {
        matches!(&self.chart.source, ChartSource::Local { path, .. } if ignored::is_ignored(&path.join(file)))
    }

    fn digest_of(&self, values: Json, covers: impl Fn(&Path) -> bool) -> String {
        let content = self.local.as_ref().map(|local| match local {
            LocalChart::Archive(bytes) => json!(sha256(bytes)),
            LocalChart::Folder(files) => files
                .iter()
                .filter(|(path, _)| covers(path))
                .map(|(path, bytes)| json!([path.to_string_lossy(), sha256(bytes)]))
                .collect(),
        });
        let chart = self.chart;
        let mut all = json!([
            chart.name,
            chart.place(),
            chart.chart,
            chart.namespace,
            chart.hooks,
            self.kubernetes.to_string(),
            values,
            content,
        ]);
        // Without the key, the digest stays that of earlier releases.
        if !chart.api_versions.is_empty() {
            all = json!([all, chart.api_versions]);
        }
        format!("sha256:{}", sha256(all.to_string()))
    }
}

fn mask(value: &mut Json) {
    /// A longer number may be a PIN.
    const LARGEST_COUNT: u64 = 99;
    match value {
        Json::Object(fields) => fields.values_mut().for_each(mask),
        Json::Array(items) => items.iter_mut().for_each(mask),
        Json::Bool(_) | Json::Null => {}
        Json::Number(number) if number.as_u64().is_some_and(|it| it <= LARGEST_COUNT) => {}
        Json::Number(_) | Json::String(_) => *value = "".into(),
    }
}

impl LocalChart {
    fn read(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Ok(Self::Archive(disk::read(path, limits::FILE_BYTES)?));
        }
        ensure!(path.join("Chart.yaml").exists(), "it has no Chart.yaml");
        ensure!(
            !path.join("cluster.toml").exists(),
            "it holds a spec, whose lock would be part of the chart"
        );
        let mut files = BTreeMap::new();
        let mut size = 0;
        let mut entries = 0;
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(path.join(&folder))? {
                let name = entry?.file_name();
                if is_checkout_debris(&name.to_string_lossy()) {
                    continue;
                }
                let inner = folder.join(name);
                entries += 1;
                ensure!(
                    inner.iter().count() <= DEEPEST && entries <= limits::ARCHIVE_ENTRIES,
                    "it has too many files, or links that lead in a circle"
                );
                if path.join(&inner).is_dir() {
                    folders.push(inner);
                    continue;
                }
                let bytes = disk::read(&path.join(&inner), limits::FILE_BYTES)
                    .with_context(|| inner.display().to_string())?;
                size += bytes.len() as u64;
                ensure!(size <= limits::ATTACHED_BYTES, "it is too large");
                files.insert(inner, as_committed(bytes));
            }
        }
        Ok(Self::Folder(files))
    }
}

/// Whether a file is one that git, an editor or a file manager leaves in one checkout and not in another.
fn is_checkout_debris(name: &str) -> bool {
    [".git", ".DS_Store"].contains(&name) || name.ends_with(".swp") || name.ends_with('~')
}

/// Removes CRLF line ends, so that every checkout has the same digest, and a byte order mark, which Helm drops too.
fn as_committed(bytes: Vec<u8>) -> Vec<u8> {
    let bytes = disk::without_crlf(&bytes).map_or(bytes, String::into_bytes);
    disk::without_bom(&bytes).to_vec()
}
