//! `apply` of a pool's archive, under `--root`.

use crate::common::*;

const APPLY: &str =
    "kubebale apply --root root --unsigned result/*-base-worker-* result/*-pool-a-*";
const BOOTSTRAP: &str = "etc/kubernetes/bootstrap-kubelet.conf";

/// What a kubelet writes once it has joined.
const OWN_CREDENTIALS: [&str; 3] = [
    "root/etc/kubernetes/kubelet.conf",
    "root/var/lib/kubelet/pki/kubelet-client-current.pem",
    "root/var/lib/kubelet/pki/kubelet-server-current.pem",
];

fn join(project: &Project) {
    for path in OWN_CREDENTIALS {
        project.write(path, "the kubelet's own");
    }
}

fn credentials_kept(project: &Project) -> [bool; 3] {
    OWN_CREDENTIALS.map(|path| project.path(path).exists())
}

fn joined() -> Project {
    let project = Project::with(&format!(
        "{WORKER}[pools.a]\nserving-certs = \"approver\"\n[pools.b]\nserving-certs = \"approver\""
    ));
    project.build().sh(&format!("mkdir root; {APPLY}")).ok();
    join(&project);
    project
}

#[test]
fn a_pool_is_installed_whole_and_its_kubelets_credentials_are_no_drift() {
    let project = joined();
    for output in ["base-worker-amd64", "pool-a"] {
        for (path, (_, bytes)) in project.output(output).0 {
            let installed = project.read(&format!("root/{path}"));
            assert_eq!(installed.as_bytes(), bytes, "{path}");
        }
    }
    assert_eq!(
        project.sh(&format!("stat -c %a root/{BOOTSTRAP}")).ok(),
        "600\n"
    );
    let status = project.run("status --root root --json").json();
    assert_eq!(status["output"], "pool-a");
    assert_eq!(status["drift"], json!([]));
}

#[test]
fn a_new_token_and_its_rollback_keep_the_kubelets_credentials() {
    let project = joined();
    let bootstrap = || project.read(&format!("root/{BOOTSTRAP}"));
    let first = bootstrap();
    project
        .sh(&format!("kubebale renew; kubebale build; {APPLY}"))
        .ok();
    assert_ne!(bootstrap(), first);
    assert_eq!(credentials_kept(&project), [true; 3]);
    project.run("rollback --root root").ok();
    assert_eq!(bootstrap(), first);
    assert_eq!(credentials_kept(&project), [true; 3]);
}

#[test]
fn only_the_step_of_a_rotation_that_changes_the_issuer_removes_the_kubelets_credentials() {
    let project = joined();
    for kept in [true, false, true] {
        project.sh("kubebale rotate; kubebale build").ok();
        let done = project.sh(&format!("{APPLY} --json")).json();
        assert_eq!(credentials_kept(&project), [kept; 3]);
        assert!(
            done["restarts"]
                .as_array()
                .unwrap()
                .contains(&json!("kubelet"))
        );
        join(&project);
    }
}

#[test]
fn an_unrelated_ca_needs_force_and_then_removes_the_kubelets_credentials() {
    let project = joined();
    project.sh("rm cluster.lock cluster.secret").ok();
    project.build().sh(APPLY).refused("another kubernetes CA");
    assert_eq!(credentials_kept(&project), [true; 3]);
    project.sh(&format!("{APPLY} --force")).ok();
    assert_eq!(credentials_kept(&project), [false; 3]);
}

#[test]
fn another_pool_a_named_node_or_an_expired_token_is_refused() {
    let project = joined();
    for other in ["pool-b", "node-w-1"] {
        project
            .sh(&APPLY.replace("pool-a", other))
            .refused("another node");
    }
    project
        .sh(&format!("{APPLY} --at 2999-01-01"))
        .refused("expired");
    assert_eq!(credentials_kept(&project), [true; 3]);
}
