//! What `kubebale-etcd-join` needs on a control-plane node that is no founder.

use serde_json::json;

use super::etcd::{initial_cluster, peer_url};
use crate::compile::plan::{Content, MachinePlan};
use crate::format::Template;
use crate::model::Component::Etcd;
use crate::model::{Endpoint, layout};

pub fn edit(plan: &mut MachinePlan<'_>) {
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
        Content::Template(Template::ShellVariables, variables),
    );
}
