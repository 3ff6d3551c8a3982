//! `[vip]`: keepalived as a static pod. A unit of the host asks the API server, so the image needs no tools.

use std::net::IpAddr;

use serde_json::json;

use super::Feature;
use crate::compile::plan::process::Mount;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{Content, MachinePlan};
use crate::format::Template;
use crate::model::layout::VIP_VARIABLES;
use crate::model::{Component, Stage};
use crate::spec::{Image, Node, Volume};

/// It reads the API server's finished flags, so it comes after the user's edits.
pub const FEATURE: Feature = Feature::new("vip", edit)
    .with_service_if(&SERVICE, |cluster| cluster.vip.is_some())
    .with_image(Image::Keepalived, Runs::OnControlPlane, |cluster| {
        cluster.vip.is_some()
    });

const SERVICE: Service = Service {
    name: "kubebale-vip",
    stage: Stage::Host,
    runs: Runs::OnControlPlane,
    unit: Some(include_str!("files/kubebale-vip.service")),
    script: Some(include_str!("files/kubebale-vip.sh")),
    reads: &[VIP_VARIABLES],
    reloads: &[],
};

const FOLDER: &str = "/etc/kubernetes/keepalived";
const IN_THE_POD: &str = "/etc/keepalived";
/// Where the unit tells keepalived the interface, and whether the API server is ready.
const SHARED: &str = "/run/kubebale/vip";
const FOUNDERS_PRIORITY: usize = 100;

fn edit(plan: &mut MachinePlan<'_>) {
    let cluster = plan.context.cluster;
    let (Some(vip), Some(node)) = (&cluster.vip, plan.machine.control_plane()) else {
        return;
    };
    let beside_vip = |node: &Node| -> Option<IpAddr> {
        let mut addresses = node.addresses.iter().map(|address| *address);
        addresses.find(|address| address.is_ipv4() == vip.address.is_ipv4())
    };
    // A rule reports the lack of either.
    let (Some(own), Some(server)) = (beside_vip(node), plan.probes(Component::ApiServer)) else {
        return;
    };
    let settings = json!({
        "VIP": *vip.address,
        "ADDRESS": own,
        "INTERFACE": vip.interface.as_deref().unwrap_or_default(),
        "SERVER": server.url(""),
    });
    plan.put(VIP_VARIABLES, 0o644, Content::shell_variables(settings));

    let servers = cluster
        .control_plane()
        .filter_map(|(_, node)| beside_vip(node));
    let peers: Vec<IpAddr> = servers.filter(|address| *address != own).collect();
    let variables = json!({
        "address": *vip.address,
        "router_id": vip.router_id,
        "priority": priority(plan),
        "own": own,
        "peers": peers,
        "shared": SHARED,
    });
    plan.put(
        &format!("{FOLDER}/keepalived.conf"),
        0o644,
        Content::Template(Template(include_str!("files/keepalived.conf")), variables),
    );
    // Debian's build exits without this file, which it only quotes in `--version`.
    plan.put(
        &format!("{FOLDER}/keepalived.config-opts"),
        0o644,
        Content::text("unknown\n"),
    );
    let settings = Volume {
        host_path: FOLDER.into(),
        mount_path: IN_THE_POD.into(),
        read_only: true,
        kind: Some("DirectoryOrCreate".into()),
    };
    let config = format!("{IN_THE_POD}/keepalived.conf");
    plan.run(Component::Vip, cluster.images.on_node(Image::Keepalived))
        .words(&[
            "--dont-fork",
            "--log-console",
            "--vrrp",
            "--use-file",
            &config,
        ])
        .volume("config", settings)
        // keepalived 2.3 ignores a tracked file on a read-only mount, and would then never give the address up.
        .mount("state", SHARED, Mount::WritableFolder)
        .also_reads(&config)
        .request("cpu", "25m")
        .request("memory", "16Mi");
}

/// A new node hears from nobody until the others list it, so it takes the address. They then must yield.
fn priority(plan: &MachinePlan<'_>) -> usize {
    let mut joiners = plan.context.lock.etcd.iter().flat_map(|etcd| &etcd.joiners);
    let place = joiners.position(|name| *name == *plan.machine.name.value);
    FOUNDERS_PRIORITY + place.map_or(0, |place| place.min(100) + 1)
}
