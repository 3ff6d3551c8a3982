//! Whether the live node runs the files that it has, and is well. Nothing here changes the node.

mod background;
mod backups;
mod bootstrap;
mod certificates;
mod client_cas;
mod cluster;
mod container_log;
mod dns;
mod etcd_join;
mod look;
mod network;
mod pods;
mod probe;
mod problem;
mod resolver;
mod slowness;
mod writes;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::containers::{Container, Runtime};
use super::kubelet::Settings;
use super::root::Root;
use super::services;
use super::unit::{self, Unit};
use crate::format::log::plain;
use crate::model::layout;
use crate::sys::environment;
use crate::sys::load::Load;
use background::BackgroundCheck;
#[cfg(test)]
pub use look::Queued;
pub use look::{Look, PodLook};
pub use pods::API_SERVER;
pub use problem::{Health, Part, Problem};

/// However often a watch looks, it writes to the cluster no more often than a leader renews its lease.
const CLUSTER_PAUSE: Duration = Duration::from_secs(2);

/// Whether there is a kubelet here that systemd should be running.
pub fn can_be_observed(root: &Root) -> bool {
    services::has_systemd(root) && root.has(layout::KUBELET_CONFIG)
}

pub struct Observer {
    pub root: Root,
    known: BTreeMap<String, Container>,
    last_probe: Option<ClusterProbe>,
}

/// The results of a write to the cluster and of a DNS query.
struct ClusterProbe {
    at: Instant,
    /// Whether the API server was up, and whether the Node was Ready.
    conditions: (bool, bool),
    problems: Vec<Problem>,
}

impl Observer {
    pub fn new() -> Result<Self> {
        let root = Root::at(Path::new("/"))?;
        ensure!(services::has_systemd(&root), "systemd does not run here");
        ensure!(
            rustix::process::geteuid().is_root(),
            "only root can see a node's health"
        );
        Ok(Self {
            root,
            known: BTreeMap::new(),
            last_probe: None,
        })
    }

    pub fn runtime(&self) -> Runtime {
        Runtime::of(&self.root, &Settings::read(&self.root))
    }

    pub fn look(&mut self) -> Look {
        let mut look = Look::default();
        if let Err(error) = self.fill(&mut look) {
            look.problems
                .push(Part::Kubelet.because(format!("{error:#}")));
        }
        slowness::note(&mut look.problems, Load::read());
        look.problems.sort_by_key(|problem| problem.part);
        look
    }

    fn fill(&mut self, look: &mut Look) -> Result<()> {
        ensure!(
            can_be_observed(&self.root),
            "no node or pool archive is installed"
        );
        let settings = Settings::read(&self.root);
        let runtime = Runtime::of(&self.root, &settings);
        let kubelet = Unit::show(unit::KUBELET)?;
        let containerd = Unit::show(unit::CONTAINERD)?;

        let kubeconfig = settings.kubeconfig();
        let started = kubelet.started()?;
        let node = BackgroundCheck::start(move || cluster::node_problem(&kubeconfig, started));
        let address = settings.health_address();
        let answer = BackgroundCheck::start(move || {
            address.map_or(Ok(()), |(host, port)| {
                probe::get("http", &host, port, "/healthz")
            })
        });

        look.problems.extend(etcd_join::problem());
        let mut runtime_fault = None;
        match runtime.static_containers(&mut self.known) {
            Ok(containers) => pods::judge(&self.root, &settings, &containers, &kubelet, look),
            Err(error) => runtime_fault = Some(error),
        }

        let kubelet_fault = match answer.wait() {
            _ if !kubelet.is_running() => Some(kubelet.explain("the kubelet does not run")),
            Err(error) => Some(slowness::of_daemon(
                "the kubelet",
                &kubelet,
                "is not healthy",
                &error,
            )),
            Ok(()) => None,
        };
        if let Some(words) = &kubelet_fault {
            look.problems.push(Part::Kubelet.because(words));
        }
        if let Some(error) = runtime_fault {
            let words = slowness::of_daemon("containerd", &containerd, "does not answer", &error);
            look.problems.push(Part::Runtime.because(words));
        } else if kubelet_fault.is_some() && runtime.has_cri().is_ok_and(|has| !has) {
            look.problems.push(without_cri(&containerd));
        }

        match node.wait() {
            Ok(problem) => look.problems.extend(problem),
            Err(error) => {
                let words = format!("the Node cannot be read: {error:#}");
                look.problems.push(Part::Node.because(words));
            }
        }
        network::judge(&self.root, &mut look.problems)?;
        look.problems.extend(bootstrap::problem(&self.root));
        look.problems.extend(self.probe_cluster(&settings, look));
        look.problems.extend(certificates::problem(
            &self.root,
            &settings,
            environment::now(),
        ));
        look.problems.extend(backups::problem(&self.root));
        look.units.insert(Part::Kubelet, kubelet);
        look.units.insert(Part::Runtime, containerd);
        Ok(())
    }

    /// Tries a write and a DNS query, unless the look has already found why either must fail.
    fn probe_cluster(&mut self, settings: &Settings, look: &Look) -> Vec<Problem> {
        let is_serving = !look.has(Part::Etcd) && !look.has(Part::ApiServer);
        let is_ready = !look.has(Part::Node) && !look.has(Part::Network);
        let conditions = (is_serving, is_ready);
        if let Some(last) = &self.last_probe
            && last.conditions == conditions
            && last.at.elapsed() < CLUSTER_PAUSE
        {
            return last.problems.clone();
        }
        let at = Instant::now();
        let write = writes::ask(&self.root, is_serving);
        let name = is_ready.then(|| dns::ask(settings)).flatten();
        let mut problems = Vec::new();
        match write.map(BackgroundCheck::wait) {
            Some(Ok(alarms)) => problems.extend(alarms),
            Some(Err(error)) if is_serving => {
                problems.push(
                    Part::Writes.because(format!("the API server takes no write: {error:#}")),
                );
            }
            _ => {}
        }
        match name.map(BackgroundCheck::wait) {
            Some(Ok(found)) => problems.extend(found),
            Some(Err(error)) => {
                problems.push(Part::Dns.because(format!("DNS cannot be tried: {error:#}")))
            }
            None => {}
        }
        self.last_probe = Some(ClusterProbe {
            at,
            conditions,
            problems: problems.clone(),
        });
        problems
    }
}

fn without_cri(containerd: &Unit) -> Problem {
    let fault = "containerd runs without its CRI plugin";
    // containerd logs the reason only when it starts, and the reason holds for as long as it runs.
    let log = containerd.log_of_last_run().unwrap_or_default();
    let reason = log
        .lines()
        .rfind(|line| line.contains("failed to load plugin"))
        .map(plain);
    Part::Runtime.because(reason.map_or(fault.to_owned(), |line| format!("{fault}: {line}")))
}
