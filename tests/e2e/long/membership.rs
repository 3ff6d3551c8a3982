//! Nodes join, lose their disks and leave, and the cluster follows its spec.

use crate::common::*;
use crate::lab::fleet::{Fleet, cluster, names};
use crate::lab::ssh::{CP_1, CP_2, CP_3, Machine, SERVERS, WORKER_1};
use crate::lab::writer::Writer;
use crate::lab::{LATEST, step};

const STAYING: [Machine; 2] = [CP_1, CP_2];
const LEAVING: [Machine; 2] = [CP_3, WORKER_1];

#[test]
fn a_cluster_grows_loses_its_disks_and_shrinks() {
    let fleet = Fleet::new(&cluster(LATEST, &[CP_1], &[]));
    step("install one node", || {
        fleet.build();
        fleet.boot(&[CP_1]);
        fleet.deploy("result", "");
        fleet.create_secret("first");
    });
    step("grow to three and a worker", || grow(&fleet));
    step("all control-plane disks are lost", || {
        lose_every_disk(&fleet)
    });

    let writer = Writer::start(&fleet, "replacement");
    step("the founder is wiped", || wipe_the_founder(&fleet));
    step("one member is down", || refuse_to_lose_quorum(&fleet));
    step("the replacement lost no write", || writer.finish(&fleet));

    let writer = Writer::start(&fleet, "removal");
    step("a removal must be allowed", || ask_for_removal(&fleet));
    step("a disruption budget stops the drain", || {
        respect_a_budget(&fleet)
    });
    step("a worker and a server are removed", || remove(&fleet));
    step("they stay gone after a reboot", || {
        reboot_the_removed(&fleet)
    });
    step("the removal lost no write", || writer.finish(&fleet));

    step("a host that was reset takes another cluster", || {
        reuse_the_worker(fleet)
    });
}

fn grow(fleet: &Fleet) {
    fleet
        .project
        .write("cluster.toml", cluster(LATEST, &SERVERS, &[WORKER_1]));
    fleet.build();
    fleet.boot(&[CP_2, CP_3, WORKER_1]);
    fleet.deploy("result", "");
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_secrets(&SERVERS, &["first"]);
}

fn lose_every_disk(fleet: &Fleet) {
    fleet.run("backup", "result", "--out backup").ok();
    fleet.create_secret("too-late");
    fleet.wipe(&SERVERS);
    fleet.run("restore", "result", "--from backup --yes").ok();
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_secrets(&SERVERS, &["first"]);
}

/// Its archive says to found a cluster, which it must not do again.
fn wipe_the_founder(fleet: &Fleet) {
    fleet.wipe(&[CP_1]);
    assert_eq!(fleet.deploy("result", "").nodes("changed"), ["cp-1"]);
    fleet.assert_well(&SERVERS, &[WORKER_1]);
    fleet.assert_secrets(&SERVERS, &["first"]);
}

fn refuse_to_lose_quorum(fleet: &Fleet) {
    fleet.build_variant(
        "restarts-etcd",
        "[etcd.args]\nquota-backend-bytes = 4000000000",
    );
    fleet.hosts.control(&["stop", CP_3.name]);
    let before = fleet.processes(&STAYING);
    fleet
        .run("deploy", "restarts-etcd", "--yes")
        .refused("[unreachable]");
    fleet
        .run("deploy", "restarts-etcd", "--yes --allow unreachable")
        .refused("[quorum]");
    assert_eq!(fleet.touched(&STAYING, &before), [""; 0]);

    fleet.power_on(CP_3);
    fleet.hosts.eventually(
        CP_3.name,
        "kubectl --request-timeout 3s --server https://10.77.0.13:6443 get --raw /readyz",
    );
    fleet.hosts.ready(CP_3.name, CP_3.name);
    fleet.assert_well(&SERVERS, &[WORKER_1]);
}

fn ask_for_removal(fleet: &Fleet) {
    fleet
        .project
        .write("cluster.toml", cluster(LATEST, &STAYING, &[]));
    fleet.build();
    fleet
        .run("deploy", "result", "--yes")
        .refused("[remove-node]");
    fleet.assert_well(&SERVERS, &[WORKER_1]);
}

fn respect_a_budget(fleet: &Fleet) {
    let labels = json!({ "app": "guarded" });
    let container =
        json!({ "name": "sleep", "image": "lab.test/test:1", "command": ["sleep", "9999"] });
    let pod = json!({
        "nodeSelector": { "kubernetes.io/hostname": WORKER_1.name },
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
    });
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": "guarded" },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    });
    fleet.project.write("guarded.json", deployment.to_string());
    let create = "kubectl create -f guarded.json; kubectl create pdb guarded --selector app=guarded --min-available 1";
    fleet.through(CP_1, create).ok();
    fleet.eventually("kubectl rollout status --timeout 15s deployment/guarded");

    let workload = || fleet.hosts.sh(WORKER_1.name, "pgrep -fx 'sleep 9999'").ok();
    let before = workload();
    fleet
        .run(
            "deploy",
            "result",
            "--yes --allow remove-node --timeout 60s",
        )
        .refused("budget");
    assert_eq!(workload(), before);
    fleet.eventually("kubectl get node w-1");
    // No other node may run its pod, so the removal would fail for leaving it unavailable.
    fleet
        .through(CP_1, "kubectl delete pdb/guarded deployment/guarded")
        .ok();
}

fn remove(fleet: &Fleet) {
    let report = fleet.deploy("result", "--allow remove-node");
    // The run that the budget stopped may have removed cp-3 already.
    assert!(
        report.nodes("removed").contains(&WORKER_1.name),
        "{report:?}"
    );
    fleet.assert_well(&STAYING, &[]);
    assert_reset(fleet);
}

fn assert_reset(fleet: &Fleet) {
    for name in names(&LEAVING) {
        let leftovers = "pidof kubelet etcd kube-apiserver haproxy pause || true
                         find /etc /var/lib -path '/etc/kubernetes/*' -type f -o -path /var/lib/etcd/member";
        assert_eq!(fleet.hosts.sh(name, leftovers).ok(), "", "{name}");
    }
}

fn reboot_the_removed(fleet: &Fleet) {
    for machine in LEAVING {
        fleet.hosts.control(&["stop", machine.name]);
        fleet.power_on(machine);
        fleet.hosts.eventually(
            machine.name,
            "systemctl is-system-running | grep -xE 'running|degraded'",
        );
    }
    assert_reset(fleet);
    fleet.assert_well(&STAYING, &[]);
    fleet.assert_current(&STAYING);
}

fn reuse_the_worker(first: Fleet) {
    for server in SERVERS {
        first.hosts.control(&["down", server.name]);
    }
    let spec = cluster(LATEST, &[WORKER_1], &[]).replace("name = \"lab\"", "name = \"other\"");
    let other = Fleet {
        project: Project::new(&spec),
        ..first
    };
    other.build();
    assert_eq!(other.deploy("result", "").nodes("changed"), [WORKER_1.name]);
    other.assert_well(&[WORKER_1], &[]);
    other.assert_secrets(&[WORKER_1], &[]);
}
