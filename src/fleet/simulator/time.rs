//! What the simulated cluster does by itself, second by second.

use std::time::Duration;

use super::host::{Disk, Job, Program, today};
use super::sets::set_of;
use super::world::{Member, Node, SECOND, World};
use crate::model::EtcdMembers;
use crate::node::etcd::Position;
use crate::node::etcd::salvage::MemberData;
use crate::node::{Part, Verdict, WaitOptions};

/// A Node stays Ready this long after its kubelet last reported.
const NODE_GRACE: Duration = Duration::from_secs(40);
const STEADY: Duration = Duration::from_secs(6);

impl World {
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
            if serves && !self.objects.is_seeded() {
                let node = self.hosts[index].current().archives.node.unwrap();
                self.objects.seed(&set_of(&node.contract));
            }
        }
        self.api_since = self.api_since.or(Some(self.now)).filter(|_| is_api_up);
        self.elect();
        self.write();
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

    fn etcd_members(&self, index: usize) -> Option<EtcdMembers> {
        let manifest = self.hosts[index].current().archives.node?.contract;
        manifest.etcd().cloned()
    }

    /// Only a founder that `deploy` has marked, or that knows no other node, starts on an empty disk without asking.
    pub fn is_asking(&self, index: usize) -> bool {
        let host = &self.hosts[index];
        let must_ask = |place: EtcdMembers| {
            !place.founders.contains(&host.name) || (!host.is_founder && place.members.len() > 1)
        };
        host.disk == Disk::Empty && self.etcd_members(index).is_some_and(must_ask)
    }

    /// Whether a host says that it has no data, or runs a member that has never had a quorum.
    fn reports_no_data(&self, index: usize) -> bool {
        let is_starting = self.etcd.as_ref().is_some_and(|etcd| !etcd.has_had_quorum)
            && (self.member_on(index)).is_some_and(|member| self.is_running(member));
        is_starting || (self.is_asking(index) && self.hosts[index].is_kubelet_running(self.now))
    }

    /// The unit removes the member that the host once was, and adds a learner once all the others are up.
    fn join_by_unit(&mut self, index: usize) {
        let members = &mut self.etcd.as_mut().unwrap().members;
        members.retain(|member| member.host != index);
        if self.members().iter().all(|member| self.is_healthy(member)) {
            self.add_member(index, true);
            self.hosts[index].disk = Disk::Data(self.next_member);
            self.joining_by_unit.insert(self.next_member);
        }
    }

    /// A node that asks joins a cluster that has a quorum. A founder that need not wait starts the one that its flags name.
    fn start_on_empty_disk(&mut self, index: usize) {
        let Some(place) = self.etcd_members(index) else {
            return;
        };
        if self.is_asking(index) {
            if self.has_quorum() {
                return self.join_by_unit(index);
            }
            let mut servers = place.members.keys().map(|name| self.indices[name]);
            let is_founder = place.founders.contains(&self.hosts[index].name);
            if !is_founder || !servers.all(|server| self.reports_no_data(server)) {
                return;
            }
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

    /// A write reaches the members that run.
    fn write(&mut self) {
        if self.quorum_since.is_none() {
            return;
        }
        let etcd = self.etcd.as_mut().unwrap();
        etcd.writes += 1;
        let (cluster, index) = (etcd.id, etcd.writes);
        let data = MemberData {
            cluster,
            last: Position { term: 1, index },
            revision: index,
            members: self.members().len(),
            written: today(),
            is_set_aside: false,
        };
        let running = self.members().iter().filter(|it| self.is_running(it));
        for host in Vec::from_iter(running.map(|member| member.host)) {
            self.hosts[host].data = Some(data.clone());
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
        // No simulated switch can end the writes, so a watch has that fault from before, and excuses it.
        let (now, is_well) = (
            self.now,
            self.problems(index).all(|part| part == Part::Writes),
        );
        let is_api_up = self.serves(index);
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
            Some(Job::JudgeSet(due, failure)) if now >= due && is_api_up => {
                self.hosts[index].verdict = Some(Ok(self.judge_set(index, failure.as_deref())));
            }
            Some(Job::JudgeSet(due, _)) if now >= due + 60 * SECOND => {
                let error = Some("the objects could not be put back".into());
                host.verdict = Some(Ok(Verdict {
                    error,
                    reverted: false,
                }));
            }
            job => host.job = job,
        }
    }

    fn go_back(&mut self, index: usize, failure: &str) {
        let host = &mut self.hosts[index];
        let before = host.generations.iter().rev().nth(1).cloned().unwrap();
        host.switch(before);
        host.kubelet = Program::Stopped;
        let wait = WaitOptions {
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

    /// Takes the next step of a join, and returns whether it is complete.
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
}
