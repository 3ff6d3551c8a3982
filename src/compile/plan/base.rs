//! The plan of a base output. It holds no node and no key, so nothing made from it can leak one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::{Context, user_template};
use crate::model::{Platform, Version};
use crate::report::Origin;
use crate::spec::{Cluster, HostLayout, Image, Value};

pub struct BasePlan<'a> {
    pub cluster: &'a str,
    pub version: Version,
    pub platform: Platform,
    pub host: &'a HostLayout,
    pub ipv6: bool,
    /// `None` leaves the host's configuration alone.
    pub containerd: Option<Json>,
    /// The user's files by path, each with its mode.
    pub files: BTreeMap<String, (Arc<[u8]>, u32)>,
}

impl<'a> BasePlan<'a> {
    pub(super) fn new(context: &Context<'a>, platform: Platform) -> Self {
        let cluster = context.cluster;
        let settings = cluster.settings_of(platform.role);
        let files = settings.files.iter().filter(|file| file.base).map(|file| {
            let bytes = user_template::body(file, context.report, || {
                user_template::base_variables(cluster, platform)
            });
            (file.path.to_string(), (bytes, file.mode))
        });
        Self {
            cluster: &cluster.name,
            version: *cluster.version,
            platform,
            host: &cluster.host,
            ipv6: cluster.network.has_ipv6(),
            containerd: settings
                .containerd
                .as_ref()
                .map(|own| containerd_config(cluster, own).to_json()),
            files: files.collect(),
        }
    }
}

/// Version 2 unless the user's part says otherwise: containerd 1.7 reads no later one, and 2 migrates it.
pub fn containerd_config(cluster: &Cluster, own: &Value) -> Value {
    let pause = cluster.images.on_node(Image::Pause);
    let runtime = json!({
        "default_runtime_name": "runc",
        "runtimes": { "runc": { "runtime_type": "io.containerd.runc.v2", "options": { "SystemdCgroup": true } } },
    });
    let cni =
        json!({ "bin_dir": cluster.host.cni_bin_dir.to_string(), "conf_dir": "/etc/cni/net.d" });
    let registry = json!({ "config_path": "/etc/containerd/certs.d" });
    let plugins = if is_containerd_2_only(own) {
        json!({
            "io.containerd.cri.v1.images": { "pinned_images": { "sandbox": pause }, "registry": registry },
            "io.containerd.cri.v1.runtime": { "containerd": runtime, "cni": cni },
        })
    } else {
        json!({ "io.containerd.grpc.v1.cri": { "sandbox_image": pause, "containerd": runtime, "cni": cni, "registry": registry } })
    };
    let config =
        json!({ "version": 2, "imports": ["/etc/containerd/kubebale/*.toml"], "plugins": plugins });
    let mut config = Value::from_json(&config, Origin::Feature("containerd"));
    config.cover(own);
    config
}

pub fn is_containerd_2_only(config: &Value) -> bool {
    config
        .get("version")
        .and_then(|version| version.to_json().as_i64())
        .is_some_and(|version| version >= 3)
}
