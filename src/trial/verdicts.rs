//! The verdicts of this run's trials, which other specs reuse if their trials would be the same.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::job::Event;
use crate::compile::Fingerprints;
use crate::sys::memo::locked;

/// One machine of one spec.
#[derive(Clone, Serialize)]
pub struct Tried {
    pub spec: String,
    pub machine: String,
}

pub struct Verdict {
    pub of: Tried,
    pub fingerprints: Arc<Fingerprints>,
    pub events: Vec<Event>,
}

/// Each verdict, by the fingerprint of the machine, its programs and the parts that were tried.
#[derive(Default)]
pub struct Verdicts(Mutex<BTreeMap<String, Arc<Verdict>>>);

impl Verdicts {
    /// Finds a verdict that holds here too. A complaint that names the other site may be about that site alone, so it
    /// is not reused.
    pub fn find(&self, question: &str, ours: &Fingerprints) -> Option<Arc<Verdict>> {
        let verdict = locked(&self.0).get(question)?.clone();
        let theirs = &verdict.fingerprints.words;
        let holds_here = |event: &Event| match event {
            Event::Failed(_, words) | Event::Unjudged(words) => {
                theirs.says_the_same_of(&ours.words, words)
            }
            Event::Refused { path, words } => {
                theirs.says_the_same_of(&ours.words, &format!("{path} {words}"))
            }
            // This machine's load may have been the cause, so the trial is run again.
            Event::TimedOut { .. } | Event::Broken(_) => false,
            Event::Passed(_) | Event::ManifestsPassed(_) | Event::Log(..) | Event::Done => true,
        };
        verdict.events.iter().all(holds_here).then_some(verdict)
    }

    pub fn record(&self, question: String, verdict: Verdict) {
        locked(&self.0).insert(question, verdict.into());
    }
}
