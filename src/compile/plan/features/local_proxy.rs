//! `api-access = "prefer-local"`: an HAProxy on each node's loopback. It passes TLS through untouched.

use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::process::Mount;
use crate::compile::plan::service::Runs;
use crate::compile::plan::{Content, KeyRef, MachinePlan};
use crate::format::Template;
use crate::model::Component::LocalProxy;
use crate::model::Endpoint;
use crate::pki::Ca;
use crate::spec::Image;

pub const FEATURE: Feature =
    Feature::new("local-proxy", edit).with_image(Image::Haproxy, Runs::Everywhere, |cluster| {
        cluster.local_proxy().is_some()
    });

const FOLDER: &str = "/etc/kubernetes/local-proxy";

fn edit(plan: &mut MachinePlan<'_>) {
    let cluster = plan.context.cluster;
    let Some(proxy) = cluster.local_proxy() else {
        return;
    };
    let at = |node: &crate::spec::Node| Endpoint::at(node.address(), *cluster.api_port);
    let mut servers: Vec<(String, Endpoint)> = cluster
        .control_plane()
        .map(|(machine, node)| (machine.output(), at(node)))
        .collect();
    let own = plan.machine.control_plane().map(at);
    let is_preferred = |server: &Endpoint| own.as_ref().is_none_or(|own| own == server);
    let mut backups: Vec<_> = servers
        .extract_if(.., |(_, server)| !is_preferred(server))
        .collect();
    if !servers
        .iter()
        .chain(&backups)
        .any(|(_, server)| *server == *cluster.endpoint)
    {
        backups.push(("endpoint".into(), cluster.endpoint.value.clone()));
    }
    let list = |servers: &[(String, Endpoint)]| -> Json {
        servers
            .iter()
            .map(|(name, server)| json!({ "name": name, "address": server.to_string() }))
            .collect()
    };

    // Readable by all, because HAProxy's image does not run as root.
    let ca = plan.put(
        &format!("{FOLDER}/ca.crt"),
        0o644,
        Content::Key(KeyRef::TrustWithParents(Ca::Kubernetes)),
    );
    let variables = json!({
        "port": *proxy.port,
        "interval": proxy.interval.millis(),
        "timeout": proxy.timeout.millis(),
        "rise": proxy.healthy_after,
        "fall": proxy.unhealthy_after,
        "ca": ca,
        "preferred": list(&servers),
        "backups": list(&backups),
    });
    let config = plan.put(
        &format!("{FOLDER}/haproxy.cfg"),
        0o644,
        Content::Template(Template(include_str!("files/haproxy.cfg")), variables),
    );
    plan.run(LocalProxy, cluster.images.on_node(Image::Haproxy))
        .words(&["-W", "-db", "-f", &config])
        .mount("config", FOLDER, Mount::Folder)
        .also_reads(&config)
        .also_reads(&ca)
        .request("cpu", "25m")
        .request("memory", "32Mi");
}
