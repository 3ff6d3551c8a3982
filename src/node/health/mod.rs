//! Whether the live node runs the files that it has, and is well. Nothing here changes the node.

mod backups;
mod bootstrap;
mod certificates;
mod client_cas;
mod cluster;
mod container_log;
mod dns;
mod etcd_join;
mod network;
mod pods;
mod probe;
mod resolver;
mod slowness;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::containers::{Container, Runtime};
use super::kubelet::Settings;
use super::root::Root;
use super::unit::{self, Unit};
use super::{services, watch};
use crate::format::log::plain;
use crate::model::layout;
use crate::sys::environment;
use crate::sys::load::Load;
pub use pods::{API_SERVER, PodLook};

/// However often a watch looks, it writes to the cluster no more often than a leader renews its lease.
const CLUSTER_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub problems: Vec<Problem>,
    /// An `apply --wait` is being watched, awaits its confirmation, or is being undone.
    pub is_switching: bool,
    pub awaits_confirmation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub part: Part,
    /// A sentence that names the program, with the end of its log if it has failed.
    pub words: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    Runtime,
    Kubelet,
    Etcd,
    ApiServer,
    /// etcd has an alarm, or the API server takes no write.
    Writes,
    /// Any other static pod.
    Pod,
    Node,
    /// The Node is not Ready, only for want of a network plugin.
    Network,
    Bootstrap,
    Dns,
    Certificates,
    Backups,
}

impl Part {
    fn because(self, words: impl Into<String>) -> Problem {
        Problem {
            part: self,
            words: words.into(),
        }
    }
}

impl Health {
    /// The network plugin is the user's to install, so its absence does not count.
    pub fn is_well(&self) -> bool {
        let mut parts = self.problems.iter().map(|problem| problem.part);
        parts.all(|part| part == Part::Network)
    }
}

pub fn health() -> Result<Health> {
    let mut observer = Observer::new()?;
    let problems = observer.look().problems;
    let progress = watch::progress(&observer.root)?;
    Ok(Health {
        problems,
        is_switching: progress.is_some(),
        awaits_confirmation: progress == Some(watch::Progress::AwaitsConfirmation),
    })
}

/// Whether there is a kubelet here that systemd should be running.
pub fn can_be_observed(root: &Root) -> bool {
    services::has_systemd(root) && root.has(layout::KUBELET_CONFIG)
}

/// One look at the node, with what it takes to compare it with the next.
#[derive(Default)]
pub struct Look {
    /// The problems are sorted, so that a cause comes before its effects.
    pub problems: Vec<Problem>,
    pub pods: Vec<PodLook>,
    /// Static pods' containers that run from a file that has changed or gone.
    pub outdated: Vec<Container>,
    pub units: BTreeMap<Part, Unit>,
}

impl Look {
    pub fn has(&self, part: Part) -> bool {
        self.problems.iter().any(|problem| problem.part == part)
    }

    /// Returns the ids of the running containers and services, which change once anything has restarted.
    pub fn processes(&self) -> BTreeSet<String> {
        let containers = self.pods.iter().flat_map(|pod| pod.running.iter().cloned());
        let services = self.units.values().map(|unit| unit.pid.to_string());
        containers.chain(services).collect()
    }
}

pub struct Observer {
    pub root: Root,
    known: BTreeMap<String, Container>,
    last_trial: Option<ClusterTrial>,
}

/// What a write and a query for a name have shown.
struct ClusterTrial {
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
            last_trial: None,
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
        look.problems.extend(self.try_cluster(&settings, look));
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

    /// Tries a write and a name, unless the look has found why either must fail.
    fn try_cluster(&mut self, settings: &Settings, look: &Look) -> Vec<Problem> {
        let is_serving = !look.has(Part::Etcd) && !look.has(Part::ApiServer);
        let is_ready = !look.has(Part::Node) && !look.has(Part::Network);
        let conditions = (is_serving, is_ready);
        if let Some(last) = &self.last_trial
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
        self.last_trial = Some(ClusterTrial {
            at,
            conditions,
            problems: problems.clone(),
        });
        problems
    }
}

fn without_cri(containerd: &Unit) -> Problem {
    let fault = "containerd runs without its CRI plugin";
    // It says so only when it starts, and that holds for as long as it runs.
    let log = containerd.log_of_last_run().unwrap_or_default();
    let reason = log
        .lines()
        .rfind(|line| line.contains("failed to load plugin"))
        .map(plain);
    Part::Runtime.because(reason.map_or(fault.to_owned(), |line| format!("{fault}: {line}")))
}

/// A check that runs on its own thread, so that all the checks that hang cost one timeout.
struct BackgroundCheck<T> {
    answer: mpsc::Receiver<Result<T>>,
    deadline: Instant,
}

impl<T: Send + 'static> BackgroundCheck<T> {
    const LIMIT: Duration = Duration::from_secs(4);

    fn start(ask: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, answer) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(ask())));
        Self {
            answer,
            deadline: Instant::now() + Self::LIMIT,
        }
    }

    fn wait(self) -> Result<T> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let answer = self.answer.recv_timeout(left);
        answer.map_err(|_| anyhow!("no answer within {}s", Self::LIMIT.as_secs()))?
    }
}
