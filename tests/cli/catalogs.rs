//! What the programs of 1.35 and 1.36 said, for which the lab has no binaries to ask again.

use crate::common::*;

fn project(release: &str, more: &str) -> Project {
    let project = Project::with(more);
    project.replace("1.34.3", release);
    project
}

#[test]
fn a_name_that_1_35_or_1_36_lacks_is_an_error() {
    for release in ["1.35.6", "1.36.3"] {
        for (setting, mention) in [
            ("api-server.args.openshift-config = 'a'", "does not exist"),
            (
                "feature-gates.MinimumKubeletVersion = true",
                "does not exist",
            ),
            ("kubelet.config.brandNew = true", "does not exist"),
            (
                "controller-manager.args.controllers = '*,brand-new'",
                "has no controller",
            ),
        ] {
            let project = project(release, "");
            let spec = format!("{setting}\n{}", project.read("cluster.toml"));
            project
                .write("cluster.toml", spec)
                .run("check")
                .refused(mention);
        }
    }
}

#[test]
fn the_controllers_of_1_36_are_known_from_1_36() {
    for name in ["podgroup-protection", "resourcepoolstatusrequest"] {
        let more = format!("[controller-manager.add-arg-items]\ncontrollers = '{name}-controller'");
        project("1.35.6", &more)
            .run("check")
            .refused("has no controller");
        project("1.36.3", &more).run("check").ok();
    }
}

#[test]
fn helm_is_told_of_mutating_admission_policies_from_1_36() {
    for (release, is_served) in [("1.35.6", false), ("1.36.3", true)] {
        let told = project(release, "").apis_told_to_helm();
        let api = "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy";
        assert_eq!(told.contains(api), is_served);
    }
}

#[test]
fn a_suspended_job_changes_its_resources_in_place_from_1_36() {
    let mut cases = immutable::cases().into_iter();
    let case = cases
        .find(|case| case.old.contains("suspend: true") && case.line.contains("cpu"))
        .unwrap();
    for (release, action) in [("1.35.6", "replace"), ("1.36.3", "change")] {
        assert_eq!(
            immutable::actions(&project(release, ""))[&case.name],
            action
        );
    }
}

#[test]
fn a_flag_that_is_new_after_1_34_has_the_type_that_its_program_parses() {
    for release in ["1.36.3", "1.37.0"] {
        let check = |more| project(release, more).run("check");
        check("[api-server.args]\ntls-curve-preferences = '23,29'").ok();
        check("[controller-manager.args]\ncontroller-shutdown-timeout = '5'").refused("a duration");
        check("[etcd.args]\nmax-learners = 'many'").refused("a whole number");
        check("[etcd.args]\nwarning-unary-request-duration = '1s'").ok();
    }
}

#[test]
fn a_gate_that_the_scheduler_of_1_36_lacks_is_set_only_where_it_is_known() {
    let gate = "ControllerManagerReleaseLeaderElectionLockOnExit = true";
    let check = |table| project("1.36.3", &format!("[{table}]\n{gate}")).run("check");
    check("feature-gates").refused("kube-scheduler has no gate");
    check("controller-manager.feature-gates").ok();
}
