//! `kubebale-etcd-join`, by which a control-plane node with an empty disk asks the others before its etcd starts.

use serde_json::json;

use super::Feature;
use super::etcd::{data_folder, initial_cluster, peer_url};
use super::kubelet::own_hosts;
use super::serving::loopback_hosts;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{BasePlan, Content, Context, MachinePlan, Public};
use crate::format::Template;
use crate::model::{Endpoint, Stage, layout};

pub const FEATURE: Feature = Feature::new("etcd-join", edit)
    .with_base(hold_before_kubelet)
    .with_service(&SERVICE);

const SERVICE: Service = Service {
    name: "kubebale-etcd-join",
    stage: Stage::Membership,
    runs: Runs::OnControlPlane,
    unit: Some(include_str!("files/kubebale-etcd-join.service")),
    script: Some(include_str!("files/kubebale-etcd-join.sh")),
    // It reads its variables again at each step, so a new node restarts nothing on the others.
    reads: &[],
    reloads: &[],
};

/// This is part of the kubelet's start, since cloud-init may write the node's files after systemd has skipped the unit.
fn hold_before_kubelet(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    if !SERVICE.runs.on(plan.platform.role) {
        return;
    }
    let program = format!("{}/{}", context.cluster.host.bin_dir, layout::ETCD_HOLD);
    let script = Public::text(include_str!("files/kubebale-etcd-hold.sh"));
    plan.put(&program, 0o755, script);
    let drop_in = Template("[Service]\nExecStartPre={{ program | unit_value }}\n");
    plan.put(
        &format!("{}/kubelet.service.d/05-etcd-join.conf", layout::UNITS),
        0o600,
        Public::Template(drop_in, json!({ "program": program })),
    );
}

/// A disk that is mounted late would look empty. A sole node waits too, so that a second one restarts nothing on it.
fn await_data_disk(plan: &mut MachinePlan<'_>, data: &str) {
    let drop_in = "[Unit]\nRequiresMountsFor={{ path | unit_value }}\n";
    for service in ["kubelet", SERVICE.name] {
        let path = format!("{}/{service}.service.d/05-etcd-data.conf", layout::UNITS);
        if !plan.files.contains_key(&path) {
            let content = Content::Template(Template(drop_in), json!({ "path": data }));
            plan.put(&path, 0o600, content);
        }
    }
}

fn edit(plan: &mut MachinePlan<'_>) {
    let (Some((data, data_in_pod)), Some(node)) = (data_folder(plan), plan.machine.node()) else {
        return;
    };
    await_data_disk(plan, &data);
    let cluster = plan.context.cluster;
    let others = cluster.control_plane().map(|(_, other)| other.address());
    let servers: Vec<String> = others
        .filter(|address| *address != node.address())
        .map(|address| Endpoint::at(address, 2379).url())
        .collect();
    let own = [own_hosts(plan, node), loopback_hosts()].concat();
    let endpoint = (!own.contains(&cluster.endpoint.host)).then(|| cluster.endpoint.url());
    let (first, joins) = initial_cluster(plan);
    // Each clone of an appliance is a cluster of its own, whatever answers at the endpoint.
    if cluster.appliance.is_some() || (servers.is_empty() && endpoint.is_none() && !joins) {
        return;
    }
    // Only a founder needs to know its fellows.
    let founders = first.iter().filter(|_| !joins);
    let founders: Vec<String> = founders.map(|(_, address)| peer_url(*address)).collect();
    let variables = json!({
        "PEER": peer_url(node.address()),
        "SERVERS": servers.join(" "),
        "ENDPOINT": endpoint.unwrap_or_default(),
        "FOUNDERS": founders.join(" "),
        "DATA": data,
        "DATA_IN_POD": data_in_pod,
    });
    plan.put(
        layout::ETCD_JOIN_VARIABLES,
        0o644,
        Content::shell_variables(variables),
    );
}
