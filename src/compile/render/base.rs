//! A base output: units, scripts, and containerd's and the kernel's settings.

use anyhow::Result;
use serde_json::json;

use crate::compile::plan::BasePlan;
use crate::format::Template;
use crate::model::layout::UNITS;
use crate::model::{FileTree, Role};

const TARGET: &str = "/etc/systemd/system/kubebale.target";
const BOOT: &str = "/etc/systemd/system/multi-user.target.d/kubebale.conf";
const MODULES: &str = "/etc/modules-load.d/kubebale.conf";
const SYSCTLS: &str = "/etc/sysctl.d/90-kubebale.conf";
const CONTAINERD: &str = "/etc/containerd/config.toml";

struct Service {
    name: &'static str,
    unit: &'static str,
    script: Option<&'static str>,
    control_plane_only: bool,
}

macro_rules! scripted {
    ($name:literal, control_plane_only: $only:literal) => {
        Service {
            name: $name,
            unit: include_str!(concat!("templates/", $name, ".service")),
            script: Some(include_str!(concat!("templates/", $name, ".sh"))),
            control_plane_only: $only,
        }
    };
}

const SERVICES: &[Service] = &[
    Service {
        name: "kubelet",
        unit: include_str!("templates/kubelet.service"),
        script: None,
        control_plane_only: false,
    },
    scripted!("kubebale-host", control_plane_only: false),
    scripted!("kubebale-bootstrap", control_plane_only: true),
    scripted!("kubebale-images", control_plane_only: false),
    scripted!("kubebale-etcd-join", control_plane_only: true),
];

/// Adds to `payload`, which holds the binaries and images.
pub fn base(plan: &BasePlan<'_>, payload: FileTree) -> Result<FileTree> {
    let mut tree = payload;
    let mut services = Vec::new();
    for service in SERVICES
        .iter()
        .filter(|service| !service.control_plane_only || plan.platform.role == Role::ControlPlane)
    {
        let (unit, program) = (
            format!("{}.service", service.name),
            format!("{}/{}", plan.host.bin_dir, service.name),
        );
        // The CIS benchmark wants the kubelet's unit private.
        let mode = if service.script.is_some() {
            0o644
        } else {
            0o600
        };
        tree.put(
            format!("{UNITS}/{unit}"),
            mode,
            Template::Unit(service.unit).render(&json!({ "program": program }))?,
        );
        service
            .script
            .inspect(|script| tree.put(program, 0o755, script.as_bytes()));
        services.push(unit);
    }
    let target = Template::Unit(include_str!("templates/kubebale.target"))
        .render(&json!({ "services": services }))?;
    tree.put(TARGET, 0o644, target);
    // A drop-in and not a link, so that an archive holds only plain files.
    tree.put(BOOT, 0o644, *b"[Unit]\nWants=kubebale.target\n");

    tree.put(MODULES, 0o644, *b"overlay\nbr_netfilter\n");
    let mut sysctls = vec![
        "net.bridge.bridge-nf-call-iptables",
        "net.bridge.bridge-nf-call-ip6tables",
        "net.ipv4.ip_forward",
    ];
    sysctls.extend(plan.ipv6.then_some("net.ipv6.conf.all.forwarding"));
    let sysctls: String = sysctls.iter().map(|name| format!("{name} = 1\n")).collect();
    tree.put(SYSCTLS, 0o644, sysctls.as_bytes());
    if let Some(config) = &plan.containerd {
        tree.put(CONTAINERD, 0o644, toml::to_string(config)?.as_bytes());
    }
    for (path, (bytes, mode)) in &plan.files {
        tree.put(path, *mode, bytes.clone());
    }
    Ok(tree)
}

/// The paths that kubebale itself writes into a base.
pub fn base_paths(plan: &BasePlan<'_>) -> Vec<String> {
    let services = SERVICES.iter().flat_map(|service| {
        let script = service
            .script
            .map(|_| format!("{}/{}", plan.host.bin_dir, service.name));
        script
            .into_iter()
            .chain([format!("{UNITS}/{}.service", service.name)])
    });
    let settings = [TARGET, BOOT, MODULES, SYSCTLS]
        .into_iter()
        .chain(plan.containerd.as_ref().map(|_| CONTAINERD));
    services.chain(settings.map(str::to_owned)).collect()
}
