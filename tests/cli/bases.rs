//! A base is the same for any cluster, and a node takes any base that has what it needs.

use crate::common::payload::{images, program};
use crate::common::*;

const BASE: &str = "base-control-plane-amd64";
const PAYLOAD: &str =
    "[payload]\nbinaries.tool = \"tool\"\nimages.own = [\"app.tar\", \"example.com/app:1\"]\n";

fn site(name: &str, more: &str) -> Project {
    let project = Project::with(more);
    project
        .replace("\"demo\"", &format!("\"{name}\""))
        .write("tool", program("amd64"))
        .write("app.tar", images("amd64", &["example.com/app:1"]))
        .build();
    project
}

fn apply(on: &Project, archives: &[(&Project, &str)]) -> Done {
    let paths = archives.iter().map(|(from, output)| from.archive(output));
    let paths: Vec<String> = paths.map(|path| path.display().to_string()).collect();
    on.sh(&format!(
        "mkdir -p root; kubebale apply --root root --unsigned {}",
        paths.join(" ")
    ))
}

#[test]
fn specs_that_differ_in_name_nodes_and_secret_give_the_same_bases() {
    let node = |name: &str, role: &str, number: u8| {
        format!(
            "[nodes.{name}]\nrole = \"{role}\"\naddress = \"10.0.{number}.1\"\nlabels.rack = \"r{number}\"\n"
        )
    };
    let small = node("a", "control-plane", 1) + &node("b", "worker", 2);
    let large: String = [
        ("x", "control-plane"),
        ("y", "control-plane"),
        ("z", "control-plane"),
        ("w", "worker"),
        ("v", "worker"),
    ]
    .iter()
    .zip(3..)
    .map(|((name, role), number)| node(name, role, number))
    .collect();
    for features in [
        "network.cni = \"routed\"",
        "network.cni = \"vxlan\"\nvip.address = \"10.0.0.100\"\netcd.backup.every = \"2h\"",
        "network.cni = \"none\"\nproxy.https = \"http://proxy.example:3128\"\nregistries.\"r.example\".mirrors = { \"docker.io\" = \"hub\" }",
    ] {
        let [one, other] = [("north", &small), ("south", &large)].map(|(name, nodes)| {
            let project = Project::new(&format!(
                "{features}\n[cluster]\nname = \"{name}\"\nkubernetes = \"1.34.3\"\napi-access = \"prefer-local\"\n{nodes}"
            ));
            project.build();
            project
        });
        for base in [BASE, "base-worker-amd64"] {
            let [ours, theirs] = [&one, &other].map(|it| it.index()["outputs"][base].clone());
            assert_eq!(ours["sha256"], theirs["sha256"], "{base} with {features}");
            assert!(ours["file"].as_str().unwrap().starts_with("north-base-"));
            assert!(theirs["file"].as_str().unwrap().starts_with("south-base-"));
        }
    }
}

#[test]
fn a_node_takes_another_clusters_base_that_has_all_it_needs_and_more() {
    let (rich, plain) = (site("north", PAYLOAD), site("south", ""));
    apply(&plain, &[(&rich, BASE)]).ok();
    assert_eq!(
        plain.run("status --root root --json").json()["cluster"],
        Json::Null
    );
    apply(&plain, &[(&plain, "node-cp-1")]).ok();
    assert_eq!(
        plain.run("status --root root --json").json()["cluster"],
        "south"
    );
    apply(&plain, &[(&plain, BASE)]).ok();
    apply(&plain, &[(&rich, BASE), (&rich, "node-cp-1")]).refused("[other-cluster]");
}

#[test]
fn a_base_that_lacks_a_program_or_an_image_is_refused_and_reported() {
    let (rich, plain) = (site("north", PAYLOAD), site("south", ""));
    let refusal = apply(&rich, &[(&plain, BASE), (&rich, "node-cp-1")]).refused("[other-base]");
    assert!(
        refusal.contains("the program /usr/local/bin/tool, the image example.com/app:1"),
        "{refusal}"
    );
    apply(&rich, &[(&rich, BASE), (&rich, "node-cp-1")]).ok();
    apply(&rich, &[(&plain, BASE)]).refused("[other-base]");

    rich.sh(&format!(
        "tar -xzf {} -C root",
        plain.archive(BASE).display()
    ))
    .ok();
    rich.run("status --root root")
        .refused("the image example.com/app:1");
}

#[test]
fn a_nodes_archive_is_the_same_without_the_payloads_files() {
    let project = site("north", PAYLOAD);
    let whole = project.index()["outputs"]["node-cp-1"].clone();
    project
        .sh("rm -r tool app.tar result; kubebale build --only 'node-*'")
        .ok();
    assert_eq!(project.index()["outputs"]["node-cp-1"], whole);
}
