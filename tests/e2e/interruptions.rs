//! strace kills a command, or fills its disk, at each of its write steps in turn.

use crate::common::appliance::Appliance;
use crate::common::switch_model::{Builds, Node, ROLLBACK, run_histories};
use crate::common::*;

const FAULTS: [(&str, &str); 8] = [
    ("rename,renameat,renameat2", "error=ENOSPC"),
    ("fsync", "error=ENOSPC"),
    ("rmdir", "signal=KILL"),
    ("rename,renameat,renameat2", "signal=KILL"),
    ("unlink,unlinkat", "signal=KILL"),
    ("fsync", "signal=KILL"),
    ("write", "error=ENOSPC"),
    ("mkdir,mkdirat", "error=ENOSPC"),
];

/// Runs `command` on copies of `project`, each time interrupted a step later, and then `recover` on the copy.
fn at_each_step(project: &Project, command: &str, recover: impl Fn(&Project)) {
    at_each_fault(project, command, &FAULTS, recover);
}

fn at_each_fault(
    project: &Project,
    command: &str,
    faults: &[(&str, &str)],
    recover: impl Fn(&Project),
) {
    let mut interruptions = 0;
    for (calls, fault) in faults {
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
fn a_signal_at_any_step_leaves_no_temporary_file() {
    let project = Project::with("");
    let script = "kubebale renew; kubebale build --out later; kubebale delta result later --out d; mkdir root";
    project.build().sh(script).ok();
    let steps = ["mkdir,mkdirat", "fchmod", "rename,renameat,renameat2"];
    for command in [
        "init other",
        "rotate",
        "build --out new",
        "render --node cp-1 --out new",
        "export result --node cp-1 --format ignition --max-size 1MiB --out new",
        "delta result later --out new",
        "patch result d --out new",
        "apply --root root --unsigned result/*-node-*",
    ] {
        let mut interruptions = 0;
        for (calls, signal) in steps.into_iter().zip(["INT", "TERM", "HUP"]) {
            for step in [1, 2, 3, 5, 8] {
                let copy = project.copy();
                let strace = cut_short(
                    &format!("kubebale {command}"),
                    (calls, &format!("signal={signal}")),
                    step,
                );
                let done = copy.sh(&format!("env --default-signal {strace}"));
                interruptions += usize::from(!done.passed());
                let left = copy
                    .sh("find . -name '.*.partial.secret' -o -type f -name .kubebale-partial")
                    .ok();
                assert_eq!(left, "", "{command}: {signal} at {calls} {step}");
            }
        }
        assert!(interruptions >= 3, "{command}");
    }
}

fn cut_short(command: &str, (calls, fault): (&str, &str), step: usize) -> String {
    format!("strace -f -o trace -e trace={calls} -e inject={calls}:{fault}:when={step} {command}")
}

#[test]
fn random_histories_survive_kills_and_full_disks() {
    run_histories(100..112, 40, &|command, random| {
        let fault = FAULTS[random % FAULTS.len()];
        let is_frequent = fault.0.starts_with("rename") || ["fsync", "write"].contains(&fault.0);
        cut_short(
            command,
            fault,
            1 + random / FAULTS.len() % if is_frequent { 16 } else { 3 },
        )
    });
}

#[test]
fn status_reports_another_owner_and_apply_mends_it() {
    let project = Project::with("");
    let apply = "kubebale apply --root root --unsigned result/*-base-* result/*-node-*";
    project
        .build()
        .sh(&format!(
            "mkdir root; {apply}; chown 1234 root/etc/kubernetes/pki/ca.key"
        ))
        .ok();
    project
        .run("status --root root")
        .refused("ca.key: owner changed");
    project
        .sh(&format!("{apply}; kubebale status --root root"))
        .ok();
}

mod long {
    use super::*;

    #[test]
    fn an_update_ends_whole_on_one_release_or_the_other() {
        let appliance = Appliance::booted();
        appliance
            .release("2", "--set api-server.encrypt=configmaps")
            .run("delta v1 v2 --out new")
            .ok();
        let authority = appliance.pki("ca.key");
        let kills = [FAULTS[3], FAULTS[0]];
        at_each_fault(
            &appliance,
            "kubebale update --root root new",
            &kills,
            |copy| {
                let copy = Appliance(copy.copy());
                copy.boot("").ok();
                let lock = copy.read("root/var/lib/kubebale/firstboot/cluster.lock");
                assert_eq!(copy.installed_release() == "2", lock.contains("configmaps"));
                copy.update("new").ok();
                assert_eq!(copy.installed_release(), "2");
                assert_eq!(copy.pki("ca.key"), authority);
            },
        );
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

    /// Host files, a hand edit, a link, and a file that becomes a folder, all in one switch.
    #[test]
    fn a_switch_may_fail_at_every_write() {
        let builds = Builds::new();
        let mut before = Node::new(&builds);
        before.add_host_file("etc/motd", true);
        before.add_host_file("usr/bin/tool", false);
        before.apply(1);
        before.edit(0);
        let mut after = before.copy();
        after.apply(2);

        for (start, build, command) in [
            (&before, Some(2), builds.apply(2)),
            (&after, None, ROLLBACK.into()),
        ] {
            let mut unfinished = 0;
            for fault in FAULTS {
                for step in 1.. {
                    let mut node = start.copy();
                    let has_finished = node.interrupt(build, &cut_short(&command, fault, step));
                    if !["INJECTED", "SIGKILL"]
                        .iter()
                        .any(|mark| node.project.read("trace").contains(mark))
                    {
                        break;
                    }
                    node.copy().apply(3);
                    match build {
                        _ if has_finished => continue,
                        Some(_) => node.undo(),
                        None => node.rollback(),
                    }
                    unfinished += 1;
                }
            }
            eprintln!("{command}: {unfinished} unfinished switches");
            assert!(unfinished >= 30);
        }
    }
}
