//! The host's side: kernel modules, sysctls, a route to the Services, and the user's units to start.

use serde_json::json;

use super::Feature;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{BasePlan, Content, Context, MachinePlan, Public};
use crate::model::{Component, Stage, layout};

pub const FEATURE: Feature = Feature::new("units", edit)
    .with_base(kernel)
    .with_service(&SERVICE);

/// It reads the kubelet's settings, so it comes after the user's edits.
pub const KERNEL_DEFAULTS: Feature = Feature::new("kernel-defaults", kernel_defaults);

const SERVICE: Service = Service {
    name: "kubebale-host",
    stage: Stage::Host,
    runs: Runs::Everywhere,
    unit: Some(include_str!("files/kubebale-host.service")),
    script: Some(include_str!("files/kubebale-host.sh")),
    reads: &[
        "/etc/sysctl.d",
        "/etc/modules-load.d",
        "/etc/tmpfiles.d",
        "/etc/sysusers.d",
        layout::HOST_VARIABLES,
    ],
    reloads: &[],
};

fn kernel(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    let modules = Public::text("overlay\nbr_netfilter\n");
    plan.put("/etc/modules-load.d/kubebale.conf", 0o644, modules);

    let mut turned_on = vec![
        "net.bridge.bridge-nf-call-iptables",
        "net.bridge.bridge-nf-call-ip6tables",
        "net.ipv4.ip_forward",
    ];
    if context.cluster.network.has_ipv6() {
        turned_on.push("net.ipv6.conf.all.forwarding");
    }
    let sysctls: String = turned_on
        .iter()
        .map(|name| format!("{name} = 1\n"))
        .collect();
    plan.put(layout::SYSCTLS, 0o644, Public::text(&sysctls));
}

fn edit(plan: &mut MachinePlan<'_>) {
    let network = &plan.context.cluster.network;
    let [pods, services] =
        [&network.pods, &network.services].map(|it| it.joined().replace(',', " "));
    let mut variables = json!({ "PODS": pods, "SERVICES": services });
    if let (Some(_), Some(node)) = (&plan.context.cluster.appliance, plan.machine.node()) {
        variables["ADDRESSES"] = node.addresses.joined().replace(',', " ").into();
    }
    plan.put(
        layout::HOST_VARIABLES,
        0o644,
        Content::shell_variables(variables),
    );
    start_units(plan);
}

fn start_units(plan: &mut MachinePlan<'_>) {
    let units = &plan.context.cluster.host.units;
    if !units.is_empty() {
        let path = format!("{}/kubebale.target.d/units.conf", layout::UNITS);
        plan.put(
            &path,
            0o644,
            Content::text(format!("[Unit]\nWants={}\n", units.join(" "))),
        );
    }
}

/// The kubelet sets these itself. With `protectKernelDefaults` it exits unless they are set already.
const KUBELET_SYSCTLS: &str = "\
vm.overcommit_memory = 1
vm.panic_on_oom = 0
kernel.panic = 10
kernel.panic_on_oops = 1
kernel.keys.root_maxkeys = 1000000
kernel.keys.root_maxbytes = 25000000
";

fn kernel_defaults(plan: &mut MachinePlan<'_>) {
    let kubelet = plan.get(Component::Kubelet);
    let flag = kubelet.and_then(|kubelet| kubelet.value("protect-kernel-defaults"));
    let field = plan.kubelet_config.get("protectKernelDefaults");
    let is_protected = match flag {
        Some(flag) => ["1", "t", "true"].contains(&flag.to_lowercase().as_str()),
        None => field.is_some_and(|field| field.to_json() == true),
    };
    if !is_protected {
        return;
    }
    let sysctls = "/etc/sysctl.d/91-kubebale-kubelet.conf";
    if !plan.files.contains_key(sysctls) {
        plan.put(sysctls, 0o644, Content::text(KUBELET_SYSCTLS));
    }
    // So that an install needs no reboot.
    let unit = format!("[Service]\nExecStartPre=-/usr/lib/systemd/systemd-sysctl {sysctls}\n");
    let drop_in = format!(
        "{}/kubelet.service.d/05-kernel-defaults.conf",
        layout::UNITS
    );
    if !plan.files.contains_key(&drop_in) {
        plan.put(&drop_in, 0o600, Content::text(unit));
    }
}
