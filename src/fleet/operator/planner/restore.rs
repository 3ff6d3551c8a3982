//! A restore: every control-plane host becomes a member of a new etcd cluster that holds a backup's data. All
//! hosts finish one phase before any begins the next, so old and new members never run together. No phase depends on
//! what the cluster was, so an interrupted run is simply run again.

use super::hazards::HazardSet;
use super::{Fleet, Machine, Next, Phase, run};
use crate::change::{Hazard, HazardName};
use crate::fleet::operator::goal::Restoration;
use crate::fleet::operator::inventory::{WaitReason, has_problem};
use crate::fleet::operator::step::{Step, StepKind};
use crate::node::Part;

/// These hazards guard data that a restore replaces.
pub const ABOUT_OLD_DATA: [HazardName; 8] = [
    HazardName::DroppedKey,
    HazardName::UnreadableKey,
    HazardName::EtcdAddress,
    HazardName::EtcdFolder,
    HazardName::EtcdFounders,
    HazardName::EtcdPrefix,
    HazardName::EtcdVersion,
    HazardName::OtherEtcd,
];

impl Fleet<'_> {
    pub(super) fn restore(&self, restoration: &Restoration) -> Phase {
        self.look_at_hosts()?;
        self.require_every_server()?;
        self.refuse(self.restore_hazards(restoration.has_moved))?;

        // The cluster runs as before until the first member is stopped.
        if !self.has_stopped() {
            self.copy_archives(self.installed_by_restore(restoration.has_moved))?;
            self.on_servers(Step::CopySnapshot, |server| {
                server
                    .look
                    .is_some_and(|look| !look.received.contains(&restoration.sha256))
            })?;
            self.install_servers(|server| !server.host.is_node())?;
            self.on_servers(Step::StageRestore, |server| !server.has_change())?;
        }
        // Only containerd can stop the containers, and the result may be what mends it.
        self.install_servers(|server| {
            let health = server.host.health.seen();
            health.is_some_and(|health| has_problem(health, &[Part::Runtime]))
        })?;
        self.on_servers(Step::StopControlPlane, |_| true)?;
        // The workers go first, since only the servers' old files show a second run that the site has moved.
        let installed = || self.installed_by_restore(restoration.has_moved);
        let behind = installed().filter(|it| !it.is_control_plane() && it.has_change());
        run(behind.map(|worker| worker.task([Step::Install(worker.change())])))?;
        self.install_servers(|_| true)?;
        self.on_servers(Step::StageRestore, |_| true)?;
        self.on_servers(Step::StartRestored, |_| true)?;
        let untidy = installed().filter(|machine| !machine.has_tried(StepKind::Tidy));
        run(untidy.map(|machine| machine.task([Step::Tidy])))?;

        self.on_servers(Step::AwaitWell(self.goal.timeout), |_| true)?;
        self.await_members()?;
        self.restart_workers()
    }

    pub fn has_stopped(&self) -> bool {
        self.servers()
            .any(|server| server.has_tried(StepKind::StopControlPlane))
    }

    /// The hosts that get the result's files.
    fn installed_by_restore(&self, has_moved: bool) -> impl Iterator<Item = &Machine<'_>> {
        let workers = self.workers();
        let moving = workers.filter(move |worker| has_moved && worker.is_of_this_cluster());
        self.servers().chain(moving)
    }

    /// Cleans up after a restore that has failed before any data was replaced. What was sent or staged must not fill a
    /// disk under an etcd that still runs, and what was halted starts again.
    pub(super) fn abandon_restore(&self) -> Phase {
        if self.has_stopped() {
            return Ok(());
        }
        self.on_servers(Step::Tidy, |server| {
            let steps = [
                StepKind::Copy,
                StepKind::Salvage,
                StepKind::CopySnapshot,
                StepKind::StageRestore,
            ];
            steps.into_iter().any(|kind| server.has_tried(kind))
        })?;
        self.on_servers(Step::RestartKubelet, |it| it.has_tried(StepKind::Halt))
    }

    pub(super) fn require_every_server(&self) -> Phase {
        let faults = self.servers().filter_map(|server| {
            let fault = match &server.host.look.value {
                Err(why) => format!(
                    "every control-plane host must answer. If this one is gone, take it out of the spec and build: {why}"
                ),
                Ok(look) if look.facts.foreign_node.is_some() => {
                    "another tool has made it a node: deploy to it first, or reset it".to_owned()
                }
                Ok(_) => return None,
            };
            Some(format!("{}: {fault}", server.name()))
        });
        match Vec::from_iter(faults).join("\n") {
            faults if faults.is_empty() => Ok(()),
            faults => Err(Next::Fail(faults)),
        }
    }

    pub(super) fn restore_hazards(&self, has_moved: bool) -> Vec<Hazard> {
        let mut found = HazardSet::default();
        (self.installed_by_restore(has_moved)).for_each(|machine| found.on_host(machine));
        let found = found.0.into_iter();
        found
            .filter(|hazard| !ABOUT_OLD_DATA.contains(&hazard.name))
            .collect()
    }

    /// Takes a step once on each control-plane host that `is_meant` holds for.
    pub(super) fn on_servers(&self, step: Step, is_meant: impl Fn(&Machine<'_>) -> bool) -> Phase {
        let due = self
            .servers()
            .filter(|server| !server.has_tried(step.kind()) && is_meant(server));
        run(due.map(|server| server.task([step.clone()])))
    }

    fn install_servers(&self, is_meant: impl Fn(&Machine<'_>) -> bool) -> Phase {
        let due = self
            .servers()
            .filter(|server| server.has_change() && is_meant(server));
        run(due.map(|server| {
            // A host that was reset may have kept its data.
            let is_empty = server.look.is_some_and(|look| !look.has_etcd_data);
            let fence = (is_empty && !server.host.is_node()).then_some(Step::Fence);
            server.task(fence.into_iter().chain([Step::Install(server.change())]))
        }))
    }

    fn await_members(&self) -> Phase {
        if self
            .workers()
            .any(|worker| worker.has_tried(StepKind::RestartKubelet))
        {
            return Ok(());
        }
        self.look_at_cluster()?;
        let missing = self.servers().find(|server| {
            !self
                .member_of(server)
                .is_some_and(|member| member.is_healthy)
        });
        missing.map_or(Ok(()), |server| {
            let why = format!("etcd's member {} is not healthy", server.name());
            Err(self.wait(WaitReason::Quorum, self.goal.timeout, why))
        })
    }

    /// Each kubelet starts afresh, since what it has cached is newer than the backup.
    fn restart_workers(&self) -> Phase {
        self.look(|_| true)?;
        let is_due = |machine: &&Machine<'_>| {
            machine.is_of_this_cluster() && !machine.has_tried(StepKind::RestartKubelet)
        };
        let steps = [Step::RestartKubelet, Step::AwaitWell(self.goal.timeout)];
        run(self
            .workers()
            .filter(is_due)
            .map(|worker| worker.task(steps.clone())))
    }
}

impl Machine<'_> {
    pub fn is_of_this_cluster(&self) -> bool {
        let manifest = self.host.manifest();
        manifest.is_some_and(|manifest| manifest.cluster == self.target.node.contract.cluster)
    }
}
