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
fn unreadable_yaml_names_the_cause() {
    let project = Project::with("[bootstrap.manifests]\nm = \"m.yaml\"");
    for (text, cause) in [
        ("metadata:\n\tname: a\n", "line 2 is indented with a tab"),
        (
            "apiVersion: v1\nkind:\u{a0}Secret\ndata: {}\n",
            "line 2 has U+00A0",
        ),
        ("kind:\u{a0}Secret\napiVersion: v1\n", "line 1 has U+00A0"),
        ("```yaml\nkind: Secret\n```\n", "line 1 is a Markdown fence"),
    ] {
        project.write("m.yaml", text).run("check").refused(cause);
    }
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

#[test]
fn a_fault_mutes_no_rule_that_does_not_read_it() {
    let project = Project::with("[pki]\nservice-account-key = \"tokens.key\"");
    let key = Project::with("")
        .build()
        .node()
        .text("etc/kubernetes/pki/sa.key");
    project.write("tokens.key", key).build();
    let rules = |more: &str| -> Vec<String> {
        let changed = project.copy();
        changed.write("cluster.toml", format!("{MINIMAL}\n{more}"));
        crate::rules::broken(&changed, "").into_iter().collect()
    };
    assert_eq!(
        rules("[audit]\nmax-fiels = 3"),
        ["ca-changed", "unknown-key"]
    );
    assert_eq!(
        rules("[audit]\nmax-files = \"3\""),
        ["ca-changed", "wrong-type"]
    );
    // The key is still wanted in each of these, so nothing has changed.
    assert_eq!(
        rules("[pki]\nservice-acount-key = \"tokens.key\""),
        ["unknown-key"]
    );
    assert_eq!(
        rules("[pik]\nservice-account-key = \"tokens.key\""),
        ["unknown-key"]
    );
    assert_eq!(rules("[pki]\nservice-account-key = 1"), ["wrong-type"]);
    assert_eq!(
        rules("[pki]\nservice-account-key = \".\""),
        ["unreadable-file"]
    );
}

#[test]
fn a_finding_about_defaults_outlives_a_misspelt_key() {
    let project = Project::with("");
    project.run("build --init --at 2030-01-01").ok();
    project.append("[audit]\nmax-fiels = 3");
    let rules = crate::rules::broken(&project, "--at 2032-01-01");
    assert_eq!(
        Vec::from_iter(rules),
        ["certificate-expired", "unknown-key"]
    );
}

/// The dotted path of each key and table below `schema`, with `entry` for the name of an entry.
fn key_paths(schema: &Json, path: &str, entry: &str, paths: &mut Vec<String>) {
    for (name, key) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}{name}");
        key_paths(key, &format!("{path}."), entry, paths);
        if path == "nodes" {
            let node = &key["additionalProperties"]["anyOf"][0];
            key_paths(node, &format!("nodes.{entry}."), entry, paths);
        }
        paths.push(path);
    }
}

#[test]
fn the_stand_in_for_a_rejected_value_breaks_no_rule() {
    let project = Project::new(SEVERAL);
    let schema = serde_json::from_str(include_str!("../../schema/cluster.schema.json")).unwrap();
    let mut paths = Vec::new();
    key_paths(&schema, "", "cp-1", &mut paths);
    paths.retain(|path| path != "imports");
    assert!(paths.len() > 100);
    // A spec of several nodes is rightly refused as an appliance.
    let appliance = Project::edge();
    let mut false_findings = Vec::new();
    for path in paths {
        let project = match path.starts_with("appliance") {
            true => &appliance,
            false => &project,
        };
        // No key takes a list of lists.
        let mut rules = crate::rules::broken(project, &format!("--set {path}=[[]]"));
        assert!(rules.remove("wrong-type"), "{path}");
        // Setting one key of a table can leave its required neighbours missing.
        rules.remove("missing-key");
        if !rules.is_empty() {
            false_findings.push(format!("{path}: {rules:?}"));
        }
    }
    assert!(false_findings.is_empty(), "{false_findings:#?}");
}
