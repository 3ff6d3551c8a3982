//! One review of many sites. Each site's comparison is split into items, and equal items are reported once.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::comparison::ChangedFile;
use super::site_words::SiteWords;
use super::{Comparison, HazardName};
use crate::model::{below, layout};

type Sites = BTreeSet<String>;

/// A line that starts with this only tells items apart, and is left out of the review.
const UNSEEN: char = '\0';

#[derive(Default, Serialize)]
pub struct Review {
    /// The sites that were compared, by their new names.
    pub compared: Sites,
    pub added: Sites,
    pub removed: Sites,
    /// The old name of each site that has moved.
    pub moved: BTreeMap<String, String>,
    pub failures: Vec<Remark>,
    pub hazards: Vec<Remark>,
    pub warnings: Vec<Remark>,
    /// The groups with the most sites come first.
    pub groups: Vec<Group>,
    pub passed_over: Vec<Remark>,
}

#[derive(Serialize)]
pub struct Remark {
    /// The hazard's name, if the remark is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<HazardName>,
    pub message: String,
    pub sites: Sites,
}

/// The changes that exactly these sites have.
#[derive(Serialize)]
pub struct Group {
    pub sites: Sites,
    pub changes: Vec<SharedChange>,
}

#[derive(Serialize)]
pub struct SharedChange {
    pub kind: Subject,
    /// The outputs that have the change, such as `every worker`. A change of the whole cluster names none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outputs: Option<String>,
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Value,
    Output,
    Rollout,
    Object,
    File,
}

/// The machines of one class are alike in every site, whatever they are called.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutputClass {
    ControlPlane,
    Worker,
    Pool,
    /// A machine that only one version has, and that does not count among the others.
    AddedOrRemoved,
    /// An output that has the same name in every site, such as a base.
    Named(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Failure,
    Hazard(HazardName),
    Warning,
    PassedOver,
    Change(Subject, Option<OutputClass>),
}

/// A topic, and the lines that are reported or left out together.
type Wording = (Topic, Vec<String>);

struct Item {
    masked: Wording,
    outputs: BTreeSet<String>,
}

/// Everything that the review has to report about one site.
pub struct SiteReport {
    site: String,
    words: SiteWords,
    /// The class of each output whose name is specific to the site.
    classes: BTreeMap<String, OutputClass>,
    /// The items, by their wording before it is masked.
    items: BTreeMap<Wording, Item>,
}

impl SiteReport {
    pub fn new(site: &str, words: SiteWords, classes: BTreeMap<String, OutputClass>) -> Self {
        Self {
            site: site.to_owned(),
            words,
            classes,
            items: BTreeMap::new(),
        }
    }

    pub fn add_failure(&mut self, message: String) {
        self.add(Topic::Failure, vec![message]);
    }

    pub fn add_warning(&mut self, message: String) {
        self.add(Topic::Warning, vec![message]);
    }

    pub fn add_comparison(&mut self, comparison: Comparison) {
        for value in &comparison.values {
            let unseen = format!("{UNSEEN}{}", value.new_sha256);
            self.add(
                Topic::Change(Subject::Value, None),
                vec![value.to_string(), unseen],
            );
        }
        for (output, changes) in comparison.changes {
            for change in changes {
                self.add_for(&output, Subject::Output, vec![change]);
            }
        }
        for turn in &comparison.rollout {
            self.add_for(&turn.output, Subject::Rollout, vec![turn.action()]);
        }
        for object in &comparison.objects {
            // A field that all sites change is reported once, even if some sites change other fields too.
            let topic = Topic::Change(Subject::Object, None);
            for field in &object.fields {
                self.add(topic.clone(), vec![object.heading(), format!("  {field}")]);
            }
            if object.fields.is_empty() {
                self.add(topic, vec![object.heading()]);
            }
        }
        for file in comparison.files {
            for run in runs(&file) {
                for output in file.outputs.iter().filter(|_| !run.is_empty()) {
                    let lines = [std::slice::from_ref(&file.path), run].concat();
                    self.add_for(output, Subject::File, lines);
                }
            }
        }
        for hazard in comparison.hazards {
            self.add(Topic::Hazard(hazard.name), vec![hazard.message]);
        }
        for item in comparison.passed_over {
            self.add(Topic::PassedOver, vec![item]);
        }
    }

    fn add_for(&mut self, output: &str, subject: Subject, lines: Vec<String>) {
        let class = self.classes.get(output).cloned();
        let class = class.unwrap_or_else(|| OutputClass::Named(output.to_owned()));
        let item = self.add(Topic::Change(subject, Some(class)), lines);
        item.outputs.insert(output.to_owned());
    }

    fn add(&mut self, topic: Topic, lines: Vec<String>) -> &mut Item {
        let item = self.items.entry((topic, lines));
        item.or_insert_with_key(|literal| {
            let masked = literal.1.iter().map(|line| match line.starts_with(UNSEEN) {
                true => format!("{UNSEEN}<new value>"),
                false => self.words.mask(line),
            });
            Item {
                masked: (literal.0.clone(), masked.collect()),
                outputs: BTreeSet::new(),
            }
        })
    }

    fn count(&self, class: &OutputClass) -> usize {
        self.classes
            .values()
            .filter(|other| *other == class)
            .count()
    }
}

/// Splits a file's change into the runs of lines that are compared between sites. Line numbers are dropped, since they
/// differ from site to site.
fn runs(file: &ChangedFile) -> impl Iterator<Item = &[String]> {
    // A flag or a setting is clear by itself. A line of a policy or of a user's file means little without those around
    // it.
    let stands_alone = [
        layout::MANIFESTS,
        layout::KUBEBALE,
        layout::UNITS,
        layout::KUBELET_CONFIG,
    ]
    .iter()
    .any(|place| below(&file.path, place).is_some());
    file.lines.split(move |line| {
        line.starts_with("@@ -") || (stands_alone && !line.starts_with(['+', '-', '@']))
    })
}

/// For each site that has an item, its report and the outputs that have it.
type Holders<'a> = BTreeMap<&'a str, (&'a SiteReport, BTreeSet<&'a str>)>;

impl Review {
    pub fn add(&mut self, reports: &[SiteReport]) {
        let mut groups: BTreeMap<Sites, Vec<SharedChange>> = BTreeMap::new();
        for ((topic, lines), holders) in holders(reports) {
            let sites: Sites = holders.keys().map(|site| (*site).to_owned()).collect();
            let (remarks, name) = match topic {
                Topic::Failure => (&mut self.failures, None),
                Topic::Hazard(name) => (&mut self.hazards, Some(*name)),
                Topic::Warning => (&mut self.warnings, None),
                Topic::PassedOver => (&mut self.passed_over, None),
                Topic::Change(kind, class) => {
                    groups.entry(sites).or_default().push(SharedChange {
                        kind: *kind,
                        outputs: class.as_ref().map(|class| outputs(class, &holders)),
                        lines: (lines.iter().filter(|it| !it.starts_with(UNSEEN)).cloned())
                            .collect(),
                    });
                    continue;
                }
            };
            remarks.push(Remark {
                name,
                message: lines.concat(),
                sites,
            });
        }
        let groups = groups.into_iter();
        self.groups = Vec::from_iter(groups.map(|(sites, changes)| Group { sites, changes }));
        self.groups
            .sort_by_key(|group| std::cmp::Reverse(group.sites.len()));
    }
}

/// Groups the items of all sites by wording. An item keeps its literal words, unless masking makes it equal to that of
/// more sites.
fn holders(reports: &[SiteReport]) -> BTreeMap<&Wording, Holders<'_>> {
    let items = || {
        let all = reports.iter();
        all.flat_map(|report| report.items.iter().map(move |item| (report, item)))
    };
    let mut literal: BTreeMap<&Wording, usize> = BTreeMap::new();
    for (_, (exact, _)) in items() {
        *literal.entry(exact).or_default() += 1;
    }
    // A new value that several sites share is not masked, so that a site which gets a different one stands out.
    let may_be_masked = |exact: &Wording, item: &Item| {
        let mut lines = item.masked.1.iter();
        literal[exact] == 1 || !lines.any(|line| SiteWords::hides_a_new_word(line))
    };
    let mut masked: BTreeMap<&Wording, BTreeSet<&str>> = BTreeMap::new();
    for (report, (exact, item)) in items() {
        if may_be_masked(exact, item) {
            masked.entry(&item.masked).or_default().insert(&report.site);
        }
    }
    let mut all: BTreeMap<&Wording, Holders<'_>> = BTreeMap::new();
    for (report, (exact, item)) in items() {
        let is_masked = may_be_masked(exact, item) && masked[&item.masked].len() > literal[exact];
        let wording = if is_masked { &item.masked } else { exact };
        let holder = all.entry(wording).or_default().entry(&report.site);
        let (_, outputs) = holder.or_insert((report, BTreeSet::new()));
        outputs.extend(item.outputs.iter().map(String::as_str));
    }
    all
}

/// Describes the outputs that have an item. It names them only if they are the same few in each site.
fn outputs(class: &OutputClass, holders: &Holders<'_>) -> String {
    const MOST_NAMES: usize = 12;
    let noun = match class {
        OutputClass::ControlPlane => "control-plane node",
        OutputClass::Worker => "worker",
        OutputClass::Pool => "pool",
        OutputClass::AddedOrRemoved => "node",
        OutputClass::Named(name) => return name.clone(),
    };
    let mut each = holders.values();
    if *class != OutputClass::AddedOrRemoved
        && each.all(|(report, outputs)| outputs.len() == report.count(class))
    {
        return format!("every {noun}");
    }
    let distinct = BTreeSet::from_iter(holders.values().map(|(_, outputs)| outputs));
    match Vec::from_iter(distinct)[..] {
        [same] if same.len() <= MOST_NAMES => Vec::from_iter(same.iter().copied()).join(", "),
        _ => format!("some {noun}s"),
    }
}
