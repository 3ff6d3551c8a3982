//! `deploy`, `backup` and `restore` on one cluster, over real SSH.

use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Json, run};
use crate::lab::fleet::{Fleet, Report, cluster, names};
use crate::lab::registry::Registry;
use crate::lab::ssh::{CP_1, CP_2, CP_3, Machine, SERVERS, WORKER_1};
use crate::lab::writer::Writer;
use crate::lab::{eventually, last_two_releases, step};
use crate::operations;

const ALL: [Machine; 4] = [CP_1, CP_2, CP_3, WORKER_1];
/// It is also the host whose user needs sudo.
const UNKIND: Machine = CP_2;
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
    let [_, release] = last_two_releases();
    let mut fleet = Fleet::new(&cluster(&release, &SERVERS, &[WORKER_1]));
    fleet.hosts.unkind = Some(UNKIND.name);
    step("fetch and build", || {
        fleet
            .project
            .append("[etcd.backup]\nevery = \"1h\"")
            .run("init")
            .ok();
        Registry::serving(&fleet.project, &release, &["etcd", "haproxy"]).fetch(&fleet.project);
        fleet.build();
    });
    step("boot bare hosts", || fleet.boot(&ALL));
    step("a dry run changes nothing", || look_only(&fleet));
    step("one deploy installs", || install(&fleet));
    step("the unkind host reaches Services", || {
        reach_a_service(&fleet)
    });
    step("a second changes nothing", || deploy_again(&fleet));

    let writer = Writer::start(&fleet, "write");
    step("build the breakers", || {
        for breaker in [TRACING, KUBELET] {
            fleet.build_variant(breaker.result, breaker.spec);
        }
    });
    step("a broken API server", || deploy_breaker(&fleet, &TRACING));
    step("a broken kubelet", || deploy_breaker(&fleet, &KUBELET));
    step("again, and deploy is killed halfway", || {
        kill_halfway(&fleet)
    });
    step("a good change reaches every node", || roll_a_change(&fleet));
    step("no write was lost", || writer.finish(&fleet));

    step("two of three disks are lost", || {
        operations::lose_the_quorum(&fleet, "loss", true)
    });
    step("restore what the timer wrote", || {
        restore(&fleet, WORKER_1, "first", await_the_timer, &["first"])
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

fn reach_a_service(fleet: &Fleet) {
    let ask = "! ip route show default | grep .; ! command -v tar; containerd --version | grep ' 2[.]'
        curl -fsS --max-time 5 --cacert /etc/kubernetes/pki/ca.crt https://10.96.0.1/readyz; kubebale preflight | grep ^ok";
    let said = fleet.hosts.eventually(UNKIND.name, ask);
    for words in [
        "/var/lib is mounted noexec",
        "no default route",
        "no name server",
    ] {
        assert!(said.contains(words), "{said}");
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

pub fn deploy_breaker(fleet: &Fleet, breaker: &Breaker) {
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

pub fn back_up(fleet: &Fleet, file: &str) {
    fleet.run("backup", "result", &format!("--out {file}")).ok();
    let written = fleet.operator.folder.path(file).metadata().unwrap();
    assert_eq!(written.permissions().mode() & 0o777, 0o600);
}

/// A drop-in makes the timer due, and GNU tar judges the file that it has written.
fn await_the_timer(fleet: &Fleet, file: &str) {
    let hasten = "rm -rf /var/lib/kubebale/backups; cd /run/systemd/system; mkdir kubebale-etcd-backup.timer.d
        printf '[Timer]\\nOnActiveSec=1\\n' > kubebale-etcd-backup.timer.d/now.conf
        systemctl daemon-reload; systemctl restart kubebale-etcd-backup.timer";
    fleet.hosts.sh(UNKIND.name, hasten).ok();
    let written = fleet.hosts.eventually(
        UNKIND.name,
        "ls /var/lib/kubebale/backups/*.tar | head -n 1 | grep .",
    );
    let folder = &fleet.operator.folder;
    let copy = format!(
        "ssh -F ssh-config {} sudo cat {} > {file}; tar -tf {file}",
        UNKIND.login(),
        written.trim()
    );
    let listed = run(&mut fleet.hosts.beside(folder, &copy)).ok();
    assert_eq!(listed, "backup.json\nsnapshot.db\n");
}

/// The backup holds the new Secret `name`. After it, that is deleted and another is made.
pub fn restore(
    fleet: &Fleet,
    worker: Machine,
    name: &str,
    back_up: fn(&Fleet, &str),
    expected: &[&str],
) {
    let file = format!("{name}.backup");
    fleet.create_secret(name);
    back_up(fleet, &file);

    fleet.create_secret("too-late");
    fleet
        .through(CP_1, &format!("kubectl delete secret {name}"))
        .ok();
    fleet
        .run("restore", "result", &format!("--from {file} --yes"))
        .ok();
    fleet.assert_well(&SERVERS, &[worker]);
    fleet.assert_secrets(&SERVERS, expected);
}
