//! A real API server warns of a NetworkPolicy that nothing enforces, and takes the add-ons that need no download.

use crate::lab::{self, LATEST, PODS, RELEASES, Sandbox};

const POLICY: &str = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}";

#[test]
fn the_server_warns_of_a_policy_and_refuses_nothing() {
    // 1.30 is the first release that serves admission policies.
    for release in [RELEASES[1], LATEST] {
        let project = lab::project(release, "");
        project.write("policy.yaml", format!("---\n{POLICY}"));
        let cluster = Sandbox::boot(&project, &PODS[..2]);
        cluster.bootstrap();
        cluster.eventually(
            "kubectl create --dry-run=server -f policy.yaml 2>&1 | grep 'Warning: .*init --addon network-policy'",
        );
        cluster.sh("kubectl create -f policy.yaml; kubectl --warnings-as-errors create configmap other").ok();
    }
}

#[test]
fn hardened_admits_only_restricted_pods_and_has_no_warning() {
    let project = lab::project(LATEST, "");
    project.run("init --addon hardened").ok();
    let cluster = Sandbox::boot(&project, &PODS[..2]);
    cluster.bootstrap();
    cluster.sh("kubectl get networkpolicy default-deny; kubectl -n kube-system get daemonset kube-network-policies").ok();
    assert_eq!(
        cluster
            .sh("kubectl get validatingadmissionpolicies -o name")
            .ok(),
        ""
    );
    let run = |namespace: &str| {
        cluster.sh(&format!(
            "kubectl -n {namespace} create serviceaccount default; kubectl -n {namespace} run plain --image example.com/a:1"
        ))
    };
    run("default").refused("violates PodSecurity \"restricted");
    run("kube-system").ok();
}

#[test]
fn a_pool_is_not_judged_before_its_chart_is_fetched() {
    let project = lab::project(LATEST, "");
    project.run("init --addon load-balancer").ok();
    crate::trial::equip(&project, LATEST);
    let report = project.run("test --programs bin --json").json();
    let unjudged = report["unjudged"].to_string();
    assert!(unjudged.contains("IPAddressPool"), "{report:#}");
}
