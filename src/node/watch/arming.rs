//! Arms a watch with the node's present health, and then makes the switch.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, ensure};

use super::options::WaitOptions;
use super::record::{Duty, Phase, Record, Update};

use super::way_back::WayBack;
use crate::node::excuses::Excuses;
use crate::node::health::{Look, Observer, Part};
use crate::node::node_lock::NodeLock;
use crate::node::objects::set_change::{ApprovedSet, Stage};
use crate::node::objects::{ObjectsChange, PlannedSet};
use crate::node::root::Root;
use crate::node::switch::{Switch, Switched};
use crate::node::{kubelet, services};
use crate::objects::Plan;
use crate::sys::process::SLOW;

pub struct Watch<'a> {
    pub root: Root,
    pub id: u64,
    pub update: Option<Update>,
    wait: &'a WaitOptions,
    /// How the node was before the switch.
    before: Look,
}

impl<'a> Watch<'a> {
    pub fn prepare(root: &Path, wait: &'a WaitOptions) -> Result<Self> {
        let root = Root::at(root)?;
        ensure!(
            services::has_systemd(&root),
            "nothing was changed: --wait needs a running node, and nothing runs under --root or without systemd"
        );
        Ok(Self {
            root,
            wait,
            id: getrandom::u64()?,
            update: None,
            before: Observer::new()?.look(),
        })
    }

    /// Arms the watch and makes the switch. Returns `None` if the switch fails, which the verdict will explain.
    pub fn carry_out(
        &self,
        lock: &NodeLock,
        mut switch: Switch<'_>,
        way_back: WayBack,
        objects: ObjectsChange,
    ) -> Result<Option<Switched>> {
        let before = &self.before;
        let mut record = Record {
            id: self.id,
            timeout: self.wait.timeout,
            confirm_within: self.wait.confirm_within,
            way_back: Some(way_back),
            duties: duties(objects.plan()),
            owns_set: objects.plan().is_some(),
            excuses: Excuses::before_switch(&before.problems),
            is_first: before.units.is_empty(),
            needs_network: !before.units.is_empty()
                && !before.has(Part::Node)
                && !before.has(Part::Network),
            was_down: before.has(Part::ApiServer),
            ..Record::default()
        };
        if let Some(update) = &self.update {
            update.add_to(&mut record, &objects);
        }
        // DNS and writes are not tried on a node that is down, so they may have failed too.
        record
            .excuses
            .add(before.has(Part::Node).then_some(Part::Dns));
        record.excuses.add(record.was_down.then_some(Part::Writes));
        let mut actions = Vec::new();
        if let ObjectsChange::Planned(planned) = objects {
            let PlannedSet { set, plan, .. } = *planned;
            let approval = plan.approval();
            ApprovedSet { set, approval }.begin()?;
            actions = plan.actions;
        }
        record.arm()?;
        let resolver = self.resolver();
        switch.keeps_previous = true;
        switch.restarts.limit = Some(self.wait.timeout.max(SLOW));
        let switched = lock.carry_out_bare(switch);
        // No name resolves at another address or in another domain, until the set has followed.
        record
            .excuses
            .add((self.resolver() != resolver).then_some(Part::Dns));
        record.phase = match &switched {
            Ok(_) => Phase::Watching,
            Err(error) => Phase::Failed(format!("{error:#}")),
        };
        let restarts = switched.iter().flat_map(|done| &done.restarts);
        record.restarted = restarts.cloned().collect();
        // If this save fails, the watcher takes the switch for interrupted, and its verdict says so.
        drop(record.save());
        Ok(switched.ok().map(|switched| Switched {
            objects: actions,
            ..switched
        }))
    }

    /// Where the kubelet sends its pods' queries, and the cluster's domain.
    fn resolver(&self) -> (Vec<IpAddr>, Option<String>) {
        let kubelet = kubelet::Settings::read(&self.root);
        (kubelet.cluster_dns(), kubelet.cluster_domain())
    }
}

/// Lists the watch's duties in order. Deleting comes last. A set that mends the cluster comes first, since the node
/// cannot be well without it.
fn duties(plan: Option<&Plan>) -> Vec<Duty> {
    let Some(plan) = plan else {
        return vec![Duty::JudgeNode];
    };
    let mut duties = vec![Duty::JudgeNode, Duty::Objects(Stage::Write)];
    if plan.has_obstacles() {
        duties.reverse();
    }
    duties.extend(plan.deleted().next().map(|_| Duty::Objects(Stage::Delete)));
    duties
}

impl Update {
    fn add_to(&self, record: &mut Record, objects: &ObjectsChange) {
        if self.start_from.is_some() {
            record.duties.insert(0, Duty::StartFromSnapshot);
        }
        record.duties.push(Duty::JudgeApplication);
        record.update = Some(Self {
            is_seeded: matches!(objects, ObjectsChange::LeftToUnit),
            ..self.clone()
        });
    }
}
