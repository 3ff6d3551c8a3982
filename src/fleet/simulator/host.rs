//! A simulated host: its disk, its generations and its programs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::builds::{
    API_SERVER, BROKEN, DYING, ETCD, FULL, KUBE_PROXY, KUBELET, KUBELET_CONFIG, RUNTIME_CONFIG,
    peer_url,
};
use super::sets::BegunSet;
use crate::change::Contract;
use crate::fleet::protocol::{Boot, RebootMark};
use crate::model::{Arch, Manifest, Restart, layout};
use crate::node::admission::Facts;
use crate::node::etcd::salvage::MemberData;
use crate::node::fitness::Capabilities;
use crate::node::{Installed, Verdict, WaitOptions};

const DIES_AFTER: Duration = Duration::from_secs(45);

pub struct Host {
    pub name: String,
    pub facts: Facts,
    /// The host is off, or booting, until this time.
    pub up_at: Duration,
    /// This rises with each boot, which ends every connection.
    pub boots: u32,
    /// When a fault last struck it.
    pub struck_at: Option<Duration>,
    /// The operator that holds its lock.
    pub lock: Option<u32>,

    pub generations: Vec<Generation>,
    /// What the current generation's files say.
    pub files: Files,
    pub received: BTreeSet<String>,
    /// What it keeps for other OS images, and whether each was held in advance. The latest comes first.
    pub held: Vec<(Installed, bool)>,
    pub is_founder: bool,
    pub disk: Disk,
    /// The token of the cluster whose data folder is staged.
    pub staged: Option<String>,
    /// What its member's files hold, or those that a restore has set aside.
    pub data: Option<MemberData>,
    /// The peer URL that the host's address gives.
    pub peer_url: String,
    pub database: Database,
    pub reboot_mark: Option<RebootMark>,
    /// How often it has run the operator's command.
    pub patches: u32,
    /// Once it is rebooted, it stays off.
    pub cannot_boot: bool,

    pub kubelet: Program,
    pub etcd: Program,
    pub api_server: Program,
    /// A restore has stopped the kubelet.
    pub is_stopped: bool,
    pub serves_since: Option<Duration>,
    pub job: Option<Job>,
    pub begun_set: Option<BegunSet>,
    /// How the last job has ended, for the call that waits for it.
    pub verdict: Option<Result<Verdict, String>>,
}

#[derive(Clone, Default)]
pub struct Generation {
    pub number: u32,
    pub archives: Installed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disk {
    Empty,
    Fenced,
    /// It has the data of the member with this id.
    Data(u64),
}

/// The state of a member's database. A full one goes through these states in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    Full,
    Compacted,
    Defragmented,
    /// It has no alarm.
    Lean,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Stopped,
    /// The program runs from this time on.
    Started(Duration),
}

/// Work that goes on while a call waits for it.
pub enum Job {
    Watch {
        wait: WaitOptions,
        since: Duration,
        well_since: Option<Duration>,
        /// The node has gone back after this failure.
        failure: Option<String>,
    },
    AwaitConfirmation(Duration),
    /// A stage of a set is judged at this time, unless it has failed already.
    JudgeSet(Duration, Option<String>),
    /// A join ends with its connection, which is this operator's.
    Join {
        operator: u32,
        next: Duration,
        until: Duration,
    },
}

#[derive(Clone, Default)]
pub struct Files {
    pub is_node: bool,
    pub kubelet_minor: Option<u16>,
    pub api_minor: Option<u16>,
    pub proxy_minor: Option<u16>,
    pub runtime_config: String,
    pub routes: String,
    pub has_etcd: bool,
    pub peer_url: String,
    pub is_runtime_broken: bool,
    pub is_kubelet_broken: bool,
    pub is_kubelet_dying: bool,
    pub is_kubelet_full: bool,
    pub is_etcd_broken: bool,
    pub is_etcd_dying: bool,
    pub is_api_broken: bool,
}

impl Generation {
    pub fn contracts(&self) -> impl Iterator<Item = &Contract> {
        self.archives.archives().map(|archive| &*archive.contract)
    }

    fn texts(&self) -> BTreeMap<&str, &str> {
        let files = self.contracts().flat_map(|contract| &contract.files);
        files.map(|file| (&*file.path, &*file.sha256)).collect()
    }

    pub fn files(&self) -> Files {
        let texts = self.texts();
        let text = |path: &str| texts.get(path).copied().unwrap_or_default();
        let minor = |path: &str| text(path).split(' ').next()?.parse().ok();
        Files {
            is_node: self.archives.node.is_some(),
            kubelet_minor: minor(KUBELET),
            api_minor: minor(API_SERVER),
            proxy_minor: minor(KUBE_PROXY),
            runtime_config: text(RUNTIME_CONFIG).to_owned(),
            routes: text(&layout::PEERS[1..]).to_owned(),
            has_etcd: texts.contains_key(ETCD),
            peer_url: text(ETCD).rsplit(' ').next().unwrap().to_owned(),
            is_runtime_broken: text(RUNTIME_CONFIG) == BROKEN,
            is_kubelet_broken: text(KUBELET_CONFIG) == BROKEN,
            is_kubelet_dying: text(KUBELET_CONFIG) == DYING,
            is_kubelet_full: text(KUBELET_CONFIG) == FULL,
            is_etcd_broken: text(ETCD).contains(BROKEN),
            is_etcd_dying: text(ETCD).contains(DYING),
            is_api_broken: text(API_SERVER).contains(BROKEN),
        }
    }

    pub fn restarts_from(&self, old: &Self) -> BTreeSet<Restart> {
        let (before, after) = (old.texts(), self.texts());
        let paths = before.keys().chain(after.keys());
        let changed = paths.filter(|path| before.get(*path) != after.get(*path));
        let changed = changed.map(|path| (*path).to_owned()).collect();
        Contract::restarts(self.contracts().chain(old.contracts()), &changed)
    }
}

pub fn today() -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap()
}

impl Host {
    pub fn bare(name: &str) -> Self {
        let capabilities = Capabilities {
            has_swap: false,
            runs_kubelet: false,
            ports_in_use: BTreeSet::new(),
            has_cgroup_v2: true,
            missing_controllers: Vec::new(),
            missing_modules: Vec::new(),
            missing_programs: Vec::new(),
            containerd: Ok("2.2.0".into()),
            surroundings: None,
        };
        Self {
            name: name.to_owned(),
            facts: Facts {
                arch: Some(Arch::Amd64),
                capabilities: Some(capabilities),
                ..Facts::at(today())
            },
            up_at: Duration::ZERO,
            boots: 0,
            struck_at: None,
            lock: None,
            generations: Vec::new(),
            files: Files::default(),
            received: BTreeSet::new(),
            held: Vec::new(),
            is_founder: false,
            disk: Disk::Empty,
            staged: None,
            data: None,
            peer_url: peer_url(name, false),
            database: Database::Lean,
            reboot_mark: None,
            patches: 0,
            cannot_boot: false,
            kubelet: Program::Stopped,
            etcd: Program::Stopped,
            api_server: Program::Stopped,
            is_stopped: false,
            serves_since: None,
            job: None,
            begun_set: None,
            verdict: None,
        }
    }

    pub fn boot(&self) -> Boot {
        Boot {
            id: self.boots.to_string(),
            mark: self.reboot_mark.clone(),
        }
    }

    pub fn current(&self) -> Generation {
        self.generations.last().cloned().unwrap_or_default()
    }

    /// Makes this the current generation, and stops what it restarts.
    pub fn switch(&mut self, generation: Generation) {
        for restart in generation.restarts_from(&self.current()) {
            match &*restart.name {
                "kubelet" | "containerd" => self.kubelet = Program::Stopped,
                "etcd" => self.etcd = Program::Stopped,
                "kube-apiserver" => self.api_server = Program::Stopped,
                _ => {}
            }
        }
        self.is_stopped = false;
        self.files = generation.files();
        self.generations
            .retain(|kept| kept.number < generation.number);
        self.generations.push(generation);
        self.generations
            .drain(..self.generations.len().saturating_sub(5));
    }

    /// Installs a generation whose API server cannot start, as a rollout by hand might.
    pub fn break_api_server(&mut self) {
        let mut generation = self.current();
        let Some(node) = generation
            .archives
            .node
            .as_mut()
            .filter(|_| self.files.api_minor.is_some())
        else {
            return;
        };
        let mut manifest = Manifest::clone(&node.contract);
        for file in manifest
            .files
            .iter_mut()
            .filter(|file| file.path == API_SERVER)
        {
            file.sha256 += &format!(" {BROKEN}");
        }
        (node.identity, node.contract) =
            (BROKEN.into(), Contract::new(&manifest, &|_| None).into());
        generation.number += 1;
        self.switch(generation);
    }

    pub fn stop_programs(&mut self) {
        (self.kubelet, self.etcd, self.api_server) =
            (Program::Stopped, Program::Stopped, Program::Stopped);
    }

    /// A watch goes on after the boot. A join does not.
    pub fn reboot(&mut self, now: Duration, up_at: Duration) {
        self.stop_programs();
        (self.up_at, self.struck_at, self.lock) = (up_at, Some(now), None);
        self.boots += 1;
        self.is_stopped = false;
        self.job = self.job.take().and_then(|job| match job {
            Job::Watch { wait, failure, .. } => Some(Job::Watch {
                wait,
                since: up_at,
                well_since: None,
                failure,
            }),
            Job::AwaitConfirmation(_) => {
                Some(Job::AwaitConfirmation(up_at + Duration::from_secs(90)))
            }
            Job::JudgeSet(..) => Some(job),
            Job::Join { .. } => None,
        });
    }

    pub fn is_kubelet_running(&self, now: Duration) -> bool {
        self.kubelet.is_running(now, self.files.is_kubelet_dying)
    }
}

impl Program {
    pub fn is_running(self, now: Duration, is_dying: bool) -> bool {
        matches!(self, Self::Started(start) if start <= now && !(is_dying && now >= start + DIES_AFTER))
    }
}
