//! Rules on files: those that flags name, and those that the user adds.

use std::collections::BTreeMap;

use super::Judge;
use crate::component::Component::Scheduler;
use crate::layout;
use crate::plan::MachinePlan;
use crate::report::Origin;
use crate::resolve::below;

/// Whether a flag names a path, and if so whether the component writes there.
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
        _ => (ENDINGS.iter().any(|ending| flag.ends_with(ending)) && flag != "runtime-config").then_some(false),
    }
}

pub fn mounts(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    for (&component, process) in plan.processes.iter().filter(|(component, _)| component.pod().is_some()) {
        let (program, table) = (component.program(), component.key());
        for (name, flag, writes) in process.flags.iter().filter_map(|(name, flag)| Some((name, flag, writes(name)?))) {
            let values = flag.occurrences();
            let paths = values.iter().flat_map(|value| {
                let paths: Vec<&str> = if name == "tls-sni-cert-key" {
                    value.split(':').take(1).flat_map(|pair| pair.split(',')).collect()
                } else {
                    vec![value]
                };
                paths.into_iter().map(|path| value.origin.of(path))
            });
            for path in paths.filter(|path| !["", "-"].contains(&path.value) && !path.starts_with("/dev/")) {
                let (origins, shown) = ([path.origin], format!("{program}'s --{name} names {path}"));
                match process.host_path(&path) {
                    None => judge.found(
                        &origins,
                        format!("{shown}, which its pod cannot see"),
                        format!("mount it with [{table}.volumes]"),
                    ),
                    Some((volume, _)) if writes && volume.read_only => {
                        judge.found(
                            &[path.origin, volume.origin],
                            format!("{shown}, which is mounted read-only"),
                            "mount it with `read-only = false`",
                        );
                    }
                    Some((_, on_node))
                        if !writes
                            && below(&on_node, layout::KUBERNETES).is_some()
                            && !plan.files.contains_key(&on_node) =>
                    {
                        judge.suspect(
                            &origins,
                            format!("{shown}, which the bundle does not hold"),
                            "add it with [files], unless the host brings it",
                        );
                    }
                    Some(_) => {}
                }
            }
        }
        let mut mounted = BTreeMap::new();
        for volume in process.volumes.values() {
            if let Some(other) = mounted.insert(&volume.mount_path, volume.origin) {
                judge.found(
                    &[volume.origin, other],
                    format!("two volumes of {program} are mounted at {}", volume.mount_path),
                    "keep one",
                );
            }
        }
    }
    if let Some(config) =
        plan.document(Scheduler, "config").filter(|config| config.find("clientConnection.kubeconfig").is_none())
    {
        let fix = format!("set `clientConnection.kubeconfig: {}` in it", layout::kubeconfig("scheduler"));
        judge.found(&[config.origin], "with --config, the scheduler ignores --kubeconfig", fix);
    }
}

/// The user's own files of this machine, in either of its outputs.
fn own_files<'a>(plan: &MachinePlan<'a>) -> impl Iterator<Item = (&'a str, Origin)> {
    plan.settings().files.iter().map(|file| (&*file.path.value, file.path.origin))
}

pub fn stray_manifests(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    for (path, origin) in own_files(plan) {
        let Some(name) = below(path, layout::MANIFESTS).filter(|name| !name.starts_with("/.")) else { continue };
        if ![".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending)) {
            let fix = "the kubelet runs every file there, whatever its name: keep it elsewhere, or use [static-pods]";
            judge.found(&[origin], format!("the kubelet would run {path} as a pod"), fix);
        }
    }
}

pub fn collisions(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let pods = plan.processes.keys().filter_map(|component| component.pod()).map(layout::static_pod);
    let rendered: Vec<String> =
        pods.chain([layout::KUBELET_CONFIG, layout::KUBELET_DROP_IN].map(str::to_owned)).collect();
    let fix = "change it through its own keys, or waive `file-collision` to replace it";
    for (path, origin) in &plan.displaced {
        judge.found(&[*origin], format!("this replaces {path}, which kubebale writes"), fix);
    }
    let pods = plan.settings().static_pods.iter().map(|pod| (layout::static_pod(&pod.name), pod.name.origin));
    for (path, origin) in own_files(plan).map(|(path, origin)| (path.to_owned(), origin)).chain(pods) {
        let base = judge.plan.bases.iter().find(|base| base.platform == plan.machine.platform);
        let in_base = base.is_some_and(|base| crate::render::base_paths(base).contains(&path));
        let in_node = plan.files.get(&path).is_some_and(|file| file.origin != origin && file.origin.span().is_none());
        if rendered.contains(&path) || in_base || in_node {
            judge.found(&[origin], format!("this replaces {path}, which kubebale writes"), fix);
        }
    }
}
