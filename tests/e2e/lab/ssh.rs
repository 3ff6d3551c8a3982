//! Real SSH to the lab's hosts, with keys that the test makes.

use std::process::Command;

use super::eventually;
use super::hosts::{Hosts, node};
use crate::common::*;

#[derive(Clone, Copy)]
pub struct Machine {
    pub name: &'static str,
    pub subnet: u8,
    pub number: u8,
    /// The only user who may log in. Any but root has `sudo` without a password.
    pub user: &'static str,
}

pub const CP_1: Machine = Machine {
    name: "cp-1",
    subnet: 0,
    number: 11,
    user: "root",
};
pub const CP_2: Machine = Machine {
    name: "cp-2",
    subnet: 0,
    number: 12,
    user: "deployer",
};
pub const CP_3: Machine = Machine {
    name: "cp-3",
    subnet: 0,
    number: 13,
    user: "root",
};
pub const WORKER_1: Machine = Machine {
    name: "w-1",
    subnet: 0,
    number: 21,
    user: "root",
};
pub const POOLED: Machine = Machine {
    name: "pooled",
    subnet: 0,
    number: 22,
    user: "root",
};
pub const SERVERS: [Machine; 3] = [CP_1, CP_2, CP_3];

impl Machine {
    pub fn address(self) -> String {
        format!("10.77.{}.{}", self.subnet, self.number)
    }

    pub fn login(self) -> String {
        format!("{}@{}", self.user, self.address())
    }

    /// Its table in a spec.
    pub fn table(self, role: &str) -> String {
        let table = node(self.name, role, self.number)
            .replace("10.77.0.", &format!("10.77.{}.", self.subnet));
        if self.user == "root" {
            return table;
        }
        format!("{table}ssh = \"{}\"\n", self.login())
    }
}

/// An operator's folder. It holds `ssh-config` and what that names, and no spec, lock or secret.
pub struct Operator {
    pub folder: Project,
}

impl Operator {
    pub fn new() -> Self {
        let folder = Project::empty();
        folder.sh("ssh-keygen -q -t ed25519 -N '' -f key").ok();
        let config = format!(
            "User root\nIdentityFile {root}/key\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
             UserKnownHostsFile {root}/known_hosts\nGlobalKnownHostsFile none\nStrictHostKeyChecking yes\n\
             HostKeyAlgorithms ssh-ed25519\nKexAlgorithms curve25519-sha256\n",
            root = folder.root().display()
        );
        folder.write("ssh-config", config);
        Self { folder }
    }

    /// Lets the operator into a host that has just booted. A wiped host gets its former host key again.
    pub fn admit(&self, hosts: &Hosts, machine: Machine) {
        let Machine { name, user, .. } = machine;
        let host_key = format!("host-{name}");
        if !self.folder.path(&host_key).exists() {
            let make = format!(
                "ssh-keygen -q -t ed25519 -N '' -f {host_key}; echo {} $(cat {host_key}.pub) >> known_hosts",
                machine.address()
            );
            self.folder.sh(&make).ok();
        }
        if user != "root" {
            let add = format!(
                "useradd --create-home --shell /bin/sh {user}; echo '{user} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{user}"
            );
            hosts.sh(name, &add).ok();
        }
        let authorize = format!("mkdir -p ~{user}/.ssh; cat > ~{user}/.ssh/authorized_keys");
        hosts.pipe(name, &authorize, &self.folder.path("key.pub"));
        hosts.pipe(
            name,
            "cd /etc/ssh; cat > ssh_host_ed25519_key; rm ssh_host_ed25519_key.pub; systemctl restart ssh",
            &self.folder.path(&host_key),
        );
        self.await_login(hosts, machine);
    }

    /// Trusts a host's key at its new address too.
    pub fn know(&self, hosts: &Hosts, machine: Machine) {
        let (address, name) = (machine.address(), machine.name);
        let add = format!("echo {address} $(cat host-{name}.pub) >> known_hosts");
        self.folder.sh(&add).ok();
        self.await_login(hosts, machine);
    }

    pub fn await_login(&self, hosts: &Hosts, machine: Machine) {
        let what = format!("ssh {}", machine.login());
        eventually(&what, 120, || self.ssh(hosts, &machine.login(), "true"));
    }

    fn ssh(&self, hosts: &Hosts, destination: &str, words: &str) -> Done {
        let script = format!("ssh -F ssh-config -o ConnectTimeout=5 {destination} {words}");
        run(&mut hosts.beside(&self.folder, &script))
    }

    /// kubebale with these words, and the way to the hosts. The process is kubebale's own, and no shell's.
    pub fn kubebale(&self, hosts: &Hosts, words: &str) -> Command {
        let script = format!("exec kubebale {words} --ssh-config ssh-config");
        hosts.beside(&self.folder, &script)
    }
}

#[test]
fn a_bare_host_admits_only_its_user_and_is_still_known_after_a_wipe() {
    let hosts = Hosts::new();
    let operator = Operator::new();
    for _disk in 0..2 {
        hosts.up(CP_2.name, CP_2.number);
        operator.admit(&hosts, CP_2);
        let by_sudo = operator.ssh(&hosts, &CP_2.login(), "sudo -n id -u");
        assert_eq!(by_sudo.ok(), "0\n");
        let as_root = operator.ssh(&hosts, &CP_2.address(), "true");
        assert!(as_root.err.contains("Permission denied"), "{as_root:?}");
        hosts.sh(CP_2.name, "! command -v kubebale").ok();
        hosts.control(&["down", CP_2.name]);
    }
}
