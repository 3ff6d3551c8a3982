//! `reset`, and what `apply --wait` refuses, under `--root`.

use crate::common::*;

const APPLY: &str =
    "kubebale apply --root root --unsigned --take-over result/*-base-* result/*-node-*";
const FILES: &str = "cd root; find . ! -type d -printf '%m ' -exec sha256sum {} \\; | sort";
const HOST: &str = "mkdir -p root/etc/containerd; echo own > root/etc/containerd/config.toml; echo hello > root/etc/motd";
const HAS_RUN: &str = "cd root; mkdir -p var/lib/etcd/member/wal var/lib/kubelet/pods/a var/cache/kubebale
    echo data > var/lib/etcd/member/wal/0.wal; touch var/lib/kubelet/pods/a/token var/cache/kubebale/agent";

/// With the host's files as they were before.
fn node_that_has_run() -> (Project, String) {
    let project = Project::with("");
    project.build().sh(HOST).ok();
    let before = project.sh(FILES).ok();
    project.sh(&format!("{APPLY}; {HAS_RUN}")).ok();
    (project, before)
}

#[test]
fn reset_leaves_the_hosts_files_as_they_were_and_can_be_repeated() {
    let (project, before) = node_that_has_run();
    let reset = "reset --root root --yes --delete-last-copy --json";
    let first = project.run(reset).json();
    assert_eq!(first["restored"], json!(["etc/containerd/config.toml"]));
    assert_eq!(project.sh(FILES).ok(), before);
    project
        .sh("cd root; for gone in etc/kubernetes etc/kubebale var/lib/kubebale var/lib/etcd; do test ! -e $gone; done")
        .ok();
    assert_eq!(project.run(reset).json()["was_installed"], false);
    assert_eq!(project.sh(FILES).ok(), before);
    project
        .sh(&format!("{APPLY}; kubebale status --root root"))
        .ok();
}

#[test]
fn reset_refuses_the_last_copy_of_etcds_data_and_changes_nothing() {
    let (project, _) = node_that_has_run();
    let installed = project.sh(FILES).ok();
    project
        .run("reset --root root --yes")
        .refused("--delete-last-copy");
    project
        .run("reset --root root --keep-data")
        .refused("--yes");
    assert_eq!(project.sh(FILES).ok(), installed);

    // A restore leaves a fence, and the data beside it.
    project
        .sh("cd root/var/lib/etcd; mv member member-before-1; touch member")
        .ok();
    project.run("reset --root root --yes").refused("last copy");
    project
        .sh("rm -r root/var/lib/etcd/member-before-1; kubebale reset --root root --yes; test ! -e root/var/lib/etcd")
        .ok();
}

#[test]
fn reset_finishes_deleting_the_data_that_an_interrupted_run_began_to() {
    let (project, before) = node_that_has_run();
    project
        .sh("mv root/var/lib/etcd/member root/var/lib/etcd/kubebale-deleted; kubebale reset --root root --yes")
        .ok();
    assert_eq!(project.sh(FILES).ok(), before);
}

#[test]
fn reset_keeps_backups_and_on_request_the_data() {
    let (project, _) = node_that_has_run();
    project.write("root/var/lib/kubebale/backups/one", "backup");
    let done = project.run("reset --root root --yes --keep-data --json");
    assert_eq!(
        done.json()["kept"],
        json!(["/var/lib/etcd", "/var/lib/kubebale/backups"])
    );
    // Once nothing is installed, no folder is kubebale's to delete.
    project
        .run("reset --root root --yes --delete-last-copy")
        .ok();
    assert_eq!(project.read("root/var/lib/etcd/member/wal/0.wal"), "data\n");
    assert_eq!(project.read("root/var/lib/kubebale/backups/one"), "backup");
}

#[test]
fn reset_removes_what_tar_installed_and_follows_no_link_out() {
    let project = Project::with("");
    project
        .build()
        .write("outside/file", "kept")
        .sh("mkdir root; for archive in result/*-base-* result/*-node-*; do tar -xpzf $archive -C root; done
             ln -s $PWD/outside root/var/lib/kubelet/link; kubebale reset --root root --yes")
        .ok();
    assert_eq!(project.sh(FILES).ok(), "");
    assert_eq!(project.read("outside/file"), "kept");
}

#[test]
fn apply_cannot_wait_where_nothing_runs() {
    let project = Project::with("");
    project
        .build()
        .sh(&format!("mkdir root; {APPLY} --wait"))
        .refused("--wait needs a running node");
    assert_eq!(project.sh(FILES).ok(), "");
}
