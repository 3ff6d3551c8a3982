//! Hosts whose base comes with their OS image. A run cannot change that, so it has each hold the archive for its next
//! image, and says in which order they may boot.

use super::{Action, Fleet, Machine, Phase, run};
use crate::change::Contract;
use crate::fleet::operator::goal::Target;
use crate::fleet::operator::inventory::Host;
use crate::fleet::operator::step::Step;
use crate::node::Installed;
use crate::node::admission::misfit;

const MOST_NAMED: usize = 8;

/// Whether a node can take its new archive only together with another OS image.
pub fn needs_next_image(target: &Target, installed: Option<&Installed>) -> bool {
    let Some((installed, node)) = installed.and_then(|it| Some((it, it.node.as_ref()?))) else {
        return false;
    };
    let fits = |base: &Contract| misfit(base, &target.node.contract).is_none();
    target.has_os_base()
        && node.contract.layout.is_usr()
        && node.identity != target.node.identity
        && !installed.base.as_ref().is_some_and(|it| fits(&it.contract))
}

/// Whether it has yet to be given the archives for its next OS image.
pub fn lacks_held(host: &Host) -> bool {
    let Some((target, installed)) = host.target.as_ref().zip(host.installed()) else {
        return false;
    };
    needs_next_image(target, Some(installed))
        && (target.applied()).any(|archive| !installed.held.contains(&archive.identity))
}

impl Machine<'_> {
    pub fn needs_next_image(&self) -> bool {
        needs_next_image(self.target, self.host.installed())
    }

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
                "the new OS image takes etcd from 3.{old} to 3.{new}, which an OS rollback cannot undo once every member has it: run `kubebale backup` first"
            ));
        }
        notes.extend(waiting(&|machine| machine.is_control_plane()).map(|names| {
            format!("drain and boot into the new OS image, one at a time and only while the others are well: {names}")
        }));
        let free = waiting(&|machine| !machine.is_control_plane() && !is_early(machine));
        notes.extend(
            free.map(|names| {
                format!("drain and boot into the new OS image, in any order: {names}")
            }),
        );
        let old_servers = listed(self.old_servers.iter().map(String::as_str));
        notes.extend(waiting(&is_early).zip(old_servers).map(|(names, servers)| {
            format!("boot only after {servers}, since a kubelet may be no newer than an API server: {names}")
        }));
        if self.machines.iter().any(Machine::needs_next_image) {
            notes
                .push("run `deploy` again once they have booted, for the cluster's objects".into());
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
