//! Day two on running nodes. `just e2e-long` runs these.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::common::*;
use crate::lab::hosts::{Hosts, node, spec};
use crate::lab::{LATEST, RELEASES};

const SERVERS: [(&str, u8); 3] = [("cp-1", 11), ("cp-2", 12), ("cp-3", 13)];

fn cluster(release: &str, count: usize) -> String {
    let nodes: String = SERVERS[..count]
        .iter()
        .map(|(name, number)| node(name, "control-plane", *number))
        .collect();
    spec(release, &format!("{nodes}[network]\ncni = \"none\""))
        .replace("[cluster]", "[cluster]\napi-access = \"prefer-local\"")
}

fn start(hosts: &Hosts, project: &Project, servers: &[(&str, u8)]) {
    for (name, number) in servers {
        hosts.up(name, *number);
        hosts.route_pods(name, *number);
        hosts.install_kubebale(name);
        hosts.install(name, project, &format!("node-{name}"));
    }
}

/// Applies outputs, and waits until each static pod that changed has been replaced and the node serves again.
fn roll(hosts: &Hosts, project: &Project, name: &str, outputs: &[&str]) {
    let programs = [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ]
    .map(|program| (program, hosts.process(name, program)));
    for output in outputs {
        hosts.pipe(
            name,
            &format!("cat > /root/{output}.tar.gz"),
            &project.archive(output),
        );
    }
    let done = hosts
        .sh(
            name,
            "cd /root; kubebale apply --json --unsigned *.tar.gz; rm *.tar.gz",
        )
        .json();
    let replaced = programs.iter().filter(|(program, id)| {
        !id.is_empty()
            && done["restarts"]
                .as_array()
                .unwrap()
                .contains(&json!(program))
    });
    let gone: String = replaced
        .map(|(_, id)| format!("test ! -e /proc/{id}; "))
        .collect();
    hosts.eventually(
        name,
        &format!(
            "{gone}kubebale wait --timeout 0s; kubebale wait --timeout 0s --kubeconfig /etc/kubernetes/kubelet.conf"
        ),
    );
}

#[test]
fn renewal_and_rotation_lose_no_write() {
    let hosts = Hosts::new();
    let project = Project::new(&cluster(LATEST, 3));
    start(&hosts, project.build(), &SERVERS);
    hosts.ready("cp-1", "cp-1 cp-2 cp-3");
    hosts
        .sh(
            "cp-1",
            "kubectl create secret generic first --from-literal=word=sesame",
        )
        .ok();
    // Handing out the admin archive: one rename, so that the client never sees half of it.
    let hand_out = || {
        let config = project.output("admin").yaml("super-admin.conf");
        let decode = |data: &Json| project.sh(&format!("echo {data} | base64 -d")).ok();
        let user = &config["users"][0]["user"];
        project.write(
            "new/ca",
            decode(&config["clusters"][0]["cluster"]["certificate-authority-data"]),
        );
        project
            .write(
                "new/me",
                decode(&user["client-certificate-data"]) + &decode(&user["client-key-data"]),
            )
            .sh("mv new/* .")
            .ok();
    };
    hand_out();
    project.sh("cp me first-admin").ok();

    let mut write = hosts.beside(&project, r#"curl -fs -m 3 --cacert ca --cert me -H 'Content-Type: application/json' -d "{\"metadata\":{\"name\":\"$NAME\"}}" https://10.77.0.$SERVER:6443/api/v1/namespaces/default/configmaps"#);
    let stop = AtomicBool::new(false);
    let (acknowledged, gap) = std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let (mut acknowledged, mut gap, mut last, mut server) =
                (Vec::new(), Duration::ZERO, Instant::now(), 0);
            for name in (0..)
                .map(|count| format!("write-{count}"))
                .take_while(|_| !stop.load(Ordering::Relaxed))
            {
                if run(write
                    .env("NAME", &name)
                    .env("SERVER", SERVERS[server].1.to_string()))
                .passed()
                {
                    (gap, last) = (gap.max(last.elapsed()), Instant::now());
                    acknowledged.push(name);
                } else {
                    server = (server + 1) % 3;
                }
                std::thread::sleep(Duration::from_millis(200));
            }
            (acknowledged, gap.max(last.elapsed()))
        });
        let rolled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for (round, command) in ["renew", "rotate", "rotate", "rotate"]
                .into_iter()
                .enumerate()
            {
                project.run(command).ok();
                project.build();
                SERVERS
                    .iter()
                    .for_each(|(name, _)| roll(&hosts, &project, name, &[&format!("node-{name}")]));
                hand_out();
                eprintln!("round {round} is rolled out");
            }
        }));
        stop.store(true, Ordering::Relaxed);
        rolled.unwrap();
        client.join().unwrap()
    });
    eprintln!(
        "{} acknowledged writes; the longest gap was {gap:.1?}",
        acknowledged.len()
    );
    let stored = hosts.eventually("cp-2", "kubectl get configmaps -o name");
    assert!(
        acknowledged.len() > 100
            && acknowledged
                .iter()
                .all(|name| stored.contains(&format!("/{name}\n")))
    );
    assert_eq!(
        hosts
            .sh(
                "cp-3",
                "kubectl get secret first -o 'jsonpath={.data.word}' | base64 -d"
            )
            .ok(),
        "sesame"
    );
    for (identity, status) in [("me", "200"), ("first-admin", "401")] {
        let ask = format!(
            "curl -so /dev/null -w '%{{http_code}}' --cacert ca --cert {identity} https://10.77.0.11:6443/api/v1/secrets"
        );
        assert_eq!(run(&mut hosts.beside(&project, &ask)).ok(), status);
    }
    hosts.eventually(
        "cp-1",
        "kubectl -n kube-system rollout status --timeout 20s deployment/coredns daemonset/kube-proxy",
    );
}

#[test]
fn one_node_grows_to_three_and_keeps_its_data() {
    let hosts = Hosts::new();
    let project = Project::new(&cluster(LATEST, 1));
    start(&hosts, project.build(), &SERVERS[..1]);
    hosts.eventually("cp-1", "kubectl create secret generic first");
    // The last joiner starts first, and must wait for its turn.
    start(
        &hosts,
        project.write("cluster.toml", cluster(LATEST, 3)).build(),
        &[SERVERS[2], SERVERS[1]],
    );
    for (name, _) in &SERVERS[1..] {
        hosts.eventually(name, "kubectl --request-timeout 3s get secret first");
    }
    roll(&hosts, &project, "cp-1", &["node-cp-1"]);
    hosts.ready("cp-1", "cp-1 cp-2 cp-3");
    hosts.control(&["stop", "cp-1"]);
    hosts.eventually(
        "cp-3",
        "kubectl --request-timeout 5s create secret generic without-the-founder",
    );
}

#[test]
fn a_cluster_upgrades_from_1_33_to_1_34() {
    let hosts = Hosts::new();
    let project = Project::new(&cluster(RELEASES[4], 1));
    start(&hosts, project.build(), &SERVERS[..1]);
    hosts.ready("cp-1", "cp-1");
    hosts.sh("cp-1", "kubectl create secret generic first").ok();
    project.sh("mv result old").ok();
    let plan = project
        .write("cluster.toml", cluster(LATEST, 1))
        .build()
        .run("diff old result")
        .ok();
    assert!(
        plan.contains("Kubernetes: 1.33.4 -> 1.34.3")
            && plan.contains("1. node-cp-1: restarts kubebale-images, kube-apiserver")
            && !plan.contains("DANGEROUS"),
        "{plan}"
    );
    roll(
        &hosts,
        &project,
        "cp-1",
        &["base-control-plane-amd64", "node-cp-1"],
    );
    hosts.eventually("cp-1", "kubectl get secret first; kubectl version | grep 'Server Version: v1.34'; kubectl get node cp-1 | grep ' Ready .*v1.34'");
    hosts.eventually("cp-1", "kubectl -n kube-system get daemonset kube-proxy -o wide | grep v1.34; kubectl -n kube-system rollout status --timeout 20s daemonset/kube-proxy");
    hosts
        .sh("cp-1", "kubebale status; kubebale rollback")
        .refused("lower minor");
}
