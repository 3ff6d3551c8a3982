//! Whether a host has what a node needs. [`Capabilities::read`] looks at the host, and [`judge`] is pure.

mod firewalld;
mod settings;
mod surroundings;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::root::Root;
use crate::catalog::containerd::{is_too_old, line, upgrade_for};
use crate::model::{Manifest, Needs, Role};
use crate::sys::process::{self, QUICK};
pub use settings::NodeSettings;
use surroundings::Surroundings;

const MODULES: [&str; 2] = ["overlay", "br_netfilter"];

/// What a host has, as far as a node depends on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capabilities {
    pub has_swap: bool,
    pub runs_kubelet: bool,
    pub ports_in_use: BTreeSet<u16>,
    pub has_cgroup_v2: bool,
    pub missing_controllers: Vec<String>,
    pub missing_modules: Vec<String>,
    pub missing_programs: Vec<String>,
    /// The version of the host's own containerd, or the reason why it cannot be run.
    pub containerd: Result<String, String>,
    /// A node shows by its health whether these are in its way, so there only `preflight` reads them.
    pub surroundings: Option<Surroundings>,
}

impl Capabilities {
    /// Looks for the modules and programs that a base `needs`, besides those that every node does.
    pub fn read(root: &Root, needs: Option<&Needs>) -> Self {
        Self::read_with(root, needs, |is_node| !is_node)
    }

    /// The same, with the surroundings even of a host that is a node already.
    pub fn read_all(root: &Root, needs: Option<&Needs>) -> Self {
        Self::read_with(root, needs, |_| true)
    }

    fn read_with(root: &Root, needs: Option<&Needs>, wants_surroundings: fn(bool) -> bool) -> Self {
        // A file that this kernel or host lacks reports nothing.
        let text = |path: &str| root.text(path).unwrap_or_default();
        let sockets = text("proc/net/tcp") + &text("proc/net/tcp6");

        let unified = root.text("sys/fs/cgroup/cgroup.controllers");
        let hierarchies = || Vec::from_iter(root.list("sys/fs/cgroup")).join(",");
        let controllers = unified.clone().unwrap_or_else(hierarchies);
        let has_controller = |name: &str| {
            controllers
                .split([' ', ',', '\n'])
                .any(|controller| controller == name)
        };

        let folder = format!("lib/modules/{}", text("proc/sys/kernel/osrelease").trim());
        let loadable =
            text(&format!("{folder}/modules.builtin")) + &text(&format!("{folder}/modules.dep"));
        let has_module = |name: &str| {
            let is_loaded = match name {
                "overlay" => text("proc/filesystems").contains("overlay"),
                "br_netfilter" => root.has("proc/sys/net/bridge"),
                _ => root.has(&format!("sys/module/{name}")),
            };
            is_loaded || loadable.contains(&format!("/{name}.ko"))
        };
        let missing = |names: Vec<&str>, has: &dyn Fn(&str) -> bool| -> Vec<String> {
            let lacking = names.into_iter().filter(|name| !has(name));
            lacking.map(str::to_owned).collect()
        };
        let running = running_programs(root);
        let runs_kubelet = running.contains("kubelet");
        let is_node = runs_kubelet || root.has(Manifest::NODE_PATH);
        Self {
            has_swap: text("proc/swaps").lines().count() > 1,
            runs_kubelet,
            ports_in_use: sockets.lines().filter_map(listening_port).collect(),
            has_cgroup_v2: unified.is_some(),
            missing_controllers: missing(vec!["cpu", "cpuset", "memory", "pids"], &has_controller),
            missing_modules: missing(modules(needs), &has_module),
            missing_programs: missing(programs(needs), &|name| root.program(name).is_some()),
            containerd: containerd_version(root),
            surroundings: wants_surroundings(is_node).then(|| Surroundings::read(root, &running)),
        }
    }
}

fn listening_port(socket: &str) -> Option<u16> {
    match socket.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    }
}

fn modules(needs: Option<&Needs>) -> Vec<&str> {
    let more = needs.into_iter().flat_map(|needs| &needs.modules);
    MODULES
        .into_iter()
        .chain(more.map(String::as_str))
        .collect()
}

fn programs(needs: Option<&Needs>) -> Vec<&str> {
    let programs = needs.into_iter().flat_map(|needs| &needs.programs);
    programs.map(String::as_str).collect()
}

fn running_programs(root: &Root) -> BTreeSet<String> {
    let name = |process: &String| root.text(&format!("proc/{process}/comm"));
    let processes = root.list("proc");
    (processes.iter().filter_map(name))
        .map(|name| name.trim_end().to_owned())
        .collect()
}

fn containerd_version(root: &Root) -> Result<String, String> {
    let found = root.program("containerd").filter(|_| root.is_live());
    let program = found.as_deref().unwrap_or("containerd");
    let said = process::run(5 * QUICK, program, &["--version"]);
    let said = said.map_err(|error| format!("{error:#}"))?;
    let version = said.split_whitespace().nth(2).unwrap_or_default();
    Ok(version.trim_start_matches('v').to_owned())
}

/// What a build demands of its host.
pub struct Demands<'a> {
    pub role: Role,
    /// The Kubernetes minor version, if an archive tells it.
    pub minor: Option<u16>,
    pub settings: &'a NodeSettings,
    pub needs: Option<&'a Needs>,
    pub program_folders: BTreeSet<String>,
    pub runs_etcd: bool,
    /// The host is a node already, so what listens on the node's ports is the node itself.
    pub has_its_ports: bool,
    /// The node runs on the host's own containerd.
    pub needs_containerd: bool,
}

/// The folders of the programs that a base brings, or needs in a given place.
pub fn program_folders(base: Option<&Manifest>) -> BTreeSet<String> {
    let Some(base) = base else {
        return ["/usr/local/bin", "/opt/cni/bin"].map(str::to_owned).into();
    };
    let shipped = base.files.iter().filter(|file| file.mode() & 0o111 != 0);
    let needed = programs(base.needs.as_ref()).into_iter().map(str::to_owned);
    let paths = shipped.map(|file| format!("/{}", file.path)).chain(needed);
    (paths.filter_map(|path| Some(path.rsplit_once('/')?.0.to_owned()))).collect()
}

#[derive(Serialize)]
pub struct Checked {
    pub name: &'static str,
    pub ok: bool,
    pub message: String,
}

/// What was found, or else the fault and its fix.
pub type Outcome = Result<String, String>;

impl Checked {
    pub fn new(name: &'static str, outcome: Outcome) -> Self {
        let ok = outcome.is_ok();
        let (Ok(message) | Err(message)) = outcome;
        Self { name, ok, message }
    }
}

pub fn judge(host: &Capabilities, demands: &Demands<'_>) -> Vec<Checked> {
    let mut checks = vec![
        Checked::new("swap", swap(host, demands)),
        Checked::new("ports", ports(host, demands)),
        Checked::new("cgroups", cgroups(host, demands)),
        Checked::new("modules", kernel_modules(host, demands)),
        Checked::new("containerd", containerd(host, demands)),
    ];
    if demands.needs.is_some() {
        checks.push(Checked::new("programs", host_programs(host, demands)));
    }
    checks.extend(
        host.surroundings
            .iter()
            .flat_map(|it| it.obstacles(demands)),
    );
    checks
}

fn swap(host: &Capabilities, demands: &Demands<'_>) -> Outcome {
    match (host.has_swap, demands.settings.allows_swap) {
        (false, _) => Ok("off".into()),
        (true, true) => Ok("on, and the kubelet allows it".into()),
        (true, false) => {
            Err("swap is on: run `swapoff -a` and edit /etc/fstab, or set `kubelet.config.failSwapOn = false`".into())
        }
    }
}

fn ports(host: &Capabilities, demands: &Demands<'_>) -> Outcome {
    if demands.has_its_ports {
        return Ok("this node is running, and they are its own".into());
    }
    let mut needed: Vec<u16> = vec![10248, 10250];
    if demands.role == Role::ControlPlane {
        needed.extend([demands.settings.api_port(), 10257, 10259]);
    }
    if demands.runs_etcd {
        needed.extend([2379, 2380, 2381]);
    }
    needed.retain(|port| host.ports_in_use.contains(port));
    if needed.is_empty() {
        Ok("free".into())
    } else {
        Err(format!(
            "{needed:?} in use: stop what listens there; `ss -ltnp` names it"
        ))
    }
}

fn cgroups(host: &Capabilities, demands: &Demands<'_>) -> Outcome {
    if !host.missing_controllers.is_empty() {
        Err(format!(
            "no {} controller: turn it on in the kernel's command line",
            host.missing_controllers.join(", ")
        ))
    } else if host.has_cgroup_v2 {
        Ok("v2".into())
    } else if demands.minor >= Some(35) && !demands.settings.allows_cgroup_v1 {
        Err("this kubelet refuses cgroup v1: boot with systemd.unified_cgroup_hierarchy=1, or set `kubelet.config.failCgroupV1 = false`".into())
    } else {
        Ok("v1".into())
    }
}

fn kernel_modules(host: &Capabilities, demands: &Demands<'_>) -> Outcome {
    match host.missing_modules.join(", ") {
        missing if missing.is_empty() => Ok(modules(demands.needs).join(", ")),
        missing => Err(format!("the kernel lacks {missing}: install its modules")),
    }
}

fn host_programs(host: &Capabilities, demands: &Demands<'_>) -> Outcome {
    let with_fix = |name: &String| format!("{name} ({})", supplier(name));
    match Vec::from_iter(host.missing_programs.iter().map(with_fix)).join(", ") {
        missing if missing.is_empty() => Ok(programs(demands.needs).join(", ")),
        missing => Err(format!("the host must still bring {missing}")),
    }
}

fn supplier(program: &str) -> &'static str {
    match program {
        "ip" | "bridge" => "install iproute2",
        "nft" => "install nftables",
        "iptables" => "install iptables",
        "mount" | "umount" => "install util-linux",
        _ if program.ends_with("/kubelet") => "install it, or add it to [payload]",
        _ => "install it, or add it to [runtime]",
    }
}

fn containerd(host: &Capabilities, demands: &Demands<'_>) -> Outcome {
    if !demands.needs_containerd {
        return Ok("the base brings it".into());
    }
    let version = host.containerd.as_ref().map_err(|error| {
        format!("cannot run it ({error}): install 1.7 or later, or add it to [runtime]")
    })?;
    let mut numbers = version.split('.').map(|part| part.parse().unwrap_or(0));
    let mut number = || numbers.next().unwrap_or(0);
    // Distributions carry fixes without raising the patch number, so only the line of releases counts.
    let found = semver::Version::new(number(), number(), u64::MAX);
    let oldest = *crate::catalog::MINORS.start();
    let minor = demands.minor.unwrap_or(oldest);
    let needed = upgrade_for(minor, &found).filter(|_| is_too_old(minor, &found));
    match needed.map(line) {
        None => Ok(version.clone()),
        Some((major, minor)) => Err(format!(
            "its version is {version:?}: install {major}.{minor} or later"
        )),
    }
}
