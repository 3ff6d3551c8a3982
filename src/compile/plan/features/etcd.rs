//! etcd, stacked or external, and the API server's connection to it.

use std::net::IpAddr;

use serde_json::json;

use super::Feature;
use super::kubelet::own_hosts;
use super::serving::loopback_hosts;
use crate::compile::plan::process::Mount;
use crate::compile::plan::service::Runs;
use crate::compile::plan::{Content, KeyRef, MachinePlan, Process};
use crate::format::Template;
use crate::model::Component::{self, ApiServer, Etcd as Member};
use crate::model::{Endpoint, EtcdMembers, EtcdVersion, Invariants, layout};
use crate::pki::{Ca, Usage};
use crate::report::Sourced;
use crate::spec::{Etcd, Image, Node};

pub const FEATURE: Feature =
    Feature::new("etcd", edit).with_image(Image::Etcd, Runs::OnControlPlane, |cluster| {
        cluster.has_stacked_etcd()
    });

const LOCAL: &str = "https://127.0.0.1:2379";

fn edit(plan: &mut MachinePlan<'_>) {
    let Some(node) = plan.machine.control_plane() else {
        return;
    };
    let (ca, client) = (
        layout::pki("etcd/ca.crt"),
        layout::pki("apiserver-etcd-client"),
    );
    match &plan.context.cluster.etcd {
        Etcd::Stacked { .. } => {
            member(plan, node);
            plan.put_leaf(
                &client,
                plan.leaf("apiserver-etcd-client", "kube-apiserver-etcd-client")
                    .under(Ca::Etcd),
            );
            plan.edit(ApiServer).set("etcd-servers", LOCAL);
        }
        Etcd::External {
            endpoints,
            ca: trusted,
            client: pair,
        } => {
            plan.put(
                &ca,
                0o644,
                trusted.given().map_or(Content::Withheld, Content::text),
            );
            plan.put_pair(&client, pair.given().map(|pair| &pair.value));
            for endpoint in endpoints {
                plan.edit(ApiServer)
                    .add_item_from("etcd-servers", endpoint.origin, endpoint.url());
            }
        }
    }
    let mut server = plan.edit(ApiServer);
    server
        .set("etcd-cafile", ca)
        .set("etcd-certfile", format!("{client}.crt"))
        .set("etcd-keyfile", format!("{client}.key"));
}

fn member(plan: &mut MachinePlan<'_>, node: &Node) {
    let (cluster, name, data) = (
        plan.context.cluster,
        &plan.machine.name,
        &plan.settings().etcd_data_dir,
    );
    let ca = plan.put_key("etcd/ca.crt", KeyRef::Trust(Ca::Etcd));
    let hosts = [own_hosts(plan, node), loopback_hosts()].concat();
    // The server's certificate is a client's too: etcd's own HTTP gateway dials with it.
    let [server, peer] = ["server", "peer"].map(|kind| {
        let leaf = plan
            .leaf(&format!("etcd-{kind}"), name)
            .under(Ca::Etcd)
            .serving(Usage::Both, hosts.clone());
        plan.put_leaf(&layout::pki(&format!("etcd/{kind}")), leaf)
    });
    let health = plan
        .leaf("etcd-healthcheck-client", "kube-etcd-healthcheck-client")
        .under(Ca::Etcd);
    plan.put_leaf(&layout::pki("etcd/healthcheck-client"), health);
    plan.put(
        "/etc/sysusers.d/kubebale-etcd.conf",
        0o644,
        Content::text("u etcd - \"etcd\"\n"),
    );
    let ownership = Content::Template(
        Template("d {{ path | unit_value }} 0700 etcd etcd -\n"),
        json!({ "path": data.to_string() }),
    );
    plan.put("/etc/tmpfiles.d/kubebale-etcd.conf", 0o644, ownership);

    let (peers, joins) = initial_cluster(plan);
    let peers: Vec<String> = peers
        .iter()
        .map(|(name, address)| format!("{name}={}", peer_url(*address)))
        .collect();
    let client_url = Endpoint::at(node.address(), 2379).url();
    let mut etcd = plan.run(Member, cluster.images.on_node(Image::Etcd));
    etcd.set("name", name)
        .set_from("data-dir", data.origin, data)
        .set("advertise-client-urls", &client_url)
        .set("listen-client-urls", format!("{LOCAL},{client_url}"))
        .set("initial-advertise-peer-urls", peer_url(node.address()))
        .set("listen-peer-urls", peer_url(node.address()))
        .set("listen-metrics-urls", "http://127.0.0.1:2381")
        .set("initial-cluster", peers.join(","))
        .set(
            "initial-cluster-state",
            if joins { "existing" } else { "new" },
        )
        .set("initial-cluster-token", &cluster.name)
        .set("cert-file", server.0)
        .set("key-file", server.1)
        .set("client-cert-auth", true)
        .set("trusted-ca-file", &ca)
        .set("peer-cert-file", peer.0)
        .set("peer-key-file", peer.1)
        .set("peer-client-cert-auth", true)
        .set("peer-trusted-ca-file", &ca)
        .mount("data", data, Mount::WritableFolder)
        .mount("pki", &layout::pki("etcd"), Mount::Folder)
        .request("cpu", "100m")
        .request("memory", "100Mi");
    if cluster.images.etcd.0 == 5 {
        // From 3.6, 10,000 is the default.
        etcd.set("snapshot-count", 10_000);
        etcd.set("experimental-initial-corrupt-check", true)
            .set("experimental-watch-progress-notify-interval", "5s");
    } else {
        etcd.gate("InitialCorruptCheck", true)
            .set("watch-progress-notify-interval", "5s");
    }
}

/// The value of a flag, or of its variable. An empty one is unset.
pub fn etcd_setting(etcd: &Process, flag: &str) -> Option<Sourced<String>> {
    let variable = format!("ETCD_{}", flag.to_uppercase().replace('-', "_"));
    let given = etcd
        .value(flag)
        .or_else(|| etcd.env.get(&variable).cloned());
    given.filter(|value| !value.is_empty())
}

pub(super) fn peer_url(address: IpAddr) -> String {
    Endpoint::at(address, 2380).url()
}

/// The members that this one starts among, and whether it joins them: a joiner comes last, after the
/// founders and the earlier joiners.
pub(super) fn initial_cluster<'a>(plan: &MachinePlan<'a>) -> (Vec<(&'a str, IpAddr)>, bool) {
    let Some(members) = &plan.context.lock.etcd else {
        return (Vec::new(), false);
    };
    let place = members
        .joiners
        .iter()
        .position(|joiner| *joiner == *plan.machine.name.value);
    let names = members.founders.iter().chain(
        members
            .joiners
            .iter()
            .take(place.map_or(0, |place| place + 1)),
    );
    let with_address = |name: &'a String| {
        let (_, node) = plan
            .context
            .cluster
            .control_plane()
            .find(|(machine, _)| *machine.name.value == **name)?;
        Some((name.as_str(), node.address()))
    };
    (names.filter_map(with_address).collect(), place.is_some())
}

impl MachinePlan<'_> {
    /// What a running cluster depends on, for a control-plane node's manifest.
    pub fn invariants(&self) -> Invariants {
        let cluster = self.context.cluster;
        let flags = |component: Component, name: &str| -> Vec<String> {
            let flag = self
                .get(component)
                .and_then(|process| process.flags.get(name));
            let values = flag.into_iter().flat_map(|flag| flag.occurrences());
            values.map(|value| value.value).collect()
        };
        let recorded = self
            .context
            .lock
            .etcd
            .as_ref()
            .filter(|_| cluster.has_stacked_etcd());
        let stacked = recorded.map(|recorded| {
            let (minor, patch) = *cluster.images.etcd;
            let members = cluster
                .control_plane()
                .map(|(machine, node)| (machine.name.to_string(), peer_url(node.address())));
            EtcdMembers {
                version: EtcdVersion { minor, patch },
                founders: recorded.founders.iter().cloned().collect(),
                members: members.collect(),
            }
        });
        Invariants::of(&flags, cluster.control_plane().count(), stacked)
    }
}

/// etcd's data folder on the host and in its pod. The spec's own flags and volumes may have moved either.
pub(super) fn data_folder(plan: &MachinePlan<'_>) -> Option<(String, String)> {
    let etcd = plan.get(Component::Etcd)?;
    let in_pod = etcd
        .value("data-dir")
        .or_else(|| etcd.env.get("ETCD_DATA_DIR").cloned())?
        .value;
    Some((etcd.host_path(&in_pod)?.1, in_pod))
}
