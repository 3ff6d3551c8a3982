//! Until a run ends it keeps looking at the nodes that it has changed. If one turns unwell, it takes them back.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Fleet, Machine, Next, Phase, run};
use crate::fleet::operator::goal::Rollout;
use crate::fleet::operator::inventory::{Drain, Mode, PastSwitch, State, WaitReason, Watch};
use crate::fleet::operator::step::{GRACE, Step, StepKind};
use crate::model::{Deferred, minor_of};

/// A run does not end sooner than this after its first restart of a program. Most runs take as long anyway.
const LEAST_WATCH: Duration = Duration::from_secs(60);
/// A kubelet or a containerd that has failed for this long is not merely restarting.
const PROOF_OF_FAULT: Duration = Duration::from_secs(20);

impl<'a> Fleet<'a> {
    fn watched(&self) -> impl Iterator<Item = (&Machine<'a>, Watch)> {
        self.machines
            .iter()
            .filter_map(|machine| Some((machine, machine.host.watch?)))
    }

    /// Nothing starts while a changed node is not well. Another node's restart may upset it for a while.
    pub(super) fn await_suspects(&self) -> Phase {
        let inventory = self.inventory;
        let Some((name, suspect)) = inventory.suspects.iter().next() else {
            return Ok(());
        };
        let suspects = self
            .machines
            .iter()
            .filter(|machine| inventory.suspects.contains_key(machine.name()));
        let stale = suspects.filter(|machine| !inventory.is_fresh(&machine.host.health));
        run(stale.map(|machine| machine.task([Step::CheckHealth])))?;
        for (name, suspect) in &inventory.suspects {
            let proven = match suspect.is_own_fault {
                true => suspect.since + PROOF_OF_FAULT,
                false => suspect.since.max(inventory.last_disruption) + GRACE,
            };
            if inventory.now >= proven {
                let why = format!(
                    "{name} has turned unwell since it was changed: {}",
                    suspect.words
                );
                return Err(Next::TakeBack(why));
            }
        }
        let why = format!("{name} is not well: {}", suspect.words);
        Err(Next::Wait(WaitReason::Suspect, why))
    }

    /// Waits until each changed node has been seen well at the time that `until` gives for it, or later.
    fn watch_until(&self, until: impl Fn(Watch) -> Duration) -> Phase {
        let pending = || {
            self.watched()
                .filter(|(_, watch)| watch.last_seen_well < until(*watch))
        };
        let end = pending().map(|(_, watch)| until(watch)).max();
        if let Some(left) = end
            .and_then(|end| end.checked_sub(self.inventory.now))
            .filter(|left| !left.is_zero())
        {
            let why = format!(
                "the changed nodes must stay well for {}s more",
                left.as_secs() + 1
            );
            return Err(Next::Wait(WaitReason::Soak, why));
        }
        run(pending().map(|(machine, _)| machine.task([Step::CheckHealth])))
    }

    pub(super) fn soak(&self, rollout: &Rollout) -> Phase {
        self.watch_until(|watch| watch.since.saturating_add(rollout.soak))
    }

    pub(super) fn watch_to_the_end(&self) -> Phase {
        let inventory = self.inventory;
        let least = inventory.first_restart.map(|first| first + LEAST_WATCH);
        self.watch_until(|_| inventory.last_disruption.max(least.unwrap_or_default()))
    }

    /// After a failure nothing new starts. What was changed is still looked at, and what was drained is uncordoned.
    pub(super) fn wind_down(&self, rollout: &Rollout) -> Phase {
        let inventory = self.inventory;
        if inventory.mode == Mode::Failed && !inventory.switches.is_empty() {
            self.await_suspects()?;
            self.watch_until(|_| inventory.last_disruption)?;
        }
        if inventory.mode == Mode::TakingBack {
            self.take_back(rollout)?;
        }
        self.uncordon_drained()
    }

    /// Uncordons the nodes that this run has drained. One that is left unwell stays cordoned, and so does a drained
    /// leaver that may have lost its routes.
    pub(super) fn uncordon_drained(&self) -> Phase {
        let inventory = self.inventory;
        let staying = self.machines.iter().filter(|machine| {
            machine.host.drain.is_some() && machine.host.state != Some(State::Failed)
        });
        let leaving = self.leavers.iter().filter(|leaver| {
            let is_routed = inventory.mode == Mode::TakingBack && inventory.switches.is_empty();
            let drain = leaver.host.and_then(|host| host.drain);
            drain == Some(Drain::Begun)
                || (drain.is_some() && is_routed && !leaver.has_tried(StepKind::Reset))
        });
        let staying = staying.map(|machine| machine.task([Step::Uncordon]));
        run(staying.chain(leaving.map(|leaver| leaver.task([Step::Uncordon]))))
    }

    /// Undoes the switches in reverse order, which keeps the versions within their skew. But a control-plane node
    /// that is unwell goes first, since the others cannot restart without it.
    fn take_back(&self, rollout: &Rollout) -> Phase {
        if self
            .servers()
            .any(|it| it.has_tried(StepKind::UpdateMember))
        {
            self.look_at_cluster()?;
            self.follow_addresses()?;
        }
        if self.inventory.switches.is_empty() {
            return self.undo_objects();
        }
        self.look_at_cluster()?;
        // The set came last, so it goes first, unless only the switches back can bring the API up.
        if self.nodes.is_some() {
            self.undo_objects()?;
        }
        let by_name = self
            .machines
            .iter()
            .map(|machine| (machine.name(), machine));
        let mut untouched: BTreeMap<&str, &Machine<'_>> = by_name.collect();
        let latest = self.inventory.switches.iter().rev();
        let latest = latest.filter_map(|switch| Some((untouched.remove(&*switch.host)?, switch)));
        let mut undoable = Vec::from_iter(latest.filter(|(machine, switch)| {
            let host = machine.host;
            let is_settled = host.attempt.is_none() && host.unconfirmed.is_none();
            is_settled && !host.is_stuck && !self.would_fall_behind(machine, switch)
        }));
        undoable.sort_by_key(|(machine, _)| match machine.is_control_plane() {
            true if !machine.host.serves() => 0,
            true if machine.host.is_unwell() => 1,
            _ => 2,
        });
        let Some((first, switch)) = undoable.first() else {
            return Ok(());
        };
        if first.is_control_plane() {
            return self.switch_server(first, &switch.change, vec![Step::TakeBack]);
        }
        let workers = undoable
            .iter()
            .take_while(|(machine, _)| !machine.is_control_plane());
        let batch = workers.take(self.batch_size(rollout));
        let batch = batch.map(|(worker, switch)| (*worker, switch.change.clone()));
        self.switch_workers(batch.collect(), |_| vec![Step::TakeBack])
    }

    /// Whether undoing a switch would leave an API server older than a kubelet.
    fn would_fall_behind(&self, server: &Machine<'_>, switch: &PastSwitch) -> bool {
        let before = switch
            .before
            .installed
            .as_ref()
            .and_then(|installed| installed.node.as_ref()?.contract.minor());
        if !server.is_control_plane() || before.is_none() || before == self.goal.minor() {
            return false;
        }
        let is_newer = |minor: Option<u16>| minor > before;
        self.machines.iter().any(|machine| {
            // An `apply` that has not answered may have put its kubelet there.
            let mut attempts = machine.host.attempt.iter();
            attempts.any(|change| !change.deferred.contains(&Deferred::Kubelet))
                || match machine.host.manifest() {
                    Some(manifest) => is_newer(manifest.minor_of(Deferred::Kubelet)),
                    None if machine.look.is_some() => false,
                    // Only a pool's host knows which Node it is.
                    None if machine.target.is_of_pool() => true,
                    None => {
                        let kubelet = machine.node.and_then(|node| node.kubelet.as_deref());
                        self.nodes.is_none() || is_newer(kubelet.and_then(minor_of))
                    }
                }
        })
    }
}
