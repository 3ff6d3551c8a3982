//! Speeds up the replacement of a static pod, where the kubelet would be slow to make it, or never would.
//! The kubelet may have caught up meanwhile, so a step that fails is ignored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::SignedDuration;

use crate::node::health::{API_SERVER, Look, Observer};
use crate::node::place;
use crate::sys::environment;
use crate::sys::process::{self, SLOW};

/// This is longer than the kubelet takes to notice a file and to wait out a pod's usual grace period.
const STUCK: Duration = Duration::from_secs(50);
/// The time that an API server gets to finish the requests that it had accepted when it closed its port.
const LAST_REQUESTS: Duration = Duration::from_secs(2);
/// A pod whose predecessor still runs gets its next try 10 to 15 s later, however soon that one exits. While its file's
/// age is in this range, it has had the first try and not the next.
const BACK_OFF: Range<SignedDuration> =
    SignedDuration::from_millis(1500)..SignedDuration::from_secs(9);

#[derive(Default)]
pub struct PodReplacer {
    // When each outdated container was first seen, and when it had closed its port.
    first_seen: BTreeMap<String, Instant>,
    closed: BTreeMap<String, Instant>,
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
            } else if let Some(queued) = &pod.queued
                && BACK_OFF.contains(&environment::now().duration_since(queued.written))
            {
                self.retriggered.insert(pod.name.clone(), Instant::now());
                let file = observer.root.path(&queued.file);
                drop(file.and_then(|file| place::retrigger(&file)));
            }
        }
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
        // An old API server would spend its grace period on watches that never end, and the new one cannot start until then.
        let server = look.pods.iter().find(|pod| pod.name == API_SERVER);
        if let Some(id) = server.and_then(|server| server.lingering.as_ref()) {
            let since = self.closed.entry(id.clone()).or_insert_with(Instant::now);
            if since.elapsed() >= LAST_REQUESTS {
                drop(runtime.signal(id, "SIGKILL"));
            }
        }
    }
}

/// Restarts the kubelet, which ends the kubelet's back-off. Also, a kubelet that has not reached an API server since it
/// started replaces no static pod, while a new one starts the pods that it finds.
pub fn restart_kubelet() -> Result<()> {
    let arguments = ["restart", "--no-block", "kubelet.service"];
    process::run(SLOW, "systemctl", &arguments).map(drop)
}
