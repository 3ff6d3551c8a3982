//! The host's side: kernel modules, sysctls, and the user's units to start.

use super::Feature;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{BasePlan, Content, Context, MachinePlan, Public};
use crate::model::{Stage, layout};

pub const FEATURE: Feature = Feature::new("units", start_units)
    .with_base(kernel)
    .with_service(&SERVICE);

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
    plan.put(
        "/etc/sysctl.d/90-kubebale.conf",
        0o644,
        Public::text(&sysctls),
    );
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
