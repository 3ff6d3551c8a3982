//! `apply --wait`, health and `reset` on one whole node.

use crate::common::*;
use crate::deploy::{CONTAINERD, KUBELET, TRACING};
use crate::lab::manifests::{WEBHOOK_FAILS, WRITE, dead_webhook};
use crate::lab::node::{APPLY, GENERATION, HOST, Node};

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

#[test]
fn a_node_goes_back_from_each_program_that_cannot_start() {
    let it = Node::bare();
    let hosts = &it.hosts;
    it.install("");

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
    it.install("");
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
    it.install("");

    let manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "lost", "namespace": "absent" } });
    it.project.write("lost.yaml", manifest.to_string());
    let lost = it.send("[bootstrap.manifests]\nlost = \"lost.yaml\"");
    it.sh(&format!("{APPLY} --wait {lost}")).refused("absent");
    it.sh("test ! -e /etc/kubernetes/bootstrap/50-lost+0001.yaml")
        .ok();
    assert_eq!(hosts.eventually(HOST, GENERATION), "1\n");

    // No dry run shows what is wrong with this one.
    it.project.write("webhook.yaml", dead_webhook("dead"));
    let webhook = it.send("[bootstrap.manifests]\nwebhook = \"webhook.yaml\"");
    let is_undone =
        format!("{WRITE}; test -z \"$(kubectl get validatingwebhookconfigurations -o name)\"");
    it.goes_back(&webhook, "--timeout 45s", WEBHOOK_FAILS);
    it.sh(&is_undone).ok();
    it.sh(&format!("{APPLY} --timeout 20s {webhook}"))
        .refused(WEBHOOK_FAILS);
    hosts.eventually(HOST, &is_undone);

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
    it.install("");
}
