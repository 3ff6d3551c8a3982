//! The sections of a spec, in the order of docs/reference/keys.md. Validation, defaults and the JSON Schema start here.

use super::{
    api_server, api_services, appliance, audit, bootstrap, charts, cloud, cluster, containerd,
    controller_manager, etcd, files, host, image_sets, images, kube_proxy, kubelet, local_proxy,
    machines, network, overlays, payload, pki, proxy, registries, runtime, scheduler, static_pods,
    tls, tweaks, users, vip,
};
use crate::spec::load::key::{Key, Scope, TEXTS, default, optional};
use crate::spec::load::shape::Shape::{self, File, Integer, List, Table};

const SECTIONS: &[Key] = &[
    cluster::SECTION,
    local_proxy::SECTION,
    network::SECTION,
    vip::SECTION,
    machines::NODES,
    machines::POOLS,
    users::SECTION,
    pki::SECTION,
    host::SECTION,
    proxy::SECTION,
    cloud::SECTION,
    images::SECTION,
    registries::SECTION,
    bootstrap::SECTION,
    charts::SECTION,
    api_services::SECTION,
    payload::SECTION,
    image_sets::SECTION,
    runtime::SECTION,
    appliance::SECTION,
    tweaks::FEATURE_GATES,
    api_server::SECTION,
    audit::SECTION,
    tls::SECTION,
    controller_manager::SECTION,
    scheduler::SECTION,
    etcd::SECTION,
    kubelet::SECTION,
    kube_proxy::SECTION,
    containerd::SECTION,
    files::SECTION,
    static_pods::SECTION,
    default("schema", Integer, "1", "The version of the spec's format.").scope(Scope::Cluster),
    optional("imports", List(&File), "Specs that this one is laid over.").scope(Scope::Cluster),
    optional("allow", TEXTS, "Names of rules to waive.")
        .scope(Scope::Cluster)
        .in_base(),
];

pub const SPEC: Shape = Table(&[SECTIONS, &[overlays::SECTION]]);
/// The part of a spec that an overlay can set.
pub(super) const SETTINGS: Shape = Table(&[OVERLAID]);
/// The rest.
pub(super) const CLUSTER_WIDE: Shape = Table(&[NOT_OVERLAID, &[overlays::CONDITIONS]]);

pub(super) const OVERLAID: &[Key] = PARTITION.0.split_at(PARTITION.1).0;
const NOT_OVERLAID: &[Key] = PARTITION.0.split_at(PARTITION.1).1;

/// The sections with those first that an overlay can set, in their order, and how many those are.
const PARTITION: (&[Key], usize) = (&partition().0, partition().1);

const fn partition() -> ([Key; SECTIONS.len()], usize) {
    let mut sorted = [SECTIONS[0]; SECTIONS.len()];
    let mut front = 0;
    let mut back = SECTIONS.len();
    while front < back {
        let key = SECTIONS[front + SECTIONS.len() - back];
        if matches!(key.scope, Scope::Cluster) {
            back -= 1;
            sorted[back] = key;
        } else {
            sorted[front] = key;
            front += 1;
        }
    }
    (sorted, front)
}
