//! Gives the user's templates their variables, which docs/reference/spec.md lists.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use super::MachinePlan;
use crate::format::UserTemplate;
use crate::model::Platform;
use crate::report::{Report, Sourced};
use crate::spec::{Body, Cluster, Image, Node, UserFile};

pub fn base_variables(cluster: &Cluster, platform: Platform) -> Json {
    let network = &cluster.network;
    let images: Map<String, Json> = Image::ALL
        .iter()
        .map(|(image, name)| {
            (
                name.replace('-', "_"),
                cluster.images.on_node(*image).into(),
            )
        })
        .collect();
    json!({
        "cluster": {
            "name": cluster.name.to_string(),
            "kubernetes": cluster.version.to_string(),
            "domain": cluster.domain.to_string(),
            "api_port": *cluster.api_port,
        },
        "network": {
            "pods": network.pods.iter().map(|range| range.to_string()).collect::<Vec<_>>(),
            "services": network.services.iter().map(|range| range.to_string()).collect::<Vec<_>>(),
            "dns": network.dns_address(),
        },
        "images": images,
        "role": platform.role,
        "arch": platform.arch,
    })
}

pub fn machine_variables(plan: &MachinePlan<'_>) -> Json {
    let (cluster, machine) = (plan.context.cluster, plan.machine);
    let named = |name: &str, node: &Node| {
        let addresses: Vec<_> = node.addresses.iter().map(|address| *address).collect();
        json!({ "name": name, "address": node.address(), "addresses": addresses })
    };
    let mut node = machine.node().map_or_else(
        || json!({ "pool": machine.name.to_string() }),
        |node| named(&machine.name, node),
    );
    node["role"] = json!(machine.platform.role);
    node["arch"] = json!(machine.platform.arch);
    node["labels"] = machine
        .labels
        .iter()
        .map(|(key, value)| (key.clone(), value.value.clone()))
        .collect();
    node["vars"] = machine.vars.clone();

    let mut variables = base_variables(cluster, machine.platform);
    variables["node"] = node;
    variables["control_plane"] = cluster
        .control_plane()
        .map(|(machine, node)| named(&machine.name, node))
        .collect();
    variables["cluster"]["endpoint"] = cluster.endpoint.to_string().into();
    variables["cluster"]["endpoint_host"] = cluster.endpoint.host.to_string().into();
    variables["cluster"]["endpoint_port"] = cluster.endpoint.port.into();
    variables
}

pub fn render(
    template: &Sourced<UserTemplate>,
    variables: &Json,
    report: &Report,
) -> Option<String> {
    let fix = "docs/reference/spec.md lists the variables; a base file sees no node or endpoint, and a pool has no name or address. Text between `{% raw %}` and `{% endraw %}` stays as it is";
    template
        .render(variables)
        .map_err(|why| report.error("template", &[template.origin], why, fix))
        .ok()
}

/// Returns a user's file as bytes, or `None` if it was not read or its fault has been reported.
pub fn body(
    file: &UserFile,
    report: &Report,
    variables: impl FnOnce() -> Json,
) -> Option<Arc<[u8]>> {
    match file.body.given()? {
        Body::Bytes(bytes) => Some(bytes.clone()),
        // A template that has failed once is not rendered again, since that could take minutes for thousands of
        // nodes.
        Body::Template(template) if report.has_error_at(template.origin) => None,
        Body::Template(template) => {
            Some(render(template, &variables(), report)?.into_bytes().into())
        }
    }
}
