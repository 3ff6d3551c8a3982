//! Rules about the cluster's shape: its nodes, its endpoint and its etcd members.

use std::collections::BTreeMap;

use super::Checker;
use crate::compile::plan::{MachinePlan, Plan};
use crate::model::{Host, Role};
use crate::spec::labels::kubelet_may_set;
use crate::spec::{ApiAccess, Cni};

pub fn duplicate_address(_: &Plan<'_>, checker: &Checker<'_>) {
    let mut owners = BTreeMap::new();
    // Every automatic address has the same stand-in, and a rule of its own.
    for (machine, node) in checker.cluster.nodes().filter(|(_, node)| !node.automatic) {
        for address in node.addresses.iter() {
            if let Some((other, origin)) = owners.insert(*address, (&machine.name, address.origin))
            {
                let message = format!(
                    "{} and {other} both have the address {address}",
                    machine.name
                );
                checker.report(
                    &[address.origin, origin],
                    message,
                    "give each node its own address",
                );
            }
        }
    }
}

pub fn bridge(_: &Plan<'_>, checker: &Checker<'_>) {
    if let (Cni::Bridge, [_, second, ..]) =
        (*checker.cluster.network.cni, &checker.cluster.machines[..])
    {
        let fix = "in [network], set `cni` to \"routed\" or \"vxlan\", or set `cni = \"none\"` and bring a network plugin in [charts]";
        let origins = [checker.cluster.network.cni.origin, second.name.origin];
        checker.report(
            &origins,
            "the bridge network connects the pods of one node only",
            fix,
        );
    }
}

pub fn endpoint(_: &Plan<'_>, checker: &Checker<'_>) {
    let (cluster, endpoint) = (checker.cluster, &checker.cluster.endpoint);
    let address = match &endpoint.host {
        Host::Address(address) => *address,
        Host::Name(name) if name == "localhost" => [127, 0, 0, 1].into(),
        Host::Name(_) => return,
    };
    let has_workers = cluster
        .machines
        .iter()
        .any(|machine| machine.platform.role == Role::Worker);
    // A proxy that the user's own pods or units run could answer there.
    let may_have_proxy = !cluster.host.units.is_empty()
        || !cluster
            .settings_of(Role::ControlPlane)
            .static_pods
            .is_empty();
    let owner = cluster
        .nodes()
        .find(|(_, node)| node.addresses.iter().any(|candidate| *candidate == address));
    let fix = "name a control-plane node or their load balancer";
    match owner {
        _ if may_have_proxy || !cluster.roles_are_known => {}
        Some((machine, _)) if machine.platform.role == Role::Worker => {
            checker.warn(
                &[endpoint.origin],
                format!("the endpoint is the worker {}", machine.name),
                fix,
            );
        }
        Some((machine, _)) if endpoint.port != *cluster.api_port => {
            let message = format!(
                "{} serves the API on port {}, and not on {}",
                machine.name, cluster.api_port, endpoint.port
            );
            checker.report(
                &[endpoint.origin, cluster.api_port.origin],
                message,
                "make `api-server.port` and the endpoint agree",
            );
        }
        None if address.is_loopback()
            && has_workers
            && !matches!(*cluster.api_access, ApiAccess::PreferLocal(_)) =>
        {
            checker.report(
                &[endpoint.origin],
                "workers cannot reach the API at a loopback address",
                fix,
            );
        }
        _ => {}
    }
}

pub fn nothing_schedulable(_: &Plan<'_>, checker: &Checker<'_>) {
    let machines = &checker.cluster.machines;
    if machines.iter().all(|machine| {
        machine
            .control_plane()
            .is_some_and(|node| !node.schedulable)
    }) {
        let origins: Vec<_> = machines
            .iter()
            .take(1)
            .map(|machine| machine.name.origin)
            .collect();
        checker.report(
            &origins,
            "no node takes workloads",
            "set `schedulable = true` on this node, or add a worker",
        );
    }
}

pub fn even_members(_: &Plan<'_>, checker: &Checker<'_>) {
    let members: Vec<_> = checker
        .cluster
        .control_plane()
        .map(|(machine, _)| machine.name.origin)
        .collect();
    if checker.cluster.has_stacked_etcd()
        && checker.cluster.roles_are_known
        && members.len() % 2 == 0
    {
        let message = format!(
            "{} etcd members survive no more failures than {}",
            members.len(),
            members.len() - 1
        );
        checker.report(
            &members[members.len() - 1..],
            message,
            "use 1, 3 or 5 control-plane nodes",
        );
    }
}

pub fn no_founder(plan: &Plan<'_>, checker: &Checker<'_>) {
    let Some(members) = plan
        .context
        .lock
        .etcd
        .as_ref()
        .filter(|_| checker.cluster.has_stacked_etcd() && checker.cluster.roles_are_known)
    else {
        return;
    };
    let recorded = plan.context.recorded.and_then(|lock| lock.etcd.as_ref());
    // A running cluster can outlive its founders, as long as some member stays through each change.
    let stays = |name: &String| {
        recorded.is_some_and(|old| old.founders.contains(name) || old.joiners.contains(name))
    };
    if members.founders.is_empty() && !members.joiners.iter().any(stays) {
        let origins: Vec<_> = checker
            .cluster
            .control_plane()
            .take(1)
            .map(|(machine, _)| machine.name.origin)
            .collect();
        let fix = "if the cluster has never run, or is restored from a snapshot, name its first members in `etcd.founders`";
        checker.report(
            &origins,
            "no control-plane node of the lock is left, so these would have no etcd to join",
            fix,
        );
    }
}

pub fn duplicate_taint(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let mut seen = BTreeMap::new();
    for taint in &plan.machine.taints {
        if let Some(first) = seen.insert((&taint.key, taint.effect), taint.origin) {
            checker.report(
                &[taint.origin, first],
                format!("the taint {}:{} is given twice", taint.key, taint.effect),
                "keep one",
            );
        }
    }
}

pub fn pool_label(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (key, value) in plan
        .machine
        .labels
        .iter()
        .filter(|(key, _)| plan.machine.pool().is_some() && !kubelet_may_set(key))
    {
        let fix = "a pool's kubelets label themselves, and may not set this key: use a key in your own domain";
        checker.report(
            &[value.origin],
            format!("a kubelet may not give itself the label {key}"),
            fix,
        );
    }
}

pub fn unused_overlay(_: &Plan<'_>, checker: &Checker<'_>) {
    for overlay in checker
        .cluster
        .overlays
        .iter()
        .filter(|overlay| overlay.when.version_holds && overlay.when.nodes.is_some())
    {
        if !checker.cluster.machines.iter().any(|machine| {
            overlay
                .when
                .holds_for(machine.platform.role, Some(&machine.name))
        }) {
            checker.report(
                &[overlay.name.origin],
                format!("the overlay {} applies to no node or pool", overlay.name),
                "correct its `when`",
            );
        }
    }
}

pub fn automatic_address(_: &Plan<'_>, checker: &Checker<'_>) {
    for (_, node) in checker
        .cluster
        .nodes()
        .filter(|(_, node)| node.automatic && checker.cluster.machines.len() > 1)
    {
        checker.report(
            &[node.addresses.first.origin],
            "only a single node can find its own address",
            "write the address",
        );
    }
}
