//! What `apply` and `rollback` delete from a running cluster, and what they leave.

use crate::common::*;
use crate::lab::manifests::{LIST_MAPS, READ_ONCE, THING, maps, once, secret};
use crate::lab::node::{APPLY, HOST, Node};
use crate::lab::step;

const KEEPING: &str = "[bootstrap]\nprune = false\nmanifests.all = \"m/*.yaml\"";
const PRUNING: &str = "[bootstrap]\nprune = true\nmanifests.all = \"m/*.yaml\"";
const SCALER_UID: &str = "kubectl get hpa moves -o 'jsonpath={.metadata.uid}'";
/// No set has these ConfigMaps any more, and none may delete them.
const FOREIGN: &str = "neighbour patched remade";

const LEAVING: &str = "---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: 'own:admin x'},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: bare}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: spared}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {kubebale.io/prune: 'false'}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
";

fn scaler(version: &str) -> String {
    format!(
        "---\n{{apiVersion: autoscaling/{version}, kind: HorizontalPodAutoscaler, metadata: {{name: moves}}, \
         spec: {{maxReplicas: 2, scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: a}}}}}}\n"
    )
}

#[test]
fn only_what_kubebale_made_is_pruned() {
    let it = Node::bare();
    step("install", || {
        it.project.write("m/a.yaml", maps("stays"));
        it.install(KEEPING);
    });
    let uid = step("a cluster from before the inventory", || take_stock(&it));
    step("without the key", || leave_all(&it));
    step("with it", || {
        prune(&it);
        assert_eq!(it.sh(SCALER_UID).ok(), uid);
    });
    step("when told", || prune_the_marked(&it));
    step("a set that fails prunes nothing, and its mend does", || {
        fail_and_mend(&it)
    });
    step("a return to an earlier set must be allowed", || {
        return_to_a_set(&it)
    });
    step("a rollback across a change of the lock", || roll_back(&it));
}

fn apply(it: &Node, spec: &str, flags: &str) -> Done {
    it.sh(&format!("{APPLY} {flags} {}", it.send(spec)))
}

#[track_caller]
fn assert_maps(it: &Node, expected: &str) {
    let mut names: Vec<&str> = expected.split(' ').chain(FOREIGN.split(' ')).collect();
    names.sort_unstable();
    assert_eq!(it.sh(LIST_MAPS).ok(), names.join(" "));
}

/// Gives the UID of the object that will move to another file and API version.
fn take_stock(it: &Node) -> String {
    it.project
        .write("earlier.yaml", maps("earlier inherited stays"));
    it.hosts.pipe(
        HOST,
        "kubectl apply --server-side --field-manager=kubebale -f -",
        &it.project.path("earlier.yaml"),
    );
    it.sh(
        "kubectl -n kube-system delete configmap kubebale-bootstrap kubebale-inventory --ignore-not-found
         kubectl -n kube-system create configmap kubebale-bootstrap --field-manager=kubebale --from-literal=sets=0123 \
           --from-literal=revision=0 --from-literal=release=0
         for name in neighbour patched; do kubectl create configmap $name --from-literal=own=1; done",
    )
    .ok();
    let inherited = maps("inherited patched remade");
    it.project
        .write(
            "m/b.yaml",
            [LEAVING, THING, &inherited, &scaler("v1")].concat(),
        )
        .write("m/c.yaml", once("first"));
    apply(it, KEEPING, "").ok();
    assert_eq!(it.hosts.left_behind(HOST), ["ConfigMap default/earlier"]);
    it.sh(SCALER_UID).ok()
}

fn leave_all(it: &Node) {
    it.sh("kubectl delete configmap remade; kubectl create configmap remade")
        .ok();
    it.project
        .write("m/b.yaml", "")
        .write("m/c.yaml", scaler("v2") + &once("second"));
    apply(it, KEEPING, "").ok();
    let left = it.hosts.left_behind(HOST);
    assert!(
        left.contains(&"ClusterRoleBinding own:admin x".into()) && left.len() == 10,
        "{left:?}"
    );
    assert_eq!(it.sh(READ_ONCE).ok(), "first");
    // A kind can go from under its object.
    it.sh("kubectl delete crd things.a.example").ok();
}

fn prune(it: &Node) {
    apply(it, PRUNING, "").ok();
    assert_maps(it, "earlier kept stays");
    let others = "kubectl get --ignore-not-found 'clusterrolebinding/own:admin x' sa/bare";
    assert_eq!(it.sh(others).ok(), "");
    assert_eq!(
        it.hosts.left_behind(HOST),
        [
            "ConfigMap default/earlier",
            "ConfigMap default/kept",
            "ConfigMap default/patched",
            "Namespace spared",
            "PersistentVolumeClaim default/data"
        ]
    );
}

fn prune_the_marked(it: &Node) {
    it.sh("kubectl annotate configmap/earlier namespace/spared kubebale.io/prune=true; kubectl delete configmap kept")
        .ok();
    let left = it.hosts.left_behind(HOST);
    assert!(!left.contains(&"ConfigMap default/kept".into()), "{left:?}");

    apply(it, PRUNING, "--force").refused("[deletes-data]");
    assert_maps(it, "earlier stays");
    apply(it, PRUNING, "--allow deletes-data").ok();
    assert_maps(it, "stays");
    let phase = "kubectl get namespace spared --ignore-not-found -o 'jsonpath={.status.phase}'";
    assert_ne!(it.sh(phase).ok(), "Active");
}

fn fail_and_mend(it: &Node) {
    it.project.write("m/b.yaml", maps("old"));
    apply(it, PRUNING, "").ok();

    let unknown = "---\n{apiVersion: no.example/v1, kind: Unknown, metadata: {name: a}}";
    it.project.write("m/b.yaml", maps("partial") + unknown);
    apply(it, PRUNING, "--timeout 20s").refused("Unknown");
    assert_maps(it, "old stays");

    it.project.write("m/b.yaml", maps("new"));
    apply(it, PRUNING, "--wait").ok();
    assert_maps(it, "new stays");
}

fn return_to_a_set(it: &Node) {
    it.project.write("m/b.yaml", maps("old"));
    apply(it, PRUNING, "").refused("[earlier-build]");
    assert_maps(it, "new stays");
    it.sh("grep -rqw 'name: new' /etc/kubernetes/bootstrap")
        .ok();
    apply(it, PRUNING, "--allow earlier-build").ok();
    assert_maps(it, "old stays");
}

fn roll_back(it: &Node) {
    it.project.run("renew --only admin").ok();
    it.project
        .write("m/b.yaml", maps("last") + &secret("data", "sesame"));
    apply(it, PRUNING, "").ok();
    assert_maps(it, "last stays");

    it.sh("kubebale rollback").ok();
    assert_maps(it, "old stays");
    it.sh("kubectl get secret data").ok();
    let left = it.hosts.left_behind(HOST);
    assert!(left.contains(&"Secret default/data".into()), "{left:?}");
}
