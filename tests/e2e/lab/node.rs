//! One whole control-plane node, which `kubebale apply` installs and changes.

use super::LATEST;
use super::hosts::{Hosts, node, spec};
use crate::common::*;

pub const HOST: &str = "cp-1";
pub const APPLY: &str = "kubebale apply --unsigned --take-over --json";
pub const GENERATION: &str =
    "kubebale status > /root/status; sed -n 's/^Generation \\([0-9]*\\).*/\\1/p' /root/status";

pub struct Node {
    pub hosts: Hosts,
    pub project: Project,
    good_spec: String,
}

impl Node {
    pub fn bare() -> Self {
        let hosts = Hosts::new();
        hosts.up(HOST, 11);
        hosts.install_kubebale(HOST);
        hosts.eventually(HOST, "ctr version");
        let good_spec = spec(LATEST, &node(HOST, "control-plane", 11));
        Self {
            hosts,
            project: Project::new(&good_spec),
            good_spec,
        }
    }

    pub fn install(&self, more: &str) {
        self.sh(&format!("{APPLY} --wait {}", self.send(more))).ok();
        self.sh("kubectl get configmap -n kube-system kubebale-bootstrap")
            .ok();
    }

    /// Builds the good spec and `more`, and gives the archives' paths on the host.
    pub fn send(&self, more: &str) -> String {
        let spec = format!("{}\n{more}", self.good_spec);
        self.project.write("cluster.toml", spec).build();
        let send = |output: &str| {
            let archive = self.project.archive(output);
            let path = format!("/root/{}", archive.file_name().unwrap().display());
            if !self.sh(&format!("test -e {path}")).passed() {
                self.hosts.pipe(HOST, &format!("cat > {path}"), &archive);
            }
            path
        };
        ["base-control-plane-amd64", "node-cp-1"]
            .map(send)
            .join(" ")
    }

    pub fn sh(&self, script: &str) -> Done {
        let done = self.hosts.sh(HOST, script);
        eprintln!("$ {}\n{}", script.lines().next().unwrap(), done.err);
        done
    }

    #[track_caller]
    pub fn goes_back(&self, archives: &str, flags: &str, words: &str) {
        let done = self.sh(&format!("{APPLY} --wait {flags} {archives}"));
        let report: Json = serde_json::from_str(&done.out).unwrap();
        done.refused(words);
        assert_eq!(report["reverted"], true, "{report}");
        assert_eq!(self.hosts.eventually(HOST, GENERATION), "1\n");
    }
}
