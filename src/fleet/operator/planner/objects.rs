//! The cluster's objects in a rollout. They are planned before anything changes, written once the hosts have
//! changed, and deleted from last.

use super::{Action, Fleet, Machine, Next, Phase, run};
use crate::fleet::operator::inventory::WaitReason;
use crate::fleet::operator::step::{Step, StepKind};
use crate::node::Part;
use crate::objects::Plan;

impl<'a> Fleet<'a> {
    /// The plan of the objects, if it is known and this run is to carry it out.
    pub fn objects_plan(&self) -> Option<&'a Plan> {
        self.inventory.set.plan.seen().filter(|_| self.has_set())
    }

    /// `--only` leaves the objects alone, unless it includes a control-plane node.
    fn has_set(&self) -> bool {
        self.servers()
            .any(|server| server.host.is_chosen && server.look.is_some())
    }

    /// The host that has written the set. Only it can go on with that, or undo it.
    fn writer(&self) -> Option<&Machine<'a>> {
        self.servers()
            .find(|server| server.has_tried(StepKind::WriteObjects))
    }

    fn gateway(&self) -> Option<&Machine<'a>> {
        let nodes = self.servers().filter(|server| server.host.is_node());
        nodes.min_by_key(|server| (!server.host.serves(), !server.host.is_chosen))
    }

    fn on_gateway(&self, step: Step) -> Phase {
        run(self.gateway().map(|server| server.task([step])))
    }

    /// Plans the objects. If the cluster is down at the start, that happens as soon as it answers.
    pub(super) fn plan_objects(&self) -> Phase {
        let is_due =
            self.has_set() && self.nodes.is_some() && self.inventory.set.plan.round.is_none();
        if is_due {
            self.on_gateway(Step::PlanObjects)
        } else {
            Ok(())
        }
    }

    /// Stops if the API server refuses the new set, and asks if the plan deletes what the operator has not been shown.
    pub(super) fn accept_objects_plan(&self) -> Phase {
        let Some(plan) = self.objects_plan().filter(|_| self.writer().is_none()) else {
            return Ok(());
        };
        // An API server that has yet to restart may then take what it refuses now.
        let may_relent = self.set_waits
            || self
                .due_servers(Action::Change)
                .any(|server| server.change().restarts_api_server())
            || self.is_plan_outdated();
        if plan.is_new_set && !plan.refusals.is_empty() && !may_relent {
            return Err(self.refused(plan));
        }
        let needs_mending = plan.has_obstacles() && self.inventory.excuses.has(Part::Writes);
        if needs_mending && self.set_waits && !self.inventory.has_changed {
            return Err(Next::Fail(
                "nothing was changed: an upgrade needs a cluster that takes writes, and it changes the cluster's objects only at its end. \
                 First deploy these manifests with the Kubernetes version that the cluster runs"
                    .into(),
            ));
        }
        let approval = self.inventory.set.approval.as_ref();
        match approval.is_some_and(|approval| !plan.approval().is_subset(approval)) {
            true => Err(Next::Ask),
            false => Ok(()),
        }
    }

    fn refused(&self, plan: &Plan) -> Next {
        let why = plan.refusals.join("\n  ");
        match self.inventory.has_changed {
            true => Next::TakeBack(format!("the set cannot be applied:\n  {why}")),
            false => Next::Fail(format!("nothing was changed, because\n  {why}")),
        }
    }

    fn is_plan_outdated(&self) -> bool {
        self.inventory.set.planned_at < self.inventory.last_disruption
    }

    /// Writes the set before the hosts change, if that is urgent. The hosts may be unable to become well without a set
    /// that mends the cluster, or that brings its pod network.
    pub(super) fn write_objects_early(&self) -> Phase {
        let loses_network = |server: &Machine<'_>| {
            let identity = server
                .host
                .manifest()
                .and_then(|manifest| manifest.identity.as_ref());
            let invariants = identity.and_then(|identity| identity.invariants.as_ref());
            invariants.is_some_and(|old| old.pod_network.is_some()) && !self.goal.routes_pods()
        };
        let is_urgent = |plan: &Plan| {
            plan.refusals.is_empty() && (plan.has_obstacles() || self.servers().any(loses_network))
        };
        match self.objects_plan().is_some_and(is_urgent) {
            true => self.write_objects(),
            false => Ok(()),
        }
    }

    /// A pool's host needs its token before the rest of the set is due.
    pub(super) fn create_tokens(&self) -> Phase {
        let is_needed = self.objects_plan().is_some_and(|plan| plan.lacks_tokens)
            && self.due().any(|machine| machine.target.is_of_pool())
            && self.writer().is_none()
            && !self
                .servers()
                .any(|server| server.has_tried(StepKind::CreateTokens));
        if is_needed {
            self.on_gateway(Step::CreateTokens)
        } else {
            Ok(())
        }
    }

    /// Whether a new worker must wait for the set, since it has only the new kube-proxy's image.
    pub(super) fn awaits_new_proxy(&self) -> bool {
        let is_due = self.objects_plan().is_some_and(|plan| plan.changes_release);
        is_due && self.writer().is_none() && !self.set_waits
    }

    pub(super) fn write_objects(&self) -> Phase {
        if !self.has_set() || self.set_waits || self.writer().is_some() {
            return Ok(());
        }
        self.known_nodes()?;
        let inventory = self.inventory;
        let plan = match &inventory.set.plan.value {
            Ok(plan) => plan,
            Err(_) if !inventory.is_fresh(&inventory.set.plan) => {
                return self.on_gateway(Step::PlanObjects);
            }
            Err(why) => {
                let why = format!("the objects cannot be planned: {why}");
                return Err(self.wait(WaitReason::Api, self.goal.timeout, why));
            }
        };
        let lists_seeded = plan.has_unlisted && inventory.has_changed;
        if !plan.has_work() && !lists_seeded {
            return Ok(());
        }
        if self.is_plan_outdated() {
            return self.on_gateway(Step::PlanObjects);
        }
        match plan.refusals.is_empty() {
            true => self.on_gateway(Step::WriteObjects),
            // These objects were refused before the run, so they have held nothing up.
            false if !plan.is_new_set => Ok(()),
            false => Err(self.refused(plan)),
        }
    }

    pub(super) fn delete_objects(&self) -> Phase {
        let Some(plan) = self.objects_plan().filter(|_| !self.set_waits) else {
            return Ok(());
        };
        match self.writer() {
            Some(writer)
                if plan.deleted().next().is_some()
                    && !writer.has_tried(StepKind::DeleteObjects) =>
            {
                run([writer.task([Step::DeleteObjects])])
            }
            None if !plan.refusals.is_empty() => {
                let why = plan.refusals.join("\n  ");
                Err(Next::Fail(format!(
                    "the objects that have drifted cannot be put back:\n  {why}"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn undo_objects(&self) -> Phase {
        let writer = self.writer().filter(|writer| {
            self.inventory.set.can_be_undone && !writer.has_tried(StepKind::UndoObjects)
        });
        run(writer.map(|writer| writer.task([Step::UndoObjects])))
    }

    /// Waits until each workload that was available is so again. A drained node's pods may have nowhere else to
    /// run, and a new node may lack the images of the DaemonSets until the set is written.
    pub(super) fn await_workloads(&self) -> Phase {
        let inventory = self.inventory;
        let is_midway = self
            .machines
            .iter()
            .any(|machine| machine.host.drain.is_some())
            || self
                .leavers
                .iter()
                .any(|leaver| leaver.has_tried(StepKind::Reset));
        if !inventory.has_changed || is_midway || inventory.first_workloads.0.is_empty() {
            return Ok(());
        }
        let now = match &inventory.workloads.value {
            Ok(now) => now,
            Err(why) => {
                let why = format!("the workloads cannot be listed: {why}");
                return Err(self.wait(WaitReason::Api, self.goal.timeout, why));
            }
        };
        let mut worse = now.worse_than(&inventory.first_workloads);
        let has_new_node = self
            .machines
            .iter()
            .any(|machine| machine.has_tried(StepKind::Install));
        if has_new_node && inventory.set.is_pending() {
            worse.retain(|(name, _)| !name.starts_with("DaemonSet "));
        }
        if worse.is_empty() {
            return Ok(());
        }
        let words = Vec::from_iter(
            worse
                .into_iter()
                .take(10)
                .map(|(name, words)| format!("{name} {words}")),
        );
        Err(
            match self.wait(WaitReason::Workloads, self.goal.timeout, words.join("; ")) {
                Next::Fail(why) => {
                    Next::TakeBack(format!("after {}s, {why}", self.goal.timeout.as_secs()))
                }
                wait => wait,
            },
        )
    }
}
