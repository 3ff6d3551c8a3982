//! A feature is one file, which owns its flags, files, units, images and restarts.

mod admission;
mod aggregation;
mod api_server;
mod appliance;
mod appliance_secrets;
mod audit;
mod authentication;
mod bootstrap;
mod cloud;
mod containerd;
mod controllers;
mod coredns;
mod encryption;
mod etcd;
mod etcd_backup;
mod etcd_join;
mod feature;
mod first_start;
mod host;
mod host_cas;
mod images;
mod kubelet;
mod local_proxy;
mod node_network;
mod os_image;
mod pod_network;
mod policy_warning;
mod pools;
mod proxy;
mod runtime;
mod serving;
mod tls;
mod tweaks;
mod user_files;
mod vip;

pub use admission::allowed_prefixes;
pub use containerd::{containerd_config, is_containerd_2_only};
pub use etcd::etcd_setting;
pub use etcd_backup::{backup_obstacle, backup_program_in_base};
pub use host_cas::host_ca_source;
pub use kubelet::kubelet_table;
pub use serving::service_hosts;

use self::feature::{Feature, ImageUse};
use super::service::Service;
use crate::model::Role;
use crate::spec::{Cluster, Image};

/// In order: those that start a component come first, then the user's own edits, then what follows from them.
pub const ALL: &[Feature] = &[
    kubelet::FEATURE,
    host::FEATURE,
    api_server::FEATURE,
    controllers::CONTROLLER_MANAGER,
    controllers::SCHEDULER,
    etcd::FEATURE,
    serving::FEATURE,
    tls::FEATURE,
    authentication::FEATURE,
    audit::FEATURE,
    encryption::FEATURE,
    pod_network::BRIDGE,
    node_network::FEATURE,
    pod_network::KUBE_PROXY,
    coredns::FEATURE,
    bootstrap::FEATURE,
    appliance_secrets::FEATURE,
    images::FEATURE,
    local_proxy::FEATURE,
    pools::FEATURE,
    appliance::FEATURE,
    containerd::FEATURE,
    runtime::FEATURE,
    host_cas::FEATURE,
    admission::PLUGINS,
    admission::ALLOWED_REGISTRIES,
    proxy::FEATURE,
    cloud::FEATURE,
    aggregation::FEATURE,
    user_files::STATIC_PODS,
    user_files::FILES,
    tweaks::FEATURE,
    policy_warning::FEATURE,
    host::KERNEL_DEFAULTS,
    etcd_join::FEATURE,
    vip::FEATURE,
    etcd_backup::FEATURE,
    first_start::FEATURE,
    os_image::FEATURE,
];

pub fn services() -> impl Iterator<Item = &'static Service> {
    ALL.iter().filter_map(|feature| feature.service)
}

pub fn services_in_use(cluster: &Cluster) -> impl Iterator<Item = &'static Service> {
    let in_use = ALL.iter().filter(|feature| (feature.has_service)(cluster));
    in_use.filter_map(|feature| feature.service)
}

fn image_uses() -> impl Iterator<Item = &'static ImageUse> {
    ALL.iter().filter_map(|feature| feature.image.as_ref())
}

/// The built-in images that this cluster runs.
pub fn images_in_use(cluster: &Cluster) -> std::collections::BTreeSet<Image> {
    image_uses()
        .filter(|own| (own.is_used)(cluster))
        .map(|own| own.image)
        .collect()
}

/// Whether machines of a role would run a built-in image.
pub fn runs_on(image: Image, role: Role) -> bool {
    image_uses().any(|own| own.image == image && own.runs.on(role))
}
