//! What builds, boots: the control plane of each minor and each IP family.

use crate::common::*;
use crate::lab::{self, LATEST, PODS, RELEASES, Sandbox};

const USER: &str = "[users.\"jane@example.com\"]\ngroups = [\"one\", \"two, too\", \"three\"]";

fn boots(project: &Project) {
    let cluster = Sandbox::boot(project, &PODS);
    let node = project.output("node-cp-1");
    project
        .run("export result --user jane@example.com --out jane.conf")
        .ok();
    for lease in &PODS[2..] {
        cluster.eventually(&format!(
            "kubectl -n kube-system get lease {lease} -o 'jsonpath={{.spec.holderIdentity}}' | grep ."
        ));
    }
    for (pod, probe) in PODS.iter().flat_map(|pod| {
        ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| (pod, probe))
    }) {
        let target = &node.container(pod)[probe]["httpGet"];
        let Some(host) = target["host"].as_str() else {
            continue;
        };
        let host = if host.contains(':') {
            format!("[{host}]")
        } else {
            host.to_owned()
        };
        let (scheme, path) = (
            target["scheme"].as_str().unwrap(),
            target["path"].as_str().unwrap(),
        );
        cluster.eventually(&format!(
            "curl -fsgk '{scheme}://{host}:{}{path}'",
            target["port"]
        ));
    }
    cluster.bootstrap();
    cluster.eventually("kubectl --kubeconfig admin.conf -n kube-system get serviceaccount default");
    cluster
        .sh("kubectl apply --dry-run=server --validate=strict -f /etc/kubernetes/manifests/")
        .ok();

    for (kubeconfig, user, groups) in [
        (
            "/etc/kubernetes/admin.conf",
            "kubernetes-admin",
            &["kubeadm:cluster-admins"][..],
        ),
        (
            "/etc/kubernetes/super-admin.conf",
            "kubernetes-super-admin",
            &["system:masters"],
        ),
        (
            "/etc/kubernetes/controller-manager.conf",
            "system:kube-controller-manager",
            &[],
        ),
        (
            "/etc/kubernetes/scheduler.conf",
            "system:kube-scheduler",
            &[],
        ),
        (
            "/etc/kubernetes/kubelet.conf",
            "system:node:cp-1",
            &["system:nodes"],
        ),
        (
            "admin.conf",
            "kubernetes-admin",
            &["kubeadm:cluster-admins"],
        ),
        (
            "super-admin.conf",
            "kubernetes-super-admin",
            &["system:masters"],
        ),
        (
            "jane.conf",
            "jane@example.com",
            &["one", "two, too", "three"],
        ),
    ] {
        let seen = cluster
            .sh(&format!(
                "kubectl --kubeconfig {kubeconfig} auth whoami -o json"
            ))
            .json()["status"]["userInfo"]
            .clone();
        assert_eq!(
            (&seen["username"], &seen["groups"]),
            (
                &json!(user),
                &json!([groups, &["system:authenticated"]].concat())
            )
        );
    }

    cluster
        .sh("kubectl create secret generic canary --from-literal=word=plain-as-day")
        .ok();
    let stored = cluster.sh("cd /etc/kubernetes/pki/etcd; etcdctl --endpoints https://127.0.0.1:2379 --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key get /registry/secrets/default/canary").ok();
    assert!(
        stored.contains("k8s:enc:secretbox:v1:") && !stored.contains("plain-as-day"),
        "{stored}"
    );
    cluster.eventually("grep -q canary /var/log/kubernetes/audit/audit.log");
    let event = &cluster.audit_events("canary")[0];
    assert_eq!(
        (&event["level"], &event["verb"], &event["user"]["username"]),
        (
            &json!("Metadata"),
            &json!("create"),
            &json!("kubernetes-super-admin")
        )
    );

    // The controller manager has the right masks only if it gives a node its ranges.
    cluster
        .sh("echo '{\"apiVersion\":\"v1\",\"kind\":\"Node\",\"metadata\":{\"name\":\"cp-1\"}}' | kubectl create -f -")
        .ok();
    let ranges =
        cluster.eventually("kubectl get node cp-1 -o 'jsonpath={.spec.podCIDRs[*]}' | grep .");
    assert_eq!(
        ranges.split(' ').count(),
        node.flag(PODS[2], "cluster-cidr").split(',').count()
    );
    assert!(
        ranges.split_whitespace().all(|range| node
            .text("etc/cni/net.d/10-kubebale.conflist")
            .contains(range)),
        "{ranges}"
    );
}

fn minor(index: usize) {
    boots(&lab::project(RELEASES[index], USER));
}

crate::each_minor!(minor);

#[test]
fn ipv6() {
    let project = lab::project(
        LATEST,
        &format!("{USER}\n[network]\npods = \"fd00:244::/56\"\nservices = \"fd00:96::/108\""),
    );
    boots(project.replace("10.0.0.11", "fd00:10::11"));
}

#[test]
fn dual_stack() {
    let network = "[network]\npods = [\"10.244.0.0/16\", \"fd00:244::/56\"]\nservices = [\"10.96.0.0/12\", \"fd00:96::/108\"]";
    boots(
        lab::project(LATEST, &format!("{USER}\n{network}"))
            .replace("\"10.0.0.11\"", "[\"10.0.0.11\", \"fd00:10::11\"]"),
    );
}

#[test]
fn external_etcd() {
    let donor = lab::project(LATEST, "");
    let member = donor.node();
    let project = Project::with(
        "[etcd.external]\nendpoints = \"10.0.0.11\"\nca = \"ca.crt\"\ncert = \"healthcheck-client.crt\"\nkey = \"healthcheck-client.key\"",
    );
    for name in [
        "ca.crt",
        "healthcheck-client.crt",
        "healthcheck-client.key",
        "server.crt",
        "server.key",
        "peer.crt",
        "peer.key",
    ] {
        project.write(
            name,
            member.text(&format!("etc/kubernetes/pki/etcd/{name}")),
        );
    }
    let node = project.node();
    assert!(!node.has("etc/kubernetes/manifests/etcd.yaml"));
    project.run("render --node cp-1 --out tree").ok();
    let mut cluster = Sandbox::new(&project, LATEST, &["10.0.0.11"]);
    cluster.start(
        "etcd",
        &member
            .command("etcd")
            .iter()
            .map(|word| word.replace("/etc/kubernetes/pki/etcd/", ""))
            .collect::<Vec<_>>(),
    );
    cluster.start(PODS[1], &node.command(PODS[1]));
    cluster.ready();
}
