//! Bad input: every finding at once, each with its place and a fix.

use crate::common::*;

#[test]
fn all_faults_are_reported_together() {
    let spec = "[cluster]\nname = \"Demo\"\nkubernetes = 1.34\n[network]\nservises = \"x\"\n[nodes.a]\nrole = \"control-plane\"\n\
                address = \"10.0.0.1\"\n[nodes.b]\nrole = \"worker\"\naddress = \"10.0.0.1\"\n[nodes.c]\nrole = \"wroker\"\n";
    let project = Project::new(spec);
    let report: Json =
        serde_json::from_str(&project.run("check --json").refused("findings")).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let places: Vec<_> = findings
        .iter()
        .map(|found| {
            (
                found["line"].as_u64().unwrap(),
                found["rule"].as_str().unwrap(),
            )
        })
        .collect();
    let expected = [
        (2, "invalid-value"),
        (3, "wrong-type"),
        (5, "unknown-key"),
        (9, "bridge-on-several-nodes"),
        (11, "duplicate-address"),
        (12, "missing-key"),
        (13, "invalid-value"),
    ];
    assert_eq!(places, expected);
    assert!(
        findings.iter().all(|found| found["file"] == "cluster.toml"
            && found["fix"] != ""
            && found["text"] != "")
    );
    let said = project.run("check").refused("cluster.toml:5:1");
    assert!(said.contains("servises = \"x\"") && said.contains("did you mean `services`?"));
}

#[test]
fn unreadable_specs_name_the_cause() {
    Project::empty().run("check").refused("kubebale init");
    Project::new("")
        .run("check")
        .refused("`cluster` is missing");
    Project::new("[cluster]\nname = demo\n")
        .run("check")
        .refused("cluster.toml:2");
    Project::new("[cluster]\nname\u{a0}= \"demo\"\n")
        .run("check")
        .refused("U+00A0");
    Project::new("[cluster]\nname = “demo”\n")
        .run("check")
        .refused("U+201C");
    Project::empty()
        .write("cluster.toml", b"\xff\xfe[\0")
        .run("check")
        .refused("UTF-8");
}

#[test]
fn wrong_usage_exits_with_two() {
    for words in [
        "",
        "frobnicate",
        "build --at 03/04/2026",
        "build --set nothing",
        "build --init --locked",
    ] {
        assert_eq!(Project::with("").run(words).code, Some(2), "{words}");
    }
}

#[test]
fn strict_fails_on_warnings_unless_they_are_waived() {
    let project = Project::new(&MINIMAL.replace("schedulable = true", ""));
    project.run("check").ok();
    project.run("check --strict").refused("nothing-schedulable");
    project
        .run("check --strict --set allow=nothing-schedulable")
        .ok();
    project
        .run("check --set allow=nothing-schedulabel")
        .refused("did you mean `nothing-schedulable`");
}
