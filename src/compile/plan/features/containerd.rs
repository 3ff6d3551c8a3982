//! containerd: its configuration in the base, and each machine's registries and logins.

use serde_json::{Map, Value as Json, json};

use super::Feature;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{BasePlan, Content, Context, MachinePlan, Public};
use crate::model::Stage;
use crate::report::Origin;
use crate::spec::{Cluster, Image, Registry, Value};

pub const FEATURE: Feature = Feature::new("registries", registries)
    .with_base(configure)
    .with_service(&SERVICE)
    .with_image(Image::Pause, Runs::Everywhere, |_| true);

const SERVICE: Service = Service {
    name: "containerd",
    stage: Stage::Runtime,
    runs: Runs::Everywhere,
    unit: None,
    script: None,
    reads: &["/etc/containerd"],
    reloads: &[HOSTS],
};

const HOSTS: &str = "/etc/containerd/certs.d";

fn configure(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    let cluster = context.cluster;
    if let Some(own) = &cluster.settings_of(plan.platform.role).containerd {
        let config = containerd_config(cluster, own).to_json();
        plan.put("/etc/containerd/config.toml", 0o644, Public::Toml(config));
    }
}

/// Version 2 unless the user's part says otherwise: containerd 1.7 reads no later one, and 2 migrates it.
pub fn containerd_config(cluster: &Cluster, own: &Value) -> Value {
    let pause = cluster.images.on_node(Image::Pause);
    let runc =
        json!({ "runtime_type": "io.containerd.runc.v2", "options": { "SystemdCgroup": true } });
    let runtime = json!({ "default_runtime_name": "runc", "runtimes": { "runc": runc } });
    let mut cni = json!({ "conf_dir": "/etc/cni/net.d" });
    // containerd 2 drops its CRI plugin when it is given both `bin_dir` and `bin_dirs`.
    let mut own_plugins = own.get("plugins").into_iter().flat_map(Value::entries);
    let own_folders = own_plugins.find_map(|(_, plugin)| plugin.find("cni.bin_dirs"));
    if own_folders.is_none_or(|folders| folders.items().is_empty()) {
        cni["bin_dir"] = cluster.host.cni_bin_dir.to_string().into();
    }
    let registry = json!({ "config_path": HOSTS });
    let plugins = if is_containerd_2_only(own) {
        json!({
            "io.containerd.cri.v1.images": { "pinned_images": { "sandbox": pause }, "registry": registry },
            "io.containerd.cri.v1.runtime": { "containerd": runtime, "cni": cni },
        })
    } else {
        let cri = json!({ "sandbox_image": pause, "containerd": runtime, "cni": cni, "registry": registry });
        json!({ "io.containerd.grpc.v1.cri": cri })
    };
    let config =
        json!({ "version": 2, "imports": ["/etc/containerd/kubebale/*.toml"], "plugins": plugins });
    let mut config = Value::from_json(&config, Origin::Feature("containerd"));
    config.cover(own);
    config
}

pub fn is_containerd_2_only(config: &Value) -> bool {
    let version = config
        .get("version")
        .and_then(|version| version.to_json().as_i64());
    version.is_some_and(|version| version >= 3)
}

fn registries(plan: &mut MachinePlan<'_>) {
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
            Content::Toml(hosts),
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
    let mut section = Value::from_json(&base["plugins"][plugin], plan.feature);
    for (host, login) in logins {
        let host = if host == "docker.io" {
            "registry-1.docker.io"
        } else {
            host
        };
        section.cover(&Value::from_json(
            &json!({ "registry": { "configs": { host: { "auth": login } } } }),
            plan.feature,
        ));
    }
    let import = json!({ "version": base["version"], "plugins": { plugin: section.to_json() } });
    plan.put(
        "/etc/containerd/kubebale/credentials.toml",
        0o600,
        Content::Toml(import),
    );
}
