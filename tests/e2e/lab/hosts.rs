//! Bare hosts with systemd and containerd, on a network with no route out.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::turn::{self, Turn};
use super::{binaries, etcd_version, eventually, images, minor};
use crate::common::*;

pub struct Hosts {
    network: String,
    /// Whether the lab routes pods, in place of a network plugin.
    pub routes_pods: bool,
    /// The host that has containerd 2, and lacks a default route, tar and more: see `node.sh`.
    pub unkind: Option<&'static str>,
    /// The host that boots without a link.
    pub unplugged: Option<&'static str>,
    names: RefCell<BTreeSet<String>>,
    /// It is taken for the first host, so that a test can build while the one before it still runs.
    turn: OnceCell<Turn>,
}

/// A spec that ships the lab's programs and images, with what the lab's shared kernel calls for.
pub fn spec(release: &str, more: &str) -> String {
    let bin = binaries(release);
    let cgroup_v1 = match minor(release) >= "1.35" {
        true => {
            "[overlays.cgroup-v1]\nwhen.kubernetes = \">=1.35\"\nkubelet.config.failCgroupV1 = false\n"
        }
        false => "",
    };
    format!(
        r#"{more}
[cluster]
name = "lab"
kubernetes = "{release}"
[host]
cni-bin-dir = "/usr/lib/cni"
[images]
registry = "lab.test"
etcd = "registry.k8s.io/etcd:{etcd}-0"
pause = "registry.k8s.io/pause:3.10.1"
coredns = "registry.k8s.io/coredns/coredns:v1.8.4"
haproxy = "lab.test/haproxy:3.0"
[payload]
airgap = true
binaries = {{ kubelet = "{bin}/kubelet", kubectl = "{bin}/kubectl" }}
images = {{ all = "{images}/*.tar" }}
[containerd.config.plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
[kube-proxy.config.conntrack]
maxPerCore = 0
{cgroup_v1}"#,
        etcd = etcd_version(release),
        bin = bin.display(),
        images = images(release).display(),
    )
}

pub fn node(name: &str, role: &str, number: u8) -> String {
    format!(
        "[nodes.{name}]\nrole = \"{role}\"\naddress = \"10.77.0.{number}\"\nschedulable = true\n"
    )
}

impl Hosts {
    pub fn new() -> Self {
        turn::give_way();
        Self {
            network: format!("kb{}", std::process::id()),
            routes_pods: true,
            unkind: None,
            unplugged: None,
            names: RefCell::default(),
            turn: OnceCell::new(),
        }
    }

    fn script(&self, words: &[&str]) -> Command {
        self.turn.get_or_init(Turn::take);
        let mut command = Command::new(format!("{ROOT}/tests/lab/node.sh"));
        command.args(words).env("NET", &self.network);
        command.env("UNKIND", self.unkind.unwrap_or_default());
        command.env("UNPLUGGED", self.unplugged.unwrap_or_default());
        command.env("POD_ROUTES", if self.routes_pods { "on" } else { "off" });
        command
    }

    /// `stop` is a power cut, and `start` boots from the same disk.
    pub fn control(&self, words: &[&str]) {
        run(&mut self.script(words)).ok();
    }

    /// Boots a bare host at 10.77.0.`number`.
    pub fn up(&self, name: &str, number: u8) {
        self.boot(name, &[&format!("10.77.0.{number}")]);
    }

    pub fn boot(&self, name: &str, arguments: &[&str]) {
        self.names.borrow_mut().insert(name.to_owned());
        self.control(&[&["up", name], arguments].concat());
    }

    /// In place of a network plugin: the lab routes 10.244.`number`.0/24 to the host.
    pub fn route_pods(&self, name: &str, number: u8) {
        let ipam = json!({ "type": "host-local", "subnet": format!("10.244.{number}.0/24"), "routes": [{ "dst": "0.0.0.0/0" }] });
        let config = json!({ "cniVersion": "1.0.0", "name": "lab", "plugins": [{ "type": "bridge", "isGateway": true, "ipam": ipam }] });
        self.sh(
            name,
            &format!("mkdir -p /etc/cni/net.d; echo '{config}' > /etc/cni/net.d/lab.conflist"),
        )
        .ok();
    }

    pub fn sh(&self, name: &str, script: &str) -> Done {
        run(&mut self.command(name, script))
    }

    /// Starts a script in all of these hosts at the same time.
    pub fn sh_at_once(&self, names: &[&str], script: &str) -> Vec<Done> {
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for name in names {
                let mut command = self.command(name, script);
                threads.push(scope.spawn(move || run(&mut command)));
            }
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        })
    }

    fn command(&self, name: &str, script: &str) -> Command {
        self.script(&["exec", name, "sh", "-ec", script])
    }

    /// Runs a script in a host, with a file of this machine as its input.
    pub fn pipe(&self, name: &str, script: &str, file: &Path) {
        let status = self
            .command(name, script)
            .stdin(std::fs::File::open(file).unwrap())
            .status()
            .unwrap();
        assert!(status.success(), "{script}");
    }

    /// The network namespace that holds the hosts' bridge. It lasts while any host has a disk.
    pub fn namespace(&self) -> PathBuf {
        self.turn.get_or_init(Turn::take);
        Path::new("/run/netns").join(&self.network)
    }

    /// Runs a script on this machine, in the hosts' network.
    pub fn beside(&self, project: &Project, script: &str) -> Command {
        let mut command = project.command("nsenter");
        command
            .arg(format!("--net={}", self.namespace().display()))
            .args(["sh", "-ec", script]);
        for variable in ["http_proxy", "https_proxy", "all_proxy"] {
            command
                .env_remove(variable)
                .env_remove(variable.to_uppercase());
        }
        command
    }

    /// The three lines of the manual.
    pub fn install(&self, name: &str, project: &Project, output: &str) {
        let base = project.index()["outputs"][output]["base"]
            .as_str()
            .unwrap()
            .to_owned();
        self.pipe(name, "tar -xzf - -C /", &project.archive(&base));
        self.pipe(name, "tar -xzf - -C /", &project.archive(output));
        self.sh(
            name,
            "systemctl daemon-reload && systemctl restart containerd kubebale.target",
        )
        .ok();
    }

    pub fn install_kubebale(&self, name: &str) {
        self.pipe(
            name,
            "cd /usr/local/bin; rm -f kubebale; cat > kubebale; chmod +x kubebale",
            Path::new(KUBEBALE),
        );
    }

    #[track_caller]
    pub fn eventually(&self, name: &str, script: &str) -> String {
        eventually(&format!("{name}: {script}"), 240, || self.sh(name, script))
    }

    #[track_caller]
    pub fn ready(&self, through: &str, nodes: &str) {
        self.eventually(
            through,
            &format!("kubectl --request-timeout 20s wait --for condition=Ready --timeout 15s node {nodes}"),
        );
    }

    /// What `status` lists as left behind, whether or not the node is well.
    #[track_caller]
    pub fn left_behind(&self, name: &str) -> Vec<String> {
        let printed = self.sh(name, "kubebale status --json").out;
        let status: Json = serde_json::from_str(&printed).unwrap();
        assert_eq!(status["left_behind_unknown"], Json::Null);
        let all = status["left_behind"].as_array().into_iter().flatten();
        all.map(|left| left["object"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The process of a static pod, by the host's own numbering.
    pub fn process(&self, name: &str, program: &str) -> String {
        self.sh(name, &format!("pgrep -f '^[a-z/]*{program} ' | head -n 1"))
            .ok()
            .trim()
            .to_owned()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for name in self.names.borrow().iter() {
            if std::thread::panicking() {
                let logs = "journalctl -n 15 -u kubelet; journalctl -n 15 -u 'kubebale-*'; systemctl list-timers --all 'kubebale-*'; kubectl --request-timeout 3s get pods -A -o wide; tail -n 4 /var/log/pods/*/*/*.log";
                eprintln!(
                    "=== {name}\n{}",
                    self.sh(name, &format!("set +e; ({logs}) 2>&1 | cut -c -330"))
                        .out
                );
            }
            run(&mut self.script(&["down", name]));
        }
    }
}
