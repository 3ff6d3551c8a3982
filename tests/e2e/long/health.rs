//! Faults that leave every program running: `status` names them, and `deploy` takes them back or mends them.

use crate::common::*;
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::manifests::{WRITE, maps, web};
use crate::lab::ssh::{CP_1, Machine, WORKER_1};
use crate::lab::{LATEST, eventually, step};

const BOTH: [Machine; 2] = [CP_1, WORKER_1];
const SMALL_QUOTA: &str = "quota-backend-bytes = 16777216";
const SOON: &str = "--timeout 30s";
const ALL_ARE_UP: &str = "kubectl rollout status --timeout 15s deployment/web
    kubectl -n kube-system rollout status --timeout 15s deployment/coredns daemonset/kube-proxy";
const READ_COREFILE: &str =
    "kubectl -n kube-system get configmap coredns -o 'jsonpath={.data.Corefile}'";

/// In another mode, kube-proxy first removes the rules that are there. At this rate it then never learns of a
/// Service, and keeps running.
const STARVED_PROXY: &str =
    "[kube-proxy.config]\nmode = \"nftables\"\nclientConnection = { qps = 0.001, burst = 1 }";

const STORE: &str = "---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: store},
 spec: {serviceName: store, selector: {matchLabels: {app: store}}, template: {metadata: {labels: {app: store}},
  spec: {terminationGracePeriodSeconds: 1, containers: [{name: store, image: 'lab.test/test:1', command: [sleep, '8888']}]}}}}
";

#[test]
fn a_cluster_is_well_only_while_it_writes_resolves_and_runs_its_workloads() {
    let etcd = format!("[etcd]\nargs.{SMALL_QUOTA}\nbackup.keep = 2\n");
    let spec = cluster(LATEST, &[CP_1], &[WORKER_1]);
    // One step needs a quota that `check` would refuse.
    let fleet = Fleet::with_objects(&format!("allow = [\"tiny-size\"]\n{spec}{etcd}"));
    step("install", || install(&fleet));
    step("a full quota shows, and a larger one mends it", || {
        fill_the_quota(&fleet)
    });
    step("a quota that is too small is taken back", || {
        shrink_the_quota(&fleet)
    });
    step("a kubelet that ends its pods is taken back", || {
        end_the_pods(&fleet)
    });
    step("a Corefile that breaks DNS is taken back", || {
        let corefile = fleet.ask(READ_COREFILE);
        let elsewhere = corefile.replace("cluster.local", "elsewhere.local");
        fleet.build_with_objects("elsewhere", &coredns("Corefile", &elsewhere));
        break_dns(&fleet, "elsewhere");
        assert_eq!(fleet.ask(READ_COREFILE), corefile);
    });
    step("so is a kube-proxy that does", || {
        fleet.build_variant("starved", STARVED_PROXY);
        break_dns(&fleet, "starved");
    });
    step("a StatefulSet's stuck pod goes with its set", || {
        break_the_store(&fleet)
    });
    step("CoreDNS's ConfigMap is replaced only whole", || {
        replace_the_corefile(&fleet)
    });
    step("failing backups show, and block nothing", || {
        fail_the_backups(&fleet)
    });
    step("expired certificates show", || expire(&fleet));
}

/// The cluster was first built two years ago, which leaves an archive whose certificates have expired.
fn install(fleet: &Fleet) {
    fleet.add_objects(&(web(WORKER_1.name) + STORE));
    let long_ago = "kubebale build --init --at $(date -u -d '2 years ago' +%F)
                    cp result/*-node-w-1-* expired.tar.gz; kubebale renew";
    fleet.project.sh(long_ago).ok();
    fleet.build();
    fleet.boot(&BOTH);
    fleet.deploy("result", "");
    fleet.eventually(ALL_ARE_UP);
    assert_resolves(fleet, "kubernetes.default.svc.cluster.local", "10.96.0.1");
}

#[track_caller]
fn assert_unwell(fleet: &Fleet, machine: Machine, part: &str) {
    let done = fleet.hosts.sh(machine.name, "kubebale status --json");
    assert_eq!(done.code, Some(1), "{done:?}");
    let status: Json = serde_json::from_str(&done.out).unwrap();
    let problems = status["health"]["problems"].as_array().unwrap();
    assert!(
        problems.iter().any(|problem| problem["part"] == part),
        "{status}"
    );
}

/// Each host asks the DNS Service.
#[track_caller]
fn assert_resolves(fleet: &Fleet, name: &str, address: &str) {
    let ask = format!("busybox nslookup -type=a {name} 10.96.0.10 | grep -x 'Address: {address}'");
    for machine in BOTH {
        eventually(&format!("{} resolves {name}", machine.name), 90, || {
            fleet.hosts.sh(machine.name, &ask)
        });
    }
}

fn fill_the_quota(fleet: &Fleet) {
    fleet
        .project
        .replace(SMALL_QUOTA, "quota-backend-bytes = 1073741824");
    fleet.build();
    let fill = "head -c 700000 /dev/urandom > filler
                for number in $(seq 60); do kubectl create configmap filler-$number --from-file filler; done";
    for script in [fill, WRITE] {
        fleet
            .through(CP_1, script)
            .refused("database space exceeded");
    }
    assert_unwell(fleet, CP_1, "writes");

    assert_eq!(fleet.deploy("result", "").nodes("changed"), [CP_1.name]);
    fleet.assert_writes();
    fleet.assert_converged(&BOTH);
}

fn shrink_the_quota(fleet: &Fleet) {
    fleet.build_variant(
        "tiny",
        "[overlays.tiny]\nwhen.role = \"control-plane\"\netcd.args.quota-backend-bytes = 8192",
    );
    // The time must be enough for etcd to restart on the way back.
    let report = fleet.deploy_fails("tiny", "--timeout 60s", "etcd");
    assert_eq!(report.nodes("reverted"), [CP_1.name], "{report:?}");
    fleet.assert_writes();
    fleet.assert_converged(&BOTH);
}

fn end_the_pods(fleet: &Fleet) {
    fleet.build_variant(
        "one-pod",
        "[overlays.workers]\nwhen.role = \"worker\"\nkubelet.config.maxPods = 1",
    );
    fleet.eventually(ALL_ARE_UP);
    let report = fleet.deploy_fails("one-pod", SOON, WORKER_1.name);
    assert_eq!(report.nodes("reverted"), [WORKER_1.name], "{report:?}");
    fleet.eventually("kubectl get node w-1 -o 'jsonpath={.status.capacity.pods}' | grep -x 110");
    fleet.eventually(ALL_ARE_UP);
    fleet.assert_converged(&BOTH);
}

fn coredns(key: &str, text: &str) -> String {
    let map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": "coredns", "namespace": "kube-system" },
        "data": { key: text },
    });
    format!("---\n{map}\n")
}

#[track_caller]
fn break_dns(fleet: &Fleet, result: &str) {
    let report = fleet.deploy_fails(result, SOON, "DNS");
    assert_eq!(report.nodes("changed"), [""; 0]);
    fleet.eventually(ALL_ARE_UP);
    assert_resolves(fleet, "kubernetes.default.svc.cluster.local", "10.96.0.1");
    fleet.assert_converged(&BOTH);
}

/// Kubernetes itself would wait for ever for the pod that cannot start.
fn break_the_store(fleet: &Fleet) {
    let objects = fleet.objects();
    fleet.edit_objects("[sleep, '8888']", "[/absent]");
    fleet.build();
    fleet.deploy_fails("result", "--timeout 20s", "the cluster is well again");
    fleet.ask("kubectl rollout status --timeout 5s statefulset/store");
    fleet.set_objects(&objects);
    fleet.build();
    fleet.assert_converged(&BOTH);
}

fn replace_the_corefile(fleet: &Fleet) {
    let objects = fleet.objects();
    fleet.add_objects(&coredns("other.db", "text"));
    for command in ["check", "build"] {
        fleet.project.run(command).refused("coredns");
    }

    let corefile = fleet.ask(READ_COREFILE)
        + "own.example:53 {\n    bind {$POD_IP}\n    hosts {\n        192.0.2.7 own.example\n    }\n}\n";
    fleet.set_objects(&(objects + &coredns("Corefile", &corefile)));
    fleet.build();
    assert_eq!(
        fleet.deploy("result", "").objects("change"),
        [
            "ConfigMap kube-system/coredns",
            "Deployment kube-system/coredns"
        ]
    );
    assert_eq!(fleet.ask(READ_COREFILE), corefile);
    assert_resolves(fleet, "own.example", "192.0.2.7");
}

fn fail_the_backups(fleet: &Fleet) {
    let back_up = |first: &str| {
        let script = format!("{first}; systemctl start kubebale-etcd-backup.service");
        fleet.hosts.sh(CP_1.name, &script)
    };
    let failed = back_up("rm -rf /var/lib/kubebale/backups; touch /var/lib/kubebale/backups");
    assert!(!failed.passed(), "{failed:?}");
    assert_unwell(fleet, CP_1, "backups");
    fleet.run("deploy", "result", "--dry-run").refused("backup");

    fleet.ask("kubectl create deployment broken --image lab.test/test:1 -- /absent");
    fleet.add_objects(&maps("despite"));
    fleet.build();
    let done = fleet.run("deploy", "result", "--yes");
    let said = format!("{}{}", done.out, done.err);
    assert!(done.passed() && said.contains("backup"), "{done:?}");
    fleet.ask("kubectl get configmap despite");

    back_up("rm /var/lib/kubebale/backups").ok();
    fleet.assert_converged(&BOTH);
}

/// The running kubelet keeps its connection, as it does when its certificate runs out.
fn expire(fleet: &Fleet) {
    let archive = fleet.project.path("expired.tar.gz");
    fleet.hosts.pipe(WORKER_1.name, "tar -xzf - -C /", &archive);
    assert_unwell(fleet, WORKER_1, "certificates");
}
