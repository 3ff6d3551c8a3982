//! Runs one machine's trial, and turns what the programs say into findings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::job::{Event, Program};
use super::prepare::Prepared;
use super::verdicts::{Tried, Verdict, Verdicts};
use super::{blame, sandbox, slowness};
use crate::compile::{Fingerprints, Loaded, Observer, Subject};
use crate::format::log::mentions_timeout;
use crate::objects::NO_KIND;
use crate::store::gitignore;
use crate::sys::disk;
use crate::sys::load::Load;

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

/// Runs one machine's job, and turns what the programs say into findings.
pub struct TrialRunner<'a> {
    pub loaded: &'a Loaded,
    pub subject: Subject<'a>,
    pub prepared: &'a Prepared,
    pub observer: &'a dyn Observer,
    pub keep: Option<&'a Path>,
    pub sharing: Option<Sharing<'a>>,
}

/// What a trial needs in order to find an identical trial of another spec.
pub struct Sharing<'a> {
    pub verdicts: &'a Verdicts,
    pub fingerprints: Arc<Fingerprints>,
    pub question: String,
}

impl TrialRunner<'_> {
    /// `place` tells which of the spec's trials this is.
    pub fn run(&self, place: &str, unjudged: &mut BTreeSet<String>) -> Result<Trial> {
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
                self.run_in_sandbox()?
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

    /// Runs the job in a sandbox, and returns the events that judge it.
    fn run_in_sandbox(&self) -> Result<Vec<Event>> {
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
        let late = broken.filter(|words| mentions_timeout(words));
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

    /// Explains a failure that says more about the sandbox than about the spec. Any other failure gives `None`.
    fn excuse(&self, program: Program, words: &str) -> Option<String> {
        let dropped = self
            .prepared
            .dropped
            .iter()
            .filter(|(of_program, _)| *of_program == program);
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
    let made = disk::create_private_folder(folder);
    made.with_context(|| format!("cannot create {}", folder.display()))?;
    if gitignore::is_empty(folder) {
        gitignore::ignore_all(folder)?;
    }
    let paths: Vec<PathBuf> = logs.keys().map(|name| folder.join(name)).collect();
    gitignore::ignore_files(folder, &paths)?;
    logs.iter()
        .try_for_each(|(name, text)| disk::write_atomic(&folder.join(name), text.as_bytes(), 0o600))
}
