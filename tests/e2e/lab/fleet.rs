//! A cluster on lab hosts, as its operator sees it: through `deploy`, kubectl and etcdctl.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::hosts::{Hosts, spec};
use super::ssh::{CP_1, Machine, Operator};
use super::{LATEST, binaries, eventually};
use crate::common::*;

const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd; etcdctl --endpoints https://127.0.0.1:2379 \
                       --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";

/// A spec of these machines, whose pods the lab routes.
pub fn cluster(release: &str, servers: &[Machine], workers: &[Machine]) -> String {
    let mut tables = String::new();
    for server in servers {
        tables += &server.table("control-plane");
    }
    for worker in workers {
        tables += &worker.table("worker");
    }
    spec(release, &format!("{tables}[network]\ncni = \"none\""))
        .replace("[cluster]", "[cluster]\napi-access = \"prefer-local\"")
}

pub struct Fleet {
    pub hosts: Hosts,
    pub project: Project,
    pub operator: Operator,
}

/// What `deploy --json` printed.
#[derive(Debug)]
pub struct Report(pub Json);

/// The ids of each host's long-lived processes. The controllers are left out: they restart on losing a lease.
pub struct Processes(BTreeMap<&'static str, String>);

/// A run in the background. It is killed when dropped, so that a failed test leaves none behind.
pub struct Running {
    pub child: Child,
    /// It holds what the process has printed.
    folder: Project,
}

impl Fleet {
    /// Nothing is built or booted yet.
    pub fn new(spec: &str) -> Self {
        Self {
            hosts: Hosts::new(),
            project: Project::new(spec),
            operator: Operator::new(),
        }
    }

    /// Boots bare hosts that answer SSH.
    pub fn boot(&self, machines: &[Machine]) {
        for machine in machines {
            self.hosts.boot(machine.name, &[&machine.address()]);
            if self.hosts.routes_pods {
                self.hosts.route_pods(machine.name, machine.number);
            }
            self.operator.admit(&self.hosts, *machine);
        }
    }

    /// Gives the hosts new disks.
    pub fn wipe(&self, machines: &[Machine]) {
        for machine in machines {
            self.hosts.control(&["down", machine.name]);
        }
        self.boot(machines);
    }

    pub fn power_on(&self, machine: Machine) {
        self.hosts.control(&["start", machine.name]);
        self.operator.await_login(&self.hosts, machine);
    }

    /// Builds `result`, and takes its kubeconfig for kubectl.
    pub fn build(&self) {
        let admin = self.project.build().output("admin");
        self.project
            .write("kubeconfig", admin.text("super-admin.conf"));
    }

    /// Copies `result` by links, so that a build into the copy finds its bases.
    pub fn keep_result(&self, copy: &str) {
        self.project.sh(&format!("cp -al result {copy}")).ok();
    }

    /// Builds the spec with `more` into `folder`. The spec and `result` stay as they are.
    pub fn build_variant(&self, folder: &str, more: &str) {
        let spec = self.project.read("cluster.toml");
        self.keep_result(folder);
        self.project
            .append(more)
            .run(&format!("build --out {folder}"))
            .ok();
        self.project.write("cluster.toml", spec);
    }

    /// A command that reaches hosts, on a result of the project.
    pub fn command(&self, verb: &str, result: &str, flags: &str) -> Command {
        let mut words = format!("{verb} {} {flags}", self.project.path(result).display());
        // From 1.36 kubebale asks for containerd 2.2, which no package has.
        let spec = self.project.read("cluster.toml");
        let mut releases = spec
            .lines()
            .filter_map(|it| it.strip_prefix("kubernetes = \""));
        if verb != "backup" && releases.any(|release| release >= "1.36") {
            words += " --allow unfit";
        }
        self.operator.kubebale(&self.hosts, &words)
    }

    pub fn run(&self, verb: &str, result: &str, flags: &str) -> Done {
        let done = run(&mut self.command(verb, result, flags));
        eprintln!(
            "$ kubebale {verb} {result} {flags}\n{}{}",
            done.err, done.out
        );
        done
    }

    /// A `deploy` that must succeed.
    #[track_caller]
    pub fn deploy(&self, result: &str, flags: &str) -> Report {
        let report = self
            .run("deploy", result, &format!("--yes --json {flags}"))
            .json();
        assert_eq!(report["ok"], true, "{report}");
        Report(report)
    }

    /// A `deploy` that must fail, and say these words.
    #[track_caller]
    pub fn deploy_fails(&self, result: &str, flags: &str, words: &str) -> Report {
        let done = self.run("deploy", result, &format!("--yes --json {flags}"));
        let printed = done.out.clone();
        done.refused(words);
        let report: Json = serde_json::from_str(&printed).unwrap();
        assert_eq!(report["ok"], false, "{report}");
        Report(report)
    }

    pub fn start_deploy(&self, result: &str, flags: &str) -> Running {
        self.start("deploy", result, flags)
    }

    pub fn start(&self, verb: &str, result: &str, flags: &str) -> Running {
        let folder = Project::empty();
        let file = |name: &str| File::create(folder.path(name)).unwrap();
        let mut command = self.command(verb, result, &format!("--yes {flags}"));
        command
            .stdin(Stdio::null())
            .stdout(file("out"))
            .stderr(file("err"));
        Running {
            child: command.spawn().unwrap(),
            folder,
        }
    }

    /// By `deploy`'s own account, every machine runs `result`.
    #[track_caller]
    pub fn assert_current(&self, machines: &[Machine]) {
        let report = Report(self.run("deploy", "result", "--dry-run --json").json());
        assert_eq!(report.nodes("current"), names(machines), "{report:?}");
    }

    /// Runs a script beside the hosts, in which `kubectl` asks `server` as the super-admin.
    pub fn through(&self, server: Machine, script: &str) -> Done {
        let script = format!(
            "kubectl() {{ {}/kubectl --kubeconfig kubeconfig --cache-dir kube-cache --request-timeout 20s \
             --server https://{}:6443 \"$@\"; }}\n{script}",
            binaries(LATEST).display(),
            server.address()
        );
        run(&mut self.hosts.beside(&self.project, &script))
    }

    /// Tries a script of `through` until it passes.
    #[track_caller]
    pub fn eventually(&self, script: &str) -> String {
        eventually(script, 180, || self.through(CP_1, script))
    }

    /// These are all of etcd's members and all of the Nodes, and each is well.
    /// It waits only for as long as a busy machine may stall: the command before it has promised health.
    #[track_caller]
    pub fn assert_well(&self, servers: &[Machine], workers: &[Machine]) {
        let ask_etcd =
            format!("{ETCDCTL} endpoint health --cluster >&2; {ETCDCTL} member list -w json");
        let listing = eventually("etcd is healthy", 30, || {
            self.hosts.sh(servers[0].name, &ask_etcd)
        });
        let listing: Json = serde_json::from_str(&listing).unwrap();
        let mut members = Vec::new();
        for member in listing["members"].as_array().unwrap() {
            assert_ne!(member["isLearner"], true, "{member}");
            members.push(member["name"].as_str().unwrap());
        }
        members.sort_unstable();
        assert_eq!(members, names(servers));

        for server in servers {
            let what = format!("{} serves", server.name);
            eventually(&what, 30, || {
                self.through(*server, "kubectl get --raw /readyz")
            });
        }

        // A cordoned Node is listed as `Ready,SchedulingDisabled`.
        let machines = [servers, workers].concat();
        let ready: String = names(&machines)
            .iter()
            .map(|name| format!("{name} Ready\n"))
            .collect();
        self.project.write("ready-nodes", ready);
        let compare =
            "kubectl get nodes --no-headers | awk '{ print $1, $2 }' | diff ready-nodes -";
        eventually("the Nodes are ready", 30, || {
            self.through(servers[0], compare)
        });
        // A Node stays Ready for a while after its kubelet has died.
        for machine in machines {
            let units = "systemctl is-active containerd; systemctl is-active kubelet";
            self.hosts.sh(machine.name, units).ok();
        }
    }

    pub fn create_secret(&self, name: &str) {
        let create = format!("kubectl create secret generic {name} --from-literal=word={name}");
        self.through(CP_1, &create).ok();
    }

    /// Each server decrypts these Secrets of `create_secret`, given in name order, and knows no others.
    #[track_caller]
    pub fn assert_secrets(&self, servers: &[Machine], expected: &[&str]) {
        let list = "kubectl get secrets -o 'go-template={{range .items}}{{base64decode .data.word}} {{end}}'";
        for server in servers {
            let listing = self.through(*server, list).ok();
            let words: Vec<&str> = listing.split_whitespace().collect();
            assert_eq!(words, expected, "{}", server.name);
        }
    }

    pub fn processes(&self, machines: &[Machine]) -> Processes {
        let list = "for program in containerd kubelet etcd kube-apiserver; do echo $program $(pidof $program); done";
        let on_host = |machine: &Machine| (machine.name, self.hosts.sh(machine.name, list).ok());
        Processes(machines.iter().map(on_host).collect())
    }

    /// Passes if the running program has this word on its command line.
    pub fn has_flag(&self, machine: Machine, program: &str, flag: &str) -> Done {
        let find = format!("grep -qzxF -e {flag} /proc/$(pidof -s {program})/cmdline");
        let script = format!("pidof {program}; {find}");
        self.hosts.sh(machine.name, &script)
    }

    /// The hosts on which a process has started or ended since `before`.
    pub fn touched(&self, machines: &[Machine], before: &Processes) -> Vec<&'static str> {
        let mut now = self.processes(machines).0;
        now.retain(|name, ids| before.0[name] != *ids);
        now.into_keys().collect()
    }
}

impl Running {
    /// Waits for its end, which must come within this time.
    #[track_caller]
    pub fn finish(mut self, seconds: u64) -> Done {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                let [out, err] = ["out", "err"].map(|name| self.folder.read(name));
                return Done {
                    code: status.code(),
                    out,
                    err,
                };
            }
            assert!(start.elapsed().as_secs() < seconds, "deploy has not ended");
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        let [out, err] = ["out", "err"].map(|name| self.folder.read(name));
        eprintln!("$ kubebale &\n{err}{out}");
    }
}

impl Report {
    /// The names of the nodes in this state, sorted.
    pub fn nodes(&self, state: &str) -> Vec<&str> {
        let nodes = self.0["nodes"].as_array().unwrap().iter();
        let mut names: Vec<&str> = nodes
            .filter(|node| node["state"] == state)
            .map(|node| node["name"].as_str().unwrap())
            .collect();
        names.sort_unstable();
        names
    }

    pub fn changed(&self) -> bool {
        self.0["changed"].as_bool().unwrap()
    }
}

pub fn names(machines: &[Machine]) -> Vec<&'static str> {
    let mut names: Vec<&str> = machines.iter().map(|machine| machine.name).collect();
    names.sort_unstable();
    names
}
