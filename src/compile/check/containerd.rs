//! Rules on containerd's configuration, which ignores what it does not know.

use super::Judge;
use super::kubelet::setting;
use crate::compile::plan::{MachinePlan, containerd_config, is_containerd_2_only};
use crate::format::yaml::texts;
use crate::spec::Value;

pub fn config(plan: &MachinePlan<'_>, judge: &Judge<'_>) {
    let Some(own) = &judge
        .cluster
        .settings_of(plan.machine.platform.role)
        .containerd
    else {
        return;
    };
    let driver = setting(plan, "cgroup-driver", "cgroupDriver");
    if own.entries().next().is_none()
        && driver
            .as_ref()
            .is_some_and(|driver| driver.origin.span().is_none())
    {
        return;
    }
    let config = &containerd_config(judge.cluster, own);
    if let Some(disabled) = config.get("disabled_plugins")
        && texts(&disabled.to_json()).any(|name| name.split('.').any(|part| part == "cri"))
    {
        judge.found(
            &[disabled.origin],
            "the kubelet needs containerd's CRI plugin",
            "take it out of the list",
        );
    }
    for (name, plugin) in config.get("plugins").into_iter().flat_map(Value::entries) {
        if name.split('.').count() < 4 {
            let fix = "write its full name in quotes, as in \"io.containerd.grpc.v1.cri\"";
            judge.found(
                &[plugin.key],
                format!("containerd has no plugin {name:?}"),
                fix,
            );
        } else if name.starts_with("io.containerd.cri.v1.") && !is_containerd_2_only(config) {
            let fix = "set `version = 3` in [containerd.config]";
            judge.found(
                &[plugin.key],
                format!("{name} belongs to containerd 2's format"),
                fix,
            );
        }
        if let Some((one, several)) = plugin.find("cni.bin_dir").zip(plugin.find("cni.bin_dirs"))
            && one.to_json() != ""
            && !several.items().is_empty()
        {
            judge.found(
                &[one.key, several.key],
                "containerd 2 drops its CRI plugin when it has both `bin_dir` and `bin_dirs`",
                "keep one",
            );
        }
        let hosts = plugin
            .find("registry.configs")
            .into_iter()
            .flat_map(Value::entries);
        for old in hosts
            .filter_map(|(_, host)| host.get("tls"))
            .chain(plugin.find("registry.mirrors"))
        {
            judge.found(
                &[old.key],
                "containerd refuses this beside its hosts folder",
                "use [registries]",
            );
        }
        let Some(default) = plugin.find("containerd.default_runtime_name") else {
            continue;
        };
        let name = default
            .text()
            .unwrap_or_else(|| default.to_json().to_string());
        let Some(runtime) = plugin
            .find("containerd.runtimes")
            .and_then(|runtimes| runtimes.get(&name))
        else {
            judge.found(
                &[default.origin],
                format!("containerd has no runtime {name}"),
                "add it to `runtimes`",
            );
            continue;
        };
        if let Some((systemd, driver)) = runtime.find("options.SystemdCgroup").zip(driver.as_ref())
            && driver.value
                == if systemd.to_json() == true {
                    "cgroupfs"
                } else {
                    "systemd"
                }
        {
            let fix = "make SystemdCgroup agree with the kubelet's cgroupDriver";
            judge.found(
                &[systemd.origin, driver.origin],
                "containerd and the kubelet use different cgroup drivers",
                fix,
            );
        }
    }
}
