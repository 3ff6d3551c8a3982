//! Rules on the bundled containerd, and on hosts whose /usr is read-only.

use super::Checker;
use crate::catalog::containerd::{drops_deprecated_keys, is_too_old, upgrade_for};
use crate::compile::plan::{MachinePlan, Plan, is_containerd_2_only};
use crate::spec::{Os, Upstream, Value};

pub fn containerd_version(plan: &Plan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let Some(containerd) = cluster.runtime.get(Upstream::Containerd) else {
        return;
    };
    let origin = containerd.source.origin;
    let Some(version) = &containerd.version else {
        let fix = "keep upstream's name for it, as in containerd-static-2.3.4-linux-{arch}.tar.gz";
        return checker.warn(
            &[origin],
            "the file's name does not say which containerd this is",
            fix,
        );
    };
    if let Some(least) = upgrade_for(cluster.version.minor, version) {
        let origins = [origin, cluster.version.origin];
        let fix = format!("use containerd {least} or later");
        if is_too_old(cluster.version.minor, version) {
            checker.report(
                &origins,
                format!(
                    "containerd {version} is too old for Kubernetes {}",
                    cluster.version
                ),
                fix,
            );
        } else {
            let message = format!(
                "containerd does not recommend {version} for Kubernetes {}",
                cluster.version
            );
            checker.warn(&origins, message, fix);
        }
    }
    let configs = plan
        .bases
        .iter()
        .filter_map(|base| cluster.settings_of(base.platform.role).containerd.as_ref());
    for config in configs.clone().filter(|_| drops_deprecated_keys(version)) {
        for (key, value, fix) in deprecated_settings(config) {
            let message = format!("containerd promises to read `{key}` only before 2.4");
            checker.warn(&[value.key, origin], message, fix);
        }
    }
    for config in configs.filter(|config| version.major < 2 && is_containerd_2_only(config)) {
        let format = config
            .get("version")
            .map_or(config.origin, |format| format.origin);
        let message = format!("containerd {version} reads no configuration after version 2");
        checker.report(
            &[format, origin],
            message,
            "use containerd 2, or write version 2's keys",
        );
    }
}

/// Finds the deprecated settings, each with its key and with advice on what replaces it.
fn deprecated_settings(config: &Value) -> Vec<(&'static str, &Value, &'static str)> {
    let mut all = Vec::new();
    for (_, plugin) in config.get("plugins").into_iter().flat_map(Value::entries) {
        for (key, fix) in [
            ("cni.bin_dir", "use `host.cni-bin-dir`, or `bin_dirs`"),
            ("registry.auths", "use [registries]"),
            ("registry.configs", "use [registries]"),
            ("registry.mirrors", "use [registries]"),
        ] {
            all.extend(plugin.find(key).map(|value| (key, value, fix)));
        }
    }
    all
}

pub fn read_only_usr(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let os = cluster.host.os;
    if *os == Os::Generic || cluster.host.layout.is_usr() {
        return;
    }
    let origin_of = |key: &str| {
        cluster
            .tree
            .find(key)
            .map_or(os.origin, |value| value.origin)
    };
    let mut written = vec![(&*cluster.host.bin_dir, origin_of("host.bin-dir"))];
    if cluster.runtime.has(Upstream::CniPlugins) {
        written.push((&*cluster.host.cni_bin_dir, origin_of("host.cni-bin-dir")));
    }
    written.extend(
        plan.files
            .iter()
            .map(|(path, file)| (path.as_str(), file.origin)),
    );
    let bases = checker
        .plan
        .bases
        .iter()
        .filter(|base| base.platform == plan.machine.platform);
    written.extend(
        bases
            .flat_map(|base| base.user_files.keys())
            .map(|path| (path.as_str(), origin_of("files"))),
    );
    for (path, origin) in written.into_iter().filter(|(path, _)| !os.can_write(path)) {
        let message = format!("{path} is read-only on this operating system");
        checker.report(
            &[origin, os.origin],
            message,
            "choose a place below /etc, /opt or /var",
        );
    }
}
