//! What `deploy` decides before any host answers. tests/e2e has the rest.

use crate::common::*;

/// Runs `deploy` with an `ssh` that notes its arguments, and reaches nothing.
fn deploy(project: &Project, words: &str) -> Done {
    let ssh = "#!/bin/sh\nprintf '%s\\n' \"$@\" >> calls; echo 'No route to host' >&2; exit 255\n";
    project.write("bin/ssh", ssh);
    project.sh(&format!(
        "chmod +x bin/ssh; PATH=$PWD/bin:$PATH kubebale deploy {words}"
    ))
}

#[test]
fn hosts_that_do_not_answer_are_named_and_stop_the_run() {
    let pool = "[pools.general]\nserving-certs = 'approver'";
    let project = Project::with(&format!("ssh = ' core@cp.example:2222 '\n{WORKER}{pool}"));
    let done = deploy(project.build(), "--yes --json --host general=fd00::31");
    let report: Json = serde_json::from_str(&done.out).unwrap();
    done.refused("cp-1: SSH to ssh://core@cp.example:2222 fails: No route to host");
    assert_eq!(report["changed"], false);
    for (index, name) in ["cp-1", "w-1", "fd00::31"].into_iter().enumerate() {
        assert_eq!(report["nodes"][index]["name"], name);
        assert_eq!(report["nodes"][index]["state"], "unreachable");
    }
    assert!(project.read("calls").contains("--\n10.0.0.21\n"));
}

#[test]
fn a_destination_is_never_an_option_or_a_command() {
    for text in [
        "-oProxyCommand=x",
        "a b",
        "a;b",
        "$(x)",
        "-l@host",
        "me@-F",
        "@host",
        "",
    ] {
        Project::with(&format!("ssh = '{text}'"))
            .run("check")
            .refused("no SSH destination");
        let done = run(Project::empty()
            .command(KUBEBALE)
            .args(["deploy", &format!("--host=pool={text}")]));
        assert_eq!(done.code, Some(2), "{text}");
    }
}

#[test]
fn a_result_that_is_partial_damaged_or_unsigned_reaches_no_host() {
    let project = Project::with(WORKER);
    deploy(&project, "").refused("has no index.json");
    project.build().sh("kubebale build --public --out public; kubebale build --only '*cp-1' --only '*base*' --out some").ok();
    deploy(&project, "public").refused("build it whole");
    deploy(&project, "some").refused("lacks node-w-1");
    deploy(&project, "--host general=a").refused("has no pool \"general\"");
    deploy(project.write("signers", ""), "--signers signers").refused("cannot trust");
    project
        .sh("cp result/*-node-cp-1-* result/*-node-w-1-*")
        .ok();
    deploy(&project, "").refused("is not what index.json lists");
    assert!(!project.path("calls").exists());
}
