//! Imports, overlays, `--set` and `explain`.

use crate::common::*;

fn value(project: &Project, words: &str) -> Json {
    project.run(&format!("explain --json {words}")).json()["value"].clone()
}

fn importing(imports: &str, more: &str) -> Project {
    Project::new(&format!("imports = {imports}\n{MINIMAL}{more}"))
}

#[test]
fn each_layer_lies_over_the_one_before() {
    let project = importing(
        "\"common/base.toml\"",
        "[api-server.args]\nprofiling = \"F\"\n[overlays.new]\nwhen.kubernetes = \">=1.34\"\napi-server.args.profiling = \"0\"",
    );
    project.write(
        "common/base.toml",
        "[api-server.args]\nprofiling = true\n[audit]\npolicy = \"policy.yaml\"",
    );
    project.write(
        "common/policy.yaml",
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]",
    );
    let explained = project
        .run("explain --json api-server.args.profiling --set api-server.args.profiling=t")
        .json();
    let sources: Vec<&str> = explained["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["source"].as_str().unwrap())
        .collect();
    assert_eq!(
        sources,
        [
            "feature api-server",
            "common/base.toml:2",
            "cluster.toml:11",
            "cluster.toml:14 (overlay new)",
            "--set:1"
        ]
    );
    assert_eq!(explained["value"], "t");
    assert_eq!(value(&project, "kube-apiserver.profiling"), "0");
    assert_eq!(
        value(
            &project,
            ". api-server.profiling --set cluster.kubernetes=1.33.0"
        ),
        "F"
    );
    assert_eq!(value(&project, "network.pods"), json!(["10.244.0.0/16"]));
    assert_eq!(value(&project, "kubelet.config.cgroupDriver"), "systemd");
    project
        .run("explain network.pod")
        .refused("did you mean `pods`");
}

#[test]
fn siblings_that_disagree_are_an_error_until_a_higher_layer_settles_it() {
    for order in ["[\"a.toml\", \"b.toml\"]", "[\"b.toml\", \"a.toml\"]"] {
        let project = importing(order, "");
        project
            .write(
                "a.toml",
                "network.pods = \"10.1.0.0/16\"\nscheduler.verbosity = 1",
            )
            .write(
                "b.toml",
                "network.pods = [\"10.1.0.0/16\"]\nscheduler.verbosity = 2",
            );
        let said = project.run("check").refused("scheduler.verbosity");
        assert!(
            said.contains("a.toml:2")
                && said.contains("b.toml:2")
                && !said.contains("disagree on `network")
        );
        project.run("check --set scheduler.verbosity=3").ok();
        project
            .append("[overlays.all.scheduler]\nverbosity = 4")
            .run("check")
            .ok();
        project
            .append("[overlays.more.scheduler]\nverbosity = 5")
            .run("check")
            .refused("disagree");
    }
}

#[test]
fn overlays_choose_by_version_role_and_name() {
    let overlay = |name: &str, when: &str| {
        format!("[overlays.{name}]\nwhen = {{ {when} }}\nkubelet.env.{name} = 1\n")
    };
    let overlays = [
        ("OLD", "kubernetes = \"1.33\""),
        ("NOW", "kubernetes = \">=1.30, <1.35\""),
        ("WORKER", "role = \"worker\""),
        ("NAMED", "nodes = \"cp-*\""),
    ];
    let project = Project::with(&format!(
        "{WORKER}{}",
        overlays.map(|(name, when)| overlay(name, when)).concat()
    ));
    assert_eq!(
        value(&project, "kubelet.env"),
        json!({ "NOW": 1, "NAMED": 1 })
    );
    assert_eq!(
        value(&project, "kubelet.env --node w-1"),
        json!({ "NOW": 1, "WORKER": 1 })
    );
    project
        .append("[overlays.port]\nwhen.nodes = \"cp-1\"\napi-server.port = 7443")
        .run("check")
        .refused("cannot differ");
}

#[test]
fn false_removes_an_inherited_entry_except_where_it_is_a_value() {
    let project = importing(
        "\"base.toml\"",
        "[users]\nci = false\n[scheduler]\nenv.A = false\nargs.contention-profiling = false",
    );
    let node = project
        .write(
            "base.toml",
            "[users.ci]\n[scheduler]\nenv = { A = 1, B = 2 }",
        )
        .node();
    assert!(!project.output("admin").has("users/ci.conf"));
    assert_eq!(
        node.container("kube-scheduler")["env"],
        json!([{ "name": "B", "value": "2" }])
    );
    assert_eq!(node.flag("kube-scheduler", "contention-profiling"), "false");
}

#[test]
fn a_cycle_or_a_missing_import_is_named() {
    let project = importing("\"a.toml\"", "");
    project.run("check").refused("cannot import a.toml");
    project
        .write("a.toml", "imports = \"b.toml\"")
        .write("b.toml", "imports = \"./a.toml\"")
        .run("check")
        .refused("a.toml -> b.toml -> a.toml");
}

#[test]
fn explain_gives_what_is_in_effect_for_keys_that_are_not_written() {
    let project = Project::with("labels.version = 1.10");
    for (key, value) in [
        ("cluster.endpoint", json!("10.0.0.11:6443")),
        ("etcd.founders", json!(["cp-1"])),
        (
            "images.scheduler",
            json!("registry.k8s.io/kube-scheduler:v1.34.3"),
        ),
        ("api-server.anonymous", json!("health")),
        ("api-server.admission.plugins.NodeRestriction", json!(true)),
        ("api-server.resources.requests.cpu", json!("250m")),
        ("etcd.args.name", json!("cp-1")),
        ("containerd.config.version", json!(2)),
        ("kubelet.args.node-labels", json!("version=1.10")),
    ] {
        assert_eq!(
            project.run(&format!("explain {key} --json")).json()["value"],
            value,
            "{key}"
        );
    }
}
