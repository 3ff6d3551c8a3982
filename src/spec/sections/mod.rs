//! The second stage: merges layers and defaults into a [`Cluster`] whose types cannot hold a bad value.

mod api_server;
mod api_services;
mod appliance;
mod audit;
mod bootstrap;
mod charts;
pub mod cloud;
mod cluster;
mod condition;
mod containerd;
mod controller_manager;
mod documents;
mod etcd;
mod files;
mod host;
mod image_sets;
mod images;
mod key_pair;
pub mod keys;
mod kube_proxy;
mod kubelet;
pub mod labels;
mod local_proxy;
mod machines;
mod network;
mod overlays;
mod payload;
mod pki;
mod proxy;
mod reader;
mod registries;
mod runtime;
mod scheduler;
mod settings;
mod signers;
pub mod site_keys;
mod stand_in;
mod static_pods;
mod tls;
mod tweaks;
mod users;
mod vip;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use api_server::Encryption;
pub use api_services::ApiService;
pub use appliance::Appliance;
pub use audit::{AuditPolicy, AuditProfile};
pub use bootstrap::{Manifest, ManifestPattern};
pub use charts::{Chart, ChartSource, Hooks};
pub use cluster::ApiAccess;
pub use condition::parse_glob;
pub use etcd::Etcd;
pub use files::{Body, UserFile};
pub use host::{HostLayout, Os};
pub use image_sets::ImageSet;
pub use images::{Image, ImageNames, Images};
pub use kubelet::UnitSetting;
pub use local_proxy::LocalProxy;
pub use machines::{Machine, Node, Pool};
pub use network::{Cni, Network, ProxyMode, nth_address, parse_ports};
pub use overlays::Overlay;
pub use payload::{ImageSources, Pattern, Payload, THIS_PROGRAM};
pub use pki::Pki;
pub use proxy::Proxy;
pub use registries::{Registry, credentials, mirrors};
pub use runtime::{Release, Runtime, Upstream, version_in};
pub use settings::Settings;
pub use signers::{DERIVED, KeySource, SERVICE_ACCOUNT, Signer};
pub use static_pods::StaticPod;
pub use tls::CIPHERS;
pub use tweaks::Volume;
pub use users::User;
pub use vip::Vip;

use super::tree::{Attachments, Layers, Value, passes};
use crate::catalog::Catalog;
use crate::model::{DnsName, Endpoint, Name, Platform, PublicOutput, Role, Version};
use crate::report::{Report, Sourced};
use reader::At;

pub struct Cluster {
    pub name: Sourced<Name>,
    pub version: Sourced<Version>,
    /// The version that the user gave in `cluster.release`.
    pub release: Option<crate::model::Release>,
    pub catalog: Arc<Catalog>,
    /// Where clients outside the cluster reach the API.
    pub endpoint: Sourced<Endpoint>,
    pub domain: DnsName,
    pub api_port: Sourced<u16>,
    pub api_access: Sourced<ApiAccess>,
    pub network: Network,
    pub vip: Option<Vip>,
    /// The nodes in name order, followed by the pools.
    pub machines: Vec<Machine>,
    /// The indexes of the control-plane nodes in `machines`. There is at least one.
    control_plane: Vec<usize>,
    /// This is `false` if a node's role was rejected, since `control_plane` may then lack that node.
    pub roles_are_known: bool,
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
    /// The charts' manifests join these only after they have been loaded from the cache.
    pub manifests: Vec<Manifest>,
    pub manifest_patterns: Vec<Sourced<ManifestPattern>>,
    pub prune: Sourced<bool>,
    pub charts: Vec<Chart>,
    pub api_services: Vec<ApiService>,
    pub payload: Payload,
    pub image_sets: Vec<ImageSet>,
    pub runtime: Runtime,
    pub appliance: Option<Appliance>,
    pub allow: Vec<Sourced<String>>,
    /// The tree that the cluster-wide values were read from, which `explain` shows.
    pub tree: Value,
}

impl Cluster {
    pub fn waives(&self, rule: &str) -> bool {
        let mut names = self.allow.iter();
        names.any(|name| name.trim().eq_ignore_ascii_case(rule))
    }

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

    /// Lists the bases, and then each image set for each architecture that gets it.
    pub fn public_outputs(&self) -> Vec<PublicOutput> {
        let mut outputs = Vec::from_iter(self.platforms().into_iter().map(PublicOutput::Base));
        for set in &self.image_sets {
            let architectures = set.architectures(&self.machines).into_iter();
            outputs.extend(architectures.map(|arch| set.output(arch)));
        }
        outputs
    }

    pub fn image_sets_of(&self, machine: &Machine) -> Vec<PublicOutput> {
        let sets = self.image_sets.iter().filter(|set| set.goes_to(machine));
        sets.map(|set| set.output(machine.platform.arch)).collect()
    }

    /// Returns the image lists of `[payload.images]` and of every image set.
    pub fn image_sources(&self) -> impl Iterator<Item = &ImageSources> {
        let sets = self.image_sets.iter().map(|set| &set.images);
        [&self.payload.images].into_iter().chain(sets)
    }

    /// Returns every value that applies to a machine: the cluster's, and the machine's settings with their overlays.
    pub fn tree_for(&self, machine: &Machine) -> Value {
        let mut tree = self.tree.clone();
        for (section, settings) in machine.settings.tree.entries() {
            tree.set(section, settings.clone());
        }
        tree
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
}

/// Returns `None` if there is no control-plane node. Any other error goes to `report`, and a stand-in takes the bad
/// value's place.
pub fn resolve(layers: &Layers, files: &Attachments<'_>, report: &Report) -> Option<Cluster> {
    let mut tree = layers.files.clone();
    tree.cover(&layers.overrides);
    passes::complete(&mut tree, keys::CLUSTER_WIDE, "", report);
    host::follow_os(&mut tree);
    let root = At::new(&tree, keys::SPEC, report, files);
    if root
        .get("schema")
        .integer()
        .is_some_and(|schema| schema != 1)
    {
        root.get("schema").refuse(
            "this kubebale reads only `schema = 1`",
            "write 1, or use a newer kubebale",
        );
    }

    let version = root.get("cluster.kubernetes").need::<Version>();
    let catalog = cluster::catalog(root.get("cluster.catalog"), *version);
    let mut overlays = overlays::Overlays::read(root, layers, *version);
    let machines = machines::read(root, &mut overlays);
    let control_plane: Vec<usize> = (0..machines.len())
        .filter(|index| machines[*index].control_plane().is_some())
        .collect();
    let role_settings = BTreeMap::from(
        [Role::ControlPlane, Role::Worker].map(|role| (role, overlays.settings(role, None))),
    );
    let shared = At::new(
        &role_settings[&Role::ControlPlane].tree,
        settings::SHAPE,
        report,
        files,
    );

    let api_port = shared.get("api-server.port").number(1..=u16::MAX);
    let api_access = cluster::api_access(root);
    let servers: Vec<&Machine> = control_plane
        .iter()
        .map(|index| &machines[*index])
        .collect();
    let server_names = Vec::from_iter(servers.iter().map(|server| &*server.name.value));
    let name = root.get("cluster.name").need::<Name>();
    let vip = root.get("vip").present().map(|at| Vip::read(at, &name));
    let endpoint = cluster::endpoint(root, &servers, *api_port, *api_access, vip.as_ref());
    let pki = Pki::read(root.get("pki"));
    let charts = charts::charts(root.get("charts"));
    let charts_sets = charts.iter().flat_map(|chart| &chart.image_set);
    let image_sets = image_sets::read(root.get("image-sets"), charts_sets, *version);
    Some(Cluster {
        name,
        release: root.get("cluster.release").parse().map(|it| it.value),
        appliance: Appliance::read(root, &machines),
        vip,
        domain: root.get("cluster.domain").need().value,
        network: Network::read(root.get("network")),
        users: users::users(root.get("users"), &pki),
        encryption: Encryption::read(shared.get("api-server")),
        etcd: etcd::read(shared.get("etcd"), &server_names),
        images: Images::read(
            root.get("images"),
            *version,
            &catalog.default_images(*version),
        ),
        host: HostLayout::read(root.get("host")),
        proxy: root.get("proxy").present().map(Proxy::read),
        cloud: root.get("cloud").present().map(cloud::Cloud::read),
        registries: registries::registries(root.get("registries")),
        manifests: bootstrap::manifests(root.get("bootstrap.manifests")),
        manifest_patterns: bootstrap::patterns(root.get("bootstrap.manifests")),
        prune: root
            .get("bootstrap.prune")
            .origin()
            .of(root.get("bootstrap.prune").truth()),
        charts,
        image_sets,
        api_services: api_services::api_services(root.get("api-services")),
        payload: Payload::read(root.get("payload"), root.get("appliance").present()),
        runtime: Runtime::read(root.get("runtime")),
        allow: root.get("allow").texts(),
        roles_are_known: machines::roles_are_known(root),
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
