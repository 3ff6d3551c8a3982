//! containerd: its configuration in the base, and each machine's registries and logins.

use serde_json::{Map, Value as Json, json};

use super::Feature;
use crate::catalog::containerd::drops_deprecated_keys;
use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{BasePlan, Content, Context, MachinePlan, Public};
use crate::model::Stage;
use crate::model::layout::{CONTAINERD_CONFIG, REGISTRY_HOSTS as HOSTS};
use crate::report::Origin;
use crate::spec::{Cluster, Image, Registry, Upstream, Value};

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

fn configure(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    let cluster = context.cluster;
    if let Some(own) = &cluster.settings_of(plan.platform.role).containerd {
        let config = containerd_config(cluster, own).to_json();
        plan.put(CONTAINERD_CONFIG, 0o644, Public::Toml(config));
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
    let own_setting = |key: &str| {
        let mut plugins = own.get("plugins").into_iter().flat_map(Value::entries);
        plugins.find_map(|(_, plugin)| plugin.find(key))
    };
    if own_setting("cni.bin_dirs").is_none_or(|folders| folders.items().is_empty()) {
        let folder = cluster.host.cni_bin_dir.to_string();
        if own_setting("cni.bin_dir").is_none() && needs_bin_dirs(cluster, own) {
            cni["bin_dirs"] = json!([folder]);
        } else {
            cni["bin_dir"] = folder.into();
        }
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

/// Whether the bundled containerd is one without the deprecated keys. It is unknown for a host's own.
fn lacks_deprecated_keys(cluster: &Cluster) -> Option<bool> {
    let version = cluster
        .runtime
        .get(Upstream::Containerd)?
        .version
        .as_ref()?;
    Some(drops_deprecated_keys(version))
}

/// `bin_dirs` came with 2.1, and containerd turns format 2's `bin_dir` into it. In a later format the list is
/// safe unless the host may have 2.0, which would ignore it and use the usual folder.
fn needs_bin_dirs(cluster: &Cluster, own: &Value) -> bool {
    let suits_any_host =
        cluster.version.minor >= 35 || *cluster.host.cni_bin_dir == *"/opt/cni/bin";
    lacks_deprecated_keys(cluster).unwrap_or(is_containerd_2_only(own) && suits_any_host)
}

pub fn is_containerd_2_only(config: &Value) -> bool {
    let version = config
        .get("version")
        .and_then(|version| version.to_json().as_i64());
    version.is_some_and(|version| version >= 3)
}

fn registries(plan: &mut MachinePlan<'_>) {
    let cluster = plan.context.cluster;
    let registries = &cluster.registries;
    // From 2.4 a header is the only login that also covers mirrors and the pause image.
    let has_headers =
        plan.settings().containerd.is_some() && lacks_deprecated_keys(cluster) != Some(false);
    let mut upstreams: Vec<&String> = registries
        .iter()
        .flat_map(|registry| &registry.mirrors)
        .map(|(host, _)| host)
        .collect();
    for registry in registries {
        if let Some(ca) = &registry.ca {
            plan.put(&ca_path(registry), 0o644, Content::text(ca));
        }
        if registry.ca.is_some() || (has_headers && registry.auth.is_some()) {
            upstreams.push(&registry.host);
        }
    }
    for upstream in upstreams {
        let own = registries
            .iter()
            .find(|registry| *registry.host == *upstream);
        let mut hosts = own.map_or(json!({}), |own| access(own, has_headers));
        // containerd wants the table even when it is empty.
        hosts["host"] = registries
            .iter()
            .filter_map(|registry| mirror(registry, upstream, has_headers))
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

/// The settings of `hosts.toml` with which containerd trusts a registry, and logs in to it.
fn access(registry: &Registry, has_headers: bool) -> Json {
    let mut settings = json!({});
    if registry.ca.is_some() {
        settings["ca"] = json!([ca_path(registry)]);
    }
    if let Some(login) = registry.auth.as_ref().filter(|_| has_headers) {
        settings["header"] = json!({ "Authorization": format!("Basic {login}") });
    }
    settings
}

fn mirror(registry: &Registry, upstream: &str, has_headers: bool) -> Option<(String, Json)> {
    let (_, path) = registry.mirrors.iter().find(|(host, _)| host == upstream)?;
    let mut settings = access(registry, has_headers);
    settings["capabilities"] = json!(["pull", "resolve"]);
    settings["override_path"] = true.into();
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
    if lacks_deprecated_keys(cluster) == Some(true) {
        return;
    }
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
