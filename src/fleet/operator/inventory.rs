//! All that a run knows, as plain data: what it has seen, and what it has done. What could not be seen is
//! unknown, which is never read as empty.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::goal::{Goal, Target};
use super::step::{Change, StepKind};
use crate::api::nodes::Node;
use crate::api::workloads::Workloads;
use crate::change::{Contract, Hazard};
use crate::fleet::protocol::Look;
use crate::model::Destination;
use crate::node::etcd::Member;
use crate::node::etcd::defrag::Shrinkage;
use crate::node::etcd::salvage::MemberData;
use crate::node::{Excuses, Health, Installed, Part};
use crate::objects::{Approval, Plan};

#[derive(Clone, Default)]
pub struct Inventory {
    /// The time since the run began.
    pub now: Duration,
    /// This rises whenever the run has acted or waited, which makes all that it saw before stale.
    pub round: u32,
    /// The goal's hosts, and the nodes that have left the spec once the run has begun on them.
    pub hosts: BTreeMap<String, Host>,
    pub nodes: Observed<Arc<BTreeMap<String, Node>>>,
    pub workloads: Observed<Workloads>,
    /// Each workload as it was when the run first saw it with a pod available.
    pub first_workloads: Workloads,
    /// Until this time, a cluster that was down may still show its workloads as they were before that.
    pub workloads_stale_until: Duration,
    /// The faults that the hosts had before the run changed anything.
    pub excuses: Excuses,
    pub set: SetProgress,
    /// One copy of each base's manifest, by its hash, serves all the hosts that have it.
    pub bases: BTreeMap<String, Arc<Contract>>,

    /// This run's switches that have not been taken back, the oldest first.
    pub switches: Vec<PastSwitch>,
    /// The changed nodes that were not well when they were last looked at.
    pub suspects: BTreeMap<String, Suspect>,
    pub mode: Mode,
    pub failures: Vec<String>,
    /// When each wait began, since the run last made progress.
    pub waits: BTreeMap<WaitReason, Duration>,
    pub has_changed: bool,
    /// An earlier run has left a Node cordoned.
    pub has_found_cordon: bool,
    /// When the run's first switch that restarts a program began.
    pub first_restart: Option<Duration>,
    /// When the last step ended that may have upset other nodes.
    pub last_disruption: Duration,
}

/// What the run knows of the cluster's objects, and has done to them.
#[derive(Clone, Default)]
pub struct SetProgress {
    pub plan: Observed<Plan>,
    pub planned_at: Duration,
    /// The deletions that the operator has been shown. This is `None` until the run has first asked.
    pub approval: Option<Approval>,
    pub is_written: bool,
    /// A set that has mended the cluster stays, whatever becomes of the run.
    pub can_be_undone: bool,
}

impl SetProgress {
    pub fn is_pending(&self) -> bool {
        !self.is_written && self.plan.seen().is_some_and(|plan| plan.is_new_set)
    }

    /// Accepts the plan as it is now.
    pub fn approve(&mut self) {
        let shown = self.plan.seen().map(Plan::approval);
        self.approval
            .get_or_insert_default()
            .extend(shown.into_iter().flatten());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Going,
    /// Something has failed, so nothing new starts.
    Failed,
    /// A changed node has turned unwell, so the switches are undone.
    TakingBack,
    /// Taking back could not go on.
    GivenUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitReason {
    Api,
    Quorum,
    ProofOfDown,
    Suspect,
    Soak,
    Workloads,
    Recovery,
}

#[derive(Clone)]
pub struct Observed<T> {
    /// What was seen, or the reason why it is unknown.
    pub value: Result<T, String>,
    /// The round in which it was asked for.
    pub round: Option<u32>,
}

impl<T> Default for Observed<T> {
    fn default() -> Self {
        Self {
            value: Err("it was not asked for".into()),
            round: None,
        }
    }
}

impl<T> Observed<T> {
    pub fn seen(&self) -> Option<&T> {
        self.value.as_ref().ok()
    }
}

#[derive(Clone, Default)]
pub struct Host {
    /// A node that has left the spec has no target.
    pub target: Option<Target>,
    pub destination: Option<Destination>,
    pub is_chosen: bool,
    /// What the host was seen to have. The run keeps this up to date with what it does to the host.
    pub look: Observed<Arc<Look>>,
    pub health: Observed<Health>,
    /// When `health` was answered, and whether that was the second answer in its round.
    pub health_at: Duration,
    pub is_rechecked: bool,
    /// etcd's members, as this host's own member lists them.
    pub members: Observed<Vec<Member>>,
    /// When `members` was answered.
    pub members_at: Duration,
    /// What the files of its member hold, if it has any.
    pub data: Observed<Option<MemberData>>,
    /// The hazards that `admit` has found for the target on this host.
    pub hazards: BTreeSet<Hazard>,
    /// When its etcd or API server was first seen down, if it has not been seen serving since the run began.
    pub down_since: Option<Duration>,
    pub has_served: bool,

    /// The kinds of step that have been tried on it.
    pub tried: BTreeSet<StepKind>,
    pub state: Option<State>,
    /// The host was applied to with no watch, and has not been seen well since.
    pub is_unproven: bool,
    /// The change of an `apply` whose outcome is not known.
    pub attempt: Option<Change>,
    /// The generation that awaits its confirmation.
    pub unconfirmed: Option<PastSwitch>,
    pub watch: Option<Watch>,
    /// The host could not be drained or switched back, so taking back leaves it alone.
    pub is_stuck: bool,
    pub drain: Option<Drain>,
    /// Why it could not be reset, and so keeps its keys.
    pub reset_fault: Option<String>,
    /// Where a restore has put its old data.
    pub old_data: Option<String>,
    /// Where it keeps the backup that this run has taken.
    pub backup: Option<String>,
    /// The size of its member's database, before and after this run's defragmentation.
    pub database: Option<Shrinkage>,
    pub has_cleared_alarm: bool,
    /// It has answered from a later boot than that of its look.
    pub has_booted: bool,
}

/// A node that this run has changed, and keeps looking at.
#[derive(Clone, Copy)]
pub struct Watch {
    pub since: Duration,
    pub last_seen_well: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Drain {
    Begun,
    Done,
}

#[derive(Clone)]
pub struct PastSwitch {
    pub host: String,
    pub change: Change,
    pub before: Arc<Look>,
}

#[derive(Clone)]
pub struct Suspect {
    pub since: Duration,
    pub words: String,
    /// The kubelet or containerd fails, for which no other node can be to blame.
    pub is_own_fault: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Current,
    Pending,
    Changed,
    /// It has all that a run can give it, and has yet to boot into the OS image with its base.
    Waiting,
    /// It is back on its earlier generation, and well.
    Reverted,
    Failed,
    Removed,
    Unreachable,
    /// `--only` leaves it out, and the run has not needed to look at it.
    Skipped,
}

impl Inventory {
    pub fn new(goal: &Goal) -> Self {
        let host = |target: &Target| {
            let host = Host {
                target: Some(target.clone()),
                destination: Some(target.destination.clone()),
                is_chosen: goal.chooses_target(target),
                ..Host::default()
            };
            (target.name.clone(), host)
        };
        let mut excuses = Excuses::default();
        // The DNS pods may be on hosts that are lost, and backups fail for as long as etcd is down.
        if goal.aim.replaces_data() {
            excuses.add([Part::Dns, Part::Backups]);
        }
        Self {
            excuses,
            hosts: goal.targets.iter().map(host).collect(),
            ..Self::default()
        }
    }

    pub fn is_fresh<T>(&self, observed: &Observed<T>) -> bool {
        observed.round == Some(self.round)
    }

    /// The control-plane hosts that can be asked about the cluster. Those that serve come first.
    pub fn gateways<'a>(&'a self, goal: &'a Goal) -> Vec<(&'a Target, &'a Host)> {
        let servers = goal.servers();
        let hosts = servers.filter_map(|target| Some((target, self.hosts.get(&target.name)?)));
        let mut gateways = Vec::from_iter(hosts.filter(|(_, host)| host.is_node()));
        gateways.sort_by_key(|(_, host)| !host.serves());
        gateways
    }

    /// The host whose list of members counts. A member that is cut off or has been removed knows an old list, so it
    /// is the one that sees the most healthy members.
    pub fn best_informed_host(&self, goal: &Goal) -> Option<&Host> {
        let hosts = goal
            .servers()
            .filter_map(|target| self.hosts.get(&target.name));
        let weigh = |host: &&Host| {
            let members = host.members.seen().into_iter().flatten();
            (
                members.filter(|member| member.is_healthy).count(),
                host.members_at,
            )
        };
        hosts
            .filter(|host| host.members.seen().is_some())
            .max_by_key(weigh)
    }

    pub fn members(&self, goal: &Goal) -> Option<&[Member]> {
        self.best_informed_host(goal)?
            .members
            .seen()
            .map(Vec::as_slice)
    }

    pub fn fail(&mut self, words: String) {
        self.failures.push(words);
        if self.mode == Mode::Going {
            self.mode = Mode::Failed;
        }
    }
}

impl Host {
    pub fn installed(&self) -> Option<&Installed> {
        self.look.seen()?.installed.as_ref()
    }

    /// The manifest of the node or pool archive that it has.
    pub fn manifest(&self) -> Option<&Contract> {
        Some(&self.installed()?.node.as_ref()?.contract)
    }

    /// Whether kubebale or another tool has made it a node.
    pub fn is_node(&self) -> bool {
        let is_foreign = |look: &Arc<Look>| look.facts.foreign_node.is_some();
        self.manifest().is_some() || self.look.seen().is_some_and(is_foreign)
    }

    pub fn is_unwell(&self) -> bool {
        self.health.seen().is_some_and(|health| !health.is_well())
    }

    pub fn serves(&self) -> bool {
        self.health.seen().is_some_and(|health| !is_down(health))
    }
}

/// Whether a control-plane node serves nothing that a change could take away.
pub fn is_down(health: &Health) -> bool {
    has_problem(health, &[Part::Etcd, Part::ApiServer])
}

pub fn has_problem(health: &Health, parts: &[Part]) -> bool {
    let mut problems = health.problems.iter();
    problems.any(|problem| parts.contains(&problem.part))
}

pub fn words_of(health: &Health) -> Vec<String> {
    let problems = health.problems.iter();
    problems.map(|problem| problem.words.clone()).collect()
}

pub fn has_quorum(members: &[Member]) -> bool {
    members.iter().any(|member| member.is_healthy)
}
