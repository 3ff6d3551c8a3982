//! The notes, warnings and errors of several specs. A message that many of them share is printed once, with their names.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use indicatif::ProgressBar;

use super::console::Console;
use crate::compile::{Findings, Observer, Refusal, Unit};
use crate::report::shell_argument;
use crate::sys::memo::locked;
use crate::workspace::listed;

/// More than this would only bury the first ones. `--json` gives all.
const MOST_FINDINGS: usize = 200;
/// For more specs than this, the user has a pattern that is shorter than their paths.
const MOST_SPECS_IN_ADVICE: usize = 8;

pub struct Messages<'a> {
    console: &'a Console,
    /// The key is a message's text without what differs between specs.
    groups: Mutex<BTreeMap<String, Group>>,
}

struct Group {
    /// The position of the first spec that has it, and its place among that spec's messages.
    order: (usize, usize),
    /// The message as that first spec gave it.
    message: Message,
    /// The paths of the specs that have it, by their position on the command line.
    specs: BTreeMap<usize, String>,
}

enum Message {
    Line(String),
    Finding(Findings),
}

/// The observer of one spec.
pub struct SiteMessages<'a> {
    all: &'a Messages<'a>,
    position: usize,
    spec: String,
    keys: Mutex<Vec<String>>,
}

impl<'a> Messages<'a> {
    pub fn new(console: &'a Console) -> Self {
        Self {
            console,
            groups: Mutex::default(),
        }
    }

    pub fn of(&'a self, position: usize, spec: &str) -> SiteMessages<'a> {
        SiteMessages {
            all: self,
            position,
            spec: spec.to_owned(),
            keys: Mutex::default(),
        }
    }

    pub fn tell_all(&self) {
        let groups = std::mem::take(&mut *locked(&self.groups));
        let mut groups: Vec<Group> = groups.into_values().collect();
        groups.sort_by_key(|group| group.order);
        let mut findings = 0;
        for group in groups {
            let specs: Vec<String> = group.specs.into_values().collect();
            let advice = self.console.advice.for_specs(match specs.len() {
                ..=MOST_SPECS_IN_ADVICE => specs.iter().map(shell_argument).collect(),
                _ => vec!["SPEC...".to_owned()],
            });
            match &group.message {
                Message::Line(text) => self.console.tell(advice.complete(text)),
                Message::Finding(finding) => {
                    findings += 1;
                    if findings > MOST_FINDINGS {
                        continue;
                    }
                    let text = self.console.findings_text(finding, &advice);
                    self.console.tell(text.trim_end());
                }
            }
            self.console.tell(match &specs[..] {
                [only] => format!("  for {only}"),
                _ => format!("  for each of {} specs: {}", specs.len(), listed(&specs)),
            });
        }
        if findings > MOST_FINDINGS {
            let rest = findings - MOST_FINDINGS;
            self.console
                .tell(format!("and {rest} more: `--json` lists them all"));
        }
    }
}

impl SiteMessages<'_> {
    pub fn failure(&self, error: &anyhow::Error) {
        match error.downcast_ref::<Refusal>() {
            Some(refusal) => self.findings(&refusal.findings),
            None => self.line(format!("error: {error:#}")),
        }
    }

    fn line(&self, text: String) {
        self.add(self.without_spec_paths(&text), Message::Line(text));
    }

    /// Two specs' messages are the same if each names its own lock, secret or folder in the same place.
    fn without_spec_paths(&self, text: &str) -> String {
        let spec = Path::new(&self.spec);
        let text = text.replace(&format!("{}.", spec.with_extension("").display()), "\0");
        match spec.parent().filter(|folder| *folder != "") {
            Some(folder) => text.replace(&format!("{}/", folder.display()), "\0"),
            None => text,
        }
    }

    fn add(&self, key: String, message: Message) {
        let mut keys = locked(&self.keys);
        let order = (self.position, keys.len());
        // One spec may have the same finding at several of its lines.
        let repeats = match message {
            Message::Line(_) => 0,
            Message::Finding(_) => keys.iter().filter(|earlier| **earlier == key).count(),
        };
        let mut groups = locked(&self.all.groups);
        let mut group = Group {
            order,
            message,
            specs: BTreeMap::new(),
        };
        let group_key = format!("{repeats} {key}");
        match groups.remove(&group_key) {
            Some(earlier) if earlier.order < order => group = earlier,
            Some(later) => group.specs = later.specs,
            None => {}
        }
        group.specs.insert(self.position, self.spec.clone());
        groups.insert(group_key, group);
        keys.push(key);
    }
}

impl Observer for SiteMessages<'_> {
    fn note(&self, text: &str) {
        self.line(text.to_owned());
    }

    fn step(&self, text: &str) {
        self.all.console.tell(format!("{}: {text}", self.spec));
    }

    fn warning(&self, text: &str) {
        self.line(format!("warning: {text}"));
    }

    fn findings(&self, findings: &Findings) {
        if self.all.console.json {
            return;
        }
        for finding in findings.each().take(MOST_FINDINGS + 1) {
            let key = self.without_spec_paths(&finding.without_places());
            self.add(key, Message::Finding(finding));
        }
    }

    fn progress(&self, what: &str, total: u64, unit: Unit) -> ProgressBar {
        let what = format!("{}: {what}", self.spec);
        self.all.console.progress(&what, total, unit)
    }
}
