//! The first stage reads a spec and resolves it to a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::charts::{self, ChartCache, CustomApis, MissingChart, MissingCharts};
use super::{Findings, Refusal, ignored_manifests};
use crate::report::Origin;
use crate::report::{Report, Sources};
use crate::spec::{self, Attachments, Audience, Cluster, Layers, Sensitivity};
use crate::store::{Cache, ChartPin, Project};

#[derive(Clone)]
pub struct SpecOptions {
    /// A spec file, or a folder with a `cluster.toml`.
    pub path: PathBuf,
    /// The `KEY=VALUE` assignments of `--set`, which override every file.
    pub set: Vec<String>,
    /// The current time. It affects findings and what is added to the lock, but never a build's bytes.
    pub now: Timestamp,
}

/// A spec that has been read. Its cluster may hold stand-ins for rejected values, so that one run can find every
/// fault.
pub struct Loaded {
    pub project: Project,
    pub cluster: Cluster,
    pub now: Timestamp,
    /// The files that the spec names and that hold a secret.
    pub secret_files: Vec<PathBuf>,
    /// Every file that the spec names and that was read into memory.
    pub(super) attached: BTreeMap<PathBuf, Attached>,
    pub(super) audience: Audience,
    pub(super) layers: Layers,
    pub(super) sources: Arc<Sources>,
    /// The charts whose objects are not among the cluster's manifests.
    pub(super) lacking_charts: MissingCharts,
    /// Whether this spec may use a pin that only another spec has recorded in the shared file.
    pub(super) borrows_pins: bool,
    passed_over: BTreeSet<String>,
    pub(super) report: Report,
}

pub(super) struct Attached {
    pub bytes: Arc<[u8]>,
    /// Whether the file goes into a base, or is a manifest without a Secret.
    pub is_public: bool,
}

impl Loaded {
    /// Fails with a [`Refusal`] if the spec is too broken to be planned.
    pub fn read(options: &SpecOptions, audience: Audience) -> Result<Self> {
        Self::read_without(options, audience, BTreeSet::new())
    }

    /// A review passes over the files in `unread` as if they were absent.
    pub fn read_without(
        options: &SpecOptions,
        audience: Audience,
        unread: BTreeSet<String>,
    ) -> Result<Self> {
        let path = Project::existing(&options.path)?.spec;
        let report = Report::default();
        let mut sources = Sources::default();
        let layers = spec::load(&path, &options.set, &mut sources, &report)?;
        Ok(Self::resolve(
            options, audience, unread, layers, sources, report,
        )?)
    }

    pub(super) fn resolve(
        options: &SpecOptions,
        audience: Audience,
        unread: BTreeSet<String>,
        layers: Option<Layers>,
        sources: Sources,
        report: Report,
    ) -> Result<Self, Refusal> {
        let sources = Arc::new(sources);
        let refusal = || Refusal {
            findings: Findings::of(&report, &sources),
        };
        let layers = layers.ok_or_else(refusal)?;
        let project = Project::at(&options.path);
        let mut passed_over = unread.clone();
        // An appliance's base holds every file, so even a public build reads them.
        let is_appliance = [&layers.files, &layers.overrides].map(|it| it.get("appliance"));
        let reader = match audience {
            Audience::Public if is_appliance.iter().any(Option::is_some) => Audience::Private,
            other => other,
        };
        let attachments =
            Attachments::new(reader, &report).leaving_unread(unread, project.folder());
        let cluster = spec::resolve(&layers, &attachments, &report).ok_or_else(refusal)?;
        passed_over.extend(attachments.passed_over());
        for name in ignored_manifests::absent(&project, &cluster) {
            match reader {
                Audience::Public => {}
                Audience::Review => drop(passed_over.insert(name.value)),
                Audience::Private => report.error(
                    "unreadable-file",
                    &[name.origin],
                    format!("{name} is missing: git ignores it, and the lock says that earlier builds had it"),
                    "bring the file; if its objects are meant to go, take it out of `ignored-manifests` in the lock",
                ),
            }
        }
        let mut secret_files = attachments.secret_paths();
        for layer in &layers.separate {
            Sensitivity::ROOT.find_files(layer, &mut secret_files);
        }
        let attach = |(path, bytes): (PathBuf, Arc<[u8]>)| {
            let is_public = attachments.is_public(&path)
                || (!secret_files.contains(&path) && is_plain_manifest(&bytes));
            (path, Attached { bytes, is_public })
        };
        Ok(Self {
            attached: attachments.all().into_iter().map(attach).collect(),
            project,
            lacking_charts: charts::all_unread(&cluster),
            cluster,
            now: options.now,
            secret_files,
            audience,
            layers,
            sources,
            borrows_pins: true,
            passed_over,
            report,
        })
    }

    /// Whether only the files of a base were read, and no manifest or chart.
    pub fn left_files_unread(&self) -> bool {
        self.audience == Audience::Public && self.cluster.appliance.is_none()
    }

    /// Adds the charts that the lock pins and the cache holds, except those in `unread`.
    pub fn with_charts_but(self, cache: Option<&Cache>, unread: &BTreeSet<String>) -> Result<Self> {
        // A base gets nothing from a chart but its images, which the lock lists.
        if self.cluster.charts.is_empty() || self.left_files_unread() {
            return Ok(self);
        }
        let pins = self.lock_or_blank()?.inputs.charts;
        self.take_charts(&ChartCache {
            pins: &pins,
            cache,
            unread,
        })
    }

    pub fn with_charts(self, cache: Option<&Cache>) -> Result<Self> {
        self.with_charts_but(cache, &BTreeSet::new())
    }

    /// Adds the charts by pins that are not in the lock yet.
    pub fn with_pinned_charts(
        self,
        pins: &BTreeMap<String, ChartPin>,
        cache: &Cache,
    ) -> Result<Self> {
        self.take_charts(&ChartCache {
            pins,
            cache: Some(cache),
            unread: &BTreeSet::new(),
        })
    }

    fn take_charts(mut self, source: &ChartCache<'_>) -> Result<Self> {
        if !self.left_files_unread() {
            let custom_apis = self.custom_apis();
            self.lacking_charts = source.add_to(&mut self.cluster, &custom_apis, &self.report)?;
        }
        Ok(self)
    }

    /// Finds the spec's custom APIs. This must be called before the charts are added.
    pub fn custom_apis(&self) -> CustomApis {
        let is_complete = !self.left_files_unread() && self.passed_over.is_empty();
        CustomApis::of(&self.cluster, is_complete)
    }

    pub fn lacking_charts(&self) -> BTreeSet<String> {
        self.lacking_charts.keys().cloned().collect()
    }

    /// Names each missing chart, for a message.
    pub fn charts_passed_over(&self) -> Vec<String> {
        let names = self.lacking_charts.keys();
        names.map(|name| format!("the chart {name}")).collect()
    }

    /// Names each chart that `fetch` would pin anew, for a message.
    pub(super) fn unpinned_charts(&self) -> impl Iterator<Item = String> {
        let missing = self.lacking_charts.iter();
        let unpinned = missing
            .filter(|(_, reason)| matches!(reason, MissingChart::Unpinned | MissingChart::Stale));
        unpinned.map(|(name, _)| format!("the chart {name}"))
    }

    /// The manifests that git ignores, for the lock to list.
    pub fn ignored_manifests(&self) -> BTreeSet<String> {
        ignored_manifests::present(&self.project, &self.cluster)
    }

    /// The real paths of the files that the spec imports.
    pub fn imports(&self) -> Vec<PathBuf> {
        let names = (1..self.sources.count()).map(|index| &self.sources.get(index).name);
        names
            .filter_map(|name| std::fs::canonicalize(name).ok())
            .collect()
    }

    /// The files with secrets that a review skipped, as the spec spells their paths.
    pub fn passed_over(&self) -> Vec<String> {
        self.passed_over.iter().cloned().collect()
    }

    /// Returns the warnings so far, or a refusal if any finding is an error.
    pub fn warnings(&self) -> Result<Findings, Refusal> {
        let findings = Findings::of(&self.report, &self.sources);
        if self.report.has_errors() {
            return Err(Refusal { findings });
        }
        Ok(findings)
    }

    pub fn findings(&self) -> Findings {
        Findings::of(&self.report, &self.sources)
    }

    /// Adds an error that a real program gave during `test` to the findings.
    pub fn object(&self, origins: &[Origin], words: &str, fix: &str) {
        self.report
            .error("test", origins, self.hide_secrets(words), fix);
    }

    /// Hides the spec's secrets in the output of another program, which may quote any part of the spec.
    pub fn hide_secrets(&self, words: &str) -> String {
        self.sources.redactor_of_all().redact(words)
    }
}

fn is_plain_manifest(bytes: &[u8]) -> bool {
    let text = crate::sys::disk::text(bytes).unwrap_or_default();
    text.contains("apiVersion") && !text.contains("Secret") && crate::report::redact(&text) == text
}
