//! Image references, and `[images]`: the one source of every image's name.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::names::{Endpoint, Version, below};
use super::reader::At;
use crate::catalog::DefaultImages;
use crate::report::{Invalid, Origin, Sourced};

/// A full reference, spelt as containerd spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageRef {
    pub host: String,
    pub path: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_host(text: &str) -> bool {
    !text.contains('/') && text.trim() == text && Endpoint::parse(text, 443).is_ok()
}

fn is_path(text: &str) -> bool {
    let edge = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let inner = |letter: char| edge(letter) || "._-".contains(letter);
    text.len() <= 255
        && text
            .split('/')
            .all(|part| part.starts_with(edge) && part.ends_with(edge) && part.chars().all(inner))
}

impl FromStr for ImageRef {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, digest) = text
            .split_once('@')
            .map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (name, digest.is_none().then_some("latest")),
        };
        let (host, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => ("docker.io", path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => ("docker.io", name),
        };
        let is_tag = |tag: &str| {
            (1..=128).contains(&tag.len())
                && tag
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        };
        let is_digest = |digest: &str| digest.strip_prefix("sha256:").is_some_and(is_sha256);
        if !(is_host(host)
            && is_path(path)
            && tag.is_none_or(is_tag)
            && digest.is_none_or(is_digest))
        {
            let fix = "write `host/path:tag`, with the path in lower case, and `@sha256:…` after it if you wish";
            return Err(Invalid::new(
                format!("{text:?} is not an image reference"),
                fix,
            ));
        }
        let library = if host == "docker.io" && !path.contains('/') {
            "library/"
        } else {
            ""
        };
        let (tag, digest) = (tag.map(str::to_owned), digest.map(str::to_owned));
        Ok(Self {
            host: host.to_lowercase(),
            path: format!("{library}{path}"),
            tag,
            digest,
        })
    }
}

impl ImageRef {
    pub fn repository(&self) -> String {
        format!("{}/{}", self.host, self.path)
    }

    /// The name that containerd looks up: a digest makes it ignore the tag.
    pub fn stored(&self) -> Self {
        Self {
            tag: self.tag.clone().filter(|_| self.digest.is_none()),
            ..self.clone()
        }
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.repository())?;
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        self.digest
            .iter()
            .try_for_each(|digest| write!(out, "@{digest}"))
    }
}

/// `host[:port][/path]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefix(pub String);

impl FromStr for Prefix {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.to_lowercase();
        let prefix = lower
            .strip_prefix("https://")
            .unwrap_or(&lower)
            .trim_end_matches('/');
        let (host, path) = prefix
            .split_once('/')
            .map_or((prefix, None), |(host, path)| (host, Some(path)));
        if is_host(host)
            && (host.contains(['.', ':']) || host == "localhost")
            && path.is_none_or(is_path)
        {
            return Ok(Self(prefix.to_owned()));
        }
        let fix =
            "write `host[:port][/path]`; a host without a dot or a port would mean Docker Hub";
        Err(Invalid::new(format!("{text:?} is not a registry"), fix))
    }
}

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
