//! Works out the programs and kernel modules that a host must bring itself, for `preflight`.

use crate::model::Needs;
use crate::spec::{Cluster, Cni, Upstream};

/// The CNI plugins that containerd and this network run.
pub fn plugins(cni: Cni) -> &'static [&'static str] {
    match cni {
        Cni::None => &["loopback"],
        Cni::Bridge | Cni::Routed | Cni::Vxlan => &["bridge", "host-local", "loopback", "portmap"],
    }
}

pub(super) fn of(cluster: &Cluster) -> Option<Needs> {
    let cni = *cluster.network.cni;
    let runtime = &cluster.runtime;
    if runtime.0.is_empty() && !cni.connects_nodes() && cluster.vip.is_none() {
        return None;
    }
    // The kubelet mounts volumes with these.
    let mut programs = vec!["mount", "umount"];
    let mut modules = Vec::new();
    if !runtime.has(Upstream::Containerd) {
        programs.push("containerd");
    } else if !runtime.has(Upstream::Runc) {
        programs.push("runc");
    }
    match cni {
        Cni::Bridge => programs.push("iptables"),
        Cni::Routed => programs.extend(["ip", "nft"]),
        Cni::Vxlan => {
            programs.extend(["bridge", "ip", "nft"]);
            modules.push("vxlan".to_owned());
        }
        Cni::None => {}
    }
    if cluster.vip.is_some() && !programs.contains(&"ip") {
        programs.push("ip");
    }

    let is_in_payload = |name: &str| {
        cluster
            .payload
            .binaries
            .iter()
            .any(|(program, _)| program == name)
    };
    // The payload's `bridge` is the plugin, and not iproute2's program.
    programs.retain(|name| *name == "bridge" || !is_in_payload(name));
    let mut programs: Vec<String> = programs.into_iter().map(str::to_owned).collect();
    let place = |folder: &str, names: &[&str]| -> Vec<String> {
        let lacking = names.iter().filter(|name| !is_in_payload(name));
        lacking.map(|name| format!("{folder}/{name}")).collect()
    };
    programs.extend(place(&cluster.host.bin_dir, &["kubelet"]));
    // A user's network plugin installs its own CNI programs.
    if !runtime.has(Upstream::CniPlugins) && cni != Cni::None {
        programs.extend(place(&cluster.host.cni_bin_dir, plugins(cni)));
    }
    Some(Needs { programs, modules })
}
