//! A small spec, and the manifests that it builds. In place of a hash, each file has a text that says what it does.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use crate::bundle::outline::Outline;
use crate::fleet::operator::goal::{Archive, Target};
use crate::fleet::protocol::Description;
use crate::model::{
    Arch, EncryptionKeys, EtcdMembers, EtcdPlace, EtcdVersion, Identity, Invariants, Kind, Layout,
    Manifest, ManifestEntry, PodNetwork, Restart, Role, Stage, Trigger, Trust, layout,
};

pub const KUBELET: &str = "usr/local/bin/kubelet";
pub const KUBELET_CONFIG: &str = "var/lib/kubelet/config.yaml";
pub const RUNTIME_CONFIG: &str = "etc/containerd/config.toml";
pub const ETCD: &str = "etc/kubernetes/manifests/etcd.yaml";
pub const API_SERVER: &str = "etc/kubernetes/manifests/kube-apiserver.yaml";
pub const KUBE_PROXY: &str = "etc/kubernetes/bootstrap/30-kube-proxy.yaml";
pub const APPS: &str = "etc/kubernetes/bootstrap/50-apps.yaml";
const ADDRESSES: &str = "etc/kubernetes/kubelet.conf";

/// With a setting for this file, the workers get an image set.
pub const IMAGE_LIST: &str = "var/lib/kubebale/images/sets/apps.list";
const IMAGE_SET: &str = "images-apps-amd64";

/// A kubelet with this setting is well, and has room for no pod.
pub const FULL: &str = "full";
/// A program with this setting cannot start.
pub const BROKEN: &str = "broken";
/// A kubelet or an etcd with this setting dies 45 s after each start.
pub const DYING: &str = "dying";

#[derive(Clone, Debug)]
pub struct Spec {
    pub servers: Vec<String>,
    pub founders: Vec<String>,
    pub workers: Vec<String>,
    pub pool_hosts: Vec<String>,
    pub has_stacked_etcd: bool,
    pub routes_pods: bool,
    pub layout: Layout,
    pub minor: u16,
    pub revision: u32,
    /// The CAs that are trusted. The first issues.
    pub cas: Vec<&'static str>,
    /// Each file's setting, where it is not the default.
    pub settings: BTreeMap<&'static str, &'static str>,
    /// Adds files that restart nothing, until a worker has as many as in the `ha` example.
    pub has_ballast: bool,
    /// The nodes that are at their second address.
    pub moved: Vec<String>,
}

pub fn peer_url(name: &str, has_moved: bool) -> String {
    let domain = if has_moved { ".elsewhere" } else { "" };
    format!("https://{name}{domain}:2380")
}

impl Spec {
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.servers
            .iter()
            .chain(&self.workers)
            .chain(&self.pool_hosts)
    }

    pub fn build(&self) -> Vec<Target> {
        self.build_with(&|_| {})
    }

    /// `edit` may change each manifest.
    pub fn build_with(&self, edit: &dyn Fn(&mut Manifest)) -> Vec<Target> {
        let pack = |mut manifest: Manifest| {
            edit(&mut manifest);
            Arc::new(archive(manifest))
        };
        let bases = [Role::ControlPlane, Role::Worker].map(|role| pack(self.base(role)));
        let pool = pack(self.node("general", Kind::Pool, Role::Worker));
        let image_set = pack(self.image_set());
        let target = |name: &String| {
            let (node, base) = if self.servers.contains(name) {
                (
                    pack(self.node(name, Kind::Node, Role::ControlPlane)),
                    &bases[0],
                )
            } else if self.pool_hosts.contains(name) {
                (pool.clone(), &bases[1])
            } else {
                (pack(self.node(name, Kind::Node, Role::Worker)), &bases[1])
            };
            Target {
                // A pool's host is known by its destination, which is not the name of its Node.
                name: if self.pool_hosts.contains(name) {
                    format!("core@{name}")
                } else {
                    name.clone()
                },
                destination: name.parse().unwrap(),
                image_sets: (node.contract.image_sets.iter().map(|_| image_set.clone())).collect(),
                node,
                base: base.clone(),
            }
        };
        self.hosts().map(target).collect()
    }

    fn manifest(&self, kind: Kind, output: String, role: Role) -> Manifest {
        let cluster = Some("simulated").filter(|_| !kind.is_public());
        let mut manifest = Manifest::new(kind, output, cluster, format!("1.{}.0", self.minor));
        (manifest.role, manifest.arch) = (Some(role), Some(Arch::Amd64));
        manifest.layout = self.layout;
        let ballast = if kind == Kind::Base { 22 } else { 8 };
        for number in (0..ballast).filter(|_| self.has_ballast) {
            let path = format!("etc/kubebale/ballast/{kind:?}/file-{number}.conf");
            add(&mut manifest, &path, format!("{number:064}"), None);
        }
        manifest
    }

    fn setting(&self, path: &str) -> &str {
        self.settings.get(path).unwrap_or(&"default")
    }

    fn base(&self, role: Role) -> Manifest {
        let mut base = self.manifest(Kind::Base, format!("base-{role}"), role);
        add(
            &mut base,
            KUBELET,
            self.minor.to_string(),
            Some((Stage::Kubelet, "kubelet")),
        );
        let config = self.setting(RUNTIME_CONFIG).to_owned();
        add(
            &mut base,
            RUNTIME_CONFIG,
            config,
            Some((Stage::Runtime, "containerd")),
        );
        base
    }

    fn image_set(&self) -> Manifest {
        let mut set = Manifest::new(Kind::ImageSet, IMAGE_SET.into(), None, String::new());
        add(&mut set, IMAGE_LIST, self.setting(IMAGE_LIST).into(), None);
        set
    }

    fn node(&self, name: &str, kind: Kind, role: Role) -> Manifest {
        let output = format!(
            "{}-{name}",
            if kind == Kind::Pool { "pool" } else { "node" }
        );
        let mut node = self.manifest(kind, output, role);
        (node.node, node.base) = (Some(name.to_owned()), Some(format!("base-{role}")));
        if role == Role::Worker && self.settings.contains_key(IMAGE_LIST) {
            node.image_sets.push(IMAGE_SET.into());
        }
        let trust = Trust::new(self.cas.iter().map(|ca| (*ca).to_owned()).collect());
        let mut identity = Identity {
            revision: self.revision,
            issued: None,
            starts: None,
            expires: None,
            trust: [("kubernetes".to_owned(), trust)].into(),
            users: BTreeMap::new(),
            encryption: None,
            etcd_data: None,
            invariants: None,
            lock: None,
        };
        let (kubelet, cas) = (Some((Stage::Kubelet, "kubelet")), self.cas.join("+"));
        add(
            &mut node,
            KUBELET_CONFIG,
            self.setting(KUBELET_CONFIG).to_owned(),
            kubelet,
        );
        add(&mut node, &layout::CA[1..], cas.clone(), kubelet);
        if !self.moved.is_empty() {
            add(&mut node, ADDRESSES, self.moved.join(" "), kubelet);
        }
        let named = || self.servers.iter().chain(&self.workers);
        if self.routes_pods {
            let routes = named().filter(|other| *other != name).map(|other| {
                let address = peer_url(other, self.moved.contains(other));
                format!("{other} range-{other} {address}\n")
            });
            add(&mut node, &layout::PEERS[1..], routes.collect(), None);
        }
        if role == Role::ControlPlane {
            let pod = |path: &str| format!("{} {} {cas}", self.minor, self.setting(path));
            add(
                &mut node,
                API_SERVER,
                pod(API_SERVER),
                Some((Stage::Pod, "kube-apiserver")),
            );
            if self.has_stacked_etcd {
                let url = peer_url(name, self.moved.iter().any(|it| it == name));
                add(
                    &mut node,
                    ETCD,
                    format!("{} {url}", pod(ETCD)),
                    Some((Stage::Pod, "etcd")),
                );
                identity.etcd_data = Some("/var/lib/etcd".into());
            }
            let bootstrap = Some((Stage::Bootstrap, "kubebale-bootstrap"));
            let token = if self.pool_hosts.is_empty() { "" } else { &cas };
            add(
                &mut node,
                KUBE_PROXY,
                format!("{} {token}", self.minor),
                bootstrap,
            );
            add(&mut node, APPS, self.setting(APPS).to_owned(), bootstrap);
            let issued = named().map(|name| (format!("node-{name}"), "2026-01-01T00:00:00Z"));
            identity.lock = Some(json!({ "issued": BTreeMap::from_iter(issued) }));
            let key = Trust::new(vec!["secretbox/first".into()]);
            identity.encryption = Some(EncryptionKeys([("secrets".to_owned(), key)].into()));
            identity.invariants = Some(self.invariants());
        }
        node.identity = Some(identity);
        node
    }

    fn invariants(&self) -> Invariants {
        let founders = self
            .founders
            .iter()
            .filter(|name| self.servers.contains(name));
        let stacked = EtcdMembers {
            version: EtcdVersion {
                minor: 5,
                patch: 30,
            },
            founders: founders.cloned().collect(),
            members: self
                .servers
                .iter()
                .map(|name| (name.clone(), peer_url(name, self.moved.contains(name))))
                .collect(),
        };
        Invariants {
            service_ranges: vec!["10.96.0.0/12".into()],
            pod_ranges: vec!["10.244.0.0/16".into()],
            issuers: vec!["https://issuer".into()],
            api_servers: self.servers.len(),
            etcd_prefix: "/registry".into(),
            etcd: match self.has_stacked_etcd {
                true => EtcdPlace::Stacked(stacked),
                false => EtcdPlace::External {
                    endpoints: vec!["https://etcd:2379".into()],
                },
            },
            pod_network: self.routes_pods.then(|| PodNetwork {
                cni: "routed".into(),
                nodes: BTreeMap::new(),
            }),
        }
    }
}

fn add(manifest: &mut Manifest, path: &str, text: String, restart: Option<(Stage, &str)>) {
    manifest.files.push(ManifestEntry {
        path: path.to_owned(),
        mode: "0644".into(),
        size: 1,
        sha256: text,
    });
    let trigger = restart.map(|(stage, name)| Trigger {
        restart: Restart::new(stage, name),
        files: vec![path.to_owned()],
    });
    manifest.restarts.get_or_insert_default().extend(trigger);
}

fn archive(manifest: Manifest) -> Archive {
    let identity = format!(
        "{:08x}",
        crc32fast::hash(&serde_json::to_vec(&manifest).unwrap())
    );
    let sha256 = format!("{}-{identity}", manifest.output);
    Archive::new(
        sha256.clone().into(),
        sha256,
        1,
        description(identity, manifest),
    )
}

pub fn description(identity: String, manifest: Manifest) -> Description {
    Description {
        identity,
        outline: Outline {
            manifest,
            address: None,
            allows_swap: false,
        },
        settings: Default::default(),
    }
}

/// Returns the target as a sealed result describes it.
pub fn sealed(target: &Target) -> Target {
    let node = &target.node;
    let mut outlined = description(node.identity.clone(), Manifest::clone(&node.contract));
    outlined.outline = outlined.outline.without_files();
    let node = Archive::new(node.path.clone(), node.sha256.clone(), 1, outlined);
    Target {
        node: Archive {
            is_sealed: true,
            ..node
        }
        .into(),
        ..target.clone()
    }
}
