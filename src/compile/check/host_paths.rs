//! The rule that a plugin looks for containerd's and the kubelet's folders where this cluster has them.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::Checker;
use super::containerd::{served_socket, without_links};
use super::workloads::{self, is_custom, pod_spec};
use crate::compile::plan::{Plan, containerd_config};
use crate::format::yaml::items;
use crate::model::Component::Kubelet;
use crate::model::below;
use crate::model::layout::KUBELET_ROOT;
use crate::spec::Value;

/// Something that each node has, and that distributions keep in different places.
struct HostLocation {
    what: &'static str,
    key: &'static str,
    /// Gives the part of a host path that stands for this place, if any does.
    meant_by: fn(&str) -> Option<&str>,
    /// The paths that this cluster's machines use. The set is empty if the hosts' own configuration decides.
    ours: BTreeSet<String>,
}

fn cni_programs(path: &str) -> Option<&str> {
    const OTHERS: [&str; 6] = [
        "/opt/cni",
        "/usr/lib/cni",
        "/usr/libexec/cni",
        "/home/kubernetes/bin",
        "/var/lib/rancher/k3s/data/cni",
        "/var/lib/rancher/k3s/data/current/bin",
    ];
    (path.ends_with("/cni/bin") || OTHERS.contains(&path)).then_some(path)
}

fn cni_configs(path: &str) -> Option<&str> {
    path.ends_with("/cni/net.d").then_some(path)
}

fn socket(path: &str) -> Option<&str> {
    let is_socket = path.ends_with("/containerd.sock");
    (is_socket || path == "/run/k3s/containerd").then_some(path)
}

/// Finds the kubelet's root folder in a host path. `device-plugins` tells nothing, since it stays in place whatever
/// the root is.
fn kubelet_root(path: &str) -> Option<&str> {
    if let Some(root) = path.strip_suffix("/plugins_registry") {
        return Some(root);
    }
    let (end, name) = path.match_indices("/kubelet").last()?;
    let (root, rest) = path.split_at_checked(end + name.len())?;
    let folders = ["/plugins", "/pods", "/pod-resources"];
    let is_root =
        rest.is_empty() && (root.ends_with(KUBELET_ROOT) || root == "/var/lib/k0s/kubelet");
    (is_root || folders.iter().any(|folder| below(rest, folder).is_some())).then_some(root)
}

fn places(plan: &Plan<'_>, checker: &Checker<'_>) -> [HostLocation; 4] {
    let cluster = checker.cluster;
    let (mut programs, mut configs, mut sockets) = (Vec::new(), Vec::new(), Vec::new());
    let roles = plan
        .bases
        .iter()
        .map(|base| cluster.settings_of(base.platform.role));
    for user_config in roles.filter_map(|settings| settings.containerd.as_ref()) {
        sockets.push(served_socket(user_config).value);
        let config = containerd_config(cluster, user_config);
        for (_, plugin) in config.get("plugins").into_iter().flat_map(Value::entries) {
            let several = plugin
                .find("cni.bin_dirs")
                .into_iter()
                .flat_map(Value::items);
            programs.extend(
                several
                    .chain(plugin.find("cni.bin_dir"))
                    .filter_map(Value::text),
            );
            configs.extend(plugin.find("cni.conf_dir").and_then(Value::text));
        }
    }
    let roots = plan.machines.iter().map(|machine| {
        let given = machine
            .get(Kubelet)
            .and_then(|kubelet| kubelet.value("root-dir"));
        given.map_or(KUBELET_ROOT.to_owned(), |root| root.value)
    });
    let place = |what, key, meant_by, ours: Vec<String>| HostLocation {
        what,
        key,
        meant_by,
        ours: ours.iter().map(|path| without_links(path)).collect(),
    };
    [
        place("CNI plugins", "`host.cni-bin-dir`", cni_programs, programs),
        place(
            "CNI configurations",
            "containerd's `conf_dir`",
            cni_configs,
            configs,
        ),
        place(
            "containerd's socket",
            "containerd's `grpc.address`",
            socket,
            sockets,
        ),
        place(
            "the kubelet's folder",
            "the kubelet's --root-dir",
            kubelet_root,
            roots.collect(),
        ),
    ]
}

/// The host paths that a DaemonSet mounts, or that Calico's operator will give to the DaemonSet that it makes.
fn host_paths(object: &Json) -> Vec<String> {
    let spec = &object["spec"];
    let paths: Vec<&str> = if is_custom(object, "operator.tigera.io", "Installation") {
        vec![
            spec["cni"]["binDir"].as_str().unwrap_or("/opt/cni/bin"),
            spec["cni"]["confDir"].as_str().unwrap_or("/etc/cni/net.d"),
            spec["kubeletVolumePluginPath"]
                .as_str()
                .unwrap_or(KUBELET_ROOT),
        ]
    } else if object["kind"] == "DaemonSet" {
        let volumes = items(&pod_spec(object)["volumes"]).iter();
        volumes
            .filter_map(|volume| volume["hostPath"]["path"].as_str())
            .collect()
    } else {
        Vec::new()
    };
    paths.into_iter().map(without_links).collect()
}

pub fn are_ours(plan: &Plan<'_>, checker: &Checker<'_>) {
    let set = workloads::bootstrap_set(plan);
    let places = places(plan, checker);
    for object in workloads::objects(&set) {
        let paths = host_paths(object.json);
        for place in &places {
            // Some agents mount each place that they know, and use the one that exists.
            let is_ours = |path: &String| {
                let meant = (place.meant_by)(path);
                place.ours.iter().any(|ours| {
                    // A mount of all of `/usr` or `/etc` is there for another purpose.
                    let holds_ours = path.matches('/').count() > 1 && below(ours, path).is_some();
                    holds_ours || meant == Some(ours)
                })
            };
            let meant = paths.iter().find_map(|path| (place.meant_by)(path));
            if let Some((meant, ours)) = meant.zip(place.ours.first())
                && !paths.iter().any(is_ours)
            {
                let message = format!(
                    "{} expects {} at {meant}, and nodes use {ours}",
                    object.name, place.what
                );
                let fix = format!(
                    "change the path in its manifest or its chart's values, or change {}",
                    place.key
                );
                checker.report(&[object.origin], message, fix);
            }
        }
    }
}
