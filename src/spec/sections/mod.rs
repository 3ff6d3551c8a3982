//! The second stage: merges layers and defaults into a [`Cluster`] whose types cannot hold a bad value.

mod api_server;
pub mod cloud;
mod files;
mod host;
mod images;
pub mod labels;
mod machines;

mod network;
mod overlays;
mod payload;
mod pki;
mod reader;
mod settings;
mod tls;
mod tweaks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use api_server::{AuditPolicy, AuditProfile, NamedCert};
pub use files::{ApiService, Body, Manifest, StaticPod, UserFile};
pub use host::{HostLayout, Proxy, Registry, credentials};
pub use images::{Image, ImageNames, Images};
pub use machines::{Machine, Node, Pool};
pub use network::{LocalProxy, Network, ProxyMode, nth_address, parse_ports};
pub use overlays::{Overlay, parse_glob};
pub use payload::{Pattern, Payload};
pub use pki::{Encryption, Pki, User};
pub use settings::{Settings, UnitSetting};
pub use tls::CIPHERS;
pub use tweaks::Volume;

use super::load::{Attachments, Layers, Value, keys, shape};
use crate::catalog::Catalog;
use crate::model::{DnsName, Endpoint, Name, Platform, Role, Version};
use crate::pki::Certificate;
use crate::pki::KeyPair;
use crate::report::{Invalid, Origin, Report, Sourced};
use reader::At;

pub struct Cluster {
    pub name: Sourced<Name>,
    pub version: Sourced<Version>,
    pub catalog: Arc<Catalog>,
    /// Where clients outside the cluster reach the API.
    pub endpoint: Sourced<Endpoint>,
    pub domain: DnsName,
    pub api_port: Sourced<u16>,
    pub api_access: Sourced<ApiAccess>,
    pub network: Network,
    /// Nodes in name order, then pools.
    pub machines: Vec<Machine>,
    /// Indexes into `machines`. Never empty.
    control_plane: Vec<usize>,
    /// The settings of each role as a whole, without overlays that choose nodes.
    role_settings: BTreeMap<Role, Arc<Settings>>,
    pub overlays: Vec<Overlay>,
    pub users: Vec<User>,
    pub pki: Pki,
    pub encryption: Encryption,
    pub etcd: Etcd,
    pub images: Images,
    pub host: HostLayout,
    pub proxy: Option<Proxy>,
    pub cloud: Option<cloud::Cloud>,
    pub registries: Vec<Registry>,
    pub manifests: Vec<Manifest>,
    pub api_services: Vec<ApiService>,
    pub payload: Payload,
    pub allow: Vec<Sourced<String>>,
    /// What the cluster-wide values were read from, for `explain`.
    pub tree: Value,
}

#[derive(Clone, Copy)]
pub enum ApiAccess {
    Direct,
    PreferLocal(LocalProxy),
    Endpoint,
}

pub enum Etcd {
    Stacked {
        founders: Option<Vec<Sourced<String>>>,
    },
    /// The files are absent from a public build.
    External {
        endpoints: Vec<Sourced<Endpoint>>,
        ca: Option<String>,
        client: Option<Box<Sourced<KeyPair>>>,
    },
}

impl Cluster {
    pub fn control_plane(&self) -> impl Iterator<Item = (&Machine, &Node)> {
        self.control_plane
            .iter()
            .map(|index| &self.machines[*index])
            .filter_map(|machine| Some((machine, machine.node()?)))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Machine, &Node)> {
        self.machines
            .iter()
            .filter_map(|machine| Some((machine, machine.node()?)))
    }

    pub fn pools(&self) -> impl Iterator<Item = (&Machine, &Pool)> {
        self.machines
            .iter()
            .filter_map(|machine| Some((machine, machine.pool()?)))
    }

    pub fn platforms(&self) -> BTreeSet<Platform> {
        self.machines
            .iter()
            .map(|machine| machine.platform)
            .collect()
    }

    pub fn settings_of(&self, role: Role) -> &Settings {
        &self.role_settings[&role]
    }

    pub fn local_proxy(&self) -> Option<LocalProxy> {
        if let ApiAccess::PreferLocal(proxy) = *self.api_access {
            Some(proxy)
        } else {
            None
        }
    }

    pub fn has_stacked_etcd(&self) -> bool {
        matches!(self.etcd, Etcd::Stacked { .. })
    }

    /// The built-in images that this cluster runs.
    pub fn images_in_use(&self) -> impl Iterator<Item = Image> {
        Image::ALL
            .into_iter()
            .map(|(image, _)| image)
            .filter(|image| match image {
                Image::Etcd => self.has_stacked_etcd(),
                Image::CloudController => self
                    .cloud
                    .as_ref()
                    .is_some_and(|cloud| cloud.provider.is_some()),
                Image::KubeProxy => self.network.kube_proxy.is_some(),
                Image::Coredns => self.network.coredns,
                Image::Haproxy => self.local_proxy().is_some(),
                Image::ApiServer | Image::ControllerManager | Image::Scheduler | Image::Pause => {
                    true
                }
            })
    }
}

/// `None` if there is no control plane to go on with. Other faults leave stand-ins, and errors in `report`.
pub fn resolve(layers: &Layers, files: &Attachments<'_>, report: &Report) -> Option<Cluster> {
    let mut tree = layers.files.clone();
    tree.cover(&layers.overrides);
    shape::complete(&mut tree, keys::CLUSTER_WIDE, "", report);
    let root = At::new(&tree, report, files);
    if root
        .get("schema")
        .text()
        .is_some_and(|schema| *schema != "1")
    {
        root.get("schema").refuse(
            "this kubebale reads only `schema = 1`",
            "write 1, or use a newer kubebale",
        );
    }

    let version = root.get("cluster.kubernetes").need::<Version>();
    let catalog = catalog(root.get("cluster.catalog"), *version);
    let mut overlays = overlays::Overlays::read(root, layers, *version);
    let machines = machines::read(root, &mut overlays);
    let control_plane: Vec<usize> = (0..machines.len())
        .filter(|index| machines[*index].control_plane().is_some())
        .collect();
    let role_settings = BTreeMap::from(
        [Role::ControlPlane, Role::Worker].map(|role| (role, overlays.settings(role, None))),
    );
    let shared = At::new(&role_settings[&Role::ControlPlane].tree, report, files);

    let api_port = shared.get("api-server.port").number(1..=u16::MAX);
    let api_access = root.get("cluster.api-access").choice([
        (
            "prefer-local",
            ApiAccess::PreferLocal(LocalProxy::read(root.get("local-proxy"))),
        ),
        ("direct", ApiAccess::Direct),
        ("endpoint", ApiAccess::Endpoint),
    ]);
    let servers: Vec<&Machine> = control_plane
        .iter()
        .map(|index| &machines[*index])
        .collect();
    let endpoint = endpoint(root, &servers, *api_port, *api_access);
    let pki = Pki::read(root.get("pki"));
    Some(Cluster {
        name: root.get("cluster.name").need(),
        domain: root.get("cluster.domain").need().value,
        network: Network::read(root.get("network")),
        users: pki::users(root.get("users"), &pki),
        encryption: Encryption::read(shared.get("api-server")),
        etcd: etcd(shared.get("etcd"), &servers),
        images: Images::read(
            root.get("images"),
            *version,
            &catalog.default_images(*version),
        ),
        host: HostLayout::read(root.get("host")),
        proxy: root.get("proxy").present().map(Proxy::read),
        cloud: root.get("cloud").present().map(cloud::Cloud::read),
        registries: host::registries(root.get("registries")),
        manifests: files::manifests(root.get("bootstrap.manifests")),
        api_services: files::api_services(root.get("api-services")),
        payload: Payload::read(root.get("payload")),
        allow: root.get("allow").texts(),
        endpoint: endpoint?,
        overlays: overlays.all,
        version,
        catalog,
        api_port,
        api_access,
        machines,
        control_plane,
        role_settings,
        pki,
        tree,
    })
}

fn catalog(at: At<'_>, version: Version) -> Arc<Catalog> {
    let own = at.value().and_then(|value| at.files.public(value));
    let own = own.and_then(|file| {
        at.accept(
            file.origin,
            file.text().and_then(|text| Catalog::own(&text, version)),
        )
    });
    own.map_or_else(|| Catalog::built_in(version.minor).clone(), |own| own.value)
}

fn endpoint(
    root: At<'_>,
    servers: &[&Machine],
    port: u16,
    access: ApiAccess,
) -> Option<Sourced<Endpoint>> {
    let at = root.get("cluster.endpoint");
    let given = at
        .text()
        .map(|text| at.accept(text.origin, Endpoint::parse(&text, port)));
    let first = Endpoint::at(servers.first()?.node()?.address(), port);
    if let (None, [_, second, ..], false) = (
        &given,
        servers,
        matches!(access, ApiAccess::PreferLocal(_)) || at.is_rejected(),
    ) {
        let fix = "set `endpoint` to their load balancer in [cluster], or `api-access = \"prefer-local\"` to need none";
        let why = Invalid::new("several control-plane nodes need an endpoint", fix);
        root.report.error(
            "missing-key",
            &[root.get("cluster").key(), second.name.origin],
            why.problem,
            why.fix,
        );
    }
    Some(
        given
            .map_or(Some(Origin::Default.of(first.clone())), |given| given)
            .unwrap_or(Origin::Rejected.of(first)),
    )
}

fn etcd(at: At<'_>, servers: &[&Machine]) -> Etcd {
    let (founders, external) = (at.get("founders"), at.get("external"));
    if external.present().is_none() {
        let names = founders.present().map(At::texts);
        let fix = "list control-plane nodes of this spec, at least one";
        for name in names.iter().flatten().filter(|name| {
            !servers
                .iter()
                .any(|server| *server.name.value == name.value)
        }) {
            at.report.invalid(
                name.origin,
                Invalid::new(format!("{name} is not a control-plane node"), fix),
            );
        }
        if founders.items().next().is_none() {
            founders.refuse("etcd needs a founder", fix);
        }
        return Etcd::Stacked { founders: names };
    }
    for (name, unused) in at
        .entries()
        .filter(|(name, value)| **name != "external" && value.is_set_by_user())
    {
        let message = format!("`etcd.{name}` has no effect on an external etcd");
        at.report.error(
            "conflict",
            &[unused.key(), external.key()],
            message,
            "remove it",
        );
    }
    let endpoints = external.get("endpoints");
    if endpoints.items().next().is_none() {
        endpoints.refuse(
            "an external etcd needs an endpoint",
            "list its members, as in \"https://10.0.0.5:2379\"",
        );
    }
    let parse = |text: &Sourced<String>| at.accept(text.origin, Endpoint::parse(text, 2379));
    Etcd::External {
        endpoints: endpoints.texts().iter().filter_map(parse).collect(),
        ca: external
            .get("ca")
            .parse_file(Certificate::all_from_pem)
            .map(|all| all.iter().map(Certificate::to_pem).collect()),
        client: pki::key_pair(external).map(Box::new),
    }
}
