//! Clusters that were installed with tar, and not by `deploy`.

use crate::common::*;
use crate::lab::fleet::{Fleet, cluster};
use crate::lab::hosts::Hosts;
use crate::lab::ssh::{CP_1, CP_2, CP_3, Machine, SERVERS};
use crate::lab::{LATEST, step};
use crate::released::released_binary;

fn start(hosts: &Hosts, project: &Project, servers: &[Machine]) {
    for Machine { name, number, .. } in servers {
        hosts.up(name, *number);
        hosts.route_pods(name, *number);
        hosts.install(name, project, &format!("node-{name}"));
    }
}

#[test]
fn one_node_grows_to_three_and_keeps_its_data() {
    let hosts = Hosts::new();
    let project = Project::new(&cluster(LATEST, &[CP_1], &[]));
    step("install one node", || {
        start(&hosts, project.build(), &[CP_1]);
        hosts.eventually("cp-1", "kubectl create secret generic first");
    });
    step("two more join", || {
        project.write("cluster.toml", cluster(LATEST, &SERVERS, &[]));
        // etcd takes one learner at a time, so one of the two must wait for its turn.
        start(&hosts, project.build(), &[CP_3, CP_2]);
        for joiner in [CP_2, CP_3] {
            hosts.eventually(joiner.name, "kubectl --request-timeout 3s get secret first");
        }
    });
    step("the founder learns of them", || {
        hosts.install_kubebale("cp-1");
        hosts.pipe(
            "cp-1",
            "cat > /root/node.tar.gz",
            &project.archive("node-cp-1"),
        );
        hosts
            .sh("cp-1", "kubebale apply --wait --unsigned /root/node.tar.gz")
            .ok();
        hosts.ready("cp-1", "cp-1 cp-2 cp-3");
    });
    step("the cluster outlives its founder", || {
        hosts.control(&["stop", "cp-1"]);
        hosts.eventually(
            "cp-3",
            "kubectl --request-timeout 5s create secret generic without-the-founder",
        );
    });
}

#[test]
fn deploy_takes_a_cluster_of_the_released_kubebale_forward() {
    let fleet = Fleet::new(&cluster(LATEST, &[CP_1], &[]));
    step("the released kubebale installs", || {
        let mut released = fleet.project.command(released_binary().to_str().unwrap());
        run(released.args(["build", "--init"])).ok();
        fleet.boot(&[CP_1]);
        fleet.hosts.install("cp-1", &fleet.project, "node-cp-1");
        fleet.hosts.ready("cp-1", "cp-1");
        let create = "kubectl create secret generic old --from-literal=word=old";
        fleet.hosts.sh("cp-1", create).ok();
    });
    step("deploy changes it", || {
        fleet.project.append("[kubelet.config]\nmaxPods = 42");
        fleet.build();
        assert_eq!(fleet.deploy("result", "").nodes("changed"), ["cp-1"]);
        fleet.assert_well(&[CP_1], &[]);
        fleet.assert_secrets(&[CP_1], &["old"]);
        fleet
            .eventually("kubectl get node cp-1 -o 'jsonpath={.status.capacity.pods}' | grep -x 42");
        fleet.assert_current(&[CP_1]);
    });
}
