//! Predicts the rest of a run, against hosts that do all that they are asked. A plan is the list of its steps.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::executor::{Run, TakenStep, Until};
use super::goal::{Goal, Target};
use super::inventory::{Host, Inventory, has_quorum};
use super::planner;
use super::transport::{Call, Clock, Failure, Reply, Transport};
use crate::api::nodes::Node;
use crate::fleet::protocol::{Answer, Applied, Boot, Request};
use crate::node::etcd::Member;
use crate::node::{Health, Verdict};
use crate::objects;

/// Nothing happens during a wait, so the clock may jump.
const JUMP: Duration = Duration::from_secs(60);

pub struct Plan {
    pub steps: Vec<TakenStep>,
    /// The reasons why the run would stop.
    pub failures: Vec<String>,
    /// What the run would know at its end.
    pub inventory: Inventory,
}

pub fn predict(goal: &Goal, inventory: &Inventory) -> Plan {
    let mut hosts = Prediction::new(goal, inventory);
    let mut run = Run::new(goal, inventory.clone(), &mut hosts, None);
    run.inventory.set.approve();
    run.go(Until::End);
    Plan {
        steps: run.steps,
        failures: run.inventory.failures.clone(),
        inventory: run.inventory,
    }
}

struct Prediction<'a> {
    goal: &'a Goal,
    start: &'a Inventory,
    now: Duration,
    replies: VecDeque<Reply>,
    members: Option<Vec<Member>>,
    nodes: Option<BTreeMap<String, Node>>,
    /// The generation of each host that has been applied to.
    generations: BTreeMap<String, u32>,
    /// The hosts that have been applied to, rebooted or cleared of an alarm, after which they are taken to be well.
    taken_as_well: BTreeSet<String>,
    has_changed: bool,
}

impl<'a> Prediction<'a> {
    fn new(goal: &'a Goal, start: &'a Inventory) -> Self {
        Self {
            goal,
            start,
            now: start.now,
            replies: VecDeque::new(),
            members: start.members(goal).map(<[Member]>::to_vec),
            nodes: start.nodes.seen().map(|nodes| BTreeMap::clone(nodes)),
            generations: BTreeMap::new(),
            taken_as_well: BTreeSet::new(),
            has_changed: false,
        }
    }

    fn answer(&mut self, name: &str, request: Request) -> Option<Answer> {
        Some(match request {
            Request::Health {} => Answer::Health(self.health(name)?),
            Request::Members {} => Answer::Members(self.members.clone()?),
            Request::Nodes {} => Answer::Nodes(self.nodes.as_ref()?.values().cloned().collect()),
            Request::Workloads {} => Answer::Workloads(self.start.first_workloads.clone()),
            Request::PlanObjects { .. } => Answer::PlanObjects(self.objects_plan().into()),
            Request::WriteObjects { .. } | Request::DeleteObjects { .. } => {
                self.has_changed = true;
                Answer::WriteObjects(Verdict::default())
            }
            Request::Apply { order } => {
                let host = self.start.hosts.get(name)?;
                let is_fenced = host.look.seen()?.is_fenced;
                let before = host.installed().map_or(0, |installed| installed.generation);
                let generation = self.generations.entry(name.to_owned()).or_insert(before);
                *generation = generation.saturating_add(1);
                let generation = Some(*generation);
                self.taken_as_well.insert(name.to_owned());
                self.start_node(name, order.watch.is_some() && !is_fenced)?;
                let verdict = Verdict::default();
                Answer::Apply(Applied {
                    generation,
                    verdict,
                })
            }
            Request::Join { .. } | Request::StartRestored {} => {
                self.start_node(name, true)?;
                Answer::Join(())
            }
            Request::RemoveMember { peer_url } => {
                self.members
                    .as_mut()?
                    .retain(|member| member.peer_url != peer_url);
                Answer::RemoveMember(())
            }
            Request::UpdateMember { name, peer_url } => {
                let mut members = self.members.as_mut()?.iter_mut();
                members.find(|member| member.name == name)?.peer_url = peer_url;
                Answer::UpdateMember(())
            }
            Request::ReadData { .. } => {
                Answer::ReadData(self.start.hosts.get(name)?.data.seen()?.clone())
            }
            Request::Reboot { .. } => {
                self.has_changed = true;
                self.taken_as_well.insert(name.to_owned());
                Answer::Reboot(())
            }
            Request::ReadBoot {} if self.taken_as_well.contains(name) => {
                Answer::ReadBoot(Boot::default())
            }
            Request::KeepBackup {} => Answer::KeepBackup(String::new()),
            Request::ClearAlarms {} => {
                self.taken_as_well.insert(name.to_owned());
                Answer::ClearAlarms(false)
            }
            Request::Evict { node, .. } => {
                self.cordon(&node, true);
                Answer::Evict(Vec::new())
            }
            Request::Uncordon { node } => {
                self.cordon(&node, false);
                Answer::Uncordon(())
            }
            Request::DeleteNode { node } => {
                self.nodes.as_mut()?.remove(&node);
                Answer::DeleteNode(())
            }
            // Nothing can be predicted about a host that has not been looked at.
            Request::Look { .. } | Request::Describe { .. } | Request::ReadBoot {} => return None,
            _ => Answer::Tidy(()),
        })
    }

    /// A new cluster is seeded by its bootstrap unit, and a changed API server is taken to accept the set.
    fn objects_plan(&self) -> objects::Plan {
        let seeded = objects::Plan {
            has_unlisted: !self.start.hosts.values().any(Host::is_node),
            ..objects::Plan::default()
        };
        objects::Plan {
            refusals: Vec::new(),
            ..self.start.set.plan.seen().cloned().unwrap_or(seeded)
        }
    }

    /// A node is as it was until it gets its change. If it needs none, another's change is taken to mend it.
    fn health(&self, name: &str) -> Option<Health> {
        let host = self.start.hosts.get(name)?;
        let is_mended = self.has_changed && !planner::lacks_archives(host);
        let before = host
            .health
            .seen()
            .filter(|_| !is_mended && !self.taken_as_well.contains(name));
        let problems = before
            .map(|health| health.problems.clone())
            .unwrap_or_default();
        Some(Health {
            problems,
            ..Health::default()
        })
    }

    fn start_node(&mut self, name: &str, runs_member: bool) -> Option<()> {
        self.has_changed = true;
        let target = self.start.hosts.get(name)?.target.as_ref()?;
        let goal = self.goal;
        if target.etcd_data().is_some() {
            // A cluster that had no quorum is founded, mended or restored as a whole.
            let members = self.members.get_or_insert_default();
            let had_quorum = has_quorum(members);
            let has_data = |server: &Target| {
                let look = self
                    .start
                    .hosts
                    .get(&server.name)
                    .and_then(|host| host.look.seen());
                look.is_some_and(|look| look.has_etcd_data)
            };
            let is_restore = goal.aim.replaces_data();
            let all = is_restore || !goal.servers().any(has_data);
            let starts = |server: &&Target| match server.name == name {
                true => runs_member || all,
                false => !had_quorum && (all || (runs_member && has_data(server))),
            };
            for server in goal.servers().filter(starts) {
                members.retain(|member| !server.is_member(member));
                members.push(healthy_member(server));
            }
        }
        let is_unknown = self.nodes.is_none();
        let nodes = self.nodes.get_or_insert_default();
        let running = goal
            .targets
            .iter()
            .filter(|_| is_unknown)
            .map(|target| &target.name);
        let running = running.filter(|name| {
            self.start
                .hosts
                .get(*name)
                .is_some_and(|host| host.is_node())
        });
        for name in running.map(String::as_str).chain([name]) {
            let host = self.start.hosts.get(name)?;
            let is_control_plane = host.target.as_ref()?.is_control_plane();
            let node_name =
                planner::node_name(host, self.start.nodes.seen().map(|nodes| &**nodes))?;
            let node = nodes.entry(node_name.to_owned()).or_insert(Node {
                name: node_name.to_owned(),
                is_control_plane,
                takes_pods: !is_control_plane,
                ..Node::default()
            });
            node.is_ready = true;
        }
        Some(())
    }

    fn cordon(&mut self, name: &str, is_on: bool) {
        let before = self.start.nodes.seen().and_then(|nodes| nodes.get(name));
        let took_pods = before.is_none_or(|node| node.takes_pods || node.is_cordoned_by_us);
        if let Some(node) = self.nodes.as_mut().and_then(|nodes| nodes.get_mut(name)) {
            node.is_cordoned_by_us = is_on;
            node.takes_pods = !is_on && took_pods;
        }
    }
}

fn healthy_member(target: &Target) -> Member {
    Member {
        id: 0,
        name: target.name.clone(),
        peer_url: target.peer_url().cloned().unwrap_or_default(),
        is_learner: false,
        is_healthy: true,
        is_leader: false,
    }
}

impl Clock for Prediction<'_> {
    fn elapsed(&self) -> Duration {
        self.now
    }
}

impl Transport for Prediction<'_> {
    fn send(&mut self, call: Call) {
        let answer = self.answer(&call.host, call.request);
        let answer = answer.ok_or_else(|| Failure::NoAnswer("it does not answer".into()));
        self.replies.push_back(Reply {
            id: call.id,
            answer,
        });
    }

    fn receive(&mut self, limit: Duration) -> Option<Reply> {
        let reply = self.replies.pop_front();
        if reply.is_none() {
            self.now = self.now.saturating_add(limit.max(JUMP));
        }
        reply
    }

    fn lost_lock(&self) -> Option<String> {
        None
    }
}
