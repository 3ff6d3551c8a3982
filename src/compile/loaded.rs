//! The first stage: a spec that has been read and resolved, and the lock that follows it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::charts::{self, CustomApis, Lack, Lacks, Shelf};
use super::plan::{self, Context, Plan};
use super::{Findings, Refusal, ignored_manifests};
use crate::pki::{RootId, RootSecret};
use crate::report::Origin;
use crate::report::{Report, Sources};
use crate::spec::{self, Attachments, Audience, Cluster, Layers, Sensitivity};
use crate::store::{Cache, ChartPin, Lock, Project, Secrets};

#[derive(Clone)]
pub struct SpecOptions {
    /// A spec file, or a folder with a `cluster.toml`.
    pub path: PathBuf,
    /// `KEY=VALUE`, above every layer.
    pub set: Vec<String>,
    /// It decides findings and what the lock gains, and never bytes.
    pub now: Timestamp,
}

/// Its cluster may hold stand-ins for rejected values, so that one run can find every fault.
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
    pub(super) lacking_charts: Lacks,
    /// A pin that only another spec has recorded in the shared file serves this one too.
    pub(super) borrows_pins: bool,
    passed_over: BTreeSet<String>,
    pub(super) report: Report,
}

pub(super) struct Attached {
    pub bytes: Arc<[u8]>,
    /// It reaches a base, or is a manifest without a Secret.
    pub is_public: bool,
}

/// The lock as it was read, and as it is once it follows the spec.
pub struct Locks {
    pub recorded: Option<Lock>,
    pub current: Lock,
    pub changes: Vec<String>,
}

impl Locks {
    pub fn has_changed(&self) -> bool {
        self.recorded.as_ref() != Some(&self.current)
    }

    /// A secret for [`super::Checked::issue`] that fits this lock, and that nobody keeps.
    pub fn throwaway_secrets(&self) -> Result<Secrets> {
        Ok(self.secrets_from(&RootSecret::random()?))
    }

    /// Two locks get the same secret for each root that they share.
    pub fn secrets_from(&self, seed: &RootSecret) -> Secrets {
        let tokens = self.current.previous_tokens.iter().map(|token| &token.root);
        Secrets::stand_in(seed, self.current.reading_roots().chain(tokens))
    }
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
            lacking_charts: charts::untaken(&cluster),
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

    /// Adds the charts that the lock pins and the cache holds, but for those in `unread`.
    pub fn with_charts_but(self, cache: Option<&Cache>, unread: &BTreeSet<String>) -> Result<Self> {
        // A base gets nothing from a chart but its images, which the lock lists.
        if self.cluster.charts.is_empty() || self.left_files_unread() {
            return Ok(self);
        }
        let pins = self.lock_or_blank()?.inputs.charts;
        self.take_charts(&Shelf {
            pins: &pins,
            cache,
            unread,
        })
    }

    pub fn with_charts(self, cache: Option<&Cache>) -> Result<Self> {
        self.with_charts_but(cache, &BTreeSet::new())
    }

    /// For pins that are not in the lock yet.
    pub fn with_pinned_charts(
        self,
        pins: &BTreeMap<String, ChartPin>,
        cache: &Cache,
    ) -> Result<Self> {
        self.take_charts(&Shelf {
            pins,
            cache: Some(cache),
            unread: &BTreeSet::new(),
        })
    }

    fn take_charts(mut self, shelf: &Shelf<'_>) -> Result<Self> {
        if !self.left_files_unread() {
            let custom_apis = self.custom_apis();
            self.lacking_charts = shelf.add_to(&mut self.cluster, &custom_apis, &self.report)?;
        }
        Ok(self)
    }

    /// Only before the charts are added.
    pub fn custom_apis(&self) -> CustomApis {
        let is_complete = !self.left_files_unread() && self.passed_over.is_empty();
        CustomApis::of(&self.cluster, is_complete)
    }

    pub fn lacking_charts(&self) -> BTreeSet<String> {
        self.lacking_charts.keys().cloned().collect()
    }

    /// The same, in words.
    pub fn charts_passed_over(&self) -> Vec<String> {
        let names = self.lacking_charts.keys();
        names.map(|name| format!("the chart {name}")).collect()
    }

    /// The charts that `fetch` would pin anew, in words.
    pub(super) fn unpinned_charts(&self) -> impl Iterator<Item = String> {
        let lacks = self.lacking_charts.iter();
        let unpinned = lacks.filter(|(_, lack)| matches!(lack, Lack::Unpinned | Lack::Stale));
        unpinned.map(|(name, _)| format!("the chart {name}"))
    }

    /// The real paths of the files that the spec imports.
    pub fn imports(&self) -> Vec<PathBuf> {
        let names = (1..self.sources.count()).map(|index| &self.sources.get(index).name);
        names
            .filter_map(|name| std::fs::canonicalize(name).ok())
            .collect()
    }

    /// The secret-bearing files that a review went without, as the spec spells them.
    pub fn passed_over(&self) -> Vec<String> {
        self.passed_over.iter().cloned().collect()
    }

    /// The lock of a cluster that is founded now, with the pins of the recorded lock if there is one. Its
    /// certificates are valid whatever that lock's dates. To build without the secret, and write nothing:
    ///
    /// ```text
    /// let loaded = Loaded::read(options, Audience::Review)?;
    /// let locks = loaded.throwaway_locks()?;
    /// let checked = loaded.check(&locks, Demand::Available(Some(&cache)), |_| true)?;
    /// let secrets = locks.throwaway_secrets()?;
    /// let built = checked.issue(&secrets)?;
    /// ```
    pub fn throwaway_locks(&self) -> Result<Locks> {
        let mut lock = Lock::new(&self.cluster, RootId("throwaway".into()), self.now);
        let recorded = self.lock_or_blank()?;
        lock.pins = recorded.pins;
        lock.inputs = recorded.inputs;
        lock.encrypted = recorded.encrypted;
        lock.pod_ranges = recorded.pod_ranges;
        lock.user_cas = recorded.user_cas;
        Ok(self.advance(None, lock))
    }

    /// The warnings so far, unless there is an error among the findings.
    pub fn warnings(&self) -> Result<Findings, Refusal> {
        let findings = Findings::of(&self.report, &self.sources);
        if self.report.has_errors() {
            return Err(Refusal { findings });
        }
        Ok(findings)
    }

    /// All findings so far.
    pub fn findings(&self) -> Findings {
        Findings::of(&self.report, &self.sources)
    }

    /// Adds a real program's objection to the findings.
    pub fn object(&self, origins: &[Origin], words: &str, fix: &str) {
        self.report
            .error("test", origins, self.hide_secrets(words), fix);
    }

    /// For the words of another program, which may quote any part of the spec.
    pub fn hide_secrets(&self, words: &str) -> String {
        self.sources.redactor_of_all().redact(words)
    }

    /// The lock beside the spec. Without one, a lock that no secret fits lets the spec be checked all the same.
    pub fn read_locks(&self) -> Result<Locks> {
        Ok(match self.project.read_lock()? {
            Some(lock) => self.follow(self.with_pins(lock)?),
            None => self.advance(None, self.with_pins(self.blank_lock(RootId::default()))?),
        })
    }

    /// With its pins, wherever they are.
    fn lock_or_blank(&self) -> Result<Lock> {
        let lock = self.project.read_lock()?;
        self.with_pins(lock.unwrap_or_else(|| self.blank_lock(RootId::default())))
    }

    /// A lock that records nothing of the spec but where its pins will be.
    pub fn blank_lock(&self, root: RootId) -> Lock {
        let mut lock = Lock::new(&self.cluster, root, self.now);
        self.note_pins_file(&mut lock);
        lock
    }

    /// The lock of a new cluster under `root`. Nothing is written.
    pub fn first_lock(&self, root: RootId) -> Locks {
        let blank = self.blank_lock(root);
        let lock = self.with_pins(blank.clone()).unwrap_or_else(|error| {
            let origins = Vec::from_iter(self.cluster.payload.pins.iter().map(|it| it.origin));
            let fix = error.root_cause().to_string();
            self.report.error("lock", &origins, error.to_string(), fix);
            blank
        });
        self.advance(None, lock)
    }

    /// Brings a lock up to date with the spec. Nothing is written.
    pub fn follow(&self, recorded: Lock) -> Locks {
        self.check_owner(&recorded);
        self.advance(Some(recorded.clone()), recorded)
    }

    /// Adds an error to the findings if the lock is another cluster's.
    pub fn check_owner(&self, recorded: &Lock) {
        let name = &self.cluster.name;
        if !recorded.is_unused() && *recorded.cluster != *name.value {
            let message = format!("the lock belongs to the cluster {:?}", recorded.cluster);
            let fix = "every key depends on the name, so put it back; for another cluster, use a new folder or spec file";
            self.report.error("lock", &[name.origin], message, fix);
        }
    }

    fn advance(&self, recorded: Option<Lock>, mut current: Lock) -> Locks {
        let changes = current.follow(&self.cluster, self.now);
        if recorded.as_ref() != Some(&current) {
            current.revision = current.revision.saturating_add(1);
        }
        Locks {
            recorded,
            current,
            changes,
        }
    }

    pub(super) fn plan<'a>(&'a self, locks: &'a Locks) -> Plan<'a> {
        plan::plan(Context {
            cluster: &self.cluster,
            lock: &locks.current,
            recorded: locks.recorded.as_ref(),
            report: &self.report,
        })
    }
}

fn is_plain_manifest(bytes: &[u8]) -> bool {
    let text = crate::sys::disk::text(bytes).unwrap_or_default();
    text.contains("apiVersion") && !text.contains("Secret") && crate::report::redact(&text) == text
}
