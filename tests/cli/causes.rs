//! One mistake gives one error, however many nodes it affects.

use crate::common::*;

const POOLS: &str =
    "[pools.a]\nserving-certs = \"approver\"\n[pools.b]\nserving-certs = \"approver\"\n";

/// Three control-plane nodes and two workers, of which one has another architecture.
fn cluster(more: &str) -> Project {
    let mut spec = String::from(
        "[cluster]\nname = \"demo\"\nkubernetes = \"1.34.3\"\nrelease = \"1.0.0\"\nendpoint = \"10.0.0.10\"\n",
    );
    for (number, name) in ["cp-1", "cp-2", "cp-3", "w-1", "w-2"].iter().enumerate() {
        let role = if number < 3 {
            "control-plane"
        } else {
            "worker"
        };
        spec += &format!("[nodes.{name}]\nrole = \"{role}\"\naddress = \"10.0.0.2{number}\"\n");
    }
    Project::new(&format!(
        "{spec}arch = \"arm64\"\n[network]\ncni = \"routed\"\n{more}\n"
    ))
}

fn findings(project: &Project, words: &str) -> Vec<Json> {
    let report = project.run(&format!("{words} --json")).out;
    let report: Json = serde_json::from_str(&report).unwrap();
    report["findings"].as_array().unwrap().clone()
}

#[test]
fn one_mistake_gives_one_error_that_names_what_it_affects() {
    let appliance = "[appliance]\n[payload.binaries]\nkubebale = \"kubebale\"";
    for (mistake, mentions) in [
        (
            "[payload]\nairgap = true\n[runtime]\ncontainerd = \"2.3.4\"\nrunc = \"1.4.3\"\ncni-plugins = \"1.9.1\"",
            ["kube-proxy", "runc.arm64"],
        ),
        (
            "[payload.binaries]\nkubelet = \"bin/{arch}/kubelet\"",
            ["bin/amd64/kubelet", "bin/arm64/kubelet"],
        ),
        (
            "pods = \"10.0.0.0/16\"",
            ["10.0.0.10 lies", "10.0.0.24 lies"],
        ),
        (
            "[vip]\naddress = \"fd00::1\"",
            ["cp-1 has no address", "cp-3 has no address"],
        ),
        (POOLS, ["a is a pool", "b is a pool"]),
        (appliance, ["no other node", "one control-plane node"]),
    ] {
        let project = cluster(mistake);
        project.write("kubebale", "#!/bin/sh\n");
        if mistake.starts_with("[vip]") {
            project.replace("endpoint = ", "# ");
        }
        let text = project.run("build --init").refused("refused: 1 error(s)");
        let [finding] = &findings(&project, "build --init")[..] else {
            panic!("{text}");
        };
        for mention in mentions {
            assert!(text.contains(mention), "{text}");
            assert!(finding["message"].as_str().unwrap().contains(mention));
        }
    }
}

#[test]
fn json_keeps_every_place_of_a_cause() {
    let found = findings(&cluster("pods = \"10.0.0.0/16\""), "check");
    // The endpoint comes first. The range and the five nodes are related to it.
    assert_eq!(found[0]["related"].as_array().unwrap().len(), 6);
}

#[test]
fn two_mistakes_with_the_same_fix_stay_two_errors() {
    cluster("[feature-gates]\nNoSuchThing = true\nNorSuchAnother = true")
        .run("check")
        .refused("refused: 2 error(s)");
}

#[test]
fn what_only_follows_from_a_mistake_is_not_reported() {
    let rules = |project: &Project| Vec::from_iter(crate::rules::broken(project, ""));
    assert_eq!(
        rules(cluster("").replace("address", "adress")),
        ["unknown-key"]
    );
    assert_eq!(
        rules(cluster("").replace("address = ", "address = \"auto\" #")),
        ["automatic-address"]
    );
}

#[test]
fn sites_that_share_a_mistake_share_its_error() {
    let project = Project::sites(&["a", "b", "c"], "[payload]\nairgap = true");
    let output = project
        .sh("kubebale build --init sites/*")
        .refused("for each of 3 specs");
    assert_eq!(output.matches("error[").count(), 1, "{output}");
}

#[test]
fn a_missing_ssh_is_reported_once() {
    let project = cluster("");
    project.replace("arch = \"arm64\"\n", "").build();
    for words in [
        "deploy",
        "reboot",
        "backup --out b",
        "support-bundle --out s.tar.gz",
    ] {
        let mut command = project.command(KUBEBALE);
        let output = run(command.env("PATH", "none").args(words.split(' '))).refused("install");
        assert_eq!(output.matches("cannot run `ssh`").count(), 1, "{output}");
        assert!(!output.contains("unreachable"), "{output}");
    }
}
