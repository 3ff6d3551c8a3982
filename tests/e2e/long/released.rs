//! Two releases of kubebale take turns on one cluster.

use crate::common::*;
use crate::lab::fleet::{Fleet, Report, cluster, names};
use crate::lab::manifests::maps;
use crate::lab::ssh::{CP_1, Machine, WORKER_1};
use crate::lab::{LATEST, step};
use crate::released::{SECOND, binary_of};

const BOTH: [Machine; 2] = [CP_1, WORKER_1];

const SPARED: &str = "---
{apiVersion: v1, kind: Namespace, metadata: {name: spared}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: marked, annotations: {kubebale.io/prune: 'false'}}}
";
const LEFT_BEHIND: [&str; 2] = ["ConfigMap default/marked", "Namespace spared"];

#[test]
fn a_cluster_that_the_last_release_deployed_is_taken_forward_and_back() {
    let fleet = Fleet::with_objects(&cluster(LATEST, &[CP_1], &[WORKER_1]));
    let released = binary_of(SECOND);
    let released_deploy = |result: &str, flags: &str| {
        let folder = released.parent().unwrap().display();
        let path = format!("{folder}:{}", environment("PATH").unwrap());
        let mut command = fleet.command("deploy", result, &format!("--json {flags}"));
        Report(run(command.env("PATH", path)).json())
    };
    step("both releases build", || {
        for (result, objects) in [
            ("first", maps("owned stays") + SPARED),
            ("released", maps("foreign owned stays")),
        ] {
            fleet.set_objects(&objects);
            let mut build = fleet.project.command(released.to_str().unwrap());
            run(build.args(["build", "--init"])).ok();
            fleet.keep_result(result);
        }
        let lock = fleet.project.read("cluster.lock");
        fleet
            .project
            .append("[api-server]\nverbosity = 1\n[kubelet]\nverbosity = 1");
        fleet.build();
        assert_eq!(fleet.project.read("cluster.lock"), lock);
    });
    step("the last release installs", || {
        fleet.boot(&BOTH);
        assert_eq!(
            released_deploy("first", "--yes").nodes("changed"),
            names(&BOTH)
        );
        fleet.create_secret("old");
    });
    let before = step("it writes an inventory of every sort of object", || {
        fleet.ask("kubectl create configmap foreign --from-literal=own=1");
        assert!(released_deploy("released", "--yes").changed());
        let read =
            "kubectl -n kube-system get configmap kubebale-inventory -o 'jsonpath={.data.objects}'";
        for line in [
            "unknown applied v1 ConfigMap default foreign",
            "kubebale kind v1 Namespace - spared",
        ] {
            fleet.eventually(&format!("{read} | grep '{line}'"));
        }
        uids(&fleet)
    });
    step("this one takes it forward", || {
        roll_out(&fleet, "result", "", true);
        assert_eq!(uids(&fleet), before);
        assert_eq!(fleet.hosts.left_behind(CP_1.name), LEFT_BEHIND);
    });
    step("it prunes only what the last release made", || {
        prune(&fleet)
    });
    step("and back", || {
        roll_out(&fleet, "released", "--allow earlier-build", false);
        assert_eq!(fleet.maps(), "foreign marked owned stays");
    });
    step("the last release finds it current", || {
        let report = released_deploy("released", "--dry-run");
        assert_eq!(report.nodes("current"), names(&BOTH), "{report:?}");
    });
}

fn uids(fleet: &Fleet) -> [String; 2] {
    [
        "configmap/foreign configmap/marked configmap/owned configmap/stays namespace/spared",
        "-n kube-system deployment/coredns service/kube-dns configmap/coredns daemonset/kube-proxy",
    ]
    .map(|objects| fleet.uids(objects))
}

fn prune(fleet: &Fleet) {
    fleet.set_objects(&maps("stays"));
    fleet.build();
    let report = fleet.deploy("result", "");
    assert_eq!(report.objects("delete"), ["ConfigMap default/owned"]);
    assert_eq!(fleet.maps(), "foreign marked stays");
    assert_eq!(
        fleet.hosts.left_behind(CP_1.name),
        ["ConfigMap default/foreign", LEFT_BEHIND[0], LEFT_BEHIND[1]]
    );
}

#[track_caller]
fn roll_out(fleet: &Fleet, result: &str, flags: &str, is_verbose: bool) {
    assert_eq!(fleet.deploy(result, flags).nodes("changed"), names(&BOTH));
    fleet.assert_well(&[CP_1], &[WORKER_1]);
    fleet.assert_secrets(&[CP_1], &["old"]);
    for (machine, program) in [
        (CP_1, "kube-apiserver"),
        (CP_1, "kubelet"),
        (WORKER_1, "kubelet"),
    ] {
        let has_it = fleet.has_flag(machine, program, "--v=1").passed();
        assert_eq!(has_it, is_verbose, "{program} on {}", machine.name);
    }
}
