//! `kubebale-first-start` as a build ships it, on a folder that stands for a host.

use crate::common::*;

const VARIABLES: &str = "etc/kubebale/first-start.env";
const FIRST: &str = "root/run/kubebale/first-images";
const HIDDEN: &str =
    ".kube-controller-manager.yaml .kube-scheduler.yaml etcd.yaml kube-apiserver.yaml";
const SHOWN: &str =
    "etcd.yaml kube-apiserver.yaml kube-controller-manager.yaml kube-scheduler.yaml";

/// Unpacks cp-1 below `root`, and points the script there. Its kubelet is in the state that the file `kubelet` has.
fn node(more: &str) -> Project {
    let project = Project::with(more);
    let unpack = r#"mkdir root; for archive in result/*-base-* result/*-node-cp-1-*; do tar -xzf $archive -C root; done
        echo inactive > kubelet; cd root
        sed -i -E "s,([=' ])/(etc|var|run)/,\1$PWD/\2/,g" usr/local/bin/kubebale-first-start etc/kubebale/first-start.env
        printf '#!/bin/sh\ncat kubelet\n' > usr/local/bin/systemctl; chmod +x usr/local/bin/systemctl"#;
    project.build().sh(unpack).ok();
    project
}

fn manifests_after(project: &Project, step: &str) -> String {
    let script = format!(
        "root/usr/local/bin/kubebale-first-start {step}; LC_ALL=C ls -A root/etc/kubernetes/manifests | xargs"
    );
    project.sh(&script).ok().trim().to_owned()
}

#[test]
fn a_new_cluster_begins_with_etcd_and_the_api_server() {
    let project = node("");
    assert_eq!(manifests_after(&project, "hold"), HIDDEN);
    let first = project.read(FIRST);
    let names = first
        .split(' ')
        .map(|image| image.split([':', '/']).nth(1).unwrap());
    let mut names = Vec::from_iter(names);
    names.sort_unstable();
    assert_eq!(names, ["etcd", "kube-apiserver", "pause"]);

    project.write("root/etc/kubernetes/manifests/kube-scheduler.yaml", "newer");
    assert_eq!(manifests_after(&project, "release"), SHOWN);
    assert_eq!(
        project.read("root/etc/kubernetes/manifests/kube-scheduler.yaml"),
        "newer"
    );
    assert!(!project.path(FIRST).exists());
}

#[test]
fn a_node_that_has_run_hides_nothing_and_gets_back_what_a_power_cut_left_hidden() {
    for trace in [
        "mkdir -p root/var/lib/etcd/member",
        "mkdir root/var/lib/kubelet/pods",
        "echo activating > kubelet",
    ] {
        let project = node("");
        assert_eq!(manifests_after(&project, "hold"), HIDDEN);
        project.sh(trace).ok();
        assert_eq!(manifests_after(&project, "hold"), SHOWN, "{trace}");
        assert!(!project.path(FIRST).exists());
    }
}

#[test]
fn a_static_pod_of_the_users_gets_every_image_first() {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: kms}, spec: {containers: [{name: kms, image: 'example.com/kms:1'}]}}";
    let project = node(&format!(
        "[files.'/etc/kubernetes/manifests/kms.yaml']\ncontent = \"{pod}\""
    ));
    manifests_after(&project, "hold");
    assert_eq!(project.read(FIRST), "\n");
}

#[test]
fn a_node_that_may_join_a_cluster_takes_no_part() {
    let second =
        "[nodes.cp-2]\nrole = 'control-plane'\naddress = '10.0.0.12'\n[network]\ncni = 'none'";
    let project = Project::with(second);
    project.replace("[cluster]", "[cluster]\napi-access = 'prefer-local'");
    assert!(!project.build().output("node-cp-1").has(VARIABLES));
}
