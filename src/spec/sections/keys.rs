//! The sections of a spec, in the order of docs/reference/keys.md. Validation, defaults and the JSON Schema start here.

use super::{
    api_services, appliance, bootstrap, charts, cloud, cluster, host, image_sets, images,
    local_proxy, machines, network, overlays, payload, pki, proxy, registries, runtime, settings,
    users, vip,
};
use crate::spec::tree::shape::Shape::{self, File, Integer, List, Table};
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, optional};

/// No overlay can set these sections. Those that an overlay can set are in [`settings::SECTIONS`].
const CLUSTER_SECTIONS: &[Key] = &[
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
];

const TOP_LEVEL: &[Key] = &[
    default("schema", Integer, "1", "The version of the spec's format.").scope(Scope::Cluster),
    optional(
        "imports",
        List(&File),
        "Other spec files to import. This file's values override theirs.",
    )
    .scope(Scope::Cluster),
    optional("allow", TEXTS, "The names of [rules](rules.md) to waive.")
        .scope(Scope::Cluster)
        .in_base(),
];

/// The shape of a whole spec.
pub const SPEC: Shape = Table(&[
    CLUSTER_SECTIONS,
    settings::SECTIONS,
    TOP_LEVEL,
    &[overlays::SECTION],
]);

/// The part of a spec that is the same for all nodes.
pub(super) const CLUSTER_WIDE: Shape =
    Table(&[CLUSTER_SECTIONS, TOP_LEVEL, &[overlays::CONDITIONS]]);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_section_is_in_the_list_that_its_scope_calls_for() {
        for key in SPEC.keys() {
            let is_setting = settings::SHAPE.key(key.name).is_some();
            assert_eq!(is_setting, key.scope != Scope::Cluster, "{}", key.name);
        }
    }
}
