//! The manual's procedures for a running cluster, as far as they need no host. Each runs twice in a row.

use crate::common::manual::page;
use crate::common::*;

/// Runs a script twice in a built project, and returns the node's file at `path` as it was before and after each run.
fn versions_of(path: &str, script: &str) -> [String; 3] {
    let project = Project::with("");
    project.build();
    ["true", script, script].map(|script| {
        project.sh(script).ok();
        project.output("node-cp-1").text(path).to_owned()
    })
}

#[test]
fn a_renewal_replaces_the_certificates_and_keeps_the_ca() {
    let script = page("docs/guides/certificates.md")
        .section("Renewal")
        .script();
    let [first, second, third] = versions_of("etc/kubernetes/pki/apiserver.crt", &script);
    assert!(first != second && second != third);
    let [first, second, third] = versions_of("etc/kubernetes/pki/ca.crt", &script);
    assert!(first == second && second == third);
}

#[test]
fn a_rotation_ends_with_one_new_ca() {
    let script = page("docs/guides/certificates.md")
        .section("Rotation")
        .script();
    let cas = versions_of("etc/kubernetes/pki/ca.crt", &script);
    assert!(cas[0] != cas[1] && cas[1] != cas[2]);
    assert!(cas.iter().all(|ca| ca.matches("BEGIN").count() == 1));
}

#[test]
fn comparing_two_builds_shows_the_change_once() {
    let section = page("docs/guides/review.md").section("diff");
    let project = Project::with("");
    project.build();
    let first = project.sh(&section.script()).ok();
    assert!(first.ends_with(&section.blocks("text")[0]), "{first}");
    let second = project.sh(&section.script()).ok();
    assert!(!second.contains("restarts kube-apiserver"), "{second}");
}

#[test]
fn new_addresses_make_diff_name_the_command() {
    let script = page("docs/guides/maintenance.md")
        .section("New addresses")
        .script();
    let project = Project::with("");
    project.build();
    for (old, new) in [("10.0.0.11", "10.0.1.11"), ("10.0.1.11", "10.0.2.11")] {
        let output = project.replace(old, new).sh(&script).ok();
        assert!(output.contains("--allow etcd-address"), "{output}");
        assert!(output.contains(old), "{output}");
    }
}

#[test]
fn a_resource_is_encrypted_in_two_rollouts_without_a_hazard() {
    let project = Project::new(SEVERAL);
    let with_configmaps = r#"kubebale build --set 'api-server.encrypt=["secrets","configmaps"]'"#;
    let steps = format!(
        "cp -r result before; {with_configmaps}; kubebale build; cp -r result readable; {with_configmaps}"
    );
    project.build().sh(&steps).ok();
    project.run("diff before readable --deny-danger").ok();
    project.run("diff readable result --deny-danger").ok();
    project
        .run("diff before result --deny-danger")
        .refused("unreadable-key");
}
