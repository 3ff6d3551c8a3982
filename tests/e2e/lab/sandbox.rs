//! One control plane as plain processes, each with its manifest's exact command line.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::turn::Turn;
use super::{binaries, eventually, folder};
use crate::common::*;

pub const PODS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

pub struct Sandbox<'a> {
    project: &'a Project,
    release: String,
    holder: Child,
    processes: Vec<Child>,
    turn: Option<Turn>,
}

impl<'a> Sandbox<'a> {
    /// The namespaces alone, showing the project's folder `tree`.
    pub fn new(project: &'a Project, release: &str, addresses: &[&str]) -> Self {
        let mut holder = Command::new(format!("{ROOT}/tests/lab/sandbox.sh"));
        let mut holder = holder
            .arg(project.path("tree"))
            .args(addresses)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(said.map(Result::unwrap).as_deref(), Some("ready"));
        Self {
            project,
            release: release.into(),
            holder,
            processes: Vec::new(),
            turn: None,
        }
    }

    /// Builds the project, unpacks cp-1 with GNU tar, and starts `pods`.
    pub fn boot(project: &'a Project, pods: &[&str]) -> Self {
        let node = project.node();
        project.sh("rm -rf tree; mkdir tree; for archive in result/*-base-control-* result/*-node-cp-1-*; do tar -xzf $archive -C tree; done; tar -xzf result/*-admin-*").ok();
        let release = project.index()["kubernetes"].as_str().unwrap().to_owned();
        let mut sandbox = Self::new(
            project,
            &release,
            &[&node.flag("kube-apiserver", "advertise-address")],
        );
        pods.iter()
            .for_each(|pod| sandbox.start(pod, &node.command(pod)));
        sandbox.ready();
        sandbox
    }

    pub fn ready(&self) {
        self.eventually("kubectl --request-timeout 2s get --raw /readyz");
    }

    fn enter(&self) -> Command {
        let namespace =
            |kind: &str, file: &str| format!("--{kind}=/proc/{}/ns/{file}", self.holder.id());
        let path = format!(
            "{}:{}:/usr/sbin:/usr/bin",
            binaries(&self.release).display(),
            folder().join("etcd").display()
        );
        let mut command = Command::new("nsenter");
        command.args([
            namespace("net", "net"),
            namespace("mount", "mnt"),
            namespace("pid", "pid_for_children"),
        ]);
        command.args(["env", "-C"]).arg(self.project.root());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.project.root())
            .env("KUBECONFIG", "/etc/kubernetes/super-admin.conf");
        command
    }

    pub fn start(&mut self, name: &str, command: &[String]) {
        self.turn.get_or_insert_with(Turn::take);
        let log = std::fs::File::create(self.project.path(&format!("{name}.log"))).unwrap();
        self.processes.push(
            self.enter()
                .args(command)
                .stdin(Stdio::null())
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap(),
        );
    }

    /// Ends what `start` started, the last first. The namespaces and their files stay.
    pub fn stop(&mut self) {
        while let Some(mut process) = self.processes.pop() {
            // nsenter forks, and passes no signal on.
            self.project
                .sh(&format!(
                    "kill $(cat /proc/{0}/task/{0}/children)",
                    process.id()
                ))
                .ok();
            process.wait().unwrap();
        }
    }

    /// Runs a script inside, in the project's folder, as the super-admin.
    pub fn sh(&self, script: &str) -> Done {
        run(self.enter().args(["sh", "-ec", script]))
    }

    #[track_caller]
    pub fn eventually(&self, script: &str) -> String {
        eventually(script, 120, || self.sh(script))
    }

    pub fn bootstrap(&self) {
        self.eventually(
            "kubectl apply --server-side --force-conflicts --validate=strict -f /etc/kubernetes/bootstrap/",
        );
    }

    /// The events for objects named `name`.
    pub fn audit_events(&self, name: &str) -> Vec<Json> {
        let log = self
            .sh(&format!(
                "grep -F '\"name\":\"{name}\"' /var/log/kubernetes/audit/audit.log || true"
            ))
            .ok();
        log.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.project.sh("tail -n 4 *.log | cut -c -300").out);
        }
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
        self.processes
            .iter_mut()
            .for_each(|process| drop(process.wait()));
    }
}
