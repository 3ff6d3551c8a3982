//! The host's side: containerd's registries, and units to start.

use serde_json::{Map, Value as Json, json};

use crate::compile::plan::base::{containerd_config, is_containerd_2_only};
use crate::compile::plan::{Content, MachinePlan};
use crate::model::layout;
use crate::spec::Registry;

const HOSTS: &str = "/etc/containerd/certs.d";

pub fn registries(plan: &mut MachinePlan<'_>) {
    let registries = &plan.context.cluster.registries;
    let mut upstreams: Vec<&String> = registries
        .iter()
        .flat_map(|registry| &registry.mirrors)
        .map(|(host, _)| host)
        .collect();
    for registry in registries {
        if let Some(ca) = &registry.ca {
            plan.put(&ca_path(registry), 0o644, Content::text(ca));
            upstreams.push(&registry.host);
        }
    }
    for upstream in upstreams {
        let own = registries
            .iter()
            .find(|registry| *registry.host == *upstream && registry.ca.is_some());
        let mut hosts = own.map_or(json!({}), |own| json!({ "ca": [ca_path(own)] }));
        // containerd wants the table even when it is empty.
        hosts["host"] = registries
            .iter()
            .filter_map(|registry| mirror(registry, upstream))
            .collect();
        plan.put(
            &format!("{HOSTS}/{upstream}/hosts.toml"),
            0o600,
            toml_text(&hosts),
        );
    }
    credentials(plan);
}

fn ca_path(registry: &Registry) -> String {
    format!("{HOSTS}/{}/ca.crt", registry.host)
}

fn mirror(registry: &Registry, upstream: &str) -> Option<(String, Json)> {
    let (_, path) = registry.mirrors.iter().find(|(host, _)| host == upstream)?;
    let mut settings = json!({ "capabilities": ["pull", "resolve"], "override_path": true });
    if registry.ca.is_some() {
        settings["ca"] = json!([ca_path(registry)]);
    }
    Some((format!("https://{}/v2{path}", registry.host), settings))
}

/// containerd's own setting also covers mirrors and the pause image, which the kubelet's file does not.
fn credentials(plan: &mut MachinePlan<'_>) {
    let cluster = plan.context.cluster;
    let logins = cluster.registries.iter().filter_map(|registry| {
        Some((
            registry.host.as_str(),
            json!({ "auth": registry.auth.as_ref()? }),
        ))
    });
    let logins: Vec<(&str, Json)> = logins.collect();
    if logins.is_empty() {
        return;
    }
    let Some(own) = &plan.settings().containerd else {
        let auths: Map<String, Json> = logins
            .into_iter()
            .map(|(host, login)| (host.to_owned(), login))
            .collect();
        plan.put(
            "/var/lib/kubelet/config.json",
            0o600,
            Content::text(format!("{:#}\n", json!({ "auths": auths }))),
        );
        return;
    };
    // containerd 1.7 replaces a plugin's whole section by an import's, so the import repeats it.
    let base = containerd_config(cluster, own).to_json();
    let plugin = if is_containerd_2_only(own) {
        "io.containerd.cri.v1.images"
    } else {
        "io.containerd.grpc.v1.cri"
    };
    let mut section = crate::spec::Value::from_json(&base["plugins"][plugin], plan.feature);
    for (host, login) in logins {
        let host = if host == "docker.io" {
            "registry-1.docker.io"
        } else {
            host
        };
        section.cover(&crate::spec::Value::from_json(
            &json!({ "registry": { "configs": { host: { "auth": login } } } }),
            plan.feature,
        ));
    }
    let import = json!({ "version": base["version"], "plugins": { plugin: section.to_json() } });
    plan.put(
        "/etc/containerd/kubebale/credentials.toml",
        0o600,
        toml_text(&import),
    );
}

fn toml_text(table: &Json) -> Content {
    Content::text(toml::to_string(table).unwrap_or_default())
}

pub fn units(plan: &mut MachinePlan<'_>) {
    let units = &plan.context.cluster.host.units;
    if !units.is_empty() {
        let text = format!("[Unit]\nWants={}\n", units.join(" "));
        plan.put(
            &format!("{}/kubebale.target.d/units.conf", layout::UNITS),
            0o644,
            Content::text(text),
        );
    }
}
