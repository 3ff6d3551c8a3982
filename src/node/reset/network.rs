//! Removes the devices and rules of the kubelet, kube-proxy and the common network plugins.

use anyhow::Result;

use crate::model::layout;
use crate::node::root::Root;
use crate::sys::process::{self, SLOW};

const DEVICES: [&str; 11] = [
    "cni0",
    "kubebale0",
    "kubebale-svc",
    "flannel",
    "cilium_",
    "lxc_health",
    "vxlan.calico",
    "vxlan-v6.calico",
    "kube-ipvs0",
    "kube-bridge",
    "nodelocaldns",
];
const CHAINS: [&str; 6] = ["KUBE-", "CNI-", "FLANNEL-", "CILIUM_", "cali-", "cali:"];
/// kubebale-network marks its routes with this protocol number.
const ROUTE_PROTOCOL: &str = "107";
const TABLES: [&str; 6] = [
    "kubebale",
    "kube-proxy",
    "cni_",
    "flannel-",
    "calico",
    "kindnet",
];

/// Returns a message for each step that failed. A program that the host lacks has made no rules.
pub fn clear(root: &Root) -> Vec<String> {
    let mut outcomes = vec![
        clear_devices(),
        clear_tables(),
        clear_routes(root),
        clear_vip(root),
    ];
    // kube-proxy brings its own iptables, which may use the other back end than the host's.
    for family in ["iptables", "ip6tables"] {
        for back_end in ["", "-nft", "-legacy"] {
            outcomes.push(clear_chains(&format!("{family}{back_end}")));
        }
    }
    let failures = outcomes.into_iter().filter_map(Result::err);
    failures.map(|error| format!("{error:#}")).collect()
}

fn clear_devices() -> Result<()> {
    let spaces = process::run(SLOW, "ip", &["netns", "list"])?;
    let names = spaces.lines().filter_map(|line| line.split(' ').next());
    for name in names.filter(|name| name.starts_with("cni-")) {
        process::run(SLOW, "ip", &["netns", "delete", name])?;
    }
    let links = process::run(SLOW, "ip", &["-brief", "link"])?;
    let names = links
        .lines()
        .filter_map(|line| line.split([' ', '@']).next());
    for name in names.filter(|name| DEVICES.iter().any(|known| name.starts_with(known))) {
        // Deleting one end of a veth pair deletes the other too.
        if process::run(SLOW, "ip", &["link", "show", name]).is_ok() {
            process::run(SLOW, "ip", &["link", "delete", name])?;
        }
    }
    Ok(())
}

fn clear_routes(root: &Root) -> Result<()> {
    if root.has("/etc/kubebale/network/env") {
        for family in ["-4", "-6"] {
            process::run(
                SLOW,
                "ip",
                &[family, "route", "flush", "proto", ROUTE_PROTOCOL],
            )?;
        }
    }
    Ok(())
}

/// Removes the virtual IP, which keepalived leaves behind if it was killed.
fn clear_vip(root: &Root) -> Result<()> {
    let settings = root.text(layout::VIP_VARIABLES).unwrap_or_default();
    let Some(address) = settings.lines().find_map(|line| line.strip_prefix("VIP=")) else {
        return Ok(());
    };
    let holders = process::run(
        SLOW,
        "ip",
        &["-o", "address", "show", "to", address.trim_matches('\'')],
    )?;
    for line in holders.lines() {
        if let [_, device, _, address, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
            process::run(SLOW, "ip", &["address", "delete", address, "dev", device])?;
        }
    }
    Ok(())
}

fn clear_tables() -> Result<()> {
    let Ok(tables) = process::run(SLOW, "nft", &["list", "tables"]) else {
        return Ok(());
    };
    for line in tables.lines() {
        if let ["table", family, name] = line.split(' ').collect::<Vec<_>>()[..]
            && TABLES.iter().any(|known| name.starts_with(known))
        {
            process::run(SLOW, "nft", &["delete", "table", family, name])?;
        }
    }
    Ok(())
}

fn clear_chains(program: &str) -> Result<()> {
    let Ok(saved) = process::run(SLOW, &format!("{program}-save"), &[]) else {
        return Ok(());
    };
    let is_ours = |line: &&str| {
        let mut words = line
            .split([' ', '"'])
            .map(|word| word.trim_start_matches(':'));
        words.any(|word| CHAINS.iter().any(|known| word.starts_with(known)))
    };
    if !saved.lines().any(|line| is_ours(&line)) {
        return Ok(());
    }
    let kept = saved.lines().filter(|line| !is_ours(line));
    let kept: String = kept.flat_map(|line| [line, "\n"]).collect();
    process::run_with_input(SLOW, &format!("{program}-restore"), &[], kept.as_bytes()).map(drop)
}
