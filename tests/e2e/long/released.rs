//! Two releases of kubebale take turns on one cluster.

use crate::common::*;
use crate::lab::fleet::{Fleet, Report, cluster, names};
use crate::lab::ssh::{CP_1, Machine, WORKER_1};
use crate::lab::{LATEST, step};
use crate::released::{SECOND, binary_of};

const BOTH: [Machine; 2] = [CP_1, WORKER_1];

#[test]
fn a_cluster_that_the_last_release_deployed_is_taken_forward_and_back() {
    let released = binary_of(SECOND);
    let fleet = Fleet::new(&cluster(LATEST, &[CP_1], &[WORKER_1]));
    let released_deploy = |flags: &str| {
        let folder = released.parent().unwrap().display();
        let path = format!("{folder}:{}", environment("PATH").unwrap());
        let mut command = fleet.command("deploy", "released", &format!("--json {flags}"));
        Report(run(command.env("PATH", path)).json())
    };
    step("both releases build", || {
        let mut build = fleet.project.command(released.to_str().unwrap());
        run(build.args(["build", "--init"])).ok();
        fleet.keep_result("released");
        let lock = fleet.project.read("cluster.lock");
        fleet
            .project
            .append("[api-server]\nverbosity = 1\n[kubelet]\nverbosity = 1");
        fleet.build();
        assert_eq!(fleet.project.read("cluster.lock"), lock);
    });
    step("the last release installs", || {
        fleet.boot(&BOTH);
        assert_eq!(released_deploy("--yes").nodes("changed"), names(&BOTH));
        fleet.create_secret("old");
    });
    step("this one takes it forward", || {
        roll_out(&fleet, "result", true)
    });
    step("and back", || roll_out(&fleet, "released", false));
    step("the last release finds it current", || {
        let report = released_deploy("--dry-run");
        assert_eq!(report.nodes("current"), names(&BOTH), "{report:?}");
    });
}

#[track_caller]
fn roll_out(fleet: &Fleet, result: &str, is_verbose: bool) {
    assert_eq!(fleet.deploy(result, "").nodes("changed"), names(&BOTH));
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
