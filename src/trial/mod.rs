//! `test`: builds a spec under a throwaway secret, and lets the release's own programs judge it in a sandbox.

mod blame;
mod job;
mod judge;
mod prepare;
mod programs;
mod runner;
mod sandbox;
mod slowness;
mod stand_ins;
mod verdicts;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::compile::payload::Demand;
use crate::compile::{Findings, Loaded, Observer, SpecOptions, Subject, Unit};
use crate::model::{FileTree, below, layout};
use crate::report::suggestion;
use crate::spec::Audience;
use crate::store::Cache;
use crate::sys::memo::locked;
use prepare::Parts;
use programs::ProgramFinder;
use runner::{Sharing, TrialRunner};
use verdicts::Verdicts;

pub use runner::Trial;
pub use sandbox::COMMAND as SANDBOX_COMMAND;

pub struct TestOptions {
    pub cache: Cache,
    /// Folders with programs, which are preferred to the payload's. The first folder that has a program counts.
    pub programs: Vec<PathBuf>,
    pub node: Option<String>,
    /// The folder in which the programs' logs are kept.
    pub keep: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Tested {
    pub trials: Vec<Trial>,
    /// What the programs could not judge here.
    pub unjudged: BTreeSet<String>,
    /// The node was built from an appliance's baked files alone, as a clone builds it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_image: bool,
    /// The files that were left out because they are absent.
    pub passed_over: Vec<String>,
    pub findings: Findings,
}

/// The tests of one or more specs, which run each distinct trial once.
pub struct TestRun {
    options: TestOptions,
    /// The verdicts that the specs share. A single spec has none.
    verdicts: Option<Verdicts>,
    /// The folders below `--keep` that specs have taken.
    kept: Mutex<BTreeSet<String>>,
}

impl TestRun {
    pub fn new(options: TestOptions, is_for_several: bool) -> Self {
        Self {
            options,
            verdicts: is_for_several.then(Verdicts::default),
            kept: Mutex::default(),
        }
    }

    pub fn test(&self, spec: &SpecOptions, observer: &dyn Observer) -> Result<Tested> {
        test(self, spec, observer)
    }

    /// Each of several specs gets a folder with its cluster's name, and a number if that is taken.
    fn log_folder(&self, cluster: &str) -> Option<PathBuf> {
        let folder = self.options.keep.as_ref()?;
        if self.verdicts.is_none() {
            return Some(folder.clone());
        }
        let mut kept = locked(&self.kept);
        let numbered = (2_usize..).map(|number| format!("{cluster}_{number}"));
        let mut names = [cluster.to_owned()].into_iter().chain(numbered);
        Some(folder.join(names.find(|name| kept.insert(name.clone()))?))
    }
}

fn test(run: &TestRun, spec: &SpecOptions, observer: &dyn Observer) -> Result<Tested> {
    let options = &run.options;
    let loaded = Loaded::read(spec, Audience::Review)?.with_charts(Some(&options.cache))?;
    let locks = loaded.throwaway_locks()?;
    let checked = loaded.check(&locks, Demand::Available(Some(&options.cache)), |_| true)?;
    let secrets = locks.throwaway_secrets()?;
    let built = checked.issue(&secrets)?;
    let finder = ProgramFinder::new(&options.programs, &loaded.cluster, checked.payload())?;

    let image = checked.unpack_baked(spec.now)?;
    let is_whole = loaded.passed_over().is_empty() && loaded.lacking_charts().is_empty();

    // A program that is missing stops the command before any trial has taken time.
    let fingerprints = run
        .verdicts
        .as_ref()
        .map(|_| Arc::new(loaded.fingerprints()));
    let mut all = Vec::new();
    for (subject, parts) in choose(checked.subjects(), options.node.as_deref())? {
        let mut files = built.files(subject)?;
        if let Some(image) = image.as_ref().filter(|_| is_whole) {
            let of_clone = image.first_boot(&locks, &secrets, Demand::Available(None))?;
            require_same(&files, &of_clone)?;
            files = of_clone;
        }
        let prepared = prepare::prepare(subject, parts, &files, &finder, options.keep.is_some())?;
        let mut sharing = None;
        if let Some((verdicts, fingerprints)) = run.verdicts.as_ref().zip(fingerprints.clone()) {
            let machine = fingerprints.of(subject, &files)?;
            let question = (
                machine,
                parts.control_plane,
                parts.node,
                &prepared.job.programs,
                // The kubelet looks for its plugins among the payload's binaries.
                Vec::from_iter(loaded.cluster.payload.binaries.iter().map(|(name, _)| name)),
            );
            sharing = Some(Sharing {
                verdicts,
                fingerprints,
                question: serde_json::to_string(&question)?,
            });
        }
        all.push((subject, prepared, sharing));
    }
    let keep = run.log_folder(&loaded.cluster.name);
    let mut trials = Vec::new();
    let mut unjudged = BTreeSet::new();
    if image.is_some() && !is_whole {
        unjudged
            .insert("a clone's first boot, since its image would lack what was passed over".into());
    }
    let count = all.len();
    let progress = observer.progress("Testing", count as u64, Unit::Steps);
    for (index, (subject, prepared, sharing)) in all.into_iter().enumerate() {
        unjudged.extend(prepared.unjudged.iter().cloned());
        let runner = TrialRunner {
            loaded: &loaded,
            subject,
            prepared: &prepared,
            observer,
            keep: keep.as_deref(),
            sharing,
        };
        trials.push(runner.run(&format!("{} of {count}", index + 1), &mut unjudged)?);
        progress.inc(1);
    }
    drop(progress);
    let findings = loaded.findings();
    observer.findings(&findings);
    Ok(Tested {
        trials,
        unjudged,
        from_image: image.is_some() && is_whole,
        passed_over: [
            loaded.passed_over(),
            loaded.charts_passed_over(),
            checked.passed_over(),
        ]
        .concat(),
        findings,
    })
}

/// Findings point into the maker's spec, which is right only if a clone gets what that spec gives.
fn require_same(of_maker: &FileTree, of_clone: &FileTree) -> Result<()> {
    let is_baked = |path: &str| {
        path == layout::APPLIANCE_SPEC || below(path, layout::APPLIANCE_FILES).is_some()
    };
    let paths = of_maker.0.keys().chain(of_clone.0.keys());
    for path in paths.filter(|path| !is_baked(path)) {
        let [one, other] = [of_maker, of_clone].map(|files| {
            let entry = files.0.get(path)?;
            Some((entry.mode, entry.to_bytes().ok()?))
        });
        ensure!(
            one == other,
            "a clone of this image would get another {path} than the spec gives"
        );
    }
    Ok(())
}

/// Takes one step into the sandbox. The hidden command calls this.
pub fn sandbox_step(words: &[OsString]) -> Result<()> {
    sandbox::step(words, judge::judge)
}

/// Chooses the machine that is named, or else the first machine of each distinct configuration.
fn choose<'a>(
    mut subjects: Vec<Subject<'a>>,
    name: Option<&str>,
) -> Result<Vec<(Subject<'a>, Parts)>> {
    if let Some(name) = name {
        let names = subjects
            .iter()
            .map(|subject| &*subject.machine().name.value);
        let hint = suggestion(name, names).unwrap_or_default();
        subjects.retain(|subject| *subject.machine().name.value == *name);
        ensure!(
            !subjects.is_empty(),
            "the spec has no node or pool {name:?}. {hint}"
        );
    }
    subjects.sort_by_key(|subject| subject.machine().control_plane().is_none());
    let mut control_planes = BTreeSet::new();
    let mut nodes = BTreeSet::new();
    let mut chosen = Vec::new();
    for subject in subjects {
        let parts = Parts {
            control_plane: subject
                .control_plane_likeness()
                .is_some_and(|likeness| control_planes.insert(likeness)),
            node: nodes.insert(subject.node_likeness()),
        };
        if parts.control_plane || parts.node {
            chosen.push((subject, parts));
        }
    }
    Ok(chosen)
}
