//! The simulated cluster: its hosts, etcd's members, the Nodes and their pods, second by second.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::sync::Arc;
use std::time::Duration;

use super::builds::{Spec, peer_url};
use super::host::{Disk, Generation, Host, Job, Program};
use super::random::Random;
use crate::fleet::operator::goal::{Archive, Target};
use crate::model::EtcdPlace;
use crate::node::{Health, InstalledArchive, Part, Problem, Verdict};

pub const SECOND: Duration = Duration::from_secs(1);
/// A Node stays Ready this long after its kubelet last reported.
const NODE_GRACE: Duration = Duration::from_secs(40);
const STEADY: Duration = Duration::from_secs(6);

pub struct World {
    pub now: Duration,
    next_tick: Duration,
    pub random: Random,
    pub hosts: Vec<Host>,
    pub indices: BTreeMap<String, usize>,
    /// Every archive that has been built, by its hash.
    pub archives: BTreeMap<String, Arc<Archive>>,
    /// This is `None` until a cluster is founded, and where etcd is external.
    pub etcd: Option<Etcd>,
    next_member: u64,
    /// The learners that their own host's unit will promote.
    joining_by_unit: BTreeSet<u64>,
    /// Each host's Node, by the host's index.
    pub nodes: Vec<Option<Node>>,
    pub barred: BTreeSet<usize>,
    /// The control plane takes no pods.
    pub taints_servers: bool,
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
}

pub struct Member {
    pub id: u64,
    pub host: usize,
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
            barred: BTreeSet::new(),
            taints_servers: false,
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
        let archives = targets
            .iter()
            .flat_map(|target| [&target.node, &target.base]);
        self.archives
            .extend(archives.map(|archive| (archive.sha256.clone(), archive.clone())));
    }

    /// Gives the hosts this spec, as an install with `tar` would. A server that is no founder has joined.
    pub fn install(&mut self, spec: &Spec) {
        let installed = |archive: &Archive| {
            Some(InstalledArchive {
                identity: archive.identity.clone(),
                contract: archive.contract.clone(),
            })
        };
        for target in spec.build() {
            let generation = Generation {
                number: 1,
                base: installed(&target.base),
                node: installed(&target.node),
            };
            self.hosts[self.indices[&target.destination.to_string()]].switch(generation);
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

    pub fn found<'a>(&mut self, token: &str, founders: impl IntoIterator<Item = &'a String>) {
        let token = token.to_owned();
        self.etcd = Some(Etcd {
            token,
            members: Vec::new(),
            leader: 0,
            has_had_quorum: false,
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
        self.has_data(member) && host.etcd.is_running(self.now, host.files.is_etcd_dying)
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
                Part::Node,
                self.api_since.is_none() || !node.is_some_and(has_reported),
            ),
        ];
        faults
            .into_iter()
            .filter_map(|(part, is_faulty)| is_faulty.then_some(part))
    }

    pub fn health(&self, index: usize) -> Health {
        let job = &self.hosts[index].job;
        let problem = |part: Part| Problem {
            part,
            words: format!("{part:?} fails"),
        };
        Health {
            problems: self.problems(index).map(problem).collect(),
            is_switching: matches!(job, Some(Job::Watch { .. } | Job::AwaitConfirmation(_))),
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
            .flat_map(|kept| &kept.node);
        self.has_lost_a_roster
            && !manifests.any(|node| node.contract.roster().unwrap().contains_key(name))
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.tick_before(end) {}
        self.now = end;
    }

    /// Goes to the next whole second, unless that is after `limit`.
    pub fn tick_before(&mut self, limit: Duration) -> bool {
        if self.next_tick > limit {
            return false;
        }
        self.now = self.next_tick;
        self.next_tick += SECOND;
        let mut is_api_up = false;
        for index in 0..self.hosts.len() {
            let host = &self.hosts[index];
            if host.files.is_node && host.up_at <= self.now {
                self.start_programs(index);
            }
            let serves = self.serves(index);
            let since = &mut self.hosts[index].serves_since;
            *since = since.or(Some(self.now)).filter(|_| serves);
            is_api_up |= serves;
        }
        self.api_since = self.api_since.or(Some(self.now)).filter(|_| is_api_up);
        self.elect();
        for index in 0..self.hosts.len() {
            if is_api_up {
                self.report(index);
            }
            if self.hosts[index].job.is_some() && self.hosts[index].up_at <= self.now {
                self.work(index);
            }
        }
        true
    }

    /// Only a kubelet that runs can start a static pod.
    fn start_programs(&mut self, index: usize) {
        let (now, host) = (self.now, &mut self.hosts[index]);
        let files = &host.files;
        let is_blocked = files.is_kubelet_broken || files.is_runtime_broken || host.is_stopped;
        if host.kubelet == Program::Stopped && !is_blocked {
            host.kubelet = Program::Started(now + self.random.millis(500..3000));
        }
        if files.api_minor.is_none() || !host.is_kubelet_running(now) {
            return;
        }
        if host.api_server == Program::Stopped && !files.is_api_broken {
            host.api_server = Program::Started(now + self.random.millis(4000..9000));
        }
        if host.etcd == Program::Stopped && files.has_etcd && !files.is_etcd_broken {
            if host.disk == Disk::Empty {
                self.start_on_empty_disk(index);
            }
            if let Disk::Data(id) = self.hosts[index].disk {
                self.hosts[index].etcd = Program::Started(now + self.random.millis(2000..5000));
                let members = self.etcd.iter_mut().flat_map(|etcd| &mut etcd.members);
                members
                    .filter(|member| member.id == id)
                    .for_each(|member| member.has_started = true);
            }
        }
    }

    /// A founder starts the cluster that its flags name. Any other member exits, until its unit has added it.
    fn start_on_empty_disk(&mut self, index: usize) {
        let manifest = self.hosts[index].current().node.unwrap().contract;
        let invariants = manifest
            .identity
            .as_ref()
            .unwrap()
            .invariants
            .as_ref()
            .unwrap();
        let EtcdPlace::Stacked(place) = &invariants.etcd else {
            return;
        };
        if !place.founders.contains(&self.hosts[index].name) {
            let may_join =
                self.has_quorum() && self.members().iter().all(|member| self.is_healthy(member));
            if may_join && self.member_on(index).is_none() {
                self.add_member(index, true);
                self.hosts[index].disk = Disk::Data(self.next_member);
                self.joining_by_unit.insert(self.next_member);
            }
            return;
        }
        let is_awaited = self
            .member_on(index)
            .is_some_and(|member| !member.has_started);
        let has_served = self.etcd.as_ref().is_some_and(|etcd| etcd.has_had_quorum);
        if self.member_on(index).is_none() || (has_served && !is_awaited) {
            self.check_founding(index);
            self.found("first", &place.founders);
        }
        self.hosts[index].disk = Disk::Data(self.member_on(index).unwrap().id);
    }

    fn elect(&mut self) {
        self.quorum_since = self
            .quorum_since
            .or(Some(self.now))
            .filter(|_| self.has_quorum());
        if self.quorum_since.is_some() {
            let leader = self.etcd.as_ref().unwrap().leader;
            let running = self.voters().filter(|member| self.is_running(member));
            let leader = running
                .map(|member| member.id)
                .min_by_key(|id| *id != leader)
                .unwrap();
            let is_ready = |member: &&Member| {
                self.joining_by_unit.contains(&member.id) && self.is_running(member)
            };
            let promoted = self
                .members()
                .iter()
                .filter(|member| member.is_learner)
                .find(is_ready)
                .map(|member| member.id);
            let etcd = self.etcd.as_mut().unwrap();
            etcd.members
                .iter_mut()
                .for_each(|member| member.is_learner &= promoted != Some(member.id));
            (etcd.leader, etcd.has_had_quorum) = (leader, true);
        }
    }

    /// The kubelet registers and reports, and the scheduler gives it pods.
    fn report(&mut self, index: usize) {
        let (now, host, node) = (self.now, &self.hosts[index], &mut self.nodes[index]);
        if host.is_kubelet_running(now) && (node.is_some() || !self.barred.contains(&index)) {
            let node = node.get_or_insert(Node {
                kubelet_minor: 0,
                is_control_plane: host.files.api_minor.is_some(),
                reported: now,
                ready_since: None,
                is_cordoned: false,
                has_pods: false,
                takes_pods_since: None,
            });
            (node.reported, node.kubelet_minor) = (now, host.files.kubelet_minor.unwrap());
        }
        let Some(node) = node else { return };
        node.ready_since = node
            .ready_since
            .or(Some(now))
            .filter(|_| now < node.reported + NODE_GRACE);
        let is_tainted = node.is_control_plane && self.taints_servers;
        let takes_pods = node.ready_since.is_some() && !node.is_cordoned && !is_tainted;
        node.takes_pods_since = node.takes_pods_since.or(Some(now)).filter(|_| takes_pods);
        node.has_pods = node.ready_since.is_some() && (node.has_pods || takes_pods);
    }

    fn work(&mut self, index: usize) {
        let (now, is_well) = (self.now, self.problems(index).next().is_none());
        let host = &mut self.hosts[index];
        match host.job.take() {
            Some(Job::Watch {
                wait,
                since,
                well_since,
                failure,
            }) => {
                let well_since = well_since.or(Some(now)).filter(|_| is_well);
                let has_failed = !is_well && now >= since + wait.timeout;
                if well_since.is_some_and(|well| now >= well + STEADY) {
                    let awaits = wait.confirm_within.filter(|_| failure.is_none());
                    host.job = awaits.map(|limit| Job::AwaitConfirmation(now + limit));
                    host.verdict = Some(Ok(Verdict {
                        reverted: failure.is_some(),
                        error: failure,
                    }));
                } else if has_failed && failure.is_none() && wait.may_revert {
                    self.go_back(index, "the node is not well");
                } else if has_failed {
                    let error = Some("the node is not well, and stays as it is".into());
                    host.verdict = Some(Ok(Verdict {
                        error,
                        reverted: false,
                    }));
                } else {
                    host.job = Some(Job::Watch {
                        wait,
                        since,
                        well_since,
                        failure,
                    });
                }
            }
            Some(Job::AwaitConfirmation(until)) if now >= until => {
                self.go_back(index, "nobody has confirmed")
            }
            Some(Job::Join {
                operator,
                next,
                until,
            }) if now >= next => match self.join_further(index) {
                Ok(true) => self.hosts[index].verdict = Some(Ok(Verdict::default())),
                Err(why) if now >= until => self.hosts[index].verdict = Some(Err(why.to_owned())),
                _ => {
                    self.hosts[index].job = Some(Job::Join {
                        operator,
                        next: now + 3 * SECOND,
                        until,
                    })
                }
            },
            job => host.job = job,
        }
    }

    fn go_back(&mut self, index: usize, failure: &str) {
        let host = &mut self.hosts[index];
        let before = host.generations.iter().rev().nth(1).cloned().unwrap();
        host.switch(before);
        host.kubelet = Program::Stopped;
        let wait = crate::node::WaitOptions {
            timeout: 180 * SECOND,
            may_revert: false,
            confirm_within: None,
        };
        let failure = Some(failure.to_owned());
        host.job = Some(Job::Watch {
            wait,
            since: self.now,
            well_since: None,
            failure,
        });
        let name = host.name.clone();
        self.tell(format_args!("{name} goes back by itself"));
        self.check_skew();
    }

    /// Takes the next step of a join, and gives whether it is complete.
    fn join_further(&mut self, index: usize) -> Result<bool, &'static str> {
        if !self.has_quorum() {
            return Err("no member of etcd is within a quorum");
        }
        let member = self
            .member_on(index)
            .map(|member| (member.id, member.is_learner, member.has_started));
        match (self.hosts[index].disk, member) {
            (Disk::Fenced, Some((id, true, false)))
                if self.hosts[index].is_kubelet_running(self.now) =>
            {
                self.hosts[index].disk = Disk::Data(id);
            }
            (Disk::Fenced, Some((_, true, false))) => return Err("containerd lacks etcd's image"),
            (Disk::Fenced, Some((id, ..))) => self
                .etcd
                .as_mut()
                .unwrap()
                .members
                .retain(|member| member.id != id),
            // etcd takes one learner, and only while it is connected to every voter.
            (Disk::Fenced, None) if self.members().iter().all(|member| self.is_healthy(member)) => {
                self.add_member(index, true)
            }
            (Disk::Fenced, None) => return Err("etcdserver: unhealthy cluster"),
            (Disk::Data(_), Some((id, ..))) if self.is_running(self.member_on(index).unwrap()) => {
                let mut members = self.etcd.as_mut().unwrap().members.iter_mut();
                members.find(|member| member.id == id).unwrap().is_learner = false;
                return Ok(true);
            }
            _ => return Err("cannot become a voting member"),
        }
        Ok(false)
    }

    pub fn peer_url_of(&self, member: &Member) -> String {
        peer_url(&self.hosts[member.host].name)
    }
}
