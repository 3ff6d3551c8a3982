//! The settings that overlays can make differ between nodes.

use std::collections::BTreeMap;

use super::api_server::ApiServer;
use super::audit::Audit;
use super::files::UserFile;
use super::kubelet::UnitSetting;
use super::reader::At;
use super::static_pods::StaticPod;
use super::tls::Tls;
use super::tweaks::{Gates, Tweaks, switches};
use super::{
    api_server, audit, containerd, controller_manager, etcd, files, kube_proxy, kubelet, scheduler,
    static_pods, tls, tweaks,
};
use crate::model::{Component, NodePath};
use crate::report::Sourced;
use crate::spec::tree::Value;
use crate::spec::tree::shape::{Key, Shape};

/// The sections that an overlay can set, in the order of docs/reference/keys.md.
pub(super) const SECTIONS: &[Key] = &[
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
];

pub(super) const SHAPE: Shape = Shape::Table(&[SECTIONS]);

pub struct Settings {
    pub gates: Gates,
    pub tweaks: BTreeMap<Component, Tweaks>,
    pub api_server: ApiServer,
    pub audit: Audit,
    pub tls: Tls,
    pub flex_volume_dir: Option<Sourced<NodePath>>,
    pub etcd_data_dir: Sourced<NodePath>,
    pub etcd_backup: Option<etcd::Backup>,
    pub kubelet_config: Value,
    pub kubelet_unit: Vec<UnitSetting>,
    pub kube_proxy_config: Value,
    /// With `None`, kubebale leaves the host's configuration of containerd alone.
    pub containerd: Option<Value>,
    pub files: Vec<UserFile>,
    pub static_pods: Vec<StaticPod>,
    /// The tree that these settings were read from, which `explain` shows.
    pub tree: Value,
}

impl Settings {
    pub(super) fn read(tree: Value, root: At<'_>) -> Self {
        let at = At::new(&tree, SHAPE, root.report, root.files);
        Self {
            gates: switches(at.get("feature-gates")),
            tweaks: Component::CONFIGURABLE
                .map(|component| (component, Tweaks::read(at.get(component.key()))))
                .into(),
            api_server: ApiServer::read(at.get("api-server")),
            audit: Audit::read(at.get("audit")),
            tls: Tls::read(at.get("tls")),
            flex_volume_dir: controller_manager::flex_volume_dir(at.get("controller-manager")),
            etcd_data_dir: etcd::data_dir(at.get("etcd")),
            etcd_backup: etcd::backup(at.get("etcd")),
            kubelet_config: kubelet::config(at.get("kubelet")),
            kubelet_unit: kubelet::unit_settings(at.get("kubelet")),
            kube_proxy_config: kube_proxy::config(at.get("kube-proxy")),
            containerd: containerd::config(at.get("containerd")),
            files: files::user_files(at.get("files"), root.get("appliance").present().is_some()),
            static_pods: static_pods::static_pods(at.get("static-pods")),
            tree,
        }
    }
}
