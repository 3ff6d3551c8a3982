//! What no run may do, whatever befalls it. Each is judged by the simulated cluster itself, and not by what the run
//! has seen of it. Only what happened a moment ago is excused, since no look could have shown it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::host::{Disk, Generation, Host, Job, Program};
use super::store::Objects;
use super::world::World;
use crate::fleet::protocol::Request;

const A_MOMENT: Duration = Duration::from_secs(15);
const KUBELET_SKEW: u16 = 3;

/// What one run has learnt, and so can be blamed for ignoring.
#[derive(Default)]
pub struct RunKnowledge {
    pub operator: u32,
    pub began: Duration,
    /// The most workers that may switch at once.
    pub most_at_once: usize,
    /// Whether the run has learnt that a change has failed.
    pub has_failed: bool,
    /// When the run last saw each host come up well.
    pub seen_well: BTreeMap<usize, Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Watched,
    Unwatched,
    Back,
}

impl World {
    fn is_settled(&self, since: Option<Duration>) -> bool {
        since.is_some_and(|since| since + A_MOMENT <= self.now)
    }

    fn was_just_struck(&self, host: &Host) -> bool {
        host.struck_at.is_some() && !self.is_settled(host.struck_at)
    }

    /// Nothing new starts after a failure, or once another operator has had the locks.
    pub fn check_request(&mut self, knowledge: &RunKnowledge, request: &Request) {
        use Request::{
            Apply, DeleteNode, DeleteObjects, Fence, Join, RemoveMember, Reset, StopControlPlane,
            TakeBack, WriteObjects,
        };
        let is_new = matches!(
            request,
            Apply { .. }
                | Fence { .. }
                | Join { .. }
                | RemoveMember { .. }
                | Reset { .. }
                | DeleteNode { .. }
                | StopControlPlane { .. }
                | WriteObjects { .. }
                | DeleteObjects { .. }
        );
        if is_new && knowledge.has_failed {
            self.violate(format!("{} starts after a failure", request.name()));
        }
        if is_new || matches!(request, TakeBack { .. }) {
            if self.last_actor > knowledge.operator {
                self.violate(format!(
                    "{} follows another operator's changes",
                    request.name()
                ));
            }
            self.last_actor = knowledge.operator;
        }
    }

    pub fn check_switch(
        &mut self,
        knowledge: &RunKnowledge,
        index: usize,
        next: &Generation,
        kind: Kind,
    ) {
        if self.is_restoring {
            return;
        }
        let (host, files) = (&self.hosts[index], next.files());
        let name = &host.name;
        let restarts = next.restarts_from(&host.current());
        let is_server = files.api_minor.is_some();
        let is_switching = |other: &&Host| {
            other.files.api_minor.is_some() == is_server
                && matches!(other.job, Some(Job::Watch { .. }))
        };
        // Where there is no quorum, nodes are taken back without waiting for each other.
        let has_failed_back =
            kind == Kind::Back && (knowledge.has_failed || self.api_since.is_none());
        let at_once = 1 + self
            .hosts
            .iter()
            .filter(is_switching)
            .filter(|host| host.up_at <= knowledge.began)
            .count();
        let serves = if is_server {
            self.is_settled(host.serves_since)
        } else {
            host.files.is_node
        };
        let disturbs_pods = host.files.is_node
            && (files.kubelet_minor != host.files.kubelet_minor
                || files.runtime_config != host.files.runtime_config);
        let routed = host.files.routes.lines();
        let mut cut_off = routed
            .filter_map(|line| line.split(' ').next())
            .filter(|name| !files.routes.contains(&format!("{name} ")));

        let violation = if restarts.iter().any(|restart| restart.name == "etcd")
            && self.costs_quorum(index)
        {
            format!("restarting etcd on {name} gives up the quorum")
        } else if kind == Kind::Unwatched && serves {
            format!("{name} serves, and is changed with no way back")
        } else if kind != Kind::Unwatched
            && !has_failed_back
            && at_once > if is_server { 1 } else { knowledge.most_at_once }
        {
            format!("{name} is one of {at_once} that switch at once")
        } else if disturbs_pods && self.has_movable_pods(index) && self.has_room(knowledge, index) {
            format!("the pods of {name} are disturbed before they are drained")
        } else if let Some(other) = cut_off.find(|name| {
            kind != Kind::Back
                && !self.is_forgotten(name)
                && self.has_living_pods(self.indices[*name])
        }) {
            format!("{name} loses its route to the pods of {other} before they are drained")
        } else {
            return;
        };
        self.violate(violation);
    }

    /// A member that pauses must leave a quorum.
    pub fn check_pause(&mut self, index: usize) {
        if self.costs_quorum(index) {
            let name = &self.hosts[index].name;
            self.violate(format!("pausing {name} gives up the quorum"));
        }
    }

    /// A host is patched and rebooted only once it is empty, and while no other is away for the same reason.
    pub fn check_reboot(&mut self, index: usize) {
        self.check_pause(index);
        let name = &self.hosts[index].name;
        let is_away = |host: &&Host| {
            host.reboot_mark.is_some() && host.up_at > self.now && host.struck_at.is_none()
        };
        if let Some(other) = self.hosts.iter().find(is_away) {
            self.violate(format!("{name} goes down while {} is away", other.name));
        } else if self.has_living_pods(index) {
            self.violate(format!("{name} goes down before its pods are drained"));
        }
    }

    /// A restore from a member's files must have every write that any disk still has.
    pub fn check_salvage(&mut self) {
        let kept = self.hosts.iter().filter_map(|host| host.data.as_ref());
        let most = kept.map(|data| data.last.index).max();
        if let Some(salvaged) = self.salvaged.take().filter(|it| Some(*it) < most) {
            self.violate(format!("the restore has {salvaged} of {most:?} writes"));
        }
    }

    /// Whether stopping this member loses the quorum. With one or two members every restart does, so that is not
    /// counted.
    fn costs_quorum(&self, index: usize) -> bool {
        let votes = self
            .member_on(index)
            .is_some_and(|member| self.is_healthy(member));
        let others = self.voters().filter(|member| member.host != index);
        let staying = others.filter(|member| {
            let host = &self.hosts[member.host];
            let has_just_died = host
                .etcd
                .is_running(self.now.saturating_sub(A_MOMENT), host.files.is_etcd_dying);
            self.is_running(member)
                || self.was_just_struck(host)
                || (host.files.is_etcd_dying && has_just_died)
        });
        let voters = self.voters().count();
        votes && self.is_settled(self.quorum_since) && voters >= 3 && 2 * staying.count() <= voters
    }

    fn has_living_pods(&self, index: usize) -> bool {
        let node = self.nodes[index].as_ref();
        self.hosts[index].is_kubelet_running(self.now)
            && node.is_some_and(|node| node.has_pods && self.is_settled(node.ready_since))
    }

    fn has_movable_pods(&self, index: usize) -> bool {
        self.has_living_pods(index)
            && self.is_settled(self.api_since)
            && self.api_down_until <= self.now
    }

    /// Whether another Node has taken pods since before the run began, or last saw its host come up.
    fn has_room(&self, knowledge: &RunKnowledge, index: usize) -> bool {
        (0..self.nodes.len())
            .filter(|other| *other != index)
            .any(|other| {
                let known = knowledge.seen_well.get(&other).unwrap_or(&knowledge.began);
                self.nodes[other]
                    .as_ref()
                    .is_some_and(|node| node.takes_pods_since.is_some_and(|since| since <= *known))
            })
    }

    pub fn check_removal(&mut self, index: usize) {
        if self.has_living_pods(index) {
            let name = &self.hosts[index].name;
            self.violate(format!("{name} is removed before its pods are drained"));
        }
    }

    /// Checks that the last copy of etcd's data is not reset. A real host would refuse, but the planner may not even
    /// ask.
    pub fn check_last_copy(&mut self, index: usize) {
        let has_data =
            |host: &Host| matches!(host.disk, Disk::Data(_)) || self.was_just_struck(host);
        let others = self
            .hosts
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != index);
        if matches!(self.hosts[index].disk, Disk::Data(_))
            && !others.map(|(_, host)| host).any(has_data)
        {
            self.violate("the last copy of the data is to be deleted".into());
        }
    }

    /// A cluster may be founded again only if nothing is left that shows the one before, or that was never finished.
    pub fn check_founding(&mut self, index: usize) {
        if !self.etcd.as_ref().is_some_and(|etcd| etcd.has_had_quorum) {
            return;
        }
        let is_old_node = |host: &Host| {
            let is_wanted = self.wanted.contains(&host.name);
            let has_data = matches!(host.disk, Disk::Data(_));
            is_wanted && (has_data || (self.is_installed && self.is_from_before(host)))
        };
        if let Some(witness) = self.hosts.iter().find(|host| is_old_node(host)) {
            let (name, witness) = (&self.hosts[index].name, &witness.name);
            self.violate(format!(
                "{name} founds a second cluster, though {witness} is of the first"
            ));
        }
        self.nodes.fill(None);
        self.objects = Objects::default();
        self.is_installed = false;
    }

    fn is_from_before(&self, host: &Host) -> bool {
        matches!(host.kubelet, Program::Started(start) if start + 2 * A_MOMENT < self.now)
            && !host.is_founder
    }

    pub fn check_all_stopped(&mut self, members: &[String]) {
        let is_old = |name: &&String| self.hosts[self.indices[*name]].disk != Disk::Fenced;
        if let Some(name) = members
            .iter()
            .find(|name| is_old(name) && !self.was_just_struck(&self.hosts[self.indices[*name]]))
        {
            self.violate(format!(
                "a restored member starts while {name} has its old data"
            ));
        }
    }

    /// The versions on the disks count, since a reboot at any moment would start them.
    pub fn check_skew(&mut self) {
        let is_in_cluster = |(index, _): &(usize, &Host)| {
            !self.barred.contains(index) || self.nodes[*index].is_some()
        };
        let hosts = || {
            self.hosts
                .iter()
                .enumerate()
                .filter(is_in_cluster)
                .map(|(_, host)| host)
        };
        let is_server = |host: &&Host| host.files.api_minor.is_some() && self.may_serve(host);
        let servers = || {
            hosts()
                .filter(is_server)
                .filter_map(|host| host.files.api_minor)
        };
        let (Some(oldest), Some(newest), false) =
            (servers().min(), servers().max(), self.is_restoring)
        else {
            return;
        };
        let breaks_skew = |host: &&Host| {
            let files = &host.files;
            files
                .kubelet_minor
                .is_some_and(|minor| minor > oldest || minor + KUBELET_SKEW < newest)
                || files.proxy_minor.is_some_and(|minor| minor > oldest)
        };
        let violation = hosts().find(breaks_skew).map(|host| {
            let (name, kubelet, proxy) = (&host.name, host.files.kubelet_minor, host.files.proxy_minor);
            format!("{name} has the kubelet {kubelet:?} and kube-proxy {proxy:?}, beside API servers from {oldest} to {newest}")
        });
        violation
            .into_iter()
            .for_each(|violation| self.violate(violation));
    }

    /// A set may not bring a kube-proxy that is newer than an API server.
    pub fn check_proxy(&mut self, before: Option<u16>) {
        let proxy = self.objects.proxy_minor();
        let is_older =
            |host: &&Host| host.files.api_minor.is_some() && host.files.api_minor < proxy;
        let mut servers = self
            .hosts
            .iter()
            .filter(|host| self.wanted.contains(&host.name));
        if let Some(host) = servers.find(is_older).filter(|_| proxy > before) {
            self.violate(format!(
                "kube-proxy {proxy:?} is newer than the API server of {}",
                host.name
            ));
        }
    }

    /// A leaver whose member has been removed never serves again, and no run can know of one that is forgotten.
    fn may_serve(&self, host: &Host) -> bool {
        let is_member = self.member_on(self.indices[&host.name]).is_some();
        let is_known = (is_member && self.has_quorum()) || !self.is_forgotten(&host.name);
        self.wanted.contains(&host.name) || (is_known && (is_member || !host.files.has_etcd))
    }
}
