//! Rules on containerd's configuration, which ignores what it does not know.

use super::Checker;
use super::kubelet::setting;
use crate::compile::plan::{MachinePlan, containerd_config, is_containerd_2_only};
use crate::format::yaml::texts;
use crate::model::below;
use crate::report::{Origin, Sourced};
use crate::spec::Value;

const SOCKET: &str = "/run/containerd/containerd.sock";

pub fn config(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(user_config) = &checker
        .cluster
        .settings_of(plan.machine.platform.role)
        .containerd
    else {
        return;
    };
    socket(plan, user_config, checker);
    super::containerd_keys::known(user_config, checker);
    let driver = setting(plan, "cgroup-driver", "cgroupDriver");
    if user_config.entries().next().is_none()
        && driver
            .as_ref()
            .is_some_and(|driver| driver.origin.span().is_none())
    {
        return;
    }
    let config = &containerd_config(checker.cluster, user_config);
    if let Some(disabled) = config.get("disabled_plugins")
        && texts(&disabled.to_json()).any(|name| name.split('.').any(|part| part == "cri"))
    {
        checker.report(
            &[disabled.origin],
            "the kubelet needs containerd's CRI plugin",
            "take it out of the list",
        );
    }
    for (name, plugin) in config.get("plugins").into_iter().flat_map(Value::entries) {
        if name.split('.').count() < 4 {
            let fix = "write its full name in quotes, as in \"io.containerd.grpc.v1.cri\"";
            checker.report(
                &[plugin.key],
                format!("containerd has no plugin {name:?}"),
                fix,
            );
        } else if name.starts_with("io.containerd.cri.v1.") && !is_containerd_2_only(config) {
            let fix = "set `version = 3` in [containerd.config]";
            checker.report(
                &[plugin.key],
                format!("{name} belongs to containerd 2's format"),
                fix,
            );
        }
        if let Some((one, several)) = plugin.find("cni.bin_dir").zip(plugin.find("cni.bin_dirs"))
            && one.to_json() != ""
            && !several.items().is_empty()
        {
            checker.report(
                &[one.key, several.key],
                "containerd 2 drops its CRI plugin when it has both `bin_dir` and `bin_dirs`",
                "keep one",
            );
        }
        if let Some(old) = plugin.get("systemd_cgroup")
            && name == "io.containerd.grpc.v1.cri"
            && old.to_json() == true
        {
            checker.report(
                &[old.key],
                "containerd drops its CRI plugin when it has `systemd_cgroup`",
                "remove it: runc's option SystemdCgroup is already on",
            );
        }
        registries(plugin, checker);
        runtimes(plugin, driver.as_ref(), checker);
    }
}

/// Normalizes a path: it drops a trailing slash, and resolves /var/run, which is a link to /run.
pub(super) fn without_links(path: &str) -> String {
    let path = path.trim_end_matches('/');
    below(path, "/var/run").map_or(path.to_owned(), |rest| format!("/run{rest}"))
}

pub(super) fn served_socket(user_config: &Value) -> Sourced<String> {
    let server = user_config
        .get("plugins")
        .and_then(|all| all.get("io.containerd.server.v1.grpc"));
    let given = server
        .or(user_config.get("grpc"))
        .and_then(|server| server.get("address"));
    or_default_socket(given.and_then(|address| Some(address.origin.of(address.text()?))))
}

/// Both containerd and the kubelet take an empty address for the usual one.
fn or_default_socket(given: Option<Sourced<String>>) -> Sourced<String> {
    let given = given.filter(|address| !address.is_empty());
    given.unwrap_or(Origin::Default.of(SOCKET.to_owned()))
}

fn socket(plan: &MachinePlan<'_>, user_config: &Value, checker: &Checker<'_>) {
    let dialled = or_default_socket(setting(
        plan,
        "container-runtime-endpoint",
        "containerRuntimeEndpoint",
    ));
    let served = served_socket(user_config);
    let place = |text: &str| without_links(text.trim_start_matches("unix://"));
    let payload = &checker.cluster.payload;
    let imports =
        *payload.airgap || !payload.images.is_empty() || !checker.cluster.image_sets.is_empty();
    if imports && place(&served) != SOCKET {
        let message = format!("the bundle's images are imported through {SOCKET}");
        checker.warn(&[served.origin], message, "leave the socket there");
    }
    if place(&served) == place(&dialled) {
        return;
    }
    let message = format!("containerd listens on {served}, and the kubelet dials {dialled}");
    if dialled.origin.span().is_none() {
        let fix = "remove it, or set the kubelet's containerRuntimeEndpoint to it";
        checker.report(&[served.origin], message, fix);
    } else {
        let fix = "make them agree, or set `containerd.manage = false` for another runtime";
        checker.warn(&[dialled.origin, served.origin], message, fix);
    }
}

fn registries(plugin: &Value, checker: &Checker<'_>) {
    let Some(folder) = plugin.find("registry.config_path") else {
        return;
    };
    if folder.to_json() == "" {
        let mut all = checker.cluster.registries.iter();
        if all.any(|registry| registry.ca.is_some() || !registry.mirrors.is_empty()) {
            let message =
                "without its hosts folder, containerd ignores the mirrors and CAs in [registries]";
            checker.warn(&[folder.origin], message, "remove this");
        }
        return;
    }
    let hosts = plugin
        .find("registry.configs")
        .into_iter()
        .flat_map(Value::entries);
    let certificates = hosts.filter_map(|(_, host)| host.get("tls"));
    for old in certificates.chain(plugin.find("registry.mirrors")) {
        checker.report(
            &[old.key],
            "containerd refuses this beside its hosts folder",
            "use [registries]",
        );
    }
}

fn runtimes(plugin: &Value, driver: Option<&Sourced<String>>, checker: &Checker<'_>) {
    let Some(default) = plugin.find("containerd.default_runtime_name") else {
        return;
    };
    let name = default
        .text()
        .unwrap_or_else(|| default.to_json().to_string());
    let all = plugin.find("containerd.runtimes");
    let Some(runtime) = all.and_then(|all| all.get(&name)) else {
        let message = format!("containerd has no runtime {name}");
        return checker.report(&[default.origin], message, "add it to `runtimes`");
    };
    let Some(driver) = driver else {
        return;
    };
    let fix = "make SystemdCgroup agree with the kubelet's cgroupDriver";
    let is_runc = runtime
        .get("runtime_type")
        .is_some_and(|kind| kind.to_json() == "io.containerd.runc.v2");
    match runtime.find("options.SystemdCgroup") {
        Some(systemd) => {
            let other = if systemd.to_json() == true {
                "cgroupfs"
            } else {
                "systemd"
            };
            if driver.value == other {
                let message = "containerd and the kubelet use different cgroup drivers";
                checker.report(&[systemd.origin, driver.origin], message, fix);
            }
        }
        None if is_runc && driver.value == "systemd" => {
            let message = format!(
                "without the option SystemdCgroup, {name} uses cgroupfs, and the kubelet systemd"
            );
            checker.warn(&[runtime.key, driver.origin], message, fix);
        }
        None => {}
    }
}
