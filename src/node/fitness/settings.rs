//! The settings in a node's files that bear on its host.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::layout;
use crate::node::kubelet;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeSettings {
    pub allows_swap: bool,
    pub allows_cgroup_v1: bool,
    pub api_port: Option<u16>,
    pub address: Option<IpAddr>,
    /// No flag gives the kubelet the node's address.
    pub finds_own_address: bool,
    pub pods: Vec<IpNet>,
    /// The pod network is that of a cluster with one node.
    pub is_alone: bool,
    pub has_vip: bool,
    pub has_own_resolver: bool,
}

impl NodeSettings {
    /// `text` gives the node's file at a path.
    pub fn read(text: &dyn Fn(&str) -> Option<String>) -> Self {
        let kubelet = kubelet::Settings::of(text);
        let server = text(&layout::static_pod("kube-apiserver")).unwrap_or_default();
        let port = |line: &str| line.split_once("--secure-port=")?.1.parse().ok();
        let variables = text(layout::HOST_VARIABLES).unwrap_or_default();
        let pods = (variables.lines().filter_map(|it| it.strip_prefix("PODS=")))
            .flat_map(|ranges| ranges.trim_matches('\'').split(' '));
        let address = kubelet.node_address();
        Self {
            allows_swap: kubelet.value("fail-swap-on", "failSwapOn", "true") == "false",
            allows_cgroup_v1: kubelet.value("fail-cgroupv1", "failCgroupV1", "true") == "false",
            api_port: server.lines().find_map(port),
            address,
            finds_own_address: address.is_none()
                && text(layout::KUBELET_CONFIG).is_some()
                && kubelet.flag("cloud-provider").is_none(),
            pods: pods.filter_map(|range| range.parse().ok()).collect(),
            is_alone: text(layout::BRIDGE_NETWORK).is_some(),
            has_vip: text(layout::VIP_VARIABLES).is_some(),
            has_own_resolver: kubelet.value("resolv-conf", "resolvConf", layout::POD_RESOLVER)
                != layout::POD_RESOLVER,
        }
    }

    pub fn api_port(&self) -> u16 {
        self.api_port.unwrap_or(6443)
    }
}
