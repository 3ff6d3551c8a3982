//! `deploy`, `backup` and `restore` on one cluster, over real SSH.

use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::Json;
use crate::lab::fleet::{Fleet, Report, cluster, names};
use crate::lab::ssh::{CP_1, CP_2, CP_3, Machine, SERVERS, WORKER_1};
use crate::lab::writer::Writer;
use crate::lab::{LATEST, eventually, step};
use crate::objects;

const ALL: [Machine; 4] = [CP_1, CP_2, CP_3, WORKER_1];
const TIMEOUT: &str = "--timeout 120s";

/// A change that passes `check`, and with which a program exits.
pub struct Breaker {
    pub result: &'static str,
    pub spec: &'static str,
    pub last_words: &'static str,
}

pub const TRACING: Breaker = Breaker {
    result: "broken-api-server",
    spec: r#"
[api-server]
args.tracing-config-file = "/etc/own/tracing.yaml"
volumes.own.host-path = "/etc/own"
[files."/etc/own/tracing.yaml"]
content = """
apiVersion: apiserver.config.k8s.io/v1beta1
kind: TracingConfiguration
samplingRatePerMillion: 2000000
"""
"#,
    last_words: "sampling rate per million must be less than or equal to one million",
};

/// No host has this much memory, which only a host can tell.
pub const KUBELET: Breaker = Breaker {
    result: "broken-kubelet",
    spec: "[kubelet.config]\nsystemReserved.memory = \"900Ti\"",
    last_words: "invalid Node Allocatable configuration",
};

/// No host has this address to listen on.
pub const CONTAINERD: Breaker = Breaker {
    result: "broken-containerd",
    spec: "[containerd.config.metrics]\naddress = \"10.77.0.250:1338\"",
    last_words: "failed to get listener for metrics endpoint",
};

#[test]
fn bare_hosts_become_a_cluster_that_survives_bad_changes_and_is_restored() {
    let fleet = Fleet::with_objects(&cluster(LATEST, &SERVERS, &[WORKER_1]));
    step("build", || fleet.build());
    step("boot bare hosts", || fleet.boot(&ALL));
    step("a dry run changes nothing", || look_only(&fleet));
    step("one deploy installs", || install(&fleet));
    step("a second changes nothing", || deploy_again(&fleet));

    let writer = Writer::start(&fleet, "write");
    step("build the breakers", || {
        for breaker in [TRACING, KUBELET, CONTAINERD] {
            fleet.build_variant(breaker.result, breaker.spec);
        }
    });
    for round in 1..=2 {
        step(&format!("a broken API server, round {round}"), || {
            deploy_breaker(&fleet, &TRACING)
        });
    }
    step("a broken kubelet", || deploy_breaker(&fleet, &KUBELET));
    step("a broken containerd", || {
        deploy_breaker(&fleet, &CONTAINERD)
    });
    step("deploy is killed halfway", || kill_halfway(&fleet));
    step("a good change reaches every node", || roll_a_change(&fleet));
    step("no write was lost", || writer.finish(&fleet));

    step("backup and restore", || {
        back_up_and_restore(&fleet, "first", &["first"])
    });
    step("backup and restore again", || {
        back_up_and_restore(&fleet, "second", &["first", "second"])
    });

    step("an earlier result deletes no data unasked", || {
        objects::return_to_an_earlier_result(&fleet, &ALL)
    });
    step("a webhook that stops every write is undone", || {
        objects::ship_a_dead_webhook(&fleet, &ALL)
    });
    step("one that tar has brought is mended", || {
        objects::mend_a_seeded_webhook(&fleet, &ALL)
    });
}

fn look_only(fleet: &Fleet) {
    let plan = Report(fleet.run("deploy", "result", "--dry-run --json").json());
    assert_eq!(plan.nodes("pending"), names(&ALL));
    let unasked = fleet.run("deploy", "result", "");
    assert!(
        !unasked.passed() && unasked.err.contains("--yes"),
        "{unasked:?}"
    );
    for machine in ALL {
        let bare = "test ! -e /etc/kubebale; test ! -e /etc/kubernetes; test ! -e /usr/local/bin/kubelet; ! command -v kubebale";
        fleet.hosts.sh(machine.name, bare).ok();
    }
}

fn install(fleet: &Fleet) {
    let report = fleet.deploy("result", "");
    assert!(report.changed());
    assert_eq!(report.nodes("changed"), names(&ALL));
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.eventually("kubectl -n kube-system rollout status --timeout 20s deployment/coredns daemonset/kube-proxy");
    for machine in ALL {
        let status = fleet.hosts.sh(machine.name, "kubebale status").ok();
        assert!(status.contains("Generation 1"), "{status}");
    }
}

fn deploy_again(fleet: &Fleet) {
    let before = fleet.processes(&ALL);
    let done = fleet.run("deploy", "result", "--yes");
    assert!(done.passed(), "{done:?}");
    assert!(
        format!("{}{}", done.out, done.err).contains("Nothing to do"),
        "{done:?}"
    );
    fleet.assert_current(&ALL);
    assert_eq!(fleet.touched(&ALL, &before), [""; 0]);
}

fn deploy_breaker(fleet: &Fleet, breaker: &Breaker) {
    let before = fleet.processes(&ALL);
    let report = fleet.deploy_fails(breaker.result, TIMEOUT, breaker.last_words);
    assert_eq!(report.nodes("reverted").len(), 1, "{report:?}");
    assert_eq!(report.nodes("changed"), [""; 0]);
    assert_eq!(report.nodes("failed"), [""; 0]);
    assert_eq!(fleet.touched(&ALL, &before), report.nodes("reverted"));
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_current(&ALL);
}

fn kill_halfway(fleet: &Fleet) {
    const IS_BROKEN: &str =
        "grep -q tracing-config-file /etc/kubernetes/manifests/kube-apiserver.yaml";
    let before = fleet.processes(&ALL);
    let first = fleet.start_deploy(TRACING.result, TIMEOUT);

    let mut turns = SERVERS.into_iter().cycle();
    let mut victim = CP_1;
    eventually("a server has the breaker", 180, || {
        victim = turns.next().unwrap();
        fleet.hosts.sh(victim.name, IS_BROKEN)
    });
    // Paused, the first cannot finish while the second looks.
    kill_process(Pid::from_child(&first.child), Signal::STOP).unwrap();
    fleet
        .run("deploy", "result", "--yes")
        .refused("another deploy");
    drop(first);

    fleet
        .hosts
        .eventually(victim.name, &format!("! {IS_BROKEN}"));
    assert!(!fleet.deploy("result", "").changed());
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    assert_eq!(fleet.touched(&ALL, &before), [victim.name]);
}

fn roll_a_change(fleet: &Fleet) {
    fleet
        .project
        .append("[api-server]\nverbosity = 1\n[kubelet]\nverbosity = 1");
    fleet.build();
    let before = fleet.processes(&ALL);
    let plan = fleet.run("deploy", "result", "--dry-run --json").json();
    let steps = plan["steps"].as_array().unwrap();
    for machine in ALL {
        let switches = |step: &Json| step["node"] == machine.name && step["step"] == "switch";
        assert!(steps.iter().any(switches), "{}: {plan}", machine.name);
    }
    assert_eq!(fleet.touched(&ALL, &before), [""; 0]);

    assert_eq!(fleet.deploy("result", "").nodes("changed"), names(&ALL));
    for server in SERVERS {
        fleet.has_flag(server, "kube-apiserver", "--v=1").ok();
    }
    for machine in ALL {
        fleet.has_flag(machine, "kubelet", "--v=1").ok();
    }
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_current(&ALL);
}

/// The backup holds the new Secret `name`. After it, that is deleted and another is made.
fn back_up_and_restore(fleet: &Fleet, name: &str, expected: &[&str]) {
    let file = format!("{name}.backup");
    fleet.create_secret(name);
    fleet.run("backup", "result", &format!("--out {file}")).ok();
    let written = fleet.operator.folder.path(&file).metadata().unwrap();
    assert_eq!(written.permissions().mode() & 0o777, 0o600);

    fleet.create_secret("too-late");
    fleet
        .through(CP_1, &format!("kubectl delete secret {name}"))
        .ok();
    fleet
        .run("restore", "result", &format!("--from {file} --yes"))
        .ok();
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_secrets(&SERVERS, expected);
}
