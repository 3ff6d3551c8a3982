//! How containerd starts: the unit of one from `[runtime]`, and what an immutable host's own needs.

use serde_json::json;

use super::Feature;
use crate::compile::plan::{BasePlan, Context, MachinePlan, Public};
use crate::format::Template;
use crate::model::layout::{PROGRAM_FOLDERS, UNITS};
use crate::spec::{Os, Upstream};

pub const FEATURE: Feature = Feature::new("runtime", avoid_usr).with_base(unit);

/// Flatcar's unit names a file in /usr.
const READ_OUR_CONFIG: &str = "\
[Service]
ExecStart=
ExecStart=/usr/bin/containerd --config /etc/containerd/config.toml
";

fn unit(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    let cluster = context.cluster;
    let bin_dir = &cluster.host.bin_dir;
    let drop_ins = format!("{UNITS}/containerd.service.d");
    let is_managed = cluster.settings_of(plan.platform.role).containerd.is_some();
    if cluster.runtime.has(Upstream::Containerd) {
        let variables = json!({ "program": format!("{bin_dir}/containerd") });
        let unit = Public::Template(
            Template(include_str!("files/containerd.service")),
            variables,
        );
        plan.put(&format!("{UNITS}/containerd.service"), 0o644, unit);
    } else if *cluster.host.os == Os::Flatcar && is_managed {
        plan.put(
            &format!("{drop_ins}/10-kubebale-config.conf"),
            0o644,
            Public::text(READ_OUR_CONFIG),
        );
    }
    // containerd looks for its shim and for runc there, and the host may have older ones.
    if cluster.runtime.has(Upstream::Containerd) || cluster.runtime.has(Upstream::Runc) {
        let template = Template("[Service]\nEnvironment={{ path | unit_value }}\n");
        let variables = json!({ "path": format!("PATH={bin_dir}:{}", PROGRAM_FOLDERS.join(":")) });
        plan.put(
            &format!("{drop_ins}/10-kubebale-path.conf"),
            0o644,
            Public::Template(template, variables),
        );
    }
}

/// The kubelet makes this folder, by default below /usr.
fn avoid_usr(plan: &mut MachinePlan<'_>) {
    let host = &plan.context.cluster.host;
    if *host.os != Os::Generic || host.layout.is_usr() {
        plan.configure_kubelet(&json!({ "volumePluginDir": "/var/lib/kubelet/volume-plugins" }));
    }
}
