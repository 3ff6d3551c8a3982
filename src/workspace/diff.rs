//! `diff`: each side is a result, or a spec that is built in memory. Nothing is written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use crate::bundle::Bundle;
use crate::change::{Comparison, Listed, Output, ResultSide, Side, compare};
use crate::compile::payload::Demand;
use crate::compile::{Built, Checked, Findings, Loaded, Locks, Observer, SpecOptions};
use crate::model::{INDEX, PublicOutput};
use crate::pki::RootSecret;
use crate::pki::seal::Identities;
use crate::spec::{Audience, Cluster};
use crate::store::{Cache, Project};

pub struct DiffOptions {
    pub old: PathBuf,
    pub new: PathBuf,
    pub now: Timestamp,
    pub cache: Cache,
    /// The secret is needed only for a spec that is compared with a result.
    pub secret_file: Option<PathBuf>,
    pub identities: Identities,
}

impl DiffOptions {
    pub(super) fn spec(&self, path: &Path) -> SpecOptions {
        SpecOptions {
            path: path.to_owned(),
            set: Vec::new(),
            now: self.now,
        }
    }
}

pub fn diff(options: &DiffOptions, observer: &dyn Observer) -> Result<Comparison> {
    let result_at = |path| result_at(path, &options.identities);
    match (result_at(&options.old)?, result_at(&options.new)?) {
        (Some(old), Some(new)) => compare(&old, &new),
        (None, None) => {
            let compared = compare_specs(options, &options.old, &options.new)?;
            observer.findings(&compared.warnings);
            Ok(compared.comparison)
        }
        (Some(old), None) => with_real_build(options, &options.new, &old, observer, |new| {
            compare(&old, new)
        }),
        (None, Some(new)) => with_real_build(options, &options.old, &new, observer, |old| {
            compare(old, &new)
        }),
    }
}

/// Opens the result at `path`, or returns `None` if a spec is there.
fn result_at(path: &Path, identities: &Identities) -> Result<Option<ResultSide>> {
    if path.join(INDEX).exists() {
        return ResultSide::open(path, identities).map(Some);
    }
    if !Project::at(path).spec.exists() {
        let or_sites = if path.is_dir() {
            ", or else two folders of spec folders"
        } else {
            ""
        };
        bail!(
            "{} has no {INDEX} and no cluster.toml: name an output folder or a spec{or_sites}",
            path.display()
        );
    }
    Ok(None)
}

/// Builds the spec under its real secret. A result holds real keys, and beside those every stand-in would look like a
/// change.
fn with_real_build(
    options: &DiffOptions,
    spec: &Path,
    result: &ResultSide,
    observer: &dyn Observer,
    compare: impl FnOnce(&dyn Side) -> Result<Comparison>,
) -> Result<Comparison> {
    let has_keys = result.outputs().values().any(|listed| listed.is_secret);
    let audience = if has_keys {
        Audience::Private
    } else {
        Audience::Public
    };
    let loaded = Loaded::read(&options.spec(spec), audience)?.with_charts(Some(&options.cache))?;
    let locks = loaded.read_locks()?;
    let checked = loaded.check(&locks, Demand::Whole(&options.cache), |_| true)?;
    observer.findings(checked.warnings());
    if !has_keys {
        return compare(&BuiltSpec::new(&loaded, &checked, None));
    }
    let place = loaded.project.secret_place(options.secret_file.as_deref());
    let lock = loaded.project.need_lock();
    let secrets = lock
        .and_then(|lock| super::read_secret(&place, &options.identities, &lock, observer))
        .context("a spec and a result are compared under the real secret; two specs need none")?;
    let built = checked.issue(&secrets)?;
    compare(&BuiltSpec::new(&loaded, &checked, Some(&built)))
}

pub(super) struct ComparedSpecs {
    pub comparison: Comparison,
    /// The warnings about the new spec.
    pub warnings: Findings,
    /// The old spec and the new one, in that order.
    pub specs: [(Loaded, Locks); 2],
}

/// Compares two specs. A file that one side lacks is read on neither, so that a checkout's untracked files are no
/// change.
pub(super) fn compare_specs(
    options: &DiffOptions,
    old_path: &Path,
    new_path: &Path,
) -> Result<ComparedSpecs> {
    let mut absent_files = BTreeSet::new();
    let mut absent_charts = BTreeSet::new();
    let read = |path: &Path, files: &BTreeSet<String>, charts: &BTreeSet<String>| {
        Loaded::read_without(&options.spec(path), Audience::Review, files.clone())?
            .with_charts_but(Some(&options.cache), charts)
    };
    let mut old = read(old_path, &absent_files, &absent_charts)?;
    let mut new = read(new_path, &absent_files, &absent_charts)?;
    // A file of values that one side lacks takes its chart away on the other, so this can take two turns.
    for _ in 0..2 {
        for side in [&old, &new] {
            absent_files.extend(side.passed_over());
            absent_charts.extend(side.lacking_charts());
        }
        if old.passed_over() != new.passed_over() || old.lacking_charts() != new.lacking_charts() {
            old = read(old_path, &absent_files, &absent_charts)?;
            new = read(new_path, &absent_files, &absent_charts)?;
        }
    }
    let mut absent_payload = old.absent_payload();
    absent_payload.extend(new.absent_payload());
    let demand = Demand::Outline(&absent_payload);

    let mut passed_over: Vec<String> = absent_files.into_iter().collect();
    let mut old_locks = old.read_locks()?;
    let mut new_locks = new.read_locks()?;
    let is_same_cluster = old_locks.current.cluster == new_locks.current.cluster;
    if is_same_cluster && new_locks.recorded.is_none() {
        let mut lock = old_locks.current.clone();
        if new.pins_file().is_some() {
            (lock.pins, lock.inputs) = (new_locks.current.pins, new_locks.current.inputs);
        }
        new_locks = new.follow(lock);
        new_locks.recorded = None;
        if old_locks.recorded.is_some() {
            let path = new.project.lock_path();
            passed_over.push(format!(
                "{}, which does not exist: the old spec's lock stands in for it",
                path.display()
            ));
        }
    }
    fill_in_from(&mut old_locks, &new_locks);

    let old_checked = old.check_as_past(&old_locks, demand)?.abridged();
    let new_checked = new.check(&new_locks, demand, |_| true)?.abridged();
    let seed = RootSecret::random()?;
    let old_secrets = old_locks.secrets_from(&seed);
    let new_secrets = new_locks.secrets_from(&seed);
    let old_built = old_checked.issue(&old_secrets)?;
    let new_built = new_checked.issue(&new_secrets)?;
    let mut comparison = compare(
        &BuiltSpec::new(&old, &old_checked, Some(&old_built)),
        &BuiltSpec::new(&new, &new_checked, Some(&new_built)),
    )?;

    let mut by_name = BTreeSet::from_iter(old_checked.passed_over());
    by_name.extend(new_checked.passed_over());
    by_name.extend(old.charts_passed_over());
    by_name.extend(new.charts_passed_over());
    passed_over.extend(by_name);
    comparison.passed_over.extend(passed_over);
    let warnings = new_checked.warnings().clone();
    drop((old_built, new_built));
    drop((old_checked, new_checked));
    Ok(ComparedSpecs {
        comparison,
        warnings,
        specs: [(old, old_locks), (new, new_locks)],
    })
}

/// What the old lock had not recorded, because it is stale or missing, never reached a node. It takes the
/// new lock's values, so that it does not look like a renewal or a step back.
fn fill_in_from(old: &mut Locks, new: &Locks) {
    let recorded = old.recorded.as_ref();
    for (subject, time) in &mut old.current.issued {
        let is_recorded = recorded.is_some_and(|lock| lock.issued.contains_key(subject));
        if let Some(later) = new.current.issued.get(subject).filter(|_| !is_recorded) {
            *time = *later;
        }
    }
    for (user, since) in &mut old.current.revocable {
        let is_recorded = recorded.is_some_and(|lock| lock.revocable.contains_key(user));
        if let Some(later) = new.current.revocable.get(user).filter(|_| !is_recorded) {
            *since = *later;
        }
    }
    match recorded {
        None => {
            old.current.root = new.current.root.clone();
            old.current.revision = new.current.revision;
        }
        Some(lock) if lock.revision <= new.current.revision => {
            old.current.revision = old.current.revision.min(new.current.revision);
        }
        Some(_) => {}
    }
}

struct BuiltSpec<'a> {
    cluster: &'a Cluster,
    checked: &'a Checked<'a>,
    /// The secret outputs. Without them, only the public ones are compared.
    built: Option<&'a Built<'a>>,
    public: BTreeMap<String, PublicOutput>,
    /// Each secret output's place in [`Built::output_names`].
    positions: BTreeMap<String, usize>,
}

impl<'a> BuiltSpec<'a> {
    fn new(loaded: &'a Loaded, checked: &'a Checked<'a>, built: Option<&'a Built<'a>>) -> Self {
        let names = built.into_iter().flat_map(Built::output_names);
        let public = checked.public_outputs().into_iter();
        Self {
            cluster: &loaded.cluster,
            checked,
            built,
            public: public.map(|output| (output.to_string(), output)).collect(),
            positions: names.zip(0..).collect(),
        }
    }
}

impl Side for BuiltSpec<'_> {
    fn cluster(&self) -> &str {
        &self.cluster.name
    }

    fn chart_values(&self) -> BTreeMap<String, serde_json::Value> {
        let charts = self.cluster.charts.iter();
        let values = charts.map(|chart| (chart.name.clone(), chart.known_values.clone()));
        values.collect()
    }

    fn outputs(&self) -> BTreeMap<String, Listed> {
        let mut outputs = BTreeMap::new();
        for name in self.public.keys() {
            let listed = Listed {
                is_secret: false,
                base: None,
                image_sets: Vec::new(),
            };
            outputs.insert(name.clone(), listed);
        }
        for (name, position) in &self.positions {
            let platform = self.built.and_then(|built| built.platform_at(*position));
            let sets = self.built.iter().flat_map(|it| it.image_sets_at(*position));
            let listed = Listed {
                is_secret: true,
                base: platform.map(|platform| platform.to_string()),
                image_sets: sets.map(|set| set.to_string()).collect(),
            };
            outputs.insert(name.clone(), listed);
        }
        outputs
    }

    fn sha256(&self, _: &str) -> Result<Option<&str>> {
        Ok(None)
    }

    fn open(&self, output: &str) -> Result<Output> {
        if let Some((built, position)) = self.built.zip(self.positions.get(output)) {
            return Ok(Output {
                bundle: Bundle::of(built.archive_at(*position)?),
                non_secret_files: built.non_secret_files_at(*position),
                payload: BTreeMap::new(),
                sealed: None,
            });
        }
        let public = self.public.get(output);
        let public = public.with_context(|| format!("there is no output {output}"))?;
        let contents = self.checked.payload().of(public);
        let contents = contents.with_context(|| format!("{output} was not checked"))?;
        Ok(Output {
            bundle: Bundle::of(self.checked.public_archive(public)?),
            non_secret_files: self.checked.non_secret_files(public),
            payload: contents.outline.clone(),
            sealed: None,
        })
    }
}
