//! Hosts whose base comes with their OS image. A run cannot change that, so it has each hold the archive for its next
//! image, and says in which order they may boot.

use super::{Action, Fleet, Machine, Phase, run};
use crate::fleet::operator::step::Step;

const MOST_NAMED: usize = 8;

impl Machine<'_> {
    /// The base of the goal, if the host's OS image has another. Its node's archive may fit both.
    pub fn waits_for(&self) -> Option<String> {
        let wanted = &self.target.base.contract;
        let present = self.host.installed().and_then(|it| it.base.as_ref());
        let has_it = present.is_some_and(|base| base.contract.has_same_files(wanted));
        (self.target.has_os_base() && self.host.is_node() && !has_it).then(|| wanted.base_title())
    }

    /// The minor versions of etcd before and after the next image, if they differ.
    fn etcd_step(&self) -> Option<(u16, u16)> {
        let old = self.host.manifest()?.etcd_minor();
        let step = old.zip(self.target.node.contract.etcd_minor());
        step.filter(|(old, new)| old != new)
    }
}

impl Fleet<'_> {
    /// Holding changes nothing that runs, so all hosts do it at once.
    pub(super) fn hold_archives(&self) -> Phase {
        let holders = self.due().filter(|machine| machine.action == Action::Hold);
        run(holders.map(|machine| machine.task([Step::Hold])))
    }

    /// What the operator is to do about the hosts that wait for an OS image.
    pub fn boot_order(&self) -> Vec<String> {
        let waiting = |is_meant: &dyn Fn(&Machine<'_>) -> bool| {
            let all = self.machines.iter().filter(|machine| {
                machine.host.is_chosen && machine.waits_for().is_some() && is_meant(machine)
            });
            listed(all.map(Machine::name))
        };
        let is_early =
            |machine: &Machine<'_>| !machine.is_control_plane() && !self.old_servers.is_empty();
        let mut notes = Vec::new();
        if let Some((old, new)) = self
            .servers()
            .filter(|it| it.needs_next_image())
            .find_map(Machine::etcd_step)
        {
            notes.push(format!(
                "the new OS image takes etcd from 3.{old} to 3.{new}, which an OS rollback cannot undo once every member has it: run `kubebale backup --out FILE` first"
            ));
        }
        notes.extend(waiting(&|machine| machine.is_control_plane()).map(|names| {
            format!("drain and boot into the new OS image with `kubebale reboot --only NAME`, one at a time and only while the others are well: {names}")
        }));
        let free = waiting(&|machine| !machine.is_control_plane() && !is_early(machine));
        notes.extend(
            free.map(|names| {
                format!("drain and boot into the new OS image with `kubebale reboot --only NAME`, in any order: {names}")
            }),
        );
        let old_servers = listed(self.old_servers.iter().map(String::as_str));
        notes.extend(waiting(&is_early).zip(old_servers).map(|(names, servers)| {
            format!("boot only after {servers}, since a kubelet may be no newer than an API server: {names}")
        }));
        if self.machines.iter().any(Machine::needs_next_image) {
            notes
                .push("run `kubebale deploy` again once they have booted, to update the cluster's objects".into());
        }
        notes
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut names = Vec::from_iter(names);
    let more = names.split_off(names.len().min(MOST_NAMED)).len();
    match more {
        _ if names.is_empty() => None,
        0 => Some(names.join(", ")),
        _ => Some(format!("{} and {more} more", names.join(", "))),
    }
}
