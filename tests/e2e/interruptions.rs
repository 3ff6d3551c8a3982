//! strace kills a command, or fills its disk, at each of its write steps in turn.

use crate::common::*;

const FAULTS: [(&str, &str); 5] = [
    ("rename,renameat,renameat2", "signal=KILL"),
    ("unlink,unlinkat", "signal=KILL"),
    ("fsync", "signal=KILL"),
    ("write", "error=ENOSPC"),
    ("mkdir,mkdirat", "error=ENOSPC"),
];

/// Runs `command` on copies of `project`, each time interrupted a step later, and then `recover` on the copy.
fn at_each_step(project: &Project, command: &str, recover: impl Fn(&Project)) {
    let mut interruptions = 0;
    for (calls, fault) in FAULTS {
        for step in 1.. {
            let copy = project.copy();
            copy.sh(&format!("RAYON_NUM_THREADS=1 strace -f -o trace -e trace={calls} -e inject={calls}:{fault}:when={step} {command}"));
            if !["INJECTED", "SIGKILL"]
                .iter()
                .any(|mark| copy.read("trace").contains(mark))
            {
                break;
            }
            interruptions += 1;
            recover(&copy);
        }
    }
    eprintln!("{command}: {interruptions} interruptions");
    assert!(interruptions >= 5);
}

#[test]
fn a_build_leaves_a_whole_result() {
    let project = Project::with(WORKER);
    let secret = project.build().append("[users.new]").read("cluster.secret");
    at_each_step(&project, "kubebale build", |copy| {
        copy.sh("cd result; sha256sum -c SHA256SUMS").ok();
        let sums = copy.read("result/SHA256SUMS");
        assert!(
            copy.index()["outputs"]
                .as_object()
                .unwrap()
                .values()
                .all(|output| sums.contains(output["file"].as_str().unwrap()))
        );
        copy.sh("kubebale build; kubebale build --check").ok();
        assert_eq!(copy.read("cluster.secret"), secret);
    });
}

#[test]
fn init_can_always_be_run_again() {
    at_each_step(&Project::with(""), "kubebale init", |copy| {
        drop(copy.sh("kubebale init; kubebale build --locked").ok())
    });
}

#[test]
fn apply_and_rollback_recover_every_time() {
    let apply = "kubebale apply --root root --unsigned result/*-base-* result/*-node-*";
    let snapshot = |project: &Project, script: &str| {
        let files = "find . -path ./var/lib/kubebale -prune -o -type f ! -name .kubebale-partial -printf '%m ' -exec sha256sum {} \\; | sort";
        project
            .sh(&format!(
                "({script}) > /dev/null; kubebale status --root root > /dev/null; cd root; {files}"
            ))
            .ok()
    };
    let project = Project::with("[files.\"/etc/old\"]\ncontent = \"old\"");
    let old = snapshot(project.build(), &format!("mkdir root; {apply}"));
    project
        .replace("/etc/old", "/etc/new/file")
        .append("[audit]\nprofile = \"none\"\n[containerd.config.debug]\nlevel = \"warn\"")
        .build();
    let applied = project.copy();
    let new = snapshot(&applied, apply);
    // Before the switch has begun there is nothing to undo, and after a rollback nothing to go back to.
    let undo = "kubebale rollback --root root || true";
    at_each_step(&project, apply, |copy| {
        assert_eq!(snapshot(&copy.copy(), undo), old);
        assert_eq!(snapshot(copy, apply), new);
    });
    at_each_step(&applied, "kubebale rollback --root root", |copy| {
        assert_eq!(snapshot(&copy.copy(), undo), old);
        assert_eq!(snapshot(copy, apply), new);
    });
}
