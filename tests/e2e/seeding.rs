//! The bootstrap unit's script before a real API server, as several control-plane nodes run it.

use crate::common::*;
use crate::lab::manifests::{LIST_MAPS, READ_ONCE, maps, once};
use crate::lab::{self, RELEASES, Sandbox, step};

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

    fn maps(&self) -> String {
        self.cluster.sh(LIST_MAPS).ok()
    }
}

#[test]
fn the_script_seeds_each_set_once_and_deletes_nothing() {
    let project = lab::project(
        RELEASES[0],
        "[bootstrap]\nprune = true\nmanifests.own = \"own.yaml\"",
    );
    project.write("own.yaml", maps("first missed stays") + &once("first"));
    let nodes = Nodes::boot(&project);
    let kubectl = |script: &str| nodes.cluster.sh(script).ok();
    let edited = "kubectl get configmap stays -o 'jsonpath={.data.a}'";

    step("two nodes seed at once", || {
        for node in ["one", "two", "three"] {
            nodes.install(node);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| nodes.run_unit("one"));
            nodes.run_unit("two");
        });
        assert_eq!(nodes.maps(), "first missed stays");
        kubectl("kubectl get node cp-1 --show-labels | grep node-role.kubernetes.io/control-plane");
    });

    step("the same set is not applied again", || {
        kubectl(
            r#"kubectl delete configmap missed; kubectl patch configmap stays -p '{"data": {"a": "edited"}}'"#,
        );
        nodes.run_unit("one");
        assert_eq!(nodes.maps(), "first stays");
        assert_eq!(kubectl(edited), "edited");
    });

    step("a new set is applied, and nothing is deleted", || {
        project.write("own.yaml", maps("unseen"));
        nodes.install("behind");
        kubectl(
            "kubectl -n kube-system create secret generic bootstrap-token-abcdef
             kubectl -n kube-system label secret bootstrap-token-abcdef kubebale.io/pool=general",
        );
        project.write("own.yaml", maps("second stays") + &once("second"));
        project.run("renew --only admin").ok();
        nodes.roll_out("one");
        assert_eq!(nodes.maps(), "first second stays");
        assert_eq!(kubectl(edited), "b");
        assert_eq!(kubectl(READ_ONCE), "first");
        kubectl("kubectl -n kube-system get secret bootstrap-token-abcdef");
    });

    step("a set of a lower revision is not applied", || {
        nodes.run_unit("behind");
        assert_eq!(nodes.maps(), "first second stays");
    });

    step("nor is a set that another has followed", || {
        nodes.install("two");
        project.write("own.yaml", maps("third"));
        nodes.roll_out("one");
        kubectl("kubectl delete configmap second");
        nodes.run_unit("two");
        nodes.run_unit("three");
        assert_eq!(nodes.maps(), "first stays third");
    });

    let inventory = "kubectl -n kube-system get configmap kubebale-inventory --ignore-not-found";
    assert_eq!(kubectl(inventory), "");
}
