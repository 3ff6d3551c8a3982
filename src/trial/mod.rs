//! `test`: builds a spec under a throwaway secret, and lets the release's own programs judge it in a sandbox.

mod blame;
mod job;
mod judge;
mod prepare;
mod programs;
mod sandbox;
mod slowness;
mod stand_ins;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::compile::payload::Demand;
use crate::compile::{Findings, Fingerprints, Loaded, Observer, SpecOptions, Subject, Unit};
use crate::format::log::tells_of_time_out;
use crate::model::{FileTree, below, layout};
use crate::objects::NO_KIND;
use crate::report::suggestion;
use crate::spec::Audience;
use crate::store::Cache;
use crate::store::gitignore;
use crate::sys::disk;
use crate::sys::load::Load;
use crate::sys::memo::locked;
use job::{Event, Program};
use prepare::{Parts, Prepared};
use programs::Shelf;
use verdicts::{Tried, Verdict, Verdicts};

pub use sandbox::COMMAND as SANDBOX_COMMAND;

pub struct TestOptions {
    pub cache: Cache,
    /// Folders with programs, which go before the payload's. The first that has one counts.
    pub programs: Vec<PathBuf>,
    pub node: Option<String>,
    /// A folder for the logs.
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
    /// The files that were absent.
    pub passed_over: Vec<String>,
    pub findings: Findings,
}

#[derive(Serialize)]
pub struct Trial {
    pub machine: String,
    pub passed: BTreeSet<Program>,
    pub failed: BTreeSet<Program>,
    /// How many objects of the bootstrap manifests the API server took, if it took all.
    pub objects: Option<usize>,
    /// The trial of another spec that gave this verdict, since the programs would have been given the same.
    #[serde(rename = "shared-with", skip_serializing_if = "Option::is_none")]
    pub shared_with: Option<Tried>,
}

/// The tests of one or more specs, which run each distinct trial once.
pub struct TestRun {
    options: TestOptions,
    /// `None` for a single spec.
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
    let shelf = Shelf::new(&options.programs, &loaded.cluster, checked.payload())?;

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
        let prepared = prepare::prepare(subject, parts, &files, &shelf, options.keep.is_some())?;
        let mut sharing = None;
        if let Some((verdicts, fingerprints)) = run.verdicts.as_ref().zip(fingerprints.clone()) {
            let machine = fingerprints.of(subject, &files)?;
            let question = (
                machine,
                parts.control_plane,
                parts.node,
                &prepared.job.programs,
                // The kubelet looks for its plugins among these.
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

/// One step into the sandbox, for the hidden command.
pub fn sandbox_step(words: &[OsString]) -> Result<()> {
    sandbox::step(words, judge::judge)
}

/// The machine that is named, or else the first machine of each distinct configuration.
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
                .is_some_and(|own| control_planes.insert(own)),
            node: nodes.insert(subject.node_likeness()),
        };
        if parts.control_plane || parts.node {
            chosen.push((subject, parts));
        }
    }
    Ok(chosen)
}

/// Runs one machine's job, and turns what the programs say into findings.
struct TrialRunner<'a> {
    loaded: &'a Loaded,
    subject: Subject<'a>,
    prepared: &'a Prepared,
    observer: &'a dyn Observer,
    keep: Option<&'a Path>,
    sharing: Option<Sharing<'a>>,
}

/// How a trial finds the same one of another spec.
struct Sharing<'a> {
    verdicts: &'a Verdicts,
    fingerprints: Arc<Fingerprints>,
    question: String,
}

impl TrialRunner<'_> {
    /// `place` tells which of the spec's trials this is.
    fn run(&self, place: &str, unjudged: &mut BTreeSet<String>) -> Result<Trial> {
        let machine = self.subject.machine().name.to_string();
        let mut trial = Trial {
            machine: machine.clone(),
            passed: BTreeSet::new(),
            failed: BTreeSet::new(),
            objects: None,
            shared_with: None,
        };
        let sharing = self.sharing.as_ref();
        let known = sharing.and_then(|it| it.verdicts.find(&it.question, &it.fingerprints));
        let events = match &known {
            Some(verdict) => verdict.events.clone(),
            None => {
                self.observer.step(&format!("Trying {machine} ({place})"));
                self.ask_the_programs()?
            }
        };
        for event in &events {
            self.judge(event, &mut trial, unjudged);
        }
        if let Some(verdict) = known {
            trial.shared_with = Some(verdict.of.clone());
        } else if let Some(sharing) = sharing {
            let spec = self.loaded.project.spec.display().to_string();
            let verdict = Verdict {
                of: Tried { spec, machine },
                fingerprints: sharing.fingerprints.clone(),
                events,
            };
            sharing.verdicts.record(sharing.question.clone(), verdict);
        }
        Ok(trial)
    }

    /// Runs the job in a sandbox, and returns what the programs said of it.
    fn ask_the_programs(&self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        let mut logs = BTreeMap::new();
        let mut slow = None;
        let ran = sandbox::run(&self.prepared.job, |event| {
            let load = Load::read();
            if let Some(symptom) = slowness::symptom(&event, load) {
                slow.get_or_insert_with(|| slowness::verdict(&symptom, load));
                return Ok(());
            }
            match event {
                Event::Log(name, text) => drop(logs.insert(name, text)),
                Event::Passed(Program::Etcd) if self.prepared.has_stand_in_etcd => {}
                Event::Passed(program) => {
                    self.observer.step(&format!("  {program} passes"));
                    events.push(event);
                }
                _ => events.push(event),
            }
            Ok(())
        });
        if let Some(folder) = self.keep {
            save(&folder.join(&*self.subject.machine().name.value), &logs)?;
        }
        let broken = ran.as_ref().err().map(|error| format!("{error:#}"));
        let late = broken.filter(|words| tells_of_time_out(words));
        if let Some(words) = slow.or(late.map(|words| slowness::verdict(&words, Load::read()))) {
            bail!(self.loaded.hide_secrets(&words));
        }
        ran?;
        Ok(events)
    }

    fn judge(&self, event: &Event, trial: &mut Trial, unjudged: &mut BTreeSet<String>) {
        // A program that hangs names the node's address only because it is probed or listens there.
        let spared: &[IpAddr] = match event {
            Event::TimedOut { .. } => &self.prepared.job.addresses,
            _ => &[],
        };
        match event {
            Event::Passed(program) => drop(trial.passed.insert(*program)),
            Event::Failed(program, words) | Event::TimedOut { program, words, .. } => {
                match self.excuse(*program, words) {
                    Some(why) => drop(unjudged.insert(self.loaded.hide_secrets(&why))),
                    None => {
                        self.blame(*program, words, spared);
                        trial.failed.insert(*program);
                    }
                }
            }
            Event::Refused { words, .. }
                if words.starts_with(NO_KIND) && !self.loaded.lacking_charts().is_empty() =>
            {
                unjudged.insert(format!(
                    "{words}, but a chart that was passed over may define it"
                ));
            }
            Event::Refused { path, words } => self.blame_file(path, words),
            Event::ManifestsPassed(count) => trial.objects = Some(*count),
            Event::Unjudged(what) => drop(unjudged.insert(what.clone())),
            Event::Log(..) | Event::Broken(_) | Event::Done => {}
        }
    }

    /// Why a failure says more about the sandbox than about the spec, if it does.
    fn excuse(&self, program: Program, words: &str) -> Option<String> {
        let dropped = self
            .prepared
            .dropped
            .iter()
            .filter(|(own, _)| *own == program);
        let is_missed = dropped
            .into_iter()
            .any(|(_, flag)| blame::mentions(words, flag));
        let why = if is_missed {
            "it needs a file that is not here"
        } else if blame::is_about_the_host(program, words) {
            "it depends on the node's own hardware or files"
        } else {
            return None;
        };
        Some(format!(
            "{program} on {}, as {why}. It {words}",
            self.subject.machine().name
        ))
    }

    fn blame_file(&self, path: &str, words: &str) {
        match self
            .subject
            .origin_of(path)
            .filter(|origin| origin.span().is_some())
        {
            Some(origin) => {
                self.loaded
                    .object(&[origin], words, &format!("correct what goes into {path}"))
            }
            None => {
                let fix =
                    format!("the cluster needs {path}: change the setting that stands in its way");
                self.loaded
                    .object(&blame::admission_origins(self.subject, words), words, &fix);
            }
        }
    }

    fn blame(&self, program: Program, words: &str, spared: &[IpAddr]) {
        let origins = blame::origins(self.subject, program, words, spared);
        let message = format!("{program} on {} {words}", self.subject.machine().name);
        let fix = "change the setting that it names; `--keep DIR` saves its whole log";
        self.loaded.object(&origins, &message, fix);
    }
}

/// Logs may quote the user's secrets, so only the user may read them.
fn save(folder: &Path, logs: &BTreeMap<String, String>) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot create {}", folder.display()))?;
    if gitignore::is_empty(folder) {
        gitignore::ignore_all(folder)?;
    }
    let paths: Vec<PathBuf> = logs.keys().map(|name| folder.join(name)).collect();
    gitignore::ignore_files(folder, &paths)?;
    logs.iter()
        .try_for_each(|(name, text)| disk::write_atomic(&folder.join(name), text.as_bytes(), 0o600))
}
