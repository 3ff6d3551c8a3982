//! All that the spec gives helm for one chart. A pin is stale once this changes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::model::{Version, limits};
use crate::spec::{Chart, ChartSource};
use crate::sys::{disk, sha256};

/// Links can lead in a circle.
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
    /// `None` if a file of values was not read.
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

    pub fn digest(&self) -> String {
        let content = self.local.as_ref().map(|local| match local {
            LocalChart::Archive(bytes) => json!(sha256(bytes)),
            LocalChart::Folder(files) => files
                .iter()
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
            self.values,
            content,
        ]);
        // Without the key, the digest stays that of earlier releases.
        if !chart.api_versions.is_empty() {
            all = json!([all, chart.api_versions]);
        }
        format!("sha256:{}", sha256(all.to_string()))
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
                if is_litter(&name.to_string_lossy()) {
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

/// What git, editors and file managers leave in one checkout and not in another.
fn is_litter(name: &str) -> bool {
    [".git", ".DS_Store"].contains(&name) || name.ends_with(".swp") || name.ends_with('~')
}

/// Helm drops a byte order mark too.
fn as_committed(bytes: Vec<u8>) -> Vec<u8> {
    let bytes = disk::without_crlf(&bytes).map_or(bytes, String::into_bytes);
    match bytes.strip_prefix("\u{feff}".as_bytes()) {
        Some(rest) => rest.to_vec(),
        None => bytes,
    }
}
