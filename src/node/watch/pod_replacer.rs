//! Speeds up the replacement of a static pod, where the kubelet would be slow to make it, or never would.
//! The kubelet may have caught up meanwhile, so a step that fails is ignored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use crate::node::health::{API_SERVER, Look, Observer, Part, PodLook};
use crate::node::place;
use crate::sys::environment;
use crate::sys::process::{self, SLOW};

/// This is longer than the kubelet takes to notice a file and to wait out a pod's usual grace period.
const STUCK: Duration = Duration::from_secs(50);
/// The time that an API server gets to finish the requests that it had accepted when it closed its port.
const LAST_REQUESTS: Duration = Duration::from_secs(2);
/// The time that etcd gets to hand over its leadership after it has closed its port. Its writes are on disk by then.
const HANDOVER: Duration = Duration::from_secs(5);
/// A pod whose predecessor still runs gets its next try 10 to 15 s later, however soon that one exits. While its file's
/// age is in this range, it has had the first try and not the next.
const BACK_OFF: Range<SignedDuration> =
    SignedDuration::from_millis(1500)..SignedDuration::from_secs(9);

#[derive(Default)]
pub struct PodReplacer {
    // When each outdated container was first seen, and when it had closed its port.
    first_seen: BTreeMap<String, Instant>,
    closed: BTreeMap<String, Instant>,
    /// The pods that replace another. They are remembered, since the kubelet may collect the other at any time.
    successors: BTreeSet<String>,
    /// When each queued pod's file was retriggered.
    retriggered: BTreeMap<String, Instant>,
    has_restarted_kubelet: bool,
}

impl PodReplacer {
    /// A kubelet that sees a file come back tries its pod again within 2 s.
    pub fn start_queued(&mut self, observer: &Observer, look: &Look) {
        for pod in &look.pods {
            if let Some(since) = self.retriggered.get(&pod.name) {
                if !pod.has_sandbox && since.elapsed() >= STUCK {
                    self.restart_kubelet_once();
                }
            } else if let Some(file) = self.file_in_back_off(pod, environment::now()) {
                self.retriggered.insert(pod.name.clone(), Instant::now());
                let file = observer.root.path(file);
                drop(file.and_then(|file| place::retrigger(&file)));
            }
        }
    }

    fn file_in_back_off<'a>(&mut self, pod: &'a PodLook, now: Timestamp) -> Option<&'a str> {
        if pod.has_predecessor {
            self.successors.insert(pod.name.clone());
        }
        let queued = pod.queued.as_ref()?;
        let is_waiting = BACK_OFF.contains(&now.duration_since(queued.written));
        (is_waiting && self.successors.contains(&pod.name)).then_some(&queued.file)
    }

    fn restart_kubelet_once(&mut self) {
        if !std::mem::replace(&mut self.has_restarted_kubelet, true) {
            drop(restart_kubelet());
        }
    }

    pub fn end_outdated(&mut self, observer: &Observer, look: &Look, is_kubelet_new: bool) {
        if look.outdated.is_empty() {
            return;
        }
        let runtime = observer.runtime();
        for container in &look.outdated {
            let id = &container.id;
            if is_kubelet_new && !self.first_seen.contains_key(id) {
                drop(runtime.signal(id, "SIGTERM"));
            }
            let since = self
                .first_seen
                .entry(id.clone())
                .or_insert_with(Instant::now);
            if since.elapsed() >= STUCK {
                self.restart_kubelet_once();
                drop(runtime.signal(id, "SIGKILL"));
            }
        }
        for pod in &look.pods {
            let Some((id, limit)) = pod.lingering.as_ref().zip(time_to_exit(pod)) else {
                continue;
            };
            let since = self.closed.entry(id.clone()).or_insert_with(Instant::now);
            if since.elapsed() >= limit {
                drop(runtime.signal(id, "SIGKILL"));
            }
        }
    }
}

/// How long a pod's old container may run with its port closed, since the new one cannot start meanwhile. An API server
/// would spend its grace period on watches that never end, and an etcd that has just been the leader may hang.
fn time_to_exit(pod: &PodLook) -> Option<Duration> {
    match pod.part {
        Part::Etcd => Some(HANDOVER),
        _ => (pod.name == API_SERVER).then_some(LAST_REQUESTS),
    }
}

/// Restarts the kubelet, which ends the kubelet's back-off. Also, a kubelet that has not reached an API server since it
/// started replaces no static pod, while a new one starts the pods that it finds.
pub fn restart_kubelet() -> Result<()> {
    let arguments = ["restart", "--no-block", "kubelet.service"];
    process::run(SLOW, "systemctl", &arguments).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::health::Queued;

    fn is_in_back_off(replacer: &mut PodReplacer, has_predecessor: bool, second: i64) -> bool {
        let pod = PodLook {
            name: "kube-scheduler".to_owned(),
            part: Part::Pod,
            running: BTreeSet::new(),
            failed: BTreeSet::new(),
            crash: None,
            lingering: None,
            queued: Some(Queued {
                file: "kube-scheduler.yaml".to_owned(),
                written: Timestamp::UNIX_EPOCH,
            }),
            has_predecessor,
            has_sandbox: false,
        };
        let now = Timestamp::from_second(second).unwrap();
        replacer.file_in_back_off(&pod, now).is_some()
    }

    #[test]
    fn a_pod_is_in_back_off_also_once_its_predecessor_has_been_collected() {
        let mut replacer = PodReplacer::default();
        assert!(!is_in_back_off(&mut replacer, true, 1));
        assert!(is_in_back_off(&mut replacer, false, 2));
        assert!(!is_in_back_off(&mut replacer, false, 10));
    }

    #[test]
    fn a_pod_that_replaces_none_is_left_to_start() {
        assert!(!is_in_back_off(&mut PodReplacer::default(), false, 2));
    }
}
