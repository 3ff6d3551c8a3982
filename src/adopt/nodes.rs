//! Carries over the control-plane nodes: the one that the configuration or the PKI describes, and those that the user
//! names.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, bail};
use serde_json::Value as Json;

use super::arguments::{Arguments, arguments, set_arguments};
use super::draft::Draft;
use super::fields::Fields;
use crate::format::yaml;
use crate::pki::Certificate;

/// `kubeadm config print init-defaults` prints these in place of the node's address and name.
const PLACEHOLDER_ADDRESS: Ipv4Addr = Ipv4Addr::new(1, 2, 3, 4);
const PLACEHOLDER_NAME: &str = "node";

/// Facts about the old cluster that come from outside its kubeadm configuration.
#[derive(Default)]
pub struct Known {
    /// Control-plane nodes that the user names.
    pub nodes: Vec<(String, IpAddr)>,
    /// The text of `apiserver.crt`, in PEM.
    pub api_server_certificate: Option<String>,
    /// The text of `etcd/peer.crt`, in PEM.
    pub etcd_peer_certificate: Option<String>,
}

/// The node that kubeadm set up with this configuration.
pub struct KubeadmNode {
    name: String,
    pub addresses: Vec<IpAddr>,
}

impl KubeadmNode {
    /// Moves the arguments that bind or advertise this node's address into its overlay, since they fit no other node.
    pub fn take_node_arguments(&self, draft: &mut Draft, table: &str, args: &mut Arguments) {
        let names_this_node =
            |item: &str| address_in(item).is_some_and(|address| self.addresses.contains(&address));
        let (specific, shared) = std::mem::take(args)
            .into_iter()
            .partition(|(flag, values)| {
                let items: Vec<&str> = values.iter().flat_map(|value| value.split(',')).collect();
                match flag.as_str() {
                    "etcd-servers" => items.iter().all(|item| names_this_node(item)),
                    _ => {
                        (flag.ends_with("-urls") || flag.ends_with("-address"))
                            && items.iter().any(|item| names_this_node(item))
                    }
                }
            });
        *args = shared;
        set_node_arguments(draft, &self.name, table, specific);
    }
}

fn set_node_arguments(draft: &mut Draft, node: &str, table: &str, args: Arguments) {
    if !args.is_empty() {
        draft.set(&["overlays", "kubeadm-node", "when", "nodes"], vec![node]);
        set_arguments(draft, &["overlays", "kubeadm-node", table], args);
    }
}

/// Parses an address that stands by itself, or as the host of a URL.
pub fn address_in(text: &str) -> Option<IpAddr> {
    let url = url::Url::parse(text.trim()).ok();
    let host = url.as_ref().and_then(url::Url::host_str).unwrap_or(text);
    host.trim().trim_matches(['[', ']']).parse().ok()
}

pub fn carry(
    draft: &mut Draft,
    init: &mut Fields,
    cluster: &Fields,
    known: &Known,
) -> Result<Option<KubeadmNode>> {
    let mut nodes: BTreeMap<String, Vec<IpAddr>> = BTreeMap::new();
    for (name, address) in &known.nodes {
        let addresses = nodes.entry(name.clone()).or_default();
        if !add_family(addresses, *address) && !addresses.contains(address) {
            bail!("--node gives {name} two addresses of one family: keep one");
        }
    }
    let (certified_name, certified_address) = certified(known, cluster);
    let address = init.take("localAPIEndpoint.advertiseAddress", |json| {
        json.as_str()?.parse::<IpAddr>().ok()
    });
    let address = address
        .filter(|address| !address.is_unspecified() && *address != PLACEHOLDER_ADDRESS)
        .or(certified_address);
    let named_by_user = nodes
        .iter()
        .find(|(_, addresses)| address.is_some_and(|address| addresses.contains(&address)))
        .map(|(name, _)| name.clone());
    let known_name = named_by_user.or(certified_name);
    let name = init
        .text("nodeRegistration.name")
        .filter(|name| name != PLACEHOLDER_NAME || known_name.is_none())
        .or(known_name);
    if let Some((name, address)) = name.clone().zip(address) {
        let addresses = nodes.entry(name).or_default();
        add_family(addresses, address);
        // The API server advertises a node's first address.
        addresses.sort_by_key(|other| other.is_ipv4() != address.is_ipv4());
    }
    if nodes.is_empty() {
        bail!(
            "neither the configuration nor the certificates name a node and its address: add --node NAME=ADDRESS"
        );
    }
    for name in nodes.keys() {
        draft.set(&["nodes", name, "role"], "control-plane");
    }
    let port = init
        .take("localAPIEndpoint.bindPort", Json::as_i64)
        .filter(|port| *port != 0);
    if port.is_none() {
        draft
            .changes
            .push("there is no bindPort: set `api-server.port` if the API is not on 6443".into());
    }
    draft.set_some(&["api-server", "port"], port);
    init.take("nodeRegistration.criSocket", |json| {
        json.as_str()
            .filter(|socket| socket.ends_with("/run/containerd/containerd.sock"))
            .map(drop)
    });
    match name
        .clone()
        .and_then(|name| Some((nodes.get_mut(&name)?, name)))
    {
        Some((addresses, name)) => registration(draft, init, &name, addresses),
        None => draft
            .changes
            .push("no node is known to be the one that kubeadm set up: check `[nodes]`".into()),
    }
    for (name, addresses) in &nodes {
        let texts: Vec<String> = addresses.iter().map(IpAddr::to_string).collect();
        match &texts[..] {
            [only] => draft.set(&["nodes", name, "address"], only.as_str()),
            _ => draft.set(&["nodes", name, "address"], texts),
        }
    }
    draft.changes.push(
        "kubeadm records no workers and no architecture: add the workers, and `arch` for arm64"
            .into(),
    );
    let node = name.and_then(|name| nodes.remove_entry(&name));
    Ok(node.map(|(name, addresses)| KubeadmNode { name, addresses }))
}

/// Adds an address unless the node has one of that IP family already. Returns whether it was added.
fn add_family(addresses: &mut Vec<IpAddr>, address: IpAddr) -> bool {
    let is_new = addresses
        .iter()
        .all(|other| other.is_ipv4() != address.is_ipv4());
    if is_new {
        addresses.push(address);
    }
    is_new
}

fn registration(draft: &mut Draft, init: &mut Fields, name: &str, addresses: &mut Vec<IpAddr>) {
    let taint = |json: &Json| {
        let value = json["value"]
            .as_str()
            .filter(|value| !value.is_empty())
            .map(|value| format!("={value}"));
        Some(format!(
            "{}{}:{}",
            json["key"].as_str()?,
            value.unwrap_or_default(),
            json["effect"].as_str()?
        ))
    };
    let list = |json: &Json| {
        json.as_array()?
            .iter()
            .map(taint)
            .collect::<Option<Vec<_>>>()
    };
    // A list, even an empty one, replaces kubeadm's default taint.
    if let Some(mut taints) = init.take("nodeRegistration.taints", list) {
        let default = taints.extract_if(.., |taint| {
            taint == "node-role.kubernetes.io/control-plane:NoSchedule"
        });
        draft.set(&["nodes", name, "schedulable"], default.count() == 0);
        draft.set_list(&["nodes", name, "taints"], taints);
    }
    // These arguments apply to this node alone, since `node-ip` or `provider-id` would be wrong on any other.
    let mut args = arguments(init, "nodeRegistration.kubeletExtraArgs");
    // kubeadm knows a dual-stack node's second address only from this flag.
    let node_ip = args.get("node-ip").and_then(|values| values.last());
    let parse = |list: &String| {
        list.split(',')
            .map(|each| each.trim().parse().ok())
            .collect()
    };
    let given: Option<Vec<IpAddr>> = node_ip.and_then(parse);
    if let Some(pair) = given.filter(|given| given.len() == 2) {
        for address in pair.iter().filter(|address| !address.is_unspecified()) {
            add_family(addresses, *address);
        }
        if pair == *addresses {
            args.remove("node-ip");
        }
    }
    set_node_arguments(draft, name, "kubelet", args);
}

/// Returns the name and address that kubeadm put into this node's certificates.
fn certified(known: &Known, cluster: &Fields) -> (Option<String>, Option<IpAddr>) {
    let read = |pem: &Option<String>| {
        Certificate::all_from_pem(pem.as_ref()?)
            .ok()?
            .into_iter()
            .next()
    };
    let (server, peer) = (
        read(&known.api_server_certificate),
        read(&known.etcd_peer_certificate),
    );
    let server_names = server.map(|server| server.names).unwrap_or_default();
    let endpoint = cluster
        .get("controlPlaneEndpoint")
        .as_str()
        .and_then(|endpoint| endpoint.split(':').next());
    let is_node_name = |name: &&String| {
        name.parse::<IpAddr>().is_err()
            && *name != "kubernetes"
            && !name.starts_with("kubernetes.default")
            && Some(name.as_str()) != endpoint
            && !yaml::texts(cluster.get("apiServer.certSANs")).any(|san| san == *name)
    };
    let name = peer
        .as_ref()
        .and_then(|peer| peer.common_name.clone())
        .or(server_names.iter().find(is_node_name).cloned());
    let address = |names: &[String], place| {
        names
            .iter()
            .filter_map(|name| name.parse::<IpAddr>().ok())
            .nth(place)
    };
    // The API server's first address is the `kubernetes` Service's.
    (
        name,
        address(&server_names, 1).or(peer.and_then(|peer| address(&peer.names, 0))),
    )
}
