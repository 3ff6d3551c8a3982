//! Image references, and `[images]`: the one source of every image's name.

use std::collections::BTreeMap;

use super::reader::At;
use crate::catalog::DefaultImages;
use crate::model::{ImageRef, Prefix};
use crate::model::{Version, below};
use crate::report::{Invalid, Origin, Sourced};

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
}

impl Image {
    pub const ALL: [(Self, &str); 9] = [
        (Self::ApiServer, "api-server"),
        (Self::ControllerManager, "controller-manager"),
        (Self::Scheduler, "scheduler"),
        (Self::Etcd, "etcd"),
        (Self::CloudController, "cloud-controller"),
        (Self::KubeProxy, "kube-proxy"),
        (Self::Pause, "pause"),
        (Self::Coredns, "coredns"),
        (Self::Haproxy, "haproxy"),
    ];

    pub fn control_plane_only(self) -> bool {
        self <= Self::CloudController
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageNames {
    /// Where `fetch` gets it.
    pub upstream: ImageRef,
    /// What manifests call it.
    pub on_node: ImageRef,
}

pub struct Images {
    names: BTreeMap<Image, Sourced<ImageNames>>,
    /// The minor and patch of etcd 3.
    pub etcd: Sourced<(u16, u16)>,
    pub allowed: Vec<Sourced<Prefix>>,
}

const UPSTREAM: &str = "registry.k8s.io";

impl Images {
    pub(super) fn read(at: At<'_>, version: Version, defaults: &DefaultImages) -> Self {
        let registry = at.get("registry").need::<Prefix>().value.0;
        let names = |(image, key): (Image, &str)| {
            let default = || {
                Origin::Default.of(default_reference(image, version, defaults)
                    .parse()
                    .unwrap_or_default())
            };
            let upstream: Sourced<ImageRef> = at.get(key).parse().unwrap_or_else(default);
            let mut on_node = upstream.value.clone();
            if registry != UPSTREAM && below(&on_node.repository(), &registry).is_none() {
                let moved = format!("{registry}/{}", on_node.path);
                (on_node.host, on_node.path) = moved
                    .split_once('/')
                    .map(|(host, path)| (host.into(), path.into()))
                    .unwrap_or_default();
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
        Image::CloudController => super::cloud::openstack::controller_image(version),
    }
}

fn etcd_version(image: &ImageRef) -> Result<(u16, u16), Invalid> {
    let tag = image
        .tag
        .as_deref()
        .unwrap_or_default()
        .trim_start_matches('v');
    let numbers: Vec<u16> = tag
        .split(['.', '-', '_'])
        .map_while(|part| part.parse().ok())
        .collect();
    match numbers[..] {
        [3, minor @ 5..=u16::MAX, patch, ..] => Ok((minor, patch)),
        _ => Err(Invalid::new(
            format!("the tag of {image} is not a version of etcd from 3.5.0 on"),
            "etcd's flags follow its tag: use one like `3.5.16-0`, with a digest after it if you wish",
        )),
    }
}
