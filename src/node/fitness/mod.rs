//! Whether a host has what a node needs. [`Capabilities::read`] looks at the host, and [`judge`] is pure.

mod capabilities;
mod checked;
mod demands;
mod firewalld;
mod settings;
mod surroundings;

use crate::catalog::containerd::{is_too_old, line, upgrade_for};
use crate::model::Role;
pub use capabilities::Capabilities;
pub use checked::{Checked, Outcome};
pub use demands::{Demands, program_folders};
use demands::{modules, programs};
pub use settings::NodeSettings;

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
