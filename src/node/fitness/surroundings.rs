//! What a host's own policies and network settings put in a node's way. A node that already runs shows by its health
//! whether they do, so only `preflight` and a first install ask.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, ToSocketAddrs};

use serde::{Deserialize, Serialize};

use super::firewalld::Firewalld;
use super::{Checked, Demands, Outcome};
use crate::format::shell_word;
use crate::model::{below, layout};
use crate::node::root::Root;

const POD_VOLUMES: &str = "/var/lib/kubelet";
/// The files below these come from images, which no package manager knows.
const CONTAINER_FOLDERS: [&str; 3] = ["/run/containerd", "/var/lib/containerd", POD_VOLUMES];
/// The number in its name puts this file before the stock rules that deny.
const FAPOLICYD_RULES: &str = "/etc/fapolicyd/rules.d/25-kubebale.rules";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surroundings {
    firewalld: Option<Firewalld>,
    /// The folders whose programs fapolicyd lets anyone run, if it runs and enforces.
    fapolicyd: Option<Vec<String>>,
    selinux: Selinux,
    /// Whether each mount point is `noexec`.
    mounts: BTreeMap<String, bool>,
    /// The name servers of the file that pods inherit.
    name_servers: Vec<IpAddr>,
    has_default_route: bool,
    has_ip_program: bool,
    /// The host's name resolves to an address that other hosts can reach.
    has_named_address: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum Selinux {
    #[default]
    NotEnforcing,
    WithContainerPolicy,
    WithoutContainerPolicy,
}

impl Surroundings {
    pub(super) fn read(root: &Root, running: &BTreeSet<String>) -> Self {
        let text = |path: &str| root.text(path).unwrap_or_default();
        let ask_firewalld = || root.is_live().then(Firewalld::ask).unwrap_or_default();
        let is_permissive = (text("etc/fapolicyd/fapolicyd.conf").lines())
            .any(|line| line.replace(' ', "") == "permissive=1");
        let has_container_policy = (root.list("usr/share/selinux/packages").iter())
            .any(|name| name.starts_with("container.pp"));
        let resolver = root.text("run/systemd/resolve/resolv.conf");
        let has_default_route = has_default_route(root);
        Self {
            firewalld: running.contains("firewalld").then(ask_firewalld),
            fapolicyd: (running.contains("fapolicyd") && !is_permissive)
                .then(|| allowed_folders(&text("etc/fapolicyd/compiled.rules"))),
            selinux: match text("sys/fs/selinux/enforce").trim() {
                "1" if has_container_policy => Selinux::WithContainerPolicy,
                "1" => Selinux::WithoutContainerPolicy,
                _ => Selinux::NotEnforcing,
            },
            mounts: mounts(&text("proc/self/mounts")),
            name_servers: name_servers(&resolver.unwrap_or_else(|| text("etc/resolv.conf"))),
            has_default_route,
            has_ip_program: root.program("ip").is_some(),
            // A name server is asked only if the answer matters, since one that is out of reach takes seconds.
            has_named_address: has_default_route || has_named_address(),
        }
    }

    /// Checks for what would keep a node from working.
    pub fn obstacles(&self, demands: &Demands<'_>) -> Vec<Checked> {
        let firewalld = self.firewalld.as_ref();
        let firewalld = firewalld.map_or(Ok("it does not run".into()), |it| it.judge(demands));
        vec![
            Checked::new("firewalld", firewalld),
            Checked::new("fapolicyd", self.fapolicyd(demands)),
            Checked::new("selinux", self.selinux()),
            Checked::new("noexec", self.noexec(demands)),
            Checked::new("routes", self.routes(demands)),
        ]
    }

    /// Checks that pods can reach a name server. A cluster works without one, so this stops no install.
    pub fn resolver(&self, demands: &Demands<'_>) -> Checked {
        let is_reachable = |server: &IpAddr| !server.is_loopback() && !server.is_unspecified();
        let outcome = match self.name_servers.first() {
            _ if demands.settings.has_own_resolver => Ok("the spec names the pods' file".into()),
            None => Ok("no name server, so pods resolve only the cluster's names".into()),
            _ if self.name_servers.iter().any(is_reachable) => Ok("pods can reach it".into()),
            Some(server) => Err(format!(
                "pods cannot reach the name server {server} on the host's loopback: add an upstream one with \
                 `echo nameserver ADDRESS >> /etc/resolv.conf`, or name another file in `kubelet.config.resolvConf`"
            )),
        };
        Checked::new("resolver", outcome)
    }

    fn fapolicyd(&self, demands: &Demands<'_>) -> Outcome {
        let Some(allowed) = &self.fapolicyd else {
            return Ok("it does not enforce".into());
        };
        let folders = demands.program_folders.iter().map(String::as_str);
        let folders = folders
            .chain(CONTAINER_FOLDERS)
            .chain(layout::RUN_FOLDERS)
            .chain([layout::GENERATIONS]);
        let folders = BTreeSet::from_iter(folders.map(|folder| format!("{folder}/")));
        if (folders.iter()).all(|folder| allowed.iter().any(|above| folder.starts_with(above))) {
            return Ok("it allows the node's programs".into());
        }
        let words = Vec::from_iter(folders.iter().map(|folder| shell_word(folder))).join(" ");
        Err(format!(
            "fapolicyd stops programs that no package owns: run `printf 'allow perm=any all : dir=%s\\n' {words} \
             > {FAPOLICYD_RULES} && fagenrules --load && systemctl restart fapolicyd`"
        ))
    }

    fn selinux(&self) -> Outcome {
        match self.selinux {
            Selinux::NotEnforcing => Ok("it does not enforce".into()),
            Selinux::WithContainerPolicy => Ok("enforcing, with the policy for containers".into()),
            Selinux::WithoutContainerPolicy => Err(
                "SELinux is enforcing, and has no policy for containers: run `dnf install container-selinux`, or \
                 `setenforce 0 && sed -i s/^SELINUX=enforcing/SELINUX=permissive/ /etc/selinux/config`"
                    .into(),
            ),
        }
    }

    fn noexec(&self, demands: &Demands<'_>) -> Outcome {
        let fault = |folder: &str, what: &str| {
            let mounts = self.mounts.iter();
            let mut above =
                mounts.filter(|(point, _)| *point == "/" || below(folder, point).is_some());
            let (point, _) = above.next_back().filter(|(_, is_noexec)| **is_noexec)?;
            Some(format!(
                "{point} is mounted noexec, so {what} cannot run: run `mount -o remount,exec {}`, and edit /etc/fstab",
                shell_word(point)
            ))
        };
        let mut folders = demands.program_folders.iter();
        match folders.find_map(|folder| fault(folder, &format!("the programs in {folder}"))) {
            Some(fault) => Err(fault),
            None => Ok(fault(POD_VOLUMES, "programs in pods' emptyDir volumes")
                .unwrap_or("the node's programs can run".into())),
        }
    }

    fn routes(&self, demands: &Demands<'_>) -> Outcome {
        if self.has_default_route {
            Ok("there is a default route".into())
        } else if !self.has_ip_program {
            Err(
                "with no default route, the Services need a route of their own: install iproute2"
                    .into(),
            )
        } else if demands.settings.finds_own_address && !self.has_named_address {
            Err(
                "with no default route, a pool's kubelet finds its address by the host's name: \
                 run `echo ADDRESS $(uname -n) >> /etc/hosts`"
                    .into(),
            )
        } else {
            Ok("no default route, so kubebale-host adds one for the Services".into())
        }
    }
}

/// fapolicyd takes the first rule that matches, so none counts after the one that denies all else.
fn allowed_folders(rules: &str) -> Vec<String> {
    let is_last = |rule: &&str| rule.starts_with("deny") && rule.ends_with("all : all");
    let rules = rules.lines().map(str::trim).take_while(|it| !is_last(it));
    let lists = rules.filter_map(|rule| rule.strip_prefix("allow perm=any all : dir="));
    let folders = lists.flat_map(|list| list.split(','));
    folders.map(str::to_owned).collect()
}

/// Reads whether each mount point is `noexec`. Of two mounts on one point, the later counts. The pods' mounts are left
/// out, since they are many.
fn mounts(table: &str) -> BTreeMap<String, bool> {
    let mount = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, _, options, ..] => Some((
            point.replace("\\040", " "),
            options.split(',').any(|option| option == "noexec"),
        )),
        _ => None,
    };
    let is_pods = |point: &str| {
        (CONTAINER_FOLDERS.iter()).any(|it| below(point, it).is_some_and(|rest| !rest.is_empty()))
    };
    let all = table.lines().filter_map(mount);
    all.filter(|(point, _)| !is_pods(point)).collect()
}

fn name_servers(file: &str) -> Vec<IpAddr> {
    let server = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["nameserver", address, ..] => address.split('%').next()?.parse().ok(),
        _ => None,
    };
    file.lines().filter_map(server).collect()
}

/// A folder that stands for a host has no table of routes, and passes.
fn has_default_route(root: &Root) -> bool {
    let Some(ipv4) = root.text("proc/net/route") else {
        return true;
    };
    let ipv6 = root.text("proc/net/ipv6_route").unwrap_or_default();
    let mut routes = ipv4.lines().chain(ipv6.lines());
    routes.any(
        |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "00000000", _, _, _, _, _, "00000000", _, _, _] => true,
            [_, "00", _, _, _, _, _, _, _, device] => device != "lo",
            _ => false,
        },
    )
}

fn has_named_address() -> bool {
    let name = nix::unistd::gethostname().unwrap_or_default();
    let found = (&*name.to_string_lossy(), 0).to_socket_addrs();
    found.is_ok_and(|mut all| all.any(|address| !address.ip().is_loopback()))
}
