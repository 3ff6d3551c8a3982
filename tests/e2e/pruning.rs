//! The bootstrap unit's script before a real API server, as three control-plane nodes run it.

use crate::common::*;
use crate::lab::{self, LATEST, RELEASES, Sandbox, step};

pub const SERVERS: [&str; 2] = ["etcd", "kube-apiserver"];

/// Each node is a folder that `apply --root` fills, and all have cp-1's archive.
pub struct Nodes<'a> {
    project: &'a Project,
    pub cluster: Sandbox<'a>,
}

impl<'a> Nodes<'a> {
    pub fn boot(project: &'a Project) -> Self {
        let cluster = Sandbox::boot(project, &SERVERS);
        // The script ends only once it has labelled the Node.
        cluster
            .sh("mount -t tmpfs cache /var/cache; mkdir -p /var/lib/kubebale
                 echo '{\"apiVersion\": \"v1\", \"kind\": \"Node\", \"metadata\": {\"name\": \"cp-1\"}}' | kubectl create -f -")
            .ok();
        Self { project, cluster }
    }

    fn on(&self, node: &str, command: &str) -> Done {
        self.cluster.sh(&format!(
            "unshare -m sh -ec 'for folder in etc/kubernetes/bootstrap etc/kubebale var/lib/kubebale; do
               mount --bind {node}/$folder /$folder; done; {command}'"
        ))
    }

    fn install(&self, node: &str) {
        self.project.build();
        let apply = format!(
            "mkdir -p {node}; kubebale apply --unsigned --root {node} result/*-base-* result/*-node-cp-1-*"
        );
        self.project.sh(&apply).ok();
    }

    /// As at a boot.
    #[track_caller]
    fn run_unit(&self, node: &str) -> String {
        let done = self.on(
            node,
            &format!("timeout 150 {node}/usr/local/bin/kubebale-bootstrap"),
        );
        eprintln!(
            "{node}:\n{}{}",
            done.out
                .lines()
                .filter(|line| !line.ends_with("-applied"))
                .collect::<Vec<_>>()
                .join("\n"),
            done.err
        );
        done.ok()
    }

    #[track_caller]
    pub fn roll_out(&self, node: &str) -> String {
        self.install(node);
        self.run_unit(node)
    }

    fn left_behind(&self, node: &str) -> Vec<String> {
        let status: Json =
            serde_json::from_str(&self.on(node, &format!("{KUBEBALE} status --json")).out).unwrap();
        assert_eq!(status["left_behind_unknown"], Json::Null);
        let all = status["left_behind"].as_array().into_iter().flatten();
        all.map(|left| left["object"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The ConfigMaps in `default`.
    fn maps(&self) -> String {
        self.cluster
            .sh("kubectl get configmaps -o 'jsonpath={.items[*].metadata.name}'")
            .ok()
    }
}

fn maps(names: &str) -> String {
    let map = |name| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{a: b}}}}\n"
        )
    };
    names.split(' ').map(map).collect()
}

fn project(release: &str) -> Project {
    let project = lab::project(
        release,
        "[bootstrap]\nprune = false\nmanifests.all = \"m/*.yaml\"",
    );
    project.write("m/a.yaml", maps("stays"));
    project
}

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
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.a.example},
 spec: {group: a.example, scope: Namespaced, names: {kind: Thing, plural: things},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: a.example/v1, kind: Thing, metadata: {name: thing}}
";

fn scaler(version: &str) -> String {
    format!(
        "---\n{{apiVersion: autoscaling/{version}, kind: HorizontalPodAutoscaler, metadata: {{name: moves}}, \
         spec: {{maxReplicas: 2, scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: a}}}}}}\n"
    )
}

fn once(word: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Secret, metadata: {{name: once, labels: {{kubebale.io/create-once: 'true'}}}}, stringData: {{a: {word}}}}}\n"
    )
}

#[test]
fn only_what_kubebale_made_is_pruned() {
    let project = project(LATEST);
    let nodes = Nodes::boot(&project);
    let kubectl = |script: &str| nodes.cluster.sh(script).ok();
    let moves = "kubectl get hpa moves -o 'jsonpath={.metadata.uid}'";

    let uid = step("a cluster from before the inventory", || {
        project.write("earlier.yaml", maps("earlier inherited stays"));
        kubectl(
            "kubectl apply --server-side --field-manager=kubebale -f earlier.yaml
             kubectl -n kube-system create configmap kubebale-bootstrap --field-manager=kubebale --from-literal=sets=0123 \
               --from-literal=revision=0 --from-literal=release=0
             for name in neighbour patched; do kubectl create configmap $name --from-literal=own=1; done",
        );
        project
            .write(
                "m/b.yaml",
                [LEAVING, &maps("inherited patched remade"), &scaler("v1")].concat(),
            )
            .write("m/c.yaml", once("first"));
        nodes.roll_out("one");
        assert_eq!(nodes.left_behind("one"), ["ConfigMap default/earlier"]);
        kubectl(moves)
    });

    step("without the key", || {
        kubectl("kubectl delete configmap remade; kubectl create configmap remade");
        project
            .write("m/b.yaml", "")
            .write("m/c.yaml", scaler("v2") + &once("second"));
        nodes.roll_out("one");
        let left = nodes.left_behind("one");
        assert!(
            left.contains(&"ClusterRoleBinding own:admin x".into()) && left.len() == 10,
            "{left:?}"
        );
        assert_eq!(
            kubectl("kubectl get secret once -o 'jsonpath={.data.a}' | base64 -d"),
            "first"
        );
        // A kind can go from under its object.
        kubectl("kubectl delete crd things.a.example");
    });

    step("with it", || {
        project.replace("prune = false", "prune = true");
        nodes.roll_out("one");
        assert_eq!(nodes.maps(), "earlier kept neighbour patched remade stays");
        assert_eq!(kubectl(moves), uid);
        assert_eq!(
            kubectl("kubectl get --ignore-not-found 'clusterrolebinding/own:admin x' sa/bare"),
            ""
        );
        assert_eq!(
            nodes.left_behind("one"),
            [
                "ConfigMap default/earlier",
                "ConfigMap default/kept",
                "ConfigMap default/patched",
                "Namespace spared",
                "PersistentVolumeClaim default/data"
            ]
        );
    });

    step("when told", || {
        kubectl(
            "kubectl annotate configmap/earlier namespace/spared kubebale.io/prune=true; kubectl delete configmap kept",
        );
        assert!(
            !nodes
                .left_behind("one")
                .contains(&"ConfigMap default/kept".into())
        );
        nodes.run_unit("one");
        assert_eq!(nodes.maps(), "neighbour patched remade stays");
        assert_eq!(
            kubectl("kubectl get namespace spared -o 'jsonpath={.status.phase}'"),
            "Terminating"
        );
    });
}

mod long {
    use super::*;

    #[test]
    fn an_older_set_prunes_nothing() {
        let project = project(RELEASES[0]);
        project
            .replace("prune = false", "prune = true")
            .write("m/b.yaml", maps("old"));
        let nodes = Nodes::boot(&project);
        for node in ["one", "two", "three"] {
            nodes.install(node);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| nodes.run_unit("one"));
            nodes.run_unit("two");
        });

        step(
            "a set that fails prunes nothing, and nor does the one before it",
            || {
                project.write(
                    "m/b.yaml",
                    maps("partial")
                        + "---\n{apiVersion: no.example/v1, kind: Unknown, metadata: {name: a}}",
                );
                nodes.install("one");
                // Until it has failed twice.
                let unit = "timeout 150 one/usr/local/bin/kubebale-bootstrap > one.log & \
                    until [ $(grep -c ^Cannot one.log) -ge 2 ]; do kill -0 $!; sleep 1; done; kill $!";
                nodes.on("one", unit).ok();
                nodes.run_unit("two");
                assert_eq!(nodes.maps(), "old partial stays");
            },
        );

        step(
            "its mend prunes both, and a reboot with the first set changes nothing",
            || {
                project.write("m/b.yaml", maps("new"));
                nodes.roll_out("one");
                assert_eq!(nodes.maps(), "new stays");
                nodes.run_unit("two");
                nodes.run_unit("three");
                assert_eq!(nodes.maps(), "new stays");
            },
        );

        step(
            "a rollback applies its set and deletes nothing, on any node",
            || {
                nodes.roll_out("two");
                project.run("rollback --root two").ok();
                nodes.run_unit("two");
                nodes.run_unit("three");
                assert_eq!(nodes.maps(), "new old stays");
                assert_eq!(nodes.left_behind("three"), ["ConfigMap default/new"]);
            },
        );

        step("a spec that returns to the first set prunes", || {
            project.write("m/b.yaml", maps("old"));
            nodes.roll_out("one");
            assert_eq!(nodes.maps(), "old stays");
        });

        step(
            "a node that was off starts a set that another has followed",
            || {
                project.write("m/b.yaml", maps("missed"));
                nodes.install("three");
                nodes.roll_out("one");
                project.write("m/b.yaml", maps("last"));
                nodes.roll_out("one");
                nodes.run_unit("three");
                assert!(nodes.maps().starts_with("last "));
            },
        );
    }
}
