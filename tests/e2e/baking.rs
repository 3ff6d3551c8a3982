//! Images: baked by Packer, and completed by `apply`.

use crate::common::*;
use crate::lab::hosts::{Hosts, node, spec};
use crate::lab::{self, LATEST, PODS};

/// Packer bakes the project's base into a host at 10.77.0.11, which is then stopped.
fn bake(hosts: &Hosts, project: &Project, name: &str, flags: &str) {
    project.run("build --public --out public").ok();
    run_packer(hosts, project, name, flags);
    hosts.sh(name, "test -x /usr/local/bin/kubelet; test ! -e /etc/kubernetes; ! grep -rlE 'PRIVATE KEY|cp-1' /etc/kubebale /etc/containerd /etc/systemd/system").ok();
    // The images are imported, and containerd's own id is left for each clone to make.
    hosts.sh(name, "cd /var/lib/containerd; find . -name kube-apiserver | grep snapshots; ! find . -name uuid | grep .").ok();
    hosts.install_kubebale(name);
    hosts.control(&["stop", name]);
}

/// Boots a bare host at 10.77.0.11, and has Packer bake into it.
pub fn run_packer(hosts: &Hosts, project: &Project, name: &str, flags: &str) {
    project.sh("ssh-keygen -q -t ed25519 -N '' -f key").ok();
    hosts.up(name, 11);
    hosts.pipe(
        name,
        "mkdir -p /root/.ssh; cat > /root/.ssh/authorized_keys; systemctl start ssh",
        &project.path("key.pub"),
    );
    let guide = manual::page("docs/guides/baked-image.md");
    let command = (guide.section("4. Bake it").script())
        .replace("result=v1", "result=public")
        .replace("192.0.2.10", &format!("10.77.0.11 -var key=key {flags}"));
    let tools = lab::folder().join("tools/bin");
    let script = format!(
        "export HOME=$PWD CHECKPOINT_DISABLE=1 PATH={}:$PATH\n{command}",
        tools.display()
    );
    run(&mut hosts.beside(project, &script)).ok();
}

#[test]
fn packer_bakes_a_base_and_apply_makes_it_a_node() {
    let hosts = Hosts::new();
    let project = Project::bundle("packer");
    project.write(
        "cluster.toml",
        spec(LATEST, &node("cp-1", "control-plane", 11)),
    );
    project.sh("ssh-keygen -q -t ed25519 -N '' -f other").ok();
    bake(&hosts, &project, "cp-1", "");
    hosts.control(&["start", "cp-1"]);
    hosts.eventually("cp-1", "kubebale preflight");

    let apply = |signer: &str| {
        project.build().sh(&format!("kubebale sign result --key key; echo \"me $(cat {signer}.pub)\" > signers; tar -cf parcel.tar signers result/SHA256SUMS* result/*-node-*")).ok();
        hosts.pipe(
            "cp-1",
            "cd /root; rm -rf result; tar -xf -",
            &project.path("parcel.tar"),
        );
        hosts.sh(
            "cp-1",
            "cd /root; kubebale apply --signers signers result/*-node-*",
        )
    };
    apply("other").refused("cannot trust");
    hosts
        .sh("cp-1", "test ! -e /var/lib/kubebale/generations")
        .ok();
    apply("key").ok();
    hosts.ready("cp-1", "cp-1");
    hosts
        .sh(
            "cp-1",
            "! journalctl -b -u containerd | grep -E 'ImageCreate|PullImage'",
        )
        .ok();

    // A controller that has lost its lease starts again by itself, so the others are compared by their pods.
    let others = || {
        let pods = hosts
            .sh(
                "cp-1",
                "ls /var/log/pods | grep -E 'etcd|controller|scheduler'",
            )
            .ok();
        (
            pods,
            ["kubelet", "etcd"].map(|program| hosts.process("cp-1", program)),
            hosts.sh("cp-1", "pidof containerd").ok(),
        )
    };
    let audited = |old_server: &str, level: &str| {
        hosts.eventually(
            "cp-1",
            &format!("test ! -e /proc/{old_server}; kubebale wait --timeout 0s"),
        );
        hosts
            .sh("cp-1", &format!("kubectl create configmap c{old_server}"))
            .ok();
        hosts.eventually(
            "cp-1",
            &format!(
                "grep '\"name\":\"c{old_server}\"' /var/log/kubernetes/audit/audit.log | grep '\"level\":\"{level}\"'"
            ),
        );
    };
    hosts.eventually("cp-1", "kubebale status");
    let (before, server) = (others(), hosts.process("cp-1", PODS[1]));
    project.append("[audit]\nprofile = \"write-request-bodies\"");
    assert!(apply("key").ok().ends_with("Restarted: kube-apiserver\n"));
    audited(&server, "RequestResponse");
    let server = hosts.process("cp-1", PODS[1]);
    hosts.sh("cp-1", "kubebale rollback").ok();
    audited(&server, "Metadata");
    hosts.eventually("cp-1", "kubebale status");
    assert_eq!(others(), before);
}

mod long {
    use super::*;

    #[test]
    fn one_baked_image_becomes_a_node_of_each_of_two_clusters() {
        let hosts = Hosts::new();
        let site = |cluster: &str, name: &str, number: u8| {
            spec(LATEST, &node(name, "control-plane", number))
                .replace("name = \"lab\"", &format!("name = \"{cluster}\""))
                + "[image-sets.apps]\nimages = \"app.tar\"\n"
        };
        let baker = Project::bundle("packer");
        baker.write("cluster.toml", site("golden", "cp-1", 11));
        baker.write("app.tar", payload::images("amd64", &["example.com/app:1"]));
        bake(
            &hosts,
            &baker,
            "image",
            r#"-var 'image_sets=["images-apps-amd64"]'"#,
        );

        let mut authorities = Vec::new();
        for (cluster, name, number) in [("north", "alpha", 31), ("south", "beta", 32)] {
            let project = Project::new(&site(cluster, name, number));
            project.run("build --init --only node-*").ok();
            hosts.boot(name, &[&format!("10.77.0.{number}"), "image"]);
            hosts.pipe(
                name,
                "cat > /root/node.tar.gz",
                &project.archive(&format!("node-{name}")),
            );
            hosts
                .sh(name, "kubebale apply --unsigned /root/node.tar.gz")
                .ok();
            hosts.ready(name, name);
            let status = hosts.eventually(name, "kubebale status");
            assert!(
                status.contains(&format!("node-{name} of {cluster}")),
                "{status}"
            );
            hosts.eventually(
                name,
                "kubectl -n kube-system rollout status deployment/coredns --timeout 10s",
            );
            hosts
                .sh(
                    name,
                    "ctr -n k8s.io images check -q | grep -x example.com/app:1",
                )
                .ok();
            authorities.push(hosts.sh(name, "cat /etc/kubernetes/pki/ca.crt").ok());
            hosts.control(&["down", name]);
        }
        assert_ne!(authorities[0], authorities[1]);
    }
}
