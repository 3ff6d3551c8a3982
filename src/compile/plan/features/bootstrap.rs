//! What the bootstrap unit needs: administrators, their rights, the user's manifests and the nodes' labels and ranges.

use serde_json::{Map, Value as Json, json};

use super::Feature;
use super::api_server::KUBELET_CLIENT;
use crate::compile::plan::admin::{ADMINISTRATORS, ADMINS};
use crate::compile::plan::objects::{self, CONTROL_PLANE, Subject};
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{Content, File, MachinePlan, set};
use crate::model::{Endpoint, Stage, layout};
use crate::spec::labels::kubelet_may_set;
use crate::spec::{ApiAccess, Machine};

pub const FEATURE: Feature = Feature::new("bootstrap", edit).with_service(&SERVICE);

const SERVICE: Service = Service {
    name: "kubebale-bootstrap",
    stage: Stage::Bootstrap,
    runs: Runs::OnControlPlane,
    unit: Some(include_str!("files/kubebale-bootstrap.service")),
    script: Some(include_str!("files/kubebale-bootstrap.sh")),
    reads: &[
        layout::BOOTSTRAP,
        "/etc/kubebale/node-labels",
        layout::BOOTSTRAP_VARIABLES,
    ],
    reloads: &[],
};

fn edit(plan: &mut MachinePlan<'_>) {
    let Some(node) = plan.machine.control_plane() else {
        return;
    };
    let (cluster, lock) = (plan.context.cluster, plan.context.lock);
    // Not through the local proxy: these must work when the kubelet does not.
    let server = match *cluster.api_access {
        ApiAccess::Endpoint => cluster.endpoint.value.clone(),
        _ => Endpoint::at(node.address(), *cluster.api_port),
    };
    for (name, user, group) in ADMINISTRATORS {
        plan.put_kubeconfig(name, plan.leaf(name, user).in_groups([group]), &server);
    }
    let rights = vec![
        objects::binding(ADMINS, "cluster-admin", &Subject::Group(ADMINS)),
        objects::binding(
            "kubebale:kubelet-api-admin",
            "system:kubelet-api-admin",
            &Subject::User(KUBELET_CLIENT),
        ),
    ];
    plan.bootstrap("10-rbac", rights, Vec::new());
    for manifest in &cluster.manifests {
        let file = File {
            content: Content::Bytes(manifest.text.value.clone()),
            mode: 0o600,
            origin: manifest.text.origin,
        };
        plan.files.insert(set::path_of(manifest), file);
    }
    for (machine, _) in cluster.nodes() {
        let labels = reserved_labels(machine);
        let ranges = lock.pod_ranges.of(&machine.name);
        if !labels.is_empty() || !ranges.is_empty() {
            let mut node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": machine.name.to_string(), "labels": labels } });
            if let Some(first) = ranges.first() {
                node["spec"] = json!({ "podCIDR": first, "podCIDRs": ranges });
            }
            let path = format!("{}/node-labels/{}.yaml", layout::KUBEBALE, machine.name);
            plan.put(&path, 0o644, Content::Objects(vec![node], Vec::new()));
        }
    }
    let release = u32::from(cluster.version.minor) * 10_000 + u32::from(cluster.version.patch);
    let mut variables = json!({ "REVISION": lock.revision, "RELEASE": release });
    if *cluster.prune {
        variables["PRUNE"] = "yes".into();
    }
    plan.put(
        layout::BOOTSTRAP_VARIABLES,
        0o644,
        Content::shell_variables(variables),
    );
}

/// The labels that a kubelet may not give itself.
fn reserved_labels(machine: &Machine) -> Map<String, Json> {
    let own = machine
        .labels
        .iter()
        .filter(|(key, _)| !kubelet_may_set(key));
    let role = machine
        .control_plane()
        .map(|_| (CONTROL_PLANE.to_owned(), "".into()));
    role.into_iter()
        .chain(own.map(|(key, value)| (key.clone(), value.as_str().into())))
        .collect()
}
