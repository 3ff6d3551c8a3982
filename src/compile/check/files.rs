//! Rules on files: those that flags name, and those that the user adds.

use std::collections::BTreeMap;

use super::Checker;
use crate::compile::plan::{MachinePlan, Plan};
use crate::model::Component::{ApiServer, Etcd, Scheduler};
use crate::model::{Manifest, below, layout};
use crate::report::{Origin, Sourced};
use crate::spec::{Value, Volume};

/// Returns `None` if a flag names no path, and otherwise whether the component writes to that path.
fn writes(flag: &str) -> Option<bool> {
    const ENDINGS: [&str; 8] = [
        "file",
        "config",
        "-certificate",
        "-authority",
        "-client-key",
        "-cert-key",
        "-filepath-nfs",
        "-filepath-hostpath",
    ];
    match flag {
        "audit-log-path" | "data-dir" | "wal-dir" => Some(true),
        _ => (ENDINGS.iter().any(|ending| flag.ends_with(ending)) && flag != "runtime-config")
            .then_some(false),
    }
}

pub fn mounts(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for (&component, process) in plan
        .processes
        .iter()
        .filter(|(component, _)| component.pod().is_some())
    {
        let (program, table) = (component.program(), component.key());
        for (name, flag, writes) in process
            .flags
            .iter()
            .filter_map(|(name, flag)| Some((name, flag, writes(name)?)))
        {
            let values = flag.occurrences();
            let paths = values.iter().flat_map(|value| {
                let paths: Vec<&str> = if name == "tls-sni-cert-key" {
                    value
                        .split(':')
                        .take(1)
                        .flat_map(|pair| pair.split(','))
                        .collect()
                } else {
                    vec![value]
                };
                paths.into_iter().map(|path| value.origin.of(path))
            });
            for path in
                paths.filter(|path| !["", "-"].contains(&path.value) && !path.starts_with("/dev/"))
            {
                let (origins, shown) =
                    ([path.origin], format!("{program}'s --{name} names {path}"));
                match process.host_path(&path) {
                    None => checker.report(
                        &origins,
                        format!("{shown}, which its pod cannot see"),
                        format!("mount it with [{table}.volumes]"),
                    ),
                    Some((volume, _)) if writes && volume.read_only => {
                        checker.report(
                            &[path.origin, volume.origin],
                            format!("{shown}, which is mounted read-only"),
                            "mount it with `read-only = false`",
                        );
                    }
                    Some((volume, on_node))
                        if plan.files.contains_key(path.value)
                            && path.origin.span().is_none()
                            && !plan.files.contains_key(&on_node) =>
                    {
                        checker.report(
                            &[volume.origin],
                            format!("{shown}, which this volume hides"),
                            "mount it elsewhere",
                        );
                    }
                    Some((_, on_node))
                        if !writes
                            && below(&on_node, layout::KUBERNETES).is_some()
                            && !plan.files.contains_key(&on_node) =>
                    {
                        checker.warn(
                            &origins,
                            format!("{shown}, which the bundle does not hold"),
                            "add it with [files], unless the host brings it",
                        );
                    }
                    Some(_) => {}
                }
            }
        }
        for volume in process
            .volumes
            .values()
            .filter(|volume| volume.origin.span().is_some())
        {
            // The runtime cannot make a mount point inside a read-only mount.
            let is_closed = |(outer, on_node): (&Sourced<Volume>, String)| {
                outer.read_only && below(&on_node, layout::KUBERNETES).is_some()
            };
            let parent = volume
                .mount_path
                .rsplit_once('/')
                .and_then(|(parent, _)| process.host_path(parent));
            let exists = volume.host_path == volume.mount_path
                || plan
                    .files
                    .keys()
                    .any(|path| below(path, &volume.mount_path).is_some());
            if parent.is_some_and(is_closed) && !exists {
                checker.warn(
                    &[volume.origin],
                    format!("{} lies inside a read-only mount", volume.mount_path),
                    "mount it elsewhere",
                );
            }
        }
        let mut mounted = BTreeMap::new();
        for volume in process.volumes.values() {
            if let Some(other) = mounted.insert(&volume.mount_path, volume.origin) {
                checker.report(
                    &[volume.origin, other],
                    format!(
                        "two volumes of {program} are mounted at {}",
                        volume.mount_path
                    ),
                    "keep one",
                );
            }
        }
    }
    named_in_documents(plan, checker);
    if plan.machine.control_plane().is_some() {
        named_in_cloud_config(checker);
    }
    if let Some(config) = plan
        .document(Scheduler, "config")
        .filter(|config| config.find("clientConnection.kubeconfig").is_none())
    {
        let fix = format!(
            "set `clientConnection.kubeconfig: {}` in it",
            layout::kubeconfig("scheduler")
        );
        checker.report(
            &[config.origin],
            "with --config, the scheduler ignores --kubeconfig",
            fix,
        );
    }
}

/// The API server's configuration files name further files: a KMS plugin's socket, and a webhook's credentials.
fn named_in_documents(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    let flags = [
        "encryption-provider-config",
        "audit-webhook-config-file",
        "authorization-webhook-config-file",
        "authentication-token-webhook-config-file",
    ];
    let mut pending: Vec<Value> = flags
        .iter()
        .filter_map(|flag| plan.document(ApiServer, flag))
        .collect();
    while let Some(value) = pending.pop() {
        let fields = [
            "endpoint",
            "certificate-authority",
            "client-certificate",
            "client-key",
            "tokenFile",
        ];
        for text in fields.iter().filter_map(|field| value.get(field)?.text()) {
            let path = text.trim_start_matches("unix://");
            if path.starts_with('/') && !path.starts_with("/@") && server.host_path(path).is_none()
            {
                checker.report(
                    &[value.origin],
                    format!("this file names {path}, which kube-apiserver's pod cannot see"),
                    "mount it with [api-server.volumes]",
                );
            }
        }
        pending.extend(
            value
                .items()
                .iter()
                .chain(value.entries().map(|(_, inner)| inner))
                .cloned(),
        );
    }
}

/// The user's files for this machine, whether they go into its base or its node archive.
fn own_files<'a>(plan: &MachinePlan<'a>) -> impl Iterator<Item = (&'a str, Origin)> {
    plan.settings()
        .files
        .iter()
        .map(|file| (&*file.path.value, file.path.origin))
}

pub fn stray_manifests(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let log = plan
        .get(ApiServer)
        .and_then(|server| server.value("audit-log-path"));
    for (path, origin) in own_files(plan).chain(log.iter().map(|path| (path.as_str(), path.origin)))
    {
        let Some(name) = below(path, layout::MANIFESTS).filter(|name| !name.starts_with("/."))
        else {
            continue;
        };
        if ![".yaml", ".yml", ".json"]
            .iter()
            .any(|ending| name.ends_with(ending))
        {
            let fix = "the kubelet runs every file there, whatever its name: keep it elsewhere, or use [static-pods]";
            checker.report(
                &[origin],
                format!("the kubelet would run {path} as a pod"),
                fix,
            );
        }
    }
}

/// Where this machine's etcd keeps its database and its log, on the host.
fn etcd_folders(plan: &MachinePlan<'_>) -> Vec<String> {
    let on_host = |flag: &str| {
        let etcd = plan.get(Etcd)?;
        Some(etcd.host_path(&etcd.value(flag)?)?.1)
    };
    ["data-dir", "wal-dir"]
        .into_iter()
        .filter_map(on_host)
        .collect()
}

pub fn repeated_keys(plan: &Plan<'_>, checker: &Checker<'_>) {
    for manifest in &plan.context.cluster.manifests {
        if let Some(message) = &manifest.repeated_key {
            let fix = "keep one: kubectl takes the last";
            checker.report(&[manifest.text.origin], message, fix);
        }
    }
}

/// The cloud controller's pod sees only its own `cloud.conf` and the host's CA folders.
fn named_in_cloud_config(checker: &Checker<'_>) {
    let Some(cloud) = &checker.cluster.cloud else {
        return;
    };
    let Some((provider, config)) = cloud.provider.zip(cloud.config.as_ref()) else {
        return;
    };
    let folders = &checker.cluster.host.ca_dirs;
    for (key, path) in (provider.named_files)(config) {
        if !folders.iter().any(|folder| below(&path, folder).is_some()) {
            let fix = match key {
                "clouds-file" => "remove `use-clouds`, and write the login in [Global] itself",
                _ => "put the file below one of `host.ca-dirs` with [files], and name that path",
            };
            let message =
                format!("`{key}` names {path}, which the cloud controller's pod cannot see");
            checker.report(&[config.origin], message, fix);
        }
    }
}

pub fn collisions(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let pods = plan
        .processes
        .keys()
        .filter_map(|component| component.pod())
        .map(layout::static_pod);
    let rendered: Vec<String> = pods
        .chain([layout::KUBELET_CONFIG, layout::KUBELET_DROP_IN].map(str::to_owned))
        .collect();
    let etcd_folders = etcd_folders(plan);
    let fix = "change it through its own keys, or waive `file-collision` to replace it";
    for (path, origin) in &plan.displaced {
        checker.report(
            &[*origin],
            format!("this replaces {path}, which kubebale writes"),
            fix,
        );
    }
    let pods = plan
        .settings()
        .static_pods
        .iter()
        .map(|pod| (layout::static_pod(&pod.name), pod.name.origin));
    for (path, origin) in own_files(plan)
        .map(|(path, origin)| (path.to_owned(), origin))
        .chain(pods)
    {
        let base = checker
            .plan
            .bases
            .iter()
            .find(|base| base.platform == plan.machine.platform);
        let in_base = base.is_some_and(|base| base.generated.contains_key(&path));
        let in_node = plan
            .files
            .get(&path)
            .is_some_and(|file| file.origin != origin && file.origin.span().is_none());
        let nests = |folder: &String| below(&path, folder).or(below(folder, &path)).is_some();
        if layout::is_state(&path) || etcd_folders.iter().any(nests) {
            checker.report(
                &[origin],
                format!("{path} is among the data that a node keeps"),
                "put the file elsewhere",
            );
        } else if [
            layout::IMAGE_SETS,
            &format!("/{}", Manifest::IMAGE_SETS_FOLDER),
        ]
        .map(str::to_owned)
        .iter()
        .any(nests)
        {
            checker.report(
                &[origin],
                format!("{path} is where a node keeps its image sets"),
                "put the file elsewhere",
            );
        } else if rendered.contains(&path) || in_base || in_node {
            checker.report(
                &[origin],
                format!("this replaces {path}, which kubebale writes"),
                fix,
            );
        }
    }
}
