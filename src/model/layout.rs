//! Paths on a node. They follow kubeadm's, so that runbooks and scanners work.

use super::names::below;

pub const KUBERNETES: &str = "/etc/kubernetes";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
/// Only the API server reads this bundle. It holds the certificates of [`CA`], and the CA of each revocable user.
pub const CLIENT_CA: &str = "/etc/kubernetes/pki/client-ca.crt";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const BOOTSTRAP: &str = "/etc/kubernetes/bootstrap";
pub const HOST_VARIABLES: &str = "/etc/kubebale/host.env";
/// kubebale-host points this link past systemd-resolved's stub resolver, which pods cannot reach.
pub const POD_RESOLVER: &str = "/run/kubebale/resolv.conf";
pub const BRIDGE_NETWORK: &str = "/etc/cni/net.d/10-kubebale.conflist";
/// kubebale runs copies of itself from the first of these folders that is writable, and not mounted `noexec`.
pub const RUN_FOLDERS: [&str; 3] = [
    "/var/cache/kubebale",
    "/usr/local/lib/kubebale",
    "/opt/kubebale",
];
/// An agent's file in one of [`RUN_FOLDERS`] is named with this prefix and the start of its hash.
pub const AGENT_PREFIX: &str = "agent-";
/// systemd looks for programs in these folders, in this order.
pub const PROGRAM_FOLDERS: [&str; 6] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
];
/// Only machines that can hold the virtual IP have this file.
pub const VIP_VARIABLES: &str = "/etc/kubebale/vip.env";
pub const BOOTSTRAP_VARIABLES: &str = "/etc/kubebale/bootstrap.env";
/// A chart's file among the bootstrap manifests starts with this text, followed by the chart's name, `: ` and its
/// source.
pub const CHART_HEADING: &str = "# The chart ";
/// The name of the admission policy, and of its binding, with which the API server warns that nothing enforces a
/// NetworkPolicy.
pub const POLICY_WARNING: &str = "kubebale-unenforced-policy";
/// The annotation by which an object asks to be pruned, or not to be.
pub const PRUNE_MARK: &str = "kubebale.io/prune";
/// The label of an object that is created if it is missing, and never updated.
pub const CREATE_ONCE: &str = "kubebale.io/create-once";
/// This folder holds the API server's policies and configuration files.
pub const API_SERVER: &str = "/etc/kubernetes/api-server";
pub const KUBEBALE: &str = "/etc/kubebale";
/// An appliance's base holds its evaluated spec here, and the files that the spec names in [`APPLIANCE_FILES`].
pub const APPLIANCE_SPEC: &str = "/etc/kubebale/cluster.toml";
pub const APPLIANCE_FILES: &str = "/etc/kubebale/appliance";
pub const APPLIANCE_SIGNERS: &str = "/etc/kubebale/appliance/allowed_signers";
/// An appliance's customer keeps their settings in this file. No archive holds it.
pub const APPLIANCE_SITE: &str = "/etc/kubebale/site.toml";
/// This file has a line for each route to another node's pods. A line starts with that node's name and its range.
pub const PEERS: &str = "/etc/kubebale/network/peers";
pub const UNITS: &str = "/etc/systemd/system";
/// The kubelet's folder, unless `--root-dir` moves it.
pub const KUBELET_ROOT: &str = "/var/lib/kubelet";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const ETCD_BACKUP_VARIABLES: &str = "/etc/kubebale/etcd-backup.env";
pub const ETCD_JOIN_VARIABLES: &str = "/etc/kubebale/etcd-join.env";
/// This program in `host.bin-dir` fences an etcd member whose disk is empty, before the kubelet starts.
pub const ETCD_HOLD: &str = "kubebale-etcd-hold";
pub const KUBELET_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/10-kubebale.conf";
/// Only machines on OpenStack have this drop-in.
pub const SHORT_HOSTNAME_DROP_IN: &str =
    "/etc/systemd/system/kubelet.service.d/05-short-hostname.conf";
/// This folder has a subfolder for each registry host, with its `hosts.toml`.
pub const REGISTRY_HOSTS: &str = "/etc/containerd/certs.d";
pub const IMAGES: &str = "/var/lib/kubebale/images";
pub const IMAGE_SETS: &str = "/var/lib/kubebale/images/sets";
/// This service imports the archives in [`IMAGES`] and [`IMAGE_SETS`].
pub const IMAGE_IMPORTER: &str = "kubebale-images";
/// The service that starts a new cluster's only control-plane node. Only such a node has its variables.
pub const FIRST_START: &str = "kubebale-first-start";
pub const FIRST_START_VARIABLES: &str = "/etc/kubebale/first-start.env";
pub const GENERATIONS: &str = "/var/lib/kubebale/generations";
pub const BACKUPS: &str = "/var/lib/kubebale/backups";

pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub const SYSCTLS: &str = "/etc/sysctl.d/90-kubebale.conf";

/// The paths of a base with `host.layout = "usr"`.
pub mod usr {
    pub const KUBEBALE: &str = "/usr/lib/kubebale";
    pub const MANIFEST: &str = "/usr/lib/kubebale/base.json";
    /// Each image archive in this folder has a `.list` file beside it.
    pub const IMAGES: &str = "/usr/lib/kubebale/images";
    pub const CONTAINERD_CONFIG: &str = "/usr/lib/kubebale/containerd/config.toml";
    /// `boot` copies the CNI plugins from here, if `host.cni-bin-dir` lies outside `/usr`.
    pub const PLUGINS: &str = "/usr/libexec/kubebale/cni";
    pub const UNITS: &str = "/usr/lib/systemd/system";
    pub const EXTENSION_RELEASES: &str = "/usr/lib/extension-release.d";
}

/// Whether an absolute path lies below `/usr`, or below one of the links that lead there.
pub fn is_in_usr(path: &str) -> bool {
    let folders = ["/usr", "/bin", "/sbin", "/lib", "/lib64"];
    folders.iter().any(|folder| below(path, folder).is_some())
}

/// Lists those of [`RUN_FOLDERS`] that kubebale may write to. It leaves `/usr` alone if the OS image brings the base.
pub fn run_folders(has_os_base: bool) -> impl Iterator<Item = &'static str> {
    let all = RUN_FOLDERS.into_iter();
    all.filter(move |folder| !has_os_base || !is_in_usr(folder))
}

pub const STATE: [&str; 2] = [GENERATIONS, "/var/lib/etcd"];

/// Whether a path is part of the state that a node keeps by itself, which no archive may write.
pub fn is_state(path: &str) -> bool {
    STATE.iter().any(|folder| below(path, folder).is_some())
}

/// Whether a path lies in the folder of image archives, in either layout.
pub fn is_among_images(path: &str) -> bool {
    let folders = [IMAGES, usr::IMAGES];
    folders.iter().any(|folder| below(path, folder).is_some())
}

/// Whether the file at `path` is part of the bootstrap set.
pub fn is_bootstrap_manifest(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(folder, name)| {
        folder == BOOTSTRAP && name.ends_with(".yaml") && !name.starts_with('.')
    })
}

pub fn pki(name: &str) -> String {
    format!("{PKI}/{name}")
}

pub fn kubeconfig(name: &str) -> String {
    format!("{KUBERNETES}/{name}.conf")
}

pub fn static_pod(name: &str) -> String {
    format!("{MANIFESTS}/{name}.yaml")
}
