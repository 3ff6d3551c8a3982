//! The rule that what must last is kept in a folder that outlasts a reboot.

use serde_json::Value as Json;

use super::Checker;
use super::containerd::without_links;
use super::etcd::setting;
use super::workloads::{self, config_texts};
use crate::compile::plan::{MachinePlan, Plan, Process};
use crate::format::yaml::{items, texts};
use crate::model::Component::{ApiServer, Etcd, Kubelet};
use crate::model::below;
use crate::report::Sourced;

const FIX: &str = "choose a folder on a disk, such as one below /var/lib or /srv";

/// Returns the folder that holds `path`, if a reboot empties it. /run/media does not count, because disks are mounted
/// there.
fn emptied_folder(path: &str) -> Option<&'static str> {
    let path = without_links(path);
    let is_in = |folder: &&str| below(&path, folder).is_some();
    let mut folders = ["/run", "/tmp", "/dev/shm", "/var/lock"].into_iter();
    folders.find(is_in).filter(|_| !is_in(&"/run/media"))
}

fn loss(what: &str, path: &str) -> Option<String> {
    let folder = emptied_folder(path)?;
    Some(format!(
        "{what} would be in {folder}, which a reboot empties"
    ))
}

pub fn folders(plan: &Plan<'_>, checker: &Checker<'_>) {
    let warn = |what: &str, path: Sourced<&str>| {
        if let Some(message) = loss(what, &path) {
            checker.warn(&[path.origin], message, FIX);
        }
    };
    for machine in &plan.machines {
        if let Some(etcd) = machine.get(Etcd) {
            etcd_data(etcd, checker);
        }
        for (what, path) in node_folders(machine) {
            warn(what, path.origin.of(&path));
        }
    }
    for (key, what) in [
        ("host.bin-dir", "the kubelet"),
        ("host.cni-bin-dir", "CNI plugins"),
    ] {
        if let Some(value) = checker.cluster.tree.find(key) {
            warn(what, value.origin.of(&value.text().unwrap_or_default()));
        }
    }
    let set = workloads::bootstrap_set(plan);
    for object in workloads::objects(&set) {
        for path in volume_folders(object.json) {
            warn(
                &format!("the data of {}", object.name),
                object.origin.of(&path),
            );
        }
    }
}

fn etcd_data(etcd: &Process, checker: &Checker<'_>) {
    for (flag, what) in [
        ("data-dir", "etcd's data"),
        ("wal-dir", "etcd's write-ahead log"),
    ] {
        let Some(path) = setting(etcd, flag) else {
            continue;
        };
        match etcd.host_path(&path) {
            Some((volume, on_host)) => {
                if let Some(message) = loss(what, &on_host) {
                    checker.report(&[volume.origin, path.origin], message, FIX);
                }
            }
            // The rule `path-not-mounted` already reports a path that comes from a flag.
            None if !etcd.has(flag) => {
                let message = format!("{what} would be in its container, which a restart empties");
                checker.report(
                    &[path.origin],
                    message,
                    "mount the folder in [etcd.volumes]",
                );
            }
            None => {}
        }
    }
}

fn node_folders(plan: &MachinePlan<'_>) -> Vec<(&'static str, Sourced<String>)> {
    let settings = plan.settings();
    let mut all = Vec::new();
    if let Some(backup) = settings
        .etcd_backup
        .as_ref()
        .filter(|_| plan.get(Etcd).is_some())
    {
        all.push((
            "etcd's backups",
            backup.dir.origin.of(backup.dir.to_string()),
        ));
    }
    for (flag, what) in [
        ("root-dir", "the pods' volumes"),
        ("cert-dir", "the kubelet's keys"),
    ] {
        let path = plan.get(Kubelet).and_then(|kubelet| kubelet.value(flag));
        all.extend(path.map(|path| (what, path)));
    }
    if let Some(root) = settings
        .containerd
        .as_ref()
        .and_then(|config| config.get("root"))
    {
        all.extend(
            root.text()
                .map(|path| ("containerd's images", root.origin.of(path))),
        );
    }
    if let Some(server) = plan.get(ApiServer)
        && let Some(log) = server.value("audit-log-path")
        && let Some((volume, on_host)) = server.host_path(&log)
    {
        let origin = volume.origin.span().map_or(log.origin, |_| volume.origin);
        all.push(("the audit log", origin.of(on_host)));
    }
    all
}

/// The folders of a PersistentVolume, or those in which the local path provisioner makes volumes.
fn volume_folders(object: &Json) -> Vec<String> {
    let mut all = Vec::new();
    if object["kind"] == "PersistentVolume" {
        let paths = ["hostPath", "local"].map(|kind| &object["spec"][kind]["path"]);
        all.extend(
            paths
                .into_iter()
                .filter_map(Json::as_str)
                .map(str::to_owned),
        );
    }
    for (_, text) in config_texts(object).filter(|(key, _)| *key == "config.json") {
        let config: Json = serde_json::from_str(text).unwrap_or_default();
        let nodes = items(&config["nodePathMap"]).iter();
        all.extend(
            nodes
                .flat_map(|node| texts(&node["paths"]))
                .map(str::to_owned),
        );
    }
    all
}
