//! Waits until a node has been well for a while, or plainly will not be.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::leadership::{Leadership, Lease};
use super::pod_replacer::PodReplacer;
use crate::node::etcd;
use crate::node::excuses::Excuses;
use crate::node::health::{Look, Observer, Part, Problem};
use crate::node::unit::Unit;

pub const STEADY: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(700);

pub struct HealthWait {
    pub timeout: Duration,
    /// How long the node must be well, with no restart.
    pub steady: Duration,
    /// Whether the controller manager has just restarted, and so must have had its chance to lead.
    pub has_new_manager: bool,
    pub needs_network: bool,
    pub excuses: Excuses,
    /// Whether to allow more exits, as when a whole cluster is starting.
    pub is_patient: bool,
    /// Whether the kubelet has just restarted. A restarted kubelet does not stop outdated pods until it has reached an
    /// API server.
    pub is_kubelet_new: bool,
    /// Whether to start queued pods early. That writes to the static pods' folder, so it is only for the watch, which
    /// keeps other switches out.
    pub starts_queued_pods: bool,
}

impl HealthWait {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            steady: Duration::ZERO,
            has_new_manager: false,
            needs_network: false,
            excuses: Excuses::default(),
            is_patient: false,
            is_kubelet_new: false,
            starts_queued_pods: false,
        }
    }

    pub fn run(&self, observer: &mut Observer, on_look: &mut dyn FnMut(&Look)) -> Result<()> {
        let start = Instant::now();
        let most_exits = if self.is_patient { 6 } else { 3 };
        let mut exits = Exits::default();
        let mut replacer = PodReplacer::default();
        let mut well = Uptime::new();
        let mut manager = Uptime::new();
        let mut leadership = Leadership::default();
        loop {
            let mut look = observer.look();
            look.problems
                .retain(|problem| self.needs_network || problem.part != Part::Network);
            on_look(&look);
            // An alarm outlasts its cause, which this switch may have ended.
            if look.has(Part::Writes)
                && let Err(error) = etcd::clear_own_alarm()
            {
                log::debug!("etcd's alarm stays: {error:#}");
            }
            self.excuses.drop_from(&mut look.problems);
            replacer.end_outdated(observer, &look, self.is_kubelet_new);
            if self.starts_queued_pods {
                replacer.start_queued(observer, &look);
            }
            exits.count(&look);

            let is_well = look.problems.is_empty();
            let well_for = well.update(is_well.then(|| look.processes()));
            let manager_pod = look
                .pods
                .iter()
                .find(|pod| pod.name == "kube-controller-manager");
            let manager_age = manager.update(manager_pod.map(|pod| pod.running.clone()));
            // Until the node is well, the lease may be renewed by the manager that is being replaced.
            if !is_well {
                leadership = Leadership::default();
            } else if let Some(Ok(lease)) = self.has_new_manager.then(Lease::read) {
                leadership.see(lease);
            }
            let is_manager_tried = !self.has_new_manager || leadership.is_settled(manager_age);
            if is_well && well_for >= self.steady && is_manager_tried {
                return Ok(());
            }
            if let Some(problem) = exits.crash_loop(&look, most_exits) {
                bail!("a program keeps exiting:\n  {}", problem.words);
            }
            // A node that is well at the deadline gets the time to show that it stays so.
            if !is_well && start.elapsed() >= self.timeout {
                let words: Vec<&str> = look
                    .problems
                    .iter()
                    .map(|problem| &*problem.words)
                    .collect();
                let seconds = self.timeout.as_secs();
                bail!(
                    "the node is not well after {seconds}s:\n  {}",
                    words.join("\n  ")
                );
            }
            let until_steady = self.steady.checked_sub(well_for).filter(|_| is_well);
            std::thread::sleep(until_steady.map_or(PAUSE, |left| left.min(PAUSE)));
        }
    }
}

/// Measures how long a set of processes has stayed the same.
struct Uptime {
    processes: Option<BTreeSet<String>>,
    since: Instant,
}

impl Uptime {
    fn new() -> Self {
        Self {
            processes: None,
            since: Instant::now(),
        }
    }

    fn update(&mut self, processes: Option<BTreeSet<String>>) -> Duration {
        if processes != self.processes {
            self.processes = processes;
            self.since = Instant::now();
        }
        self.since.elapsed()
    }
}

/// Counts each program's exits, except those that another part's problem explains.
#[derive(Default)]
struct Exits {
    /// The parts that had a problem at the look before, if there was one.
    unwell: Option<BTreeSet<Part>>,
    seen: BTreeSet<String>,
    /// The ids of the containers whose exits count, by pod.
    of_pods: BTreeMap<String, BTreeSet<String>>,
    /// The lowest `NRestarts` that was seen of each unit.
    of_units: BTreeMap<Part, u32>,
}

impl Exits {
    fn count(&mut self, look: &Look) {
        let unwell: BTreeSet<Part> = look.problems.iter().map(|problem| problem.part).collect();
        let before = self.unwell.replace(unwell.clone());
        let is_excused = |part: Part| {
            let Some(before) = &before else { return true };
            let mut all = before.union(&unwell);
            !look.outdated.is_empty() || all.any(|other| needs(part, *other))
        };
        for pod in &look.pods {
            let counted = self.of_pods.entry(pod.name.clone()).or_default();
            // A container that was about to start looks the same as one that has exited.
            counted.retain(|id| !pod.running.contains(id));
            for id in &pod.failed {
                let is_new = self.seen.insert(id.clone());
                if is_new && !is_excused(pod.part) && !(pod.part == Part::Etcd && is_joining()) {
                    counted.insert(id.clone());
                }
            }
        }
        for (part, unit) in &look.units {
            let first = self.of_units.entry(*part).or_insert(unit.restarts);
            *first = unit.restarts.min(*first);
        }
    }

    /// Returns the problem of a unit or a pod that is down, and has exited `most` times.
    fn crash_loop<'a>(&self, look: &'a Look, most: usize) -> Option<&'a Problem> {
        let of_unit = look.problems.iter().find(|problem| {
            let unit = look.units.get(&problem.part);
            unit.zip(self.of_units.get(&problem.part))
                .is_some_and(|(unit, first)| {
                    !unit.is_running() && unit.restarts.saturating_sub(*first) as usize >= most
                })
        });
        let pods = look.pods.iter().filter(|pod| {
            let exits = self.of_pods.get(&pod.name);
            look.has(pod.part) && exits.is_some_and(|ids| ids.len() >= most)
        });
        let of_pods = pods.filter_map(|pod| pod.crash.as_ref());
        of_unit
            .into_iter()
            .chain(of_pods)
            .min_by_key(|problem| problem.part)
    }
}

/// Whether a static pod may exit because `other` is not well.
fn needs(pod: Part, other: Part) -> bool {
    match pod {
        Part::Etcd => false,
        Part::ApiServer => other == Part::Etcd,
        _ => [Part::Etcd, Part::ApiServer, Part::Writes, Part::Node].contains(&other),
    }
}

/// A new member's etcd exits until its fence is lifted.
fn is_joining() -> bool {
    Unit::show(crate::node::unit::ETCD_JOIN).is_ok_and(|unit| unit.is_running())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::health::PodLook;

    fn look_at_scheduler(failed: &str, has_exited: bool) -> Look {
        let problem = Problem {
            part: Part::Pod,
            words: "any wording".to_owned(),
        };
        let pod = PodLook {
            name: "kube-scheduler".to_owned(),
            part: Part::Pod,
            running: BTreeSet::new(),
            failed: [failed.to_owned()].into(),
            crash: has_exited.then(|| problem.clone()),
            lingering: None,
            queued: None,
            has_predecessor: false,
            has_sandbox: true,
        };
        Look {
            problems: vec![problem],
            pods: vec![pod],
            ..Look::default()
        }
    }

    #[test]
    fn a_crash_loop_is_found_whatever_its_problem_says() {
        let mut exits = Exits::default();
        // An exit from before the first look does not count.
        for (id, is_looping) in [("a", false), ("b", false), ("c", false), ("d", true)] {
            let look = look_at_scheduler(id, true);
            exits.count(&look);
            assert_eq!(exits.crash_loop(&look, 3).is_some(), is_looping);
        }
        assert!(
            exits
                .crash_loop(&look_at_scheduler("d", false), 3)
                .is_none()
        );
    }
}
