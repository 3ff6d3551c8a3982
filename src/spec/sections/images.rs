//! `[images]`: the one source of every image's name.

use std::collections::BTreeMap;

use super::reader::At;
use crate::catalog::DefaultImages;
use crate::model::{EtcdVersion, ImageRef, Prefix, Version, below};
use crate::report::{Invalid, Origin, Sourced};
use crate::spec::tree::shape::Shape::Text;
use crate::spec::tree::shape::{Key, Scope, TEXTS, default, optional, section};

pub const SECTION: Key = section("images", &[IMAGES], "Container images.")
    .scope(Scope::Cluster)
    .in_base();

const IMAGES: &[Key] = &[
    default(
        "registry",
        Text,
        r#""registry.k8s.io""#,
        "The registry that nodes pull kubebale's images from, as `host[/prefix]`. Each image keeps its path.",
    ),
    optional(Image::ApiServer.key(), Text, "The image of kube-apiserver."),
    optional(
        Image::ControllerManager.key(),
        Text,
        "The image of kube-controller-manager.",
    ),
    optional(Image::Scheduler.key(), Text, "The image of kube-scheduler."),
    optional(
        Image::Etcd.key(),
        Text,
        "The image of etcd. kubebale picks etcd's flags for the version in the tag.",
    ),
    optional(Image::KubeProxy.key(), Text, "The image of kube-proxy."),
    optional(
        Image::Pause.key(),
        Text,
        "The pause image, which holds each pod's sandbox.",
    ),
    optional(Image::Coredns.key(), Text, "The image of CoreDNS."),
    optional(
        Image::Haproxy.key(),
        Text,
        "The image of HAProxy, for `api-access = \"prefer-local\"`.",
    ),
    optional(
        Image::Keepalived.key(),
        Text,
        "The image of keepalived, which holds the address in `[vip]`. It needs only `keepalived`, 2.0.20 or later, on its PATH.",
    ),
    optional(
        Image::CloudController.key(),
        Text,
        "The image of the provider's cloud controller.",
    ),
    optional(
        "allowed-registries",
        TEXTS,
        "Registries as `host[/prefix]`. If any are listed, pods may use only images from these, and kubebale's own images.",
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Image {
    ApiServer,
    ControllerManager,
    Scheduler,
    Etcd,
    CloudController,
    KubeProxy,
    Pause,
    Coredns,
    Haproxy,
    Keepalived,
}

impl Image {
    pub const ALL: [(Self, &str); 10] = [
        Self::ApiServer.with_key(),
        Self::ControllerManager.with_key(),
        Self::Scheduler.with_key(),
        Self::Etcd.with_key(),
        Self::CloudController.with_key(),
        Self::KubeProxy.with_key(),
        Self::Pause.with_key(),
        Self::Coredns.with_key(),
        Self::Haproxy.with_key(),
        Self::Keepalived.with_key(),
    ];

    /// Returns the image's key in `[images]`.
    const fn key(self) -> &'static str {
        match self {
            Self::ApiServer => "api-server",
            Self::ControllerManager => "controller-manager",
            Self::Scheduler => "scheduler",
            Self::Etcd => "etcd",
            Self::CloudController => "cloud-controller",
            Self::KubeProxy => "kube-proxy",
            Self::Pause => "pause",
            Self::Coredns => "coredns",
            Self::Haproxy => "haproxy",
            Self::Keepalived => "keepalived",
        }
    }

    const fn with_key(self) -> (Self, &'static str) {
        (self, self.key())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageNames {
    /// The reference that `fetch` downloads.
    pub upstream: ImageRef,
    /// The reference that manifests use.
    pub on_node: ImageRef,
}

pub struct Images {
    names: BTreeMap<Image, Sourced<ImageNames>>,
    /// The minor and patch version of etcd 3, from its image's tag.
    pub etcd: Sourced<(u16, u16)>,
    /// The host part of `images.registry`.
    pub registry_host: String,
    pub allowed: Vec<Sourced<Prefix>>,
}

const UPSTREAM: &str = "registry.k8s.io";

impl Images {
    pub(super) fn read(at: At<'_>, version: Version, defaults: &DefaultImages) -> Self {
        let registry = at.get("registry").need::<Prefix>().value.0;
        let names = |(image, key): (Image, &str)| {
            let upstream: Sourced<ImageRef> = at.get(key).parse().unwrap_or_else(|| {
                // The user's own catalog may give an invalid tag.
                let default = default_reference(image, version, defaults).parse();
                let origin = if at.get(key).is_absent() {
                    Origin::Default
                } else {
                    Origin::Rejected
                };
                at.accept(origin, default)
                    .unwrap_or(Origin::Rejected.of(ImageRef::default()))
            });
            let mut on_node = upstream.value.clone();
            if registry != UPSTREAM && below(&on_node.repository(), &registry).is_none() {
                let moved = format!("{registry}/{}", on_node.path);
                if let Some((host, path)) = moved.split_once('/') {
                    on_node.host = host.into();
                    on_node.path = path.into();
                }
            }
            (
                image,
                upstream.map(|upstream| ImageNames { upstream, on_node }),
            )
        };
        let names: BTreeMap<_, _> = Image::ALL.map(names).into();
        let etcd = &names[&Image::Etcd];
        let etcd = at
            .accept(etcd.origin, etcd_version(&etcd.upstream))
            .unwrap_or(Origin::Rejected.of((5, 16)));
        Self {
            names,
            etcd,
            registry_host: registry.split('/').take(1).collect(),
            allowed: at.get("allowed-registries").parse_all(),
        }
    }

    pub fn names(&self, image: Image) -> &Sourced<ImageNames> {
        &self.names[&image]
    }

    pub fn on_node(&self, image: Image) -> String {
        self.names(image).on_node.to_string()
    }
}

fn default_reference(image: Image, version: Version, defaults: &DefaultImages) -> String {
    match image {
        Image::ApiServer => format!("{UPSTREAM}/kube-apiserver:v{version}"),
        Image::ControllerManager => format!("{UPSTREAM}/kube-controller-manager:v{version}"),
        Image::Scheduler => format!("{UPSTREAM}/kube-scheduler:v{version}"),
        Image::KubeProxy => format!("{UPSTREAM}/kube-proxy:v{version}"),
        Image::Etcd => format!("{UPSTREAM}/etcd:{}", defaults.etcd),
        Image::Pause => format!("{UPSTREAM}/pause:{}", defaults.pause),
        Image::Coredns => format!("{UPSTREAM}/coredns/coredns:{}", defaults.coredns),
        Image::Haproxy => "docker.io/library/haproxy:3.0.11".into(),
        Image::Keepalived => "docker.io/osixia/keepalived:2.0.20".into(),
        Image::CloudController => super::cloud::openstack::controller_image(version),
    }
}

fn etcd_version(image: &ImageRef) -> Result<(u16, u16), Invalid> {
    match EtcdVersion::of_image(image) {
        Some(EtcdVersion { minor, patch }) if minor >= 5 => Ok((minor, patch)),
        _ => Err(Invalid::new(
            format!("the tag of {image} is not a version of etcd from 3.5.0 on"),
            "etcd's flags follow its tag: use one like `3.5.16-0`, with a digest after it if you wish",
        )),
    }
}
