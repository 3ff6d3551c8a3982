//! Works out what a node needs of its base. None of the base's files is opened for this, so a node's archive is the
//! same whether or not its base is built with it.

use std::collections::{BTreeMap, BTreeSet};

use super::binary;
use super::image_sets::ImagesInSets;
use super::release::OF_CONTAINERD;
use crate::compile::plan::{
    BasePlan, MachinePlan, NamedImage, Plan, backup_program_in_base, in_archive, needs,
};
use crate::model::{Platform, Requirements, layout};
use crate::spec::{Cluster, Upstream};

pub(super) fn of_bases(
    plan: &Plan<'_>,
    named: &[NamedImage],
    in_sets: &ImagesInSets,
) -> BTreeMap<Platform, Requirements> {
    let requirements = |base: &BasePlan<'_>| {
        let requirements = Requirements {
            programs: programs(plan.context.cluster, base),
            images: images(plan, base.platform, named, in_sets),
        };
        (base.platform, requirements)
    };
    plan.bases.iter().map(requirements).collect()
}

fn programs(cluster: &Cluster, base: &BasePlan<'_>) -> BTreeSet<String> {
    let host = &cluster.host;
    let mut paths: Vec<String> = base.programs().cloned().collect();
    // The first start only saves time, so a node also runs on a base from before it. `of_machine` decides on the others.
    let optional = [
        Some(format!("{}/{}", host.bin_dir, layout::FIRST_START)),
        Some(etcd_hold(cluster)),
        backup_program_in_base(cluster),
    ];
    paths.retain(|path| !optional.iter().flatten().any(|it| it == path));
    let binaries = cluster.payload.binaries.iter();
    paths.extend(binaries.map(|(name, _)| binary::destination(name, host)));
    for release in &cluster.runtime.0 {
        if release.upstream == Upstream::CniPlugins {
            let plugins = needs::plugins(*cluster.network.cni).iter();
            paths.extend(plugins.map(|name| format!("{}/{name}", host.plugin_dir())));
        } else {
            paths.push(format!("{}/{}", host.bin_dir, release.upstream.key()));
        }
    }
    paths.iter().map(|path| in_archive(path)).collect()
}

fn etcd_hold(cluster: &Cluster) -> String {
    format!("{}/{}", cluster.host.bin_dir, layout::ETCD_HOLD)
}

/// Adds what only this machine requires. A node that must wait before its etcd starts needs a base with the program
/// that holds etcd back. The kubelet's drop-in cannot do that job, since an upgrade may defer it.
pub(super) fn of_machine(plan: &MachinePlan<'_>, of_base: &Requirements) -> Requirements {
    let mut requirements = of_base.clone();
    if plan.files.contains_key(layout::ETCD_JOIN_VARIABLES) {
        let program = etcd_hold(plan.context.cluster);
        requirements.programs.insert(in_archive(&program));
    }
    if plan.files.contains_key(layout::ETCD_BACKUP_VARIABLES) {
        let program = backup_program_in_base(plan.context.cluster);
        requirements
            .programs
            .extend(program.as_deref().map(in_archive));
    }
    requirements
}

/// Each path at which the payload may put a program. A clone does not know what the files of `[runtime]` held.
pub fn possible_programs(cluster: &Cluster) -> Vec<String> {
    let named = cluster.payload.binaries.iter();
    let mut names = Vec::from_iter(named.map(|(name, _)| name.as_str()));
    names.push("kubebale");
    for release in &cluster.runtime.0 {
        names.extend(match release.upstream {
            Upstream::Containerd => &OF_CONTAINERD[..],
            Upstream::Runc => &["runc"],
            Upstream::CniPlugins => &binary::CNI_PLUGINS,
        });
    }
    let path = |name| binary::destination(name, &cluster.host);
    names.into_iter().map(path).collect()
}

fn images(
    plan: &Plan<'_>,
    platform: Platform,
    named: &[NamedImage],
    in_sets: &ImagesInSets,
) -> BTreeSet<String> {
    let cluster = plan.context.cluster;
    let is_in_base = |image: &&NamedImage| {
        let name = &image.names.on_node;
        image.is_built_in_on(platform.role) || !in_sets.may_have(name)
    };
    let in_use = named
        .iter()
        .filter(|image| *cluster.payload.airgap && image.platforms.contains(&platform))
        .filter(is_in_base)
        .map(|image| image.names.on_node.clone());
    let listed = (cluster.payload.images).references(platform.arch, *cluster.version);
    let all = in_use.chain(listed.into_iter().map(|image| image.value));
    all.map(|image| image.stored().to_string()).collect()
}
