//! What `diff` says of objects that leave the spec. tests/e2e/pruning.rs has what the cluster does.

use crate::common::*;

const OLD: &str = "
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: admin}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: spared}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: told, annotations: {kubebale.io/prune: 'true'}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: kept, annotations: {kubebale.io/prune: 'false'}}}
---
{apiVersion: v1, kind: List, items: [{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: moves}}]}
";
const NEW: &str = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: moves, namespace: default}}";

#[test]
fn diff_lists_what_is_pruned_and_what_is_left_behind() {
    let project = Project::with("[bootstrap.manifests]\nold = \"old.yaml\"");
    project
        .write("old.yaml", format!("---{OLD}"))
        .write("new.yaml", format!("---\n{NEW}"))
        .build();
    project
        .sh("mkdir old; cp old.yaml cluster.* old; mv result old-result")
        .ok();
    project.replace("old = \"old", "new = \"new");

    let report = project.run("diff old . --json").json();
    assert_eq!(report["pruned"], Json::Null);
    assert_eq!(report["left_behind"].as_array().unwrap().len(), 4);
    for flags in ["", "--markdown"] {
        let said = project.run(&format!("diff old . {flags}")).ok();
        assert!(
            said.contains("ClusterRoleBinding admin: `bootstrap.prune` is off"),
            "{said}"
        );
    }

    project.append("[bootstrap]\nprune = true").build();
    for sides in ["old .", "old-result result"] {
        let report = project.run(&format!("diff {sides} --json")).json();
        assert_eq!(
            report["pruned"],
            json!(["ClusterRoleBinding admin", "Namespace told"])
        );
        assert_eq!(
            report["left_behind"],
            json!([
                "Namespace spared: its kind is spared",
                "Secret default/kept: it is marked to be kept"
            ])
        );
    }
}

#[test]
fn every_template_prunes() {
    for (name, project, spec) in Project::examples() {
        let said = project.run(&format!("explain {spec} bootstrap.prune --json"));
        assert_eq!(said.json()["value"], true, "{name}/{spec}");
    }
}
