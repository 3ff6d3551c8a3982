//! `diff`, `apply` and `rollback` agree on what is dangerous, and each hazard has a name.

use std::collections::BTreeSet;

use crate::common::*;

const APPLY: &str =
    "kubebale apply --root root --unsigned result/*-base-control* result/*-node-cp-1-*";
const EXTERNAL: &str = "--set 'etcd.external={endpoints=[\"https://10.0.0.9:2379\"],ca=\"c.crt\",cert=\"c.crt\",key=\"c.key\"}'";

/// A node that runs `first` of the `ha` example, whose result is kept in `old`.
fn installed(first: &str) -> Project {
    let project = Project::new(SEVERAL);
    project.certificate("c", &["etcd.example"], 2200);
    project
        .sh(&format!(
            "kubebale build --init {first}; mkdir root; {APPLY}; cp -r result old"
        ))
        .ok();
    project
}

fn names(project: &Project) -> BTreeSet<String> {
    let report = project.run("diff old result --json").json();
    let hazards = report["hazards"].as_array().into_iter().flatten();
    hazards
        .map(|hazard| hazard["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn diff_and_apply_name_the_same_hazard_and_only_that_name_waives_it() {
    let etcd = |version: &str| format!("--set images.etcd=registry.k8s.io/etcd:{version}-0");
    let set = |assignment: &str| format!("--set {assignment}");
    for (first, second, name) in [
        (
            String::new(),
            set("api-server.args.etcd-prefix=/other"),
            "etcd-prefix",
        ),
        (String::new(), set("etcd.data-dir=/data"), "etcd-folder"),
        (String::new(), EXTERNAL.into(), "other-etcd"),
        (EXTERNAL.into(), String::new(), "other-etcd"),
        (
            EXTERNAL.into(),
            EXTERNAL.replace("0.9", "0.8"),
            "other-etcd",
        ),
        (
            String::new(),
            set("api-server.args.etcd-servers=https://10.0.0.9:2379"),
            "other-etcd",
        ),
        (
            String::new(),
            set("nodes.cp-1.address=10.0.0.99"),
            "etcd-address",
        ),
        (
            String::new(),
            set("nodes.cp-3.address=10.0.0.99"),
            "etcd-address",
        ),
        (String::new(), set("etcd.founders=cp-1"), "etcd-founders"),
        (String::new(), etcd("3.5.21"), "etcd-version"),
        (etcd("3.5.21"), etcd("3.7.0"), "etcd-version"),
        (etcd("3.5.25"), etcd("3.6.5"), "etcd-version"),
        (
            String::new(),
            set("network.services=10.97.0.0/16"),
            "service-range",
        ),
        (
            String::new(),
            set("network.pods=10.245.0.0/16"),
            "pod-range",
        ),
        (
            String::new(),
            set("api-server.args.service-account-issuer=https://a.example"),
            "issuer",
        ),
        (
            String::new(),
            set("api-server.encrypt=['\"secrets\",\"configmaps\"']"),
            "unreadable-key",
        ),
        (
            String::new(),
            set("cluster.kubernetes=1.36.0"),
            "skipped-version",
        ),
    ] {
        let project = installed(&first);
        project.sh(&format!("kubebale build {second}")).ok();
        let mut expected = BTreeSet::from([name.to_owned()]);
        // The DNS Service moves with its range.
        expected.extend((name == "service-range").then(|| "replaces-object".to_owned()));
        assert_eq!(names(&project), expected, "{second}");
        project
            .sh(&format!("{APPLY} --allow expired"))
            .refused(&format!("--allow {name}"));
        project.sh(&format!("{APPLY} --allow {name}")).ok();
    }
}

#[test]
fn safe_changes_have_no_hazard() {
    let etcd = |version: &str| format!("--set images.etcd=registry.k8s.io/etcd:{version}-0");
    for (first, second) in [
        (etcd("3.5.26"), etcd("3.6.5")),
        (etcd("3.6.5"), etcd("3.6.4")),
        (
            String::new(),
            "--set api-server.args.etcd-prefix=/registry/".into(),
        ),
        (String::new(), "--set nodes.cp-3=false".into()),
        (
            String::new(),
            "--set nodes.worker-1.address=10.0.0.99".into(),
        ),
        (
            String::new(),
            "--set 'nodes.cp-4={role=\"control-plane\",address=\"10.0.0.14\"}'".into(),
        ),
    ] {
        let project = installed(&first);
        project
            .sh(&format!("kubebale build {second}; {APPLY}"))
            .ok();
        assert_eq!(names(&project), BTreeSet::new(), "{second}");
    }
}

#[test]
fn the_default_images_go_from_each_minor_to_the_next() {
    let project = Project::with("");
    let build =
        |minor: u16| format!("build --init --out r{minor} --set cluster.kubernetes=1.{minor}.0");
    project.run(&build(29)).ok();
    for minor in 30..=37 {
        project.run(&build(minor)).ok();
        project
            .run(&format!("diff r{} r{minor} --deny-danger", minor - 1))
            .ok();
    }
}

#[test]
fn an_early_etcd_is_told_a_step_that_works() {
    let image = |tag: &str| format!("registry.k8s.io/etcd:{tag}");
    let project = Project::with("");
    for (out, tag) in [("early", "3.5.24-0"), ("step", "3.5.32-0")] {
        let set = format!(
            "--set cluster.kubernetes=1.33.6 --set images.etcd={}",
            image(tag)
        );
        project.run(&format!("build --init --out {out} {set}")).ok();
    }
    project
        .build()
        .run("diff early result --deny-danger")
        .refused(&image("3.5.32-0"));
    project.run("diff early step --deny-danger").ok();
    project.run("diff step result --deny-danger").ok();
}

#[test]
fn a_reverted_lock_and_one_from_before_a_merge_are_older() {
    let project =
        installed("--set pki.cert-validity=50y --set pki.ca-validity=60y --at 2020-01-01");
    let renew = |node: &str| {
        let options = "--set pki.cert-validity=50y --at 2020-01-02";
        format!(
            "cp first.lock cluster.lock; kubebale renew --only {node} {options}; kubebale build {options}"
        )
    };
    project
        .sh(&format!(
            "cp cluster.lock first.lock; {}; {APPLY}; rm -r old; cp -r result old",
            renew("node-cp-1")
        ))
        .ok();
    // The same revision, from a branch that renewed another node.
    project
        .sh(&format!("{}; {APPLY}", renew("node-worker-2")))
        .refused("older certificates");
    assert_eq!(names(&project), ["older-revision".to_owned()].into());
    project.sh("cp first.lock cluster.lock; kubebale build --set pki.cert-validity=50y; kubebale diff old result | grep 'older lock revision'").ok();
}

#[test]
fn a_slow_clock_is_a_hazard() {
    let project = Project::with("");
    project.run("build --init --at 2030-01-10").ok();
    project
        .sh(&format!("mkdir root; {APPLY} --at 2030-01-04"))
        .refused("--allow not-yet-valid");
    project
        .sh(&format!("{APPLY} --at 2030-01-09T01:00:00Z"))
        .ok();
}

#[test]
fn a_swapped_archive_is_no_unchanged_one() {
    let project = installed("");
    project
        .sh("cp result/*-node-worker-1-* result/*-node-worker-2-*; kubebale diff old result")
        .refused("has another hash");
}

#[test]
fn the_manual_explains_every_hazard() {
    let said = Project::empty().run("rollback --allow x");
    let page = std::fs::read_to_string(format!("{ROOT}/docs/reference/hazards.md")).unwrap();
    let names: Vec<&str> = said
        .err
        .split_once(": use ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .split(", ")
        .collect();
    assert!(names.len() > 20);
    assert_eq!(
        names
            .into_iter()
            .filter(|name| !page.contains(&format!("`{name}`")))
            .collect::<Vec<_>>(),
        [""; 0]
    );
}
