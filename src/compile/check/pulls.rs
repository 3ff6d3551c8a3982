//! The rule on images that an air-gapped node would pull.

use super::Checker;
use crate::compile::plan::{NamedImage, Plan};
use crate::model::Component::ApiServer;
use crate::spec::{Cluster, Image};

/// These registries and their subdomains stay outside the air gap, even if the spec has a login or a CA for them.
const PUBLIC_HOSTS: [&str; 12] = [
    "docker.io",
    "docker.elastic.co",
    "gcr.io",
    "ghcr.io",
    "gitlab.com",
    "mcr.microsoft.com",
    "nvcr.io",
    "pkg.dev",
    "public.ecr.aws",
    "quay.io",
    "redhat.io",
    "registry.k8s.io",
];

pub fn airgap_pull(plan: &Plan<'_>, checker: &Checker<'_>) {
    if !*checker.cluster.payload.airgap {
        return;
    }
    let mut images = plan.images();
    images.retain(|image| !is_reachable(&image.names.on_node.host, checker.cluster));
    for image in images.iter().filter(|image| image.always_pulled) {
        let name = &image.names.on_node;
        checker.report(
            &[image.names.origin],
            format!("{name} is pulled at every start"),
            format!(
                "set `imagePullPolicy: IfNotPresent`, or add a mirror of {} in [registries]; the tag `latest` implies Always",
                name.host
            ),
        );
    }
    let Some(unreachable) = images.iter().find(|image| passes_admission(image)) else {
        return;
    };
    let servers = plan.machines.iter().filter_map(|plan| plan.get(ApiServer));
    let enabled = servers.flat_map(|server| server.items("enable-admission-plugins"));
    for plugin in enabled.filter(|plugin| plugin.value == "AlwaysPullImages") {
        let host = &unreachable.names.on_node.host;
        checker.report(
            &[plugin.origin],
            "AlwaysPullImages makes nodes pass over the bundle's images",
            format!("turn it off, or add a mirror of {host} in [registries]"),
        );
    }
}

/// Whether a registry inside the gap answers for a host.
pub(super) fn is_reachable(host: &str, cluster: &Cluster) -> bool {
    let registries = || cluster.registries.iter();
    let mut mirrored = registries().flat_map(|registry| &registry.mirrors);
    let is_configured =
        registries().any(|registry| *registry.host == host) || cluster.images.registry_host == host;
    let is_below = |public: &&str| format!(".{host}").ends_with(&format!(".{public}"));
    mirrored.any(|(upstream, _)| upstream == host)
        || (is_configured && !PUBLIC_HOSTS.iter().any(is_below))
}

/// Whether an image's pods go through admission. Static pods and sandboxes do not.
fn passes_admission(image: &NamedImage) -> bool {
    matches!(
        image.built_in,
        None | Some(Image::KubeProxy | Image::Coredns | Image::CloudController)
    )
}
