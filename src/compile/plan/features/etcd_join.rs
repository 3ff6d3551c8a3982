//! What `kubebale-etcd-join` needs on a control-plane node that is no founder.

use serde_json::json;

use super::Feature;
use super::etcd::{initial_cluster, peer_url};
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{Content, MachinePlan};
use crate::model::Component::Etcd;
use crate::model::{Endpoint, Stage, layout};

pub const FEATURE: Feature = Feature::new("etcd-join", edit).with_service(&SERVICE);

const SERVICE: Service = Service {
    name: "kubebale-etcd-join",
    stage: Stage::Membership,
    runs: Runs::OnControlPlane,
    unit: Some(include_str!("files/kubebale-etcd-join.service")),
    script: Some(include_str!("files/kubebale-etcd-join.sh")),
    reads: &["/etc/kubebale/etcd-join.env"],
    reloads: &[],
};

fn edit(plan: &mut MachinePlan<'_>) {
    let Some(((members, true), node)) = plan
        .get(Etcd)
        .map(|_| initial_cluster(plan))
        .zip(plan.machine.node())
    else {
        return;
    };
    let mut earlier: Vec<String> = members
        .iter()
        .filter(|(_, address)| *address != node.address())
        .map(|(_, address)| peer_url(*address))
        .collect();
    earlier.sort();
    let servers: Vec<String> = members
        .iter()
        .map(|(_, address)| Endpoint::at(*address, 2379).url())
        .collect();
    let variables = json!({
        "PEER": peer_url(node.address()),
        "EARLIER": earlier.join(" "),
        "SERVERS": servers.join(" "),
        "DATA": plan.settings().etcd_data_dir.to_string(),
    });
    plan.put(
        &format!("{}/etcd-join.env", layout::KUBEBALE),
        0o644,
        Content::shell_variables(variables),
    );
}
