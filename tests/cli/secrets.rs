//! No secret reaches a message, a public output, git or a file that others can read.

use crate::common::*;

#[test]
fn no_secret_reaches_a_message_or_a_file_that_others_can_read() {
    for format in ["", "--json"] {
        let project =
            Project::with("[network]\ncni = \"none\"\n[pools.p]\nserving-certs = \"approver\"");
        let run = |words: &str| project.sh(&format!("umask 000; kubebale {words} {format} 2>&1"));
        project.sh("mkdir root").ok();
        let mut said = String::new();
        for words in [
            "init",
            "build",
            "check",
            "images",
            "explain api-server",
            "render --node cp-1 --out tree",
            "inspect result",
            "verify result",
            "renew",
            "rotate",
            "build --out new",
            "diff result new",
            "apply --root root --unsigned result/*-node-*",
            "status --root root",
        ] {
            said += &run(words).ok();
        }
        said += &run("check cluster.secret").refused("cluster.secret");

        let holders = |secret: &str, test: &str| {
            let files = project.sh(&format!("find . -type f {test}")).ok();
            let holds = |file: &&str| {
                let bytes = std::fs::read(project.path(file)).unwrap();
                String::from_utf8_lossy(&bytes).contains(secret)
            };
            files.lines().filter(holds).collect::<Vec<_>>().join(" ")
        };
        for secret in secrets(&project) {
            assert!(!said.contains(&secret), "{said}");
            assert_ne!(holders(&secret, ""), "");
            assert_eq!(holders(&secret, "-perm /044"), "");
        }
    }
}

/// A part of each kind of secret that a project with the pool `p` has.
fn secrets(project: &Project) -> [String; 5] {
    let node = project.output("node-cp-1");
    let pool = project.output("pool-p");
    let text = |json: &Json| json.as_str().unwrap().to_owned();
    let ca_key = node.text("etc/kubernetes/pki/ca.key");
    let admin = node.yaml("etc/kubernetes/admin.conf");
    let encryption = node.yaml("etc/kubernetes/api-server/encryption.yaml");
    let bootstrap = pool.yaml("etc/kubernetes/bootstrap-kubelet.conf");
    [
        project.read("cluster.secret")[..64].to_owned(),
        ca_key.lines().nth(2).unwrap().to_owned(),
        text(&admin["users"][0]["user"]["client-key-data"])[100..160].to_owned(),
        text(&encryption["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"]),
        text(&bootstrap["users"][0]["user"]["token"])[7..].to_owned(),
    ]
}
