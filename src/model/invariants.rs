//! What must not change under a running cluster, as a control-plane node's manifest records it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Component::{self, ApiServer, ControllerManager, Etcd};
use super::ImageRef;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Invariants {
    pub service_ranges: Vec<String>,
    pub pod_ranges: Vec<String>,
    /// The issuers of service-account tokens. New tokens name the first one.
    pub issuers: Vec<String>,
    pub api_servers: usize,
    pub etcd_prefix: String,
    pub etcd: EtcdPlace,
    /// This is set only if kubebale connects the pods of different nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_network: Option<PodNetwork>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodNetwork {
    pub cni: String,
    /// Each node's pod ranges, by the node's name.
    pub nodes: BTreeMap<String, Vec<IpNet>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum EtcdPlace {
    Stacked(EtcdMembers),
    External { endpoints: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct EtcdMembers {
    pub version: EtcdVersion,
    pub founders: Vec<String>,
    /// Each member's peer URL, by the member's name.
    pub members: BTreeMap<String, String>,
}

/// A release of etcd: 3.`minor`.`patch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EtcdVersion {
    pub minor: u16,
    pub patch: u16,
}

impl EtcdVersion {
    /// Reads a tag such as `3.5.16-0` or `v3.6.4`.
    pub fn of_image(image: &ImageRef) -> Option<Self> {
        let tag = image.tag.as_ref()?.trim_start_matches('v');
        let mut numbers = tag.split(['.', '-', '_']).map(|part| part.parse().ok());
        let (major, minor, patch) = (numbers.next()??, numbers.next()??, numbers.next()??);
        (major == 3).then_some(Self { minor, patch })
    }
}

impl std::fmt::Display for EtcdVersion {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "3.{}.{}", self.minor, self.patch)
    }
}

/// Gives the value of each occurrence of a component's flag.
pub type Flags<'a> = dyn Fn(Component, &str) -> Vec<String> + 'a;

impl Invariants {
    /// Reads the invariants from the components' final flags, so it does not matter which key of the spec set a value.
    pub fn of(flags: &Flags<'_>, api_servers: usize, mut stacked: Option<EtcdMembers>) -> Self {
        let items = |component: Component, flag: &str| -> Vec<String> {
            let values = flags(component, flag);
            let items = values.iter().flat_map(|value| value.split(','));
            items.map(|item| item.trim().to_owned()).collect()
        };
        let member_name = flags(Etcd, "name").pop();
        let peer_url = flags(Etcd, "initial-advertise-peer-urls").pop();
        if let (Some(etcd), Some(name), Some(url)) = (&mut stacked, member_name, peer_url) {
            etcd.members.insert(name, url);
        }
        let endpoints = items(ApiServer, "etcd-servers");
        let leads_to_member = |etcd: &EtcdMembers, endpoint: &String| {
            let host = host_of(endpoint);
            ["127.0.0.1", "localhost", "[::1]"].contains(&host)
                || etcd
                    .members
                    .iter()
                    .any(|(name, url)| name == host || host_of(url) == host)
        };
        // An --etcd-servers in the user's `args` can point away from the members that the nodes run.
        let in_use = stacked.filter(|etcd| endpoints.iter().any(|url| leads_to_member(etcd, url)));
        Self {
            service_ranges: items(ApiServer, "service-cluster-ip-range"),
            pod_ranges: items(ControllerManager, "cluster-cidr"),
            issuers: flags(ApiServer, "service-account-issuer"),
            api_servers,
            pod_network: None,
            etcd_prefix: flags(ApiServer, "etcd-prefix")
                .pop()
                .unwrap_or("/registry".into()),
            etcd: in_use.map_or(EtcdPlace::External { endpoints }, EtcdPlace::Stacked),
        }
    }
}

fn host_of(url: &str) -> &str {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest);
    authority
        .rsplit_once(':')
        .map_or(authority, |(host, _)| host)
}
