//! `diff` of two folders of spec folders: pairs their sites, and compares each pair.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use rayon::prelude::*;

use super::diff::{DiffOptions, compare_specs};
use crate::change::{OutputClass, Review, SiteReport, SiteWords, Words};
use crate::compile::payload::Demand;
use crate::compile::{Findings, Loaded, Observer, Refusal, Unit};
use crate::model::{INDEX, Role};
use crate::report::redact;
use crate::spec::{Audience, Machine};
use crate::store::{Lock, Project, find_specs};
use crate::sys::pattern;

/// The sites of one side, by their paths from the folder that was named.
type Sites = BTreeMap<String, Project>;

/// Returns `None` unless both sides are folders of spec folders. One of them may be empty.
pub fn review(options: &DiffOptions, observer: &dyn Observer) -> Result<Option<Review>> {
    let may_hold_sites = |path: &Path| {
        path.is_dir() && !path.join(INDEX).exists() && !Project::at(path).spec.exists()
    };
    if !may_hold_sites(&options.old) || !may_hold_sites(&options.new) {
        return Ok(None);
    }
    let mut old = sites_in(&options.old, &options.new)?;
    let mut new = sites_in(&options.new, &options.old)?;
    if old.is_empty() && new.is_empty() {
        return Ok(None);
    }
    add_counterparts(&mut old, &options.old, &new);
    add_counterparts(&mut new, &options.new, &old);
    drop_imports(&mut old, options);
    drop_imports(&mut new, options);

    let mut review = Review {
        moved: moves(&old, &new),
        ..Review::default()
    };
    let mut pairs = Vec::new();
    for (site, project) in &new {
        let before = old.remove(review.moved.get(site).unwrap_or(site));
        pairs.push((site, before, project));
    }
    review.removed = old.into_keys().collect();

    let reviewer = Reviewer { options };
    let progress = observer.progress("Comparing the sites", pairs.len() as u64, Unit::Items);
    let mut reports = Vec::new();
    // A thread that waits within one site takes up another, so only batches bound the memory.
    for batch in pairs.chunks(2 * rayon::current_num_threads()) {
        let done: Vec<Result<SiteReport>> = batch
            .par_iter()
            .map(|(site, old, new)| match old {
                Some(old) => reviewer.compare(site, old, new),
                None => reviewer.check(site, new),
            })
            .collect();
        for ((site, old, _), outcome) in batch.iter().zip(done) {
            if old.is_none() {
                review.added.insert((*site).clone());
            } else if outcome.is_ok() {
                review.compared.insert((*site).clone());
            }
            reports.push(outcome.unwrap_or_else(|error| reviewer.failure(site, &error)));
        }
        progress.inc(batch.len() as u64);
    }
    review.add(&reports);
    Ok(Some(review))
}

/// Finds the sites below `top`. It leaves out the other side, which may lie within it.
fn sites_in(top: &Path, other_side: &Path) -> Result<Sites> {
    let found = find_specs(top, Some(other_side))?.into_iter();
    Ok(found.map(|it| (it.name_from(top), it)).collect())
}

/// A spec of another name than cluster.toml is found by its lock, which one side may lack.
fn add_counterparts(sites: &mut Sites, top: &Path, others: &Sites) {
    for name in others.keys().filter(|name| top.join(name).is_file()) {
        let project = || Project::at(&top.join(name));
        sites.entry(name.clone()).or_insert_with(project);
    }
}

/// A cluster.toml without a lock may be only a layer that the sites share.
fn drop_imports(sites: &mut Sites, options: &DiffOptions) {
    let has_lock = |project: &Project| project.lock_path().exists();
    if sites.values().all(has_lock) {
        return;
    }
    let imports_of = |(_, project): (_, &Project)| {
        let loaded = Loaded::read(&options.spec(&project.spec), Audience::Public);
        loaded.map_or(Vec::new(), |loaded| loaded.imports())
    };
    let imports: BTreeSet<PathBuf> = sites.par_iter().flat_map_iter(imports_of).collect();
    sites.retain(|_, project| {
        has_lock(project)
            || !project
                .spec
                .canonicalize()
                .is_ok_and(|it| imports.contains(&it))
    });
}

/// Finds the old name of each site whose folder was renamed, by the cluster and root in its lock.
fn moves(old: &Sites, new: &Sites) -> BTreeMap<String, String> {
    let unmatched = |sites: &Sites, others: &Sites| -> Vec<(String, Lock)> {
        let alone = sites.iter().filter(|(name, _)| !others.contains_key(*name));
        alone
            .filter_map(|(name, project)| Some((name.clone(), project.read_lock().ok()??)))
            .collect()
    };
    let mut gone = unmatched(old, new);
    let mut moves = BTreeMap::new();
    for (name, lock) in unmatched(new, old) {
        let is_it = |(_, earlier): &(String, Lock)| {
            earlier.cluster == lock.cluster && lock.reading_roots().any(|id| *id == earlier.root.id)
        };
        if let Some(position) = gone.iter().position(is_it) {
            moves.insert(name, gone.remove(position).0);
        }
    }
    moves
}

struct Reviewer<'a> {
    options: &'a DiffOptions,
}

impl Reviewer<'_> {
    fn compare(&self, site: &str, old: &Project, new: &Project) -> Result<SiteReport> {
        let compared = compare_specs(self.options, &old.spec, &new.spec)?;
        let [(old, old_locks), (new, new_locks)] = &compared.specs;
        let words = SiteWords::of(
            &site_words(site, old, &old_locks.current),
            &site_words(site, new, &new_locks.current),
        );
        let mut report = SiteReport::new(site, words, classes(old, new));
        report.add_comparison(compared.comparison);
        for warning in self.finding_lines(&compared.warnings, "warning") {
            report.add_warning(warning);
        }
        Ok(report)
    }

    /// A new site has nothing to be compared with, but it must pass the rules.
    fn check(&self, site: &str, project: &Project) -> Result<SiteReport> {
        let loaded = Loaded::read(&self.options.spec(&project.spec), Audience::Review)?;
        let loaded = loaded.with_charts(Some(&self.options.cache))?;
        let locks = loaded.read_locks()?;
        let checked = loaded.check(&locks, Demand::Available(None), |_| true)?;
        let words = site_words(site, &loaded, &locks.current);
        let mut report = SiteReport::new(site, SiteWords::of(&words, &words), BTreeMap::new());
        for warning in self.finding_lines(checked.warnings(), "warning") {
            report.add_warning(warning);
        }
        Ok(report)
    }

    fn failure(&self, site: &str, error: &Error) -> SiteReport {
        let words = folder_words(site);
        let mut report = SiteReport::new(site, SiteWords::of(&words, &words), BTreeMap::new());
        let messages = match error.downcast_ref::<Refusal>() {
            Some(refusal) => self.finding_lines(&refusal.findings, "error"),
            None => vec![redact(&format!("{error:#}"))],
        };
        for message in messages {
            report.add_failure(message);
        }
        report
    }

    /// Writes one line for each finding. A shared file gets one name, by whatever path a site imports it.
    fn finding_lines(&self, findings: &Findings, severity: &str) -> Vec<String> {
        let all = findings.to_json().into_iter();
        let line = |finding: serde_json::Value| {
            let [rule, message, fix] =
                ["rule", "message", "fix"].map(|it| finding[it].as_str().unwrap_or_default());
            let file = finding["file"].as_str();
            let place = file.map(|file| format!("{}:{}: ", self.shown(file), finding["line"]));
            format!("{}{message}: {fix} [{rule}]", place.unwrap_or_default())
        };
        all.filter(|it| it["severity"] == severity)
            .map(line)
            .collect()
    }

    fn shown(&self, file: &str) -> String {
        let [old, new] = [&self.options.old, &self.options.new]
            .map(|top| pattern::relative(Path::new(file), top));
        let distance = |path: &Path| (path.starts_with(".."), path.iter().count());
        if distance(&old) < distance(&new) {
            format!("the old {}", old.display())
        } else {
            new.display().to_string()
        }
    }
}

fn classes(old: &Loaded, new: &Loaded) -> BTreeMap<String, OutputClass> {
    let gone = |machine: &Machine| (machine.output(), OutputClass::AddedOrRemoved);
    let mut classes = BTreeMap::from_iter(old.cluster.machines.iter().map(gone));
    for machine in &new.cluster.machines {
        classes
            .entry(machine.output())
            .and_modify(|class| *class = class_of(machine))
            .or_insert(OutputClass::AddedOrRemoved);
    }
    classes
}

fn class_of(machine: &Machine) -> OutputClass {
    match machine.platform.role {
        Role::ControlPlane => OutputClass::ControlPlane,
        Role::Worker if machine.pool().is_some() => OutputClass::Pool,
        Role::Worker => OutputClass::Worker,
    }
}

fn folder_words(site: &str) -> Words {
    let name = site.rsplit('/').next().unwrap_or(site);
    Words::from([(name.trim_end_matches(".toml").to_owned(), "site")])
}

fn site_words(site: &str, loaded: &Loaded, lock: &Lock) -> Words {
    let cluster = &loaded.cluster;
    let mut words = folder_words(site);
    words.insert(cluster.endpoint.host.to_string(), "endpoint");
    words.extend(
        cluster
            .vip
            .iter()
            .map(|it| (it.address.to_string(), "endpoint")),
    );
    for machine in &cluster.machines {
        words.insert(machine.name.to_string(), "node");
        let addresses = machine
            .node()
            .into_iter()
            .flat_map(|it| it.addresses.iter());
        let kind = match machine.platform.role {
            Role::ControlPlane => "address",
            Role::Worker => "worker's address",
        };
        words.extend(addresses.map(|address| (address.to_string(), kind)));
    }
    words.insert(cluster.name.to_string(), "site");
    let network = &cluster.network;
    let ranges = network.pods.iter().chain(network.services.iter());
    words.extend(ranges.map(|range| (range.to_string(), "range")));
    let ranges = lock.pod_ranges.nodes.values().flatten();
    words.extend(ranges.map(|range| (range.to_string(), "range")));
    // Without a lock, the root has no id.
    let roots = lock.trusted_roots().filter(|root| !root.id.0.is_empty());
    words.extend(roots.map(|root| (root.id.0.clone(), "root")));
    words
}
