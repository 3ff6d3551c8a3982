//! Hurries the change from one static pod to the next, where the kubelet would be slow to make it, or never would.
//! It may have got there by itself meanwhile, so a step that fails is no fault.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use jiff::SignedDuration;

use super::restart_kubelet;
use crate::node::health::{API_SERVER, Look, Observer};
use crate::node::place;
use crate::sys::environment;

/// Longer than the kubelet takes to notice a file and to wait out a pod's usual grace.
const STUCK: Duration = Duration::from_secs(50);
/// For the requests that an API server had accepted when it closed its port.
const LAST_REQUESTS: Duration = Duration::from_secs(2);
/// A pod that finds its forerunner running gets its next try 10 to 15 s later, however soon that one ends.
/// While its file has this age, it has had the first try and not the next.
const BACK_OFF: Range<SignedDuration> =
    SignedDuration::from_millis(1500)..SignedDuration::from_secs(9);

#[derive(Default)]
pub struct Stragglers {
    // By container.
    first_seen: BTreeMap<String, Instant>,
    closed: BTreeMap<String, Instant>,
    /// By pod.
    announced: BTreeMap<String, Instant>,
    has_restarted_kubelet: bool,
}

impl Stragglers {
    /// A kubelet that sees a file come back tries its pod again within 2 s.
    pub fn start_queued(&mut self, observer: &Observer, look: &Look) {
        for pod in &look.pods {
            if let Some(since) = self.announced.get(&pod.name) {
                if !pod.has_sandbox && since.elapsed() >= STUCK {
                    self.restart_kubelet_once(observer);
                }
            } else if let Some(queued) = &pod.queued
                && BACK_OFF.contains(&environment::now().duration_since(queued.written))
            {
                self.announced.insert(pod.name.clone(), Instant::now());
                let file = observer.root.path(&queued.file);
                drop(file.and_then(|file| place::announce_again(&file)));
            }
        }
    }

    fn restart_kubelet_once(&mut self, observer: &Observer) {
        if !std::mem::replace(&mut self.has_restarted_kubelet, true) {
            drop(restart_kubelet(&observer.root));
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
                self.restart_kubelet_once(observer);
                drop(runtime.signal(id, "SIGKILL"));
            }
        }
        // It would wait out its grace for watches that never end, and the next cannot start until then.
        let server = look.pods.iter().find(|pod| pod.name == API_SERVER);
        if let Some(id) = server.and_then(|server| server.lingering.as_ref()) {
            let since = self.closed.entry(id.clone()).or_insert_with(Instant::now);
            if since.elapsed() >= LAST_REQUESTS {
                drop(runtime.signal(id, "SIGKILL"));
            }
        }
    }
}
