//! Rules on what pruning needs of the bootstrap set.

use super::Checker;
use crate::compile::plan::set::definitions;
use crate::compile::plan::{MachinePlan, Plan};
use crate::model::layout;

/// A ConfigMap holds 1 MiB, and the rest is for the objects that are left behind.
const INVENTORY_BYTES: usize = 900_000;
const UID_LENGTH: usize = 36;

pub fn inventory_size(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    if !*checker.cluster.prune {
        return;
    }
    let set = plan.set_files();
    let objects = definitions(&set);
    let mut size = 0;
    for (name, copies) in &objects {
        let version = copies
            .last()
            .and_then(|it| it.object["apiVersion"].as_str());
        let after_uid = format!(
            " kubebale applied {} {} {} {}\n",
            version.unwrap_or_default(),
            name.kind,
            name.namespace.as_deref().unwrap_or("-"),
            name.name
        );
        size += UID_LENGTH + after_uid.len();
    }
    if size > INVENTORY_BYTES {
        checker.report(
            &[checker.cluster.prune.origin],
            format!(
                "the inventory of these {} objects takes {size} bytes, and its ConfigMap has room for {INVENTORY_BYTES}",
                objects.len()
            ),
            "let another tool apply some of the objects, or set `bootstrap.prune = false`",
        );
    }
}

/// Each control-plane node prunes for the whole cluster, so all of them need the same set.
pub fn uneven_sets(plan: &Plan<'_>, checker: &Checker<'_>) {
    if !*checker.cluster.prune {
        return;
    }
    let machines = plan.machines.iter();
    let servers: Vec<_> = machines
        .filter(|server| server.machine.control_plane().is_some())
        .collect();
    for server in &servers {
        for file in &server.settings().files {
            let path: &str = &file.path;
            let Some(planned) = server.files.get(path) else {
                continue;
            };
            if !layout::is_bootstrap_manifest(path) {
                continue;
            }
            let text = Some(planned.content.user_text());
            let differing = servers
                .iter()
                .find(|other| other.files.get(path).map(|its| its.content.user_text()) != text);
            if let Some(other) = differing {
                let message = format!(
                    "{path} is not the same on {}, so the nodes would prune each other's objects",
                    other.machine.name
                );
                let fix =
                    "give every control-plane node the same file, as [bootstrap.manifests] does";
                checker.report(
                    &[file.path.origin, checker.cluster.prune.origin],
                    message,
                    fix,
                );
            }
        }
    }
}
