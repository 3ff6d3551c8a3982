//! Rules on `host.layout = "usr"`, with which the OS image owns `/usr` and nothing else.

use super::Checker;
use crate::compile::plan::{MachinePlan, Plan};
use crate::model::{Layout, below, is_in_usr, layout, suits_an_os_image};
use crate::report::Origin;
use crate::spec::Cluster;

fn origin_of(cluster: &Cluster, key: &str) -> Origin {
    let value = cluster.tree.find(key);
    value.map_or(cluster.host.layout.origin, |value| value.origin)
}

pub fn base_in_usr(plan: &Plan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let host = &cluster.host;
    if host.layout.is_etc() {
        return;
    }
    let outside = |path: &str, origin: Origin, fix: String| {
        let message = format!("an OS image cannot bring {path}");
        checker.report(&[origin, host.layout.origin], message, fix);
    };
    if !suits_an_os_image(&host.bin_dir) {
        let fix = "leave `host.bin-dir` out, which gives /usr/bin".to_owned();
        outside(&host.bin_dir, origin_of(cluster, "host.bin-dir"), fix);
    }
    if is_in_usr(&host.cni_bin_dir) && !suits_an_os_image(&host.cni_bin_dir) {
        let fix = "leave `host.cni-bin-dir` out, which gives /opt/cni/bin".to_owned();
        outside(
            &host.cni_bin_dir,
            origin_of(cluster, "host.cni-bin-dir"),
            fix,
        );
    }
    let roles = plan.bases.iter().map(|base| base.platform.role);
    let files = roles.flat_map(|role| &cluster.settings_of(role).files);
    for file in files.filter(|file| file.base) {
        let path: &str = &file.path;
        if below(path, layout::usr::KUBEBALE).is_some() && path != layout::usr::CONTAINERD_CONFIG {
            let message = format!("{path} is where a base keeps its manifest and images");
            checker.report(&[file.path.origin], message, "put the file elsewhere");
        } else if !suits_an_os_image(path) {
            let fix = match place_in_usr(path) {
                Some(place) => format!("move it to {place}, or leave out `base = true`"),
                None => "move it below /usr/lib or /usr/share, or leave out `base = true`".into(),
            };
            outside(path, file.path.origin, fix);
        }
    }
}

/// The place below `/usr` from which the same program reads a file.
fn place_in_usr(path: &str) -> Option<String> {
    let searched = [
        "systemd",
        "modprobe.d",
        "sysusers.d",
        "tmpfiles.d",
        "udev/rules.d",
    ];
    let is_searched = |folder: &&str| below(path, &format!("/etc/{folder}")).is_some();
    let places = [
        Some(Layout::Usr.place(path)),
        below(path, "/usr/local").map(|rest| format!("/usr{rest}")),
        is_in_usr(path)
            .then(|| format!("/usr{path}"))
            .filter(|_| below(path, "/usr").is_none()),
        below(path, "/etc")
            .filter(|_| searched.iter().any(is_searched))
            .map(|rest| format!("/usr/lib{rest}")),
    ];
    places
        .into_iter()
        .flatten()
        .find(|it| suits_an_os_image(it))
}

pub fn node_outside_usr(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let layout = checker.cluster.host.layout;
    for (path, file) in plan.files.iter().filter(|_| layout.is_usr()) {
        let origins = [file.origin, layout.origin];
        if is_in_usr(path) {
            checker.report(
                &origins,
                format!("{path} belongs to the OS image, so a node's archive cannot bring it"),
                "choose a place below /etc or /var, or add `base = true` if it holds no secret",
            );
        } else if path == layout::CONTAINERD_CONFIG && plan.settings().containerd.is_some() {
            checker.report(
                &origins,
                format!(
                    "containerd reads {}, and not {path}",
                    layout::usr::CONTAINERD_CONFIG
                ),
                "put the settings into [containerd.config]",
            );
        }
    }
}

pub fn has_kubebale(plan: &Plan<'_>, checker: &Checker<'_>) {
    let cluster = checker.cluster;
    let program = format!("{}/kubebale", cluster.host.bin_dir);
    let is_in_payload = (cluster.payload.binaries.iter()).any(|(name, _)| name == "kubebale");
    let is_a_file = plan
        .bases
        .iter()
        .all(|base| base.user_files.contains_key(&program));
    if cluster.host.layout.is_usr() && !is_in_payload && !is_a_file {
        checker.report(
            &[cluster.host.layout.origin],
            "the base has no kubebale, which must choose the node's archive at each boot",
            "add `kubebale = \"bin/kubebale-{arch}\"` to [payload.binaries], and put this release's program there",
        );
    }
}
