//! `host.layout = "usr"`: how a base that an OS image brings starts its node.

use serde_json::json;

use super::Feature;
use crate::compile::plan::{BasePlan, Context, Public};
use crate::format::Template;
use crate::model::layout::{self, UNITS, usr};

/// It edits what other features have put into the base, so it comes after them.
pub const FEATURE: Feature = Feature::new("os-image", |_| {}).with_base(edit);

/// A system extension is merged once the boot has begun, when only `Upholds=` still starts a unit. That also restarts
/// a unit as soon as it stops, so it names a target that nobody needs to stop.
const START: &str = "[Unit]\nWants=kubebale-start.target\nUpholds=kubebale-start.target\n";
const START_TARGET: &str =
    "[Unit]\nDescription=Start kubebale.target once\nWants=kubebale.target\n";
const TARGET: &str = "[Unit]\nWants=kubebale-boot.service\n";
const KUBELET: &str = "[Unit]\nRequires=kubebale-boot.service\nWants=kubebale-images.service\n";
/// The base's images are imported even if no image set has made the folder below `/var`.
const IMPORTER: &str =
    "[Unit]\nConditionPathIsDirectory=\n\n[Service]\nStateDirectory=kubebale/images\n";
/// systemd looks for a program without a folder in its own, fixed path.
const CONTAINERD: &str =
    "[Service]\nExecStart=\nExecStart={{ program | unit_value }} --config {{ config }}\n";

fn edit(plan: &mut BasePlan<'_>, context: &Context<'_>) {
    let cluster = context.cluster;
    if cluster.host.layout.is_etc() {
        return;
    }
    let bin_dir = &cluster.host.bin_dir;
    let services = plan.services.iter();
    let services = Vec::from_iter(services.map(|service| format!("{}.service", service.name)));
    let boot = Public::Template(
        Template(include_str!("files/kubebale-boot.service")),
        json!({ "program": format!("{bin_dir}/kubebale"), "services": services }),
    );
    for (name, content) in [
        ("kubebale-boot.service", boot),
        ("kubebale-start.target", Public::text(START_TARGET)),
        ("multi-user.target.d/kubebale.conf", Public::text(START)),
        ("kubebale.target.d/os-image.conf", Public::text(TARGET)),
        ("kubelet.service.d/05-os-image.conf", Public::text(KUBELET)),
        (
            "kubebale-images.service.d/os-image.conf",
            Public::text(IMPORTER),
        ),
    ] {
        plan.put(&format!("{UNITS}/{name}"), 0o644, content);
    }
    if cluster.settings_of(plan.platform.role).containerd.is_some() {
        let program = match cluster.runtime.has(crate::spec::Upstream::Containerd) {
            true => format!("{bin_dir}/containerd"),
            false => "containerd".to_owned(),
        };
        let variables = json!({ "program": program, "config": usr::CONTAINERD_CONFIG });
        plan.put(
            &format!("{UNITS}/containerd.service.d/10-kubebale-config.conf"),
            0o644,
            Public::Template(Template(CONTAINERD), variables),
        );
    }

    let sysctls = cluster.host.layout.place(layout::SYSCTLS);
    replace_in(
        plan,
        &format!("{bin_dir}/kubebale-host"),
        layout::SYSCTLS,
        &sysctls,
    );
    replace_in(
        plan,
        &format!("{bin_dir}/{}", layout::IMAGE_IMPORTER),
        "in list sets/",
        &format!("in {}/*.list sets/", usr::IMAGES),
    );
}

/// The scripts are plain shell that ShellCheck reads, and so are no templates.
fn replace_in(plan: &mut BasePlan<'_>, script: &str, old: &str, new: &str) {
    let content = plan.generated.get_mut(script).map(|file| &mut file.content);
    if let Some(Public::Bytes(bytes)) = content {
        let text = String::from_utf8_lossy(bytes).replace(old, new);
        *bytes = text.as_bytes().into();
    }
}
