//! Support bundles of running nodes, whose pods print their secrets.

use crate::common::support::*;
use crate::common::*;
use crate::health::stand_in_for_the_host;
use crate::lab::fleet::Fleet;
use crate::lab::ssh::Machine;
use crate::lab::{self, LATEST, PODS, Sandbox, step};
use crate::monitoring::checked;

/// The value of a Secret that is in no spec.
const BY_KUBECTL: &str = "made by kubectl";
/// Another of its values, which would pass for a word if it were not a Secret's.
const PLAIN_WORD: &str = "tangerine";

/// It prints what it is given, plain and in base64, and its own token.
const PRINTER: &str = r#"{apiVersion: v1, kind: Pod, metadata: {name: printer},
 spec: {nodeName: NODE, terminationGracePeriodSeconds: 1, containers: [{name: a, image: 'lab.test/test:1',
  command: [sh, -c, 'for word in "$A" "$B" "$C" "$D"; do echo "got $word"; echo -n "$word" | busybox base64; done;
   cat /var/run/secrets/kubernetes.io/serviceaccount/token; echo; echo printed $((6 * 7)); sleep 9999'],
  env: [{name: A, valueFrom: {secretKeyRef: {name: marked, key: word, optional: true}}},
   {name: B, valueFrom: {configMapKeyRef: {name: charted, key: word, optional: true}}},
   {name: D, valueFrom: {secretKeyRef: {name: by-kubectl, key: plain}}},
   {name: C, valueFrom: {secretKeyRef: {name: by-kubectl, key: word}}}]}]}}
"#;

#[test]
fn a_node_without_a_result_gathers_itself_and_hides_what_its_api_server_lists() {
    let project = lab::project(LATEST, "");
    let mut sandbox = Sandbox::boot(&project, &PODS[..2]);
    stand_in_for_the_host(&project, &sandbox);
    project.write(
        "host/journalctl",
        format!("#!/bin/sh\necho it read {BY_KUBECTL}\n"),
    );
    sandbox.eventually(&format!(
        "kubectl create secret generic a --from-literal 'word={BY_KUBECTL}'"
    ));
    let gather = format!(
        "logs=/var/log/pods/shop_web_1-2/web; mkdir -p $logs elsewhere; echo t stdout F got {BY_KUBECTL} > $logs/0.log
         PATH=$PWD/host:$PATH; cd elsewhere; {KUBEBALE} support-bundle --out b.tar.gz --yes"
    );
    let bundle = || Tree::of(&project.path("elsewhere/b.tar.gz"));
    let lock = "mkdir /run/kubebale-deploy; echo -n alice > /run/kubebale-deploy/holder; exec 8< /run/kubebale-deploy; flock 8";
    let said = sandbox.sh(&format!("{lock}; {gather}")).ok();
    assert!(
        said.contains("holds this host's lock") && said.contains("alice"),
        "{said}"
    );
    let up = bundle();
    up.assert_lacks(&[BY_KUBECTL]);
    for (file, words) in [
        ("cp-1/pods/shop_web", "got (hidden)"),
        ("journal/kubelet.log", "it read (hidden)"),
        ("cluster/pods.tsv", "Namespace\tName\tReady"),
        ("cluster/etcd-members.json", "\"name\": \"cp-1\""),
        ("host/addresses.txt", "10.0.0.11"),
        ("host/memory.txt", "MemTotal"),
        ("status.json", "database_bytes"),
    ] {
        assert!(up.texts(file).contains(words), "{file}: {}", up.texts(file));
    }

    sandbox.stop();
    let said = sandbox.sh(&gather).ok();
    assert!(
        said.contains("the API server gives nothing") && !said.contains("lock"),
        "{said}"
    );
    assert!(bundle().texts("journal").contains("it read") && bundle().texts("shop_web").is_empty());
}

/// Checks the metrics and the bundles of a cluster that is well, and leaves it so. `server` is its only control-plane
/// node. The pod prints the secrets of `mark_secrets` too, if the cluster has them.
pub fn metrics_and_bundles(fleet: &Fleet, server: Machine, worker: Machine) {
    step("promtool accepts each node's metrics", || {
        for machine in [server, worker] {
            let well = "kubebale status --prometheus > /run/metrics; grep -qx 'kubebale_healthy 1' /run/metrics; cat /run/metrics";
            let found = checked(&fleet.hosts.eventually(machine.name, well));
            assert_eq!([found["drifted_files"], found["faults"]], [0.0; 2]);
            assert_eq!(
                found.contains_key("etcd_quota_bytes"),
                machine.name == server.name
            );
        }
    });
    let token = step("a pod prints its secrets", || {
        fleet
            .project
            .write("printer.yaml", PRINTER.replace("NODE", worker.name));
        let secret = format!(
            "kubectl create secret generic by-kubectl --from-literal 'word={BY_KUBECTL}' --from-literal plain={PLAIN_WORD}"
        );
        fleet.through(server, &secret).ok();
        lab::eventually("the pod is created", 120, || {
            fleet.through(server, "kubectl apply -f printer.yaml")
        });
        let read = "cd /var/log/pods/default_printer_*/a; grep -q 'printed 42' 0.log; cat 0.log";
        let log = fleet.hosts.eventually(worker.name, read);
        assert!(log.contains(BY_KUBECTL), "{log}");
        let token = log.split_whitespace().find(|word| word.starts_with("eyJ"));
        token.unwrap().to_owned()
    });
    let key = fleet
        .project
        .output(&format!("node-{}", server.name))
        .text("etc/kubernetes/pki/ca.key");
    let secrets = [
        &MARKS[..],
        &[BY_KUBECTL, PLAIN_WORD, &token, key.lines().nth(2).unwrap()],
    ]
    .concat();
    let gather = || {
        let said = fleet
            .run("support-bundle", "result", "--out b.tar.gz --yes")
            .ok();
        assert!(
            !said.contains("missing") && !said.contains("containerd gives nothing"),
            "{said}"
        );
        let bundle = Tree::of(&fleet.operator.folder.path("b.tar.gz"));
        bundle.assert_lacks(&secrets);
        for (machine, file, words) in [
            (worker, "pods/default_printer_", "printed 42"),
            (worker, "journal/kubelet.log", "kubelet["),
            (worker, "journal/kubebale.log", "kubebale-"),
            (worker, "host/addresses.txt", &worker.address()),
            (server, "pods/kube-system_etcd-", "raft"),
            (server, "status.json", "\"generation\""),
        ] {
            let text = bundle.texts(&format!("/{}/{file}", machine.name));
            assert!(text.contains(words), "{file}: {text}");
        }
        (said, bundle)
    };
    step("a bundle of the cluster", || {
        assert!(
            gather()
                .1
                .texts("cluster/pods.tsv")
                .contains("default\tprinter")
        );
    });
    let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    step("a bundle while the API server is down", || {
        fleet
            .hosts
            .sh(server.name, &format!("mv {manifest} /root/"))
            .ok();
        fleet
            .hosts
            .eventually(server.name, "! pidof kube-apiserver");
        let (said, bundle) = gather();
        assert!(said.contains("the API server gives nothing"), "{said}");
        assert!(bundle.texts("status.json").contains(manifest));
    });
    step("a worker's own bundle", || {
        let own = "cd /root; kubebale support-bundle --out b.tar.gz --yes >&2; gzip -dc b.tar.gz";
        let all = fleet.hosts.sh(worker.name, own).ok();
        assert!(all.contains("printed 42"));
        assert_eq!(secrets.iter().find(|secret| all.contains(**secret)), None);
    });
    fleet
        .hosts
        .sh(
            server.name,
            &format!("mv /root/kube-apiserver.yaml {manifest}"),
        )
        .ok();
    let tidy = "kubectl delete --ignore-not-found pod/printer secret/by-kubectl";
    lab::eventually("the API server is back", 180, || {
        fleet.through(server, tidy)
    });
}

mod long {
    use super::*;
    use crate::charts::with_tools;
    use crate::lab::fleet::cluster;
    use crate::lab::ssh::{CP_1, WORKER_1};
    use crate::monitoring::shipped;

    #[test]
    fn marked_secrets_are_in_no_bundle_and_the_manuals_timer_writes_metrics() {
        let page = shipped("docs/guides/monitoring.md");
        let timer = page
            .split("```")
            .find_map(|block| block.strip_prefix("toml\n"));
        let fleet = Fleet::new(&(cluster(LATEST, &[CP_1], &[WORKER_1]) + timer.unwrap()));
        step("install", || {
            fleet.project.mark_secrets("{{ .Values.w }}");
            with_tools(&fleet.project, "kubebale init; kubebale fetch").ok();
            fleet.build();
            fleet.boot(&[CP_1, WORKER_1]);
            fleet.deploy("result", "");
            fleet.eventually("kubectl get secret/marked configmap/charted");
            let log = format!("systemd-run --wait --unit kubebale-marks echo {IN_SPEC} {IN_FILE}");
            fleet.hosts.sh(WORKER_1.name, &log).ok();
        });
        metrics_and_bundles(&fleet, CP_1, WORKER_1);
        step("the timer has written the metrics", || {
            let read =
                "systemctl is-active -q kubebale-metrics.timer; systemctl start kubebale-metrics
                        cat /var/lib/prometheus/node-exporter/kubebale.prom";
            let found = checked(&fleet.hosts.eventually(WORKER_1.name, read));
            assert_eq!(found["status_success"], 1.0);
        });
    }
}
