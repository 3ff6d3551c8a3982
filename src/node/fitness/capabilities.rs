//! Reads what a host has: its kernel's features, its programs and the ports that are in use.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::demands::{modules, programs};
use super::surroundings::Surroundings;
use crate::model::{Manifest, Needs};
use crate::node::root::Root;
use crate::sys::process::{self, QUICK};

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
    /// The version of the host's own containerd, or the reason why that cannot be run.
    pub containerd: Result<String, String>,
    /// This is `None` on a host that is a node already, except for `preflight`, since a node's health shows whether
    /// anything is in its way.
    pub surroundings: Option<Surroundings>,
}

impl Capabilities {
    /// Looks for the modules and programs that a base `needs`, besides those that every node does.
    pub fn read(root: &Root, needs: Option<&Needs>) -> Self {
        Self::read_with(root, needs, |is_node| !is_node)
    }

    /// Works like [`Self::read`], and reads the surroundings even of a host that is a node already.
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
    let printed = process::run(5 * QUICK, program, &["--version"]);
    let printed = printed.map_err(|error| format!("{error:#}"))?;
    let version = printed.split_whitespace().nth(2).unwrap_or_default();
    Ok(version.trim_start_matches('v').to_owned())
}
