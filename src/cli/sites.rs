//! Runs one command on several specs. A spec that fails does not stop the others, and one report lists them all.

use std::sync::Mutex;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value as Json;

use super::console::{Console, Outcome};
use super::flags::Specs;
use super::messages::Messages;
use crate::compile::{Observer, SpecOptions};
use crate::store::Project;
use crate::sys::memo::locked;

/// A few specs at once fill the waits for disks and servers. More gain nothing, since one spec's heavy work uses every core.
pub const A_FEW_AT_ONCE: usize = 4;
pub const ONE_AT_A_TIME: usize = 1;
/// Each thread gets the main thread's stack size, so that a deeply nested spec works among others as it does alone.
const MAIN_STACK_BYTES: usize = 8 << 20;

pub trait SiteOutcome: Outcome {
    /// Returns this spec's lines in the report on several specs.
    fn lines(&self, spec: &str) -> String;
}

#[derive(Serialize)]
pub struct Several {
    /// For each spec, its path and what the command gives for it alone.
    specs: Vec<Json>,
    #[serde(skip)]
    text: String,
}

impl Outcome for Several {
    fn text(&self) -> String {
        self.text.clone()
    }

    fn is_ok(&self) -> bool {
        self.specs.iter().all(|facts| facts["ok"] == true)
    }
}

struct Turn {
    position: usize,
    text: String,
    facts: Json,
}

pub fn run<T: SiteOutcome>(
    specs: &Specs,
    console: &Console,
    at_once: usize,
    work: impl Fn(&SpecOptions, &dyn Observer) -> Result<T> + Sync,
) -> Result<()> {
    match specs.only() {
        Some(spec) => console.show(&work(spec, console)?),
        None => console.show(&gather(specs, console, at_once, work)),
    }
}

pub fn gather<T: SiteOutcome>(
    specs: &Specs,
    console: &Console,
    at_once: usize,
    work: impl Fn(&SpecOptions, &dyn Observer) -> Result<T> + Sync,
) -> Several {
    let messages = Messages::new(console);
    let waiting = Mutex::new(specs.all.iter().enumerate());
    let turns = Mutex::new(Vec::new());
    let take_turn = || {
        let (position, options) = locked(&waiting).next()?;
        let project = Project::at(&options.path);
        let spec = console.redactor.redact(&project.spec.display().to_string());
        let observer = messages.of(position, &spec);
        let (text, mut facts) = work(options, &observer)
            .and_then(|outcome| Ok((outcome.lines(&spec), outcome.facts()?)))
            .unwrap_or_else(|error| {
                observer.failure(&error);
                (format!("{spec}: refused\n"), console.failure_facts(&error))
            });
        facts["spec"] = spec.into();
        locked(&turns).push(Turn {
            position,
            text,
            facts,
        });
        Some(())
    };
    // The first does the work that the others share, and they would only wait for it.
    take_turn();
    std::thread::scope(|scope| {
        let take_turns = || while take_turn().is_some() {};
        for _ in 1..at_once {
            // If a thread cannot start, the others do its share.
            let thread = std::thread::Builder::new().stack_size(MAIN_STACK_BYTES);
            drop(thread.spawn_scoped(scope, take_turns));
        }
        take_turns();
    });
    messages.tell_all();

    let mut turns = std::mem::take(&mut *locked(&turns));
    turns.sort_by_key(|turn| turn.position);
    let failures = turns.iter().filter(|turn| turn.facts["ok"] != true).count();
    if failures > 0 {
        console.tell(format!("refused: {failures} of {} specs", turns.len()));
    }
    let (text, specs) = turns.into_iter().map(|it| (it.text, it.facts)).unzip();
    Several { specs, text }
}
