//! `apply --wait`, health and `reset` on one whole node.

use crate::common::*;
use crate::deploy::{CONTAINERD, KUBELET, TRACING};
use crate::lab::LATEST;
use crate::lab::hosts::{Hosts, node, spec};

const HOST: &str = "cp-1";
const APPLY: &str = "kubebale apply --unsigned --take-over --json";
const HAS_BREAKER: &str =
    "grep -q tracing-config-file /etc/kubernetes/manifests/kube-apiserver.yaml";
const IS_SETTLED: &str =
    "kubebale status --json > /root/status; grep '\"is_switching\": false' /root/status";
/// All of a host that `reset` must leave as it was.
const TRACES: &str = "find /etc/kube* /etc/containerd /etc/cni /etc/systemd/system /usr/local/bin /var/lib/kube* \
    /var/cache/kube* /var/lib/etcd /var/log/pods ! -type d 2> /dev/null | sort; cat /etc/containerd/config.toml
    ip -brief link | sed 's/[@ ].*//'; ip netns; iptables-save | grep -c 'KUBE\\|CNI' || true
    grep -c 'kubelet\\|k8s.io\\|sandboxes' /proc/mounts || true; pgrep -c 'kube-|kubelet|etcd|pause|coredns|shim' || true
    ctr -n k8s.io containers list -q; ctr -n k8s.io images list -q";

struct Node {
    hosts: Hosts,
    project: Project,
    good_spec: String,
}

impl Node {
    fn bare() -> Self {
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

    fn install(&self) {
        self.sh(&format!("{APPLY} --wait {}", self.send(""))).ok();
        self.sh("kubectl get configmap -n kube-system kubebale-bootstrap")
            .ok();
    }

    /// Builds the good spec and `more`, and gives the archives' paths on the host.
    fn send(&self, more: &str) -> String {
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

    fn sh(&self, script: &str) -> Done {
        let done = self.hosts.sh(HOST, script);
        eprintln!("$ {}\n{}", script.lines().next().unwrap(), done.err);
        done
    }

    #[track_caller]
    fn goes_back(&self, archives: &str, flags: &str, words: &str) {
        let done = self.sh(&format!("{APPLY} --wait {flags} {archives}"));
        let report: Json = serde_json::from_str(&done.out).unwrap();
        done.refused(words);
        assert_eq!(report["reverted"], true, "{report}");
        assert_eq!(self.hosts.eventually(HOST, GENERATION), "1\n");
    }
}

const GENERATION: &str =
    "kubebale status > /root/status; sed -n 's/^Generation \\([0-9]*\\).*/\\1/p' /root/status";

#[test]
fn a_node_goes_back_from_each_program_that_cannot_start() {
    let it = Node::bare();
    let hosts = &it.hosts;
    it.install();

    let tracing = it.send(TRACING.spec);
    it.goes_back(&tracing, "", TRACING.last_words);
    it.goes_back(&tracing, "", "keeps exiting");
    for breaker in [KUBELET, CONTAINERD] {
        it.goes_back(&it.send(breaker.spec), "", breaker.last_words);
    }

    it.sh(&format!("systemd-run {APPLY} --wait {tracing}")).ok();
    hosts.eventually(
        HOST,
        &format!(
            "{HAS_BREAKER}; grep -q '\"watching\"' /var/lib/kubebale/generations/watch/record.json"
        ),
    );
    it.sh("kubebale wait --timeout 0s").refused("not ready");
    it.sh(&format!("{APPLY} {tracing}"))
        .refused("still watching");
    hosts.control(&["stop", HOST]);
    hosts.control(&["start", HOST]);
    it.sh(HAS_BREAKER).ok();
    hosts.eventually(HOST, IS_SETTLED);
    assert!(!it.sh(HAS_BREAKER).passed());
}

#[test]
fn a_changed_pod_does_not_wait_out_the_kubelets_back_off() {
    let it = Node::bare();
    it.install();
    for round in 1..=2 {
        let changed = it.send(&format!("[scheduler]\nverbosity = {round}"));
        it.sh(&format!("{APPLY} --wait {changed}")).ok();
        // It counts the pods that it has started because their file came back.
        let metrics = format!("kubectl get --raw /api/v1/nodes/{HOST}/proxy/metrics");
        let count = format!("{metrics} | grep '^kubelet_restarted_pods_total.*true'");
        let counted = it.sh(&count).ok();
        assert!(counted.ends_with(&format!(" {round}\n")), "{counted}");
        it.sh("kubebale status; test ! -e /etc/kubernetes/manifests/.kubebale-partial")
            .ok();
    }
}

#[test]
fn a_node_goes_back_from_a_failing_manifest_and_is_reset() {
    let it = Node::bare();
    let hosts = &it.hosts;
    let bare = it.sh(TRACES).ok();
    it.install();

    let manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "lost", "namespace": "absent" } });
    it.project.write("lost.yaml", manifest.to_string());
    let lost = it.send("[bootstrap.manifests]\nlost = \"lost.yaml\"");
    it.goes_back(
        &lost,
        "--timeout 45s",
        "50-lost+0001.yaml: Error from server",
    );

    hosts.eventually(
        HOST,
        "iptables-save | grep -q KUBE-SERVICES; ip link show cni0",
    );
    it.sh("kubebale reset --yes").refused("--delete-last-copy");
    for _ in 0..2 {
        let done = it
            .sh("kubebale reset --yes --delete-last-copy --json")
            .json();
        assert_eq!(done["warnings"], json!([]));
        assert_eq!(it.sh(TRACES).ok(), bare);
    }
    hosts.control(&["stop", HOST]);
    hosts.control(&["start", HOST]);
    hosts.eventually(HOST, "systemctl is-system-running --wait");
    assert_eq!(it.sh(TRACES).ok(), bare);

    it.project
        .sh("rm cluster.lock cluster.secret; kubebale init")
        .ok();
    it.install();
}
