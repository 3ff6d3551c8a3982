//! The simulated cluster: its hosts, etcd's members, the Nodes and their pods.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::builds::Spec;
use super::host::{Database, Disk, Generation, Host, Job, Program};
use super::random::Random;
use super::sets::set_of;
use super::store::Objects;
use crate::fleet::operator::goal::{Archive, Target};
use crate::node::{Health, Part, Problem};
use crate::objects::Set;

pub const SECOND: Duration = Duration::from_secs(1);

pub struct World {
    pub now: Duration,
    pub next_tick: Duration,
    pub random: Random,
    pub hosts: Vec<Host>,
    pub indices: BTreeMap<String, usize>,
    /// Every archive that has been built, by its hash.
    pub archives: BTreeMap<String, Arc<Archive>>,
    /// This is `None` until a cluster is founded, and where etcd is external.
    pub etcd: Option<Etcd>,
    pub next_member: u64,
    /// The learners that their own host's unit will promote.
    pub joining_by_unit: BTreeSet<u64>,
    /// Each host's Node, by the host's index.
    pub nodes: Vec<Option<Node>>,
    pub objects: Objects,
    /// The set that was installed before any run.
    pub first_set: Option<Set>,
    /// The plans that each operator has been shown.
    pub shown: Arc<Mutex<BTreeMap<u32, String>>>,
    pub barred: BTreeSet<usize>,
    /// The control plane takes no pods.
    pub taints_servers: bool,
    /// The host with the DNS pods, in a scenario that needs them.
    pub dns_host: Option<usize>,
    pub api_down_until: Duration,
    pub budget_blocks_until: Duration,
    /// Since when some API server has served without a break.
    pub api_since: Option<Duration>,
    pub quorum_since: Option<Duration>,
    /// The first invariant that was broken.
    pub violation: Option<String>,
    /// The readable history, which is written only when a failure is replayed.
    pub story: Option<Vec<String>>,
    /// The names of the hazards and steps that have occurred.
    pub reached: BTreeSet<&'static str>,
    /// The operator that has most recently changed something.
    pub last_actor: u32,
    /// How many runs there have been. Each has its number.
    pub operators: u32,
    /// A restore installs whatever the versions are, since the old cluster has stopped.
    pub is_restoring: bool,
    /// How many writes the last snapshot from a member's files has.
    pub salvaged: Option<u64>,
    /// The hosts of the goal that is being worked on.
    pub wanted: BTreeSet<String>,
    /// The first install has been finished.
    pub is_installed: bool,
    /// A control-plane host has been wiped, and with it the generations that name the cluster's former nodes.
    pub has_lost_a_roster: bool,
}

pub struct Etcd {
    pub token: String,
    pub members: Vec<Member>,
    pub leader: u64,
    pub has_had_quorum: bool,
    /// Each cluster has a higher id than the one before.
    pub id: u64,
    /// A client writes whenever there is a quorum, and this counts what was acknowledged.
    pub writes: u64,
}

pub struct Member {
    pub id: u64,
    pub host: usize,
    pub peer_url: String,
    pub is_learner: bool,
    pub has_started: bool,
}

#[derive(Clone)]
pub struct Node {
    pub kubelet_minor: u16,
    pub is_control_plane: bool,
    pub reported: Duration,
    pub ready_since: Option<Duration>,
    pub is_cordoned: bool,
    /// Pods land on every Node that takes them, and stay until they are evicted.
    pub has_pods: bool,
    pub takes_pods_since: Option<Duration>,
}

impl World {
    pub fn new(random: Random, names: &[String], tells_story: bool) -> Self {
        Self {
            now: Duration::ZERO,
            next_tick: Duration::ZERO,
            random,
            hosts: names.iter().map(|name| Host::bare(name)).collect(),
            indices: names.iter().cloned().zip(0..).collect(),
            archives: BTreeMap::new(),
            etcd: None,
            next_member: 0,
            joining_by_unit: BTreeSet::new(),
            nodes: vec![None; names.len()],
            objects: Objects::default(),
            first_set: None,
            shown: Arc::default(),
            barred: BTreeSet::new(),
            taints_servers: false,
            dns_host: None,
            api_down_until: Duration::ZERO,
            budget_blocks_until: Duration::ZERO,
            api_since: None,
            quorum_since: None,
            violation: None,
            story: tells_story.then(Vec::new),
            reached: BTreeSet::new(),
            last_actor: 0,
            operators: 0,
            is_restoring: false,
            salvaged: None,
            wanted: BTreeSet::new(),
            is_installed: false,
            has_lost_a_roster: false,
        }
    }

    pub fn tell(&mut self, line: Arguments<'_>) {
        if let Some(story) = &mut self.story {
            story.push(format!("{:7.1}  {line}", self.now.as_secs_f64()));
        }
    }

    pub fn violate(&mut self, what: String) {
        self.tell(format_args!("VIOLATION: {what}"));
        self.violation.get_or_insert(what);
    }

    pub fn publish(&mut self, targets: &[Target]) {
        let archives = targets.iter().flat_map(Target::archives);
        self.archives
            .extend(archives.map(|archive| (archive.sha256.clone(), archive.clone())));
    }

    /// Gives the hosts this spec, as an install with `tar` would. A server that is no founder has joined.
    pub fn install(&mut self, spec: &Spec) {
        for target in spec.build() {
            self.first_set
                .get_or_insert_with(|| set_of(&target.node.contract));
            self.unpack(&target);
        }
        if spec.has_stacked_etcd {
            self.found("first", &spec.servers);
            for member in self.etcd.iter().flat_map(|etcd| &etcd.members) {
                self.hosts[member.host].disk = Disk::Data(member.id);
            }
        }
        self.is_installed = true;
        self.pass(30 * SECOND);
    }

    /// Gives one host its archives, as `tar` or user data would.
    pub fn unpack(&mut self, target: &Target) {
        let mut generation = Generation {
            number: 1,
            ..Generation::default()
        };
        for archive in target.archives() {
            (generation.archives).take(&archive.identity, &archive.contract, &BTreeSet::new());
        }
        self.hosts[self.indices[&target.destination.to_string()]].switch(generation);
    }

    pub fn found<'a>(&mut self, token: &str, founders: impl IntoIterator<Item = &'a String>) {
        let token = token.to_owned();
        self.etcd = Some(Etcd {
            token,
            members: Vec::new(),
            leader: 0,
            has_had_quorum: false,
            id: self.next_member,
            writes: self.etcd.as_ref().map_or(0, |before| before.writes),
        });
        founders
            .into_iter()
            .for_each(|name| self.add_member(self.indices[name], false));
    }

    pub fn add_member(&mut self, host: usize, is_learner: bool) {
        self.next_member += 1;
        let member = Member {
            id: self.next_member,
            host,
            peer_url: self.hosts[host].peer_url.clone(),
            is_learner,
            has_started: false,
        };
        self.etcd.as_mut().unwrap().members.push(member);
    }

    pub fn members(&self) -> &[Member] {
        self.etcd.as_ref().map_or(&[], |etcd| &etcd.members)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members().iter().filter(|member| !member.is_learner)
    }

    pub fn member_on(&self, host: usize) -> Option<&Member> {
        self.members().iter().find(|member| member.host == host)
    }

    pub fn has_data(&self, member: &Member) -> bool {
        self.hosts[member.host].disk == Disk::Data(member.id)
    }

    pub fn is_running(&self, member: &Member) -> bool {
        let host = &self.hosts[member.host];
        // It must listen at the host's address, and its peers must look for it there.
        let is_found = member.peer_url == host.peer_url || self.members().len() == 1;
        self.has_data(member)
            && host.etcd.is_running(self.now, host.files.is_etcd_dying)
            && host.files.peer_url == host.peer_url
            && is_found
    }

    pub fn has_quorum(&self) -> bool {
        2 * self
            .voters()
            .filter(|member| self.is_running(member))
            .count()
            > self.voters().count()
    }

    pub fn is_healthy(&self, member: &Member) -> bool {
        !member.is_learner && self.is_running(member) && self.has_quorum()
    }

    pub fn serves(&self, index: usize) -> bool {
        let host = &self.hosts[index];
        host.api_server.is_running(self.now, false)
            && self.api_down_until <= self.now
            && (!host.files.has_etcd
                || self
                    .member_on(index)
                    .is_some_and(|member| self.is_healthy(member)))
    }

    pub fn has_alarm(&self) -> bool {
        let mut members = self.members().iter();
        members.any(|member| self.hosts[member.host].database != Database::Lean)
    }

    pub fn problems(&self, index: usize) -> impl Iterator<Item = Part> {
        let (host, node) = (&self.hosts[index], self.nodes[index].as_ref());
        let has_reported =
            |node: &Node| matches!(host.kubelet, Program::Started(start) if start <= node.reported);
        let faults = [
            (Part::Runtime, host.files.is_runtime_broken),
            (Part::Kubelet, !host.is_kubelet_running(self.now)),
            (
                Part::Etcd,
                host.files.has_etcd
                    && !self
                        .member_on(index)
                        .is_some_and(|member| self.is_healthy(member)),
            ),
            (
                Part::ApiServer,
                host.files.api_minor.is_some() && !self.serves(index),
            ),
            (
                Part::Writes,
                host.files.api_minor.is_some()
                    && (self.objects.refuses_writes() || self.has_alarm()),
            ),
            (
                Part::Node,
                self.api_since.is_none() || !node.is_some_and(has_reported),
            ),
        ];
        faults
            .into_iter()
            .filter_map(|(part, is_faulty)| is_faulty.then_some(part))
    }

    /// An answer finds its way back only if the host with the DNS pods has a route to the node's present address.
    /// As on a real host, DNS is not tried while the node has another fault.
    fn lacks_dns(&self, index: usize) -> bool {
        let address = &self.hosts[index].peer_url;
        let mut others = self.dns_host.iter().filter(|other| **other != index);
        others.any(|other| !self.hosts[*other].files.routes.contains(address))
            && self.problems(index).next().is_none()
    }

    pub fn health(&self, index: usize) -> Health {
        let dns = self.lacks_dns(index).then_some(Part::Dns);
        let job = &self.hosts[index].job;
        let problem = |part: Part| Problem {
            part,
            words: format!("{part:?} fails"),
        };
        Health {
            problems: self.problems(index).chain(dns).map(problem).collect(),
            is_switching: matches!(
                job,
                Some(Job::Watch { .. } | Job::AwaitConfirmation(_) | Job::JudgeSet(..))
            ),
            awaits_confirmation: matches!(job, Some(Job::AwaitConfirmation(_))),
        }
    }

    pub fn wipe(&mut self, index: usize, up_at: Duration) {
        let old = &self.hosts[index];
        self.has_lost_a_roster |= old.files.api_minor.is_some();
        let mut host = Host {
            boots: old.boots,
            ..Host::bare(&old.name)
        };
        host.reboot(self.now, up_at);
        self.hosts[index] = host;
    }

    /// Whether lost disks have taken every trace of a former node from the control plane.
    pub fn is_forgotten(&self, name: &str) -> bool {
        let staying = self
            .hosts
            .iter()
            .filter(|host| self.wanted.contains(&host.name));
        let mut manifests = staying
            .flat_map(|host| &host.generations)
            .flat_map(|kept| &kept.archives.node);
        self.has_lost_a_roster
            && !manifests.any(|node| node.contract.roster().unwrap().contains_key(name))
    }
}
