//! What `status` makes of a real etcd, API server and CoreDNS. Scripts stand in for systemd and containerd.

use crate::common::*;
use crate::lab::{self, LATEST, PODS, Sandbox};

/// Every unit has run since the boot. A file `failed` or `stopped` changes what is said of the backups.
const SYSTEMCTL: &str = r#"#!/bin/sh
result=success timer=active
case "$*" in *backup*) [ ! -e failed ] || result=exit-code; [ ! -e stopped ] || timer=inactive ;; esac
case "$*" in
  *.timer) echo ActiveState=$timer ;;
  *) printf '%s\n' SubState=running LoadState=loaded Result=$result MainPID=9 NRestarts=0 ExecMainStartTimestampMonotonic=1 ;;
esac
"#;
const DNS_ADDRESS: &str = "10.96.0.10";

pub fn stand_in_for_the_host(project: &Project, sandbox: &Sandbox<'_>) {
    project.sh("mkdir -p host").ok();
    project.write("host/systemctl", SYSTEMCTL);
    project.write("host/journalctl", "#!/bin/sh\necho the last line\n");
    project.write("host/ctr", "#!/bin/sh\nexec sleep 60\n");
    sandbox.sh("chmod +x host/*; mount -t tmpfs run /run; mkdir -p /run/systemd/system /run/containerd").ok();
}

/// Gives the words of one part's problems.
fn problems(sandbox: &Sandbox<'_>, part: &str) -> String {
    let done = sandbox.sh(&format!("PATH=$PWD/host:$PATH {KUBEBALE} status --json"));
    let status: Json = serde_json::from_str(&done.out).expect(&done.err);
    let all = status["health"]["problems"].as_array().expect(&done.out);
    let own = all.iter().filter(|problem| problem["part"] == part);
    own.map(|problem| problem["words"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn expect(sandbox: &Sandbox<'_>, part: &str, words: Option<&str>) {
    let mut said = String::new();
    for _ in 0..30 {
        said = problems(sandbox, part);
        if words.map_or(said.is_empty(), |words| said.contains(words)) {
            return;
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    panic!("{part}: expected {words:?}, and found {said:?}");
}

fn create(project: &Project, sandbox: &Sandbox<'_>, object: &Json) {
    project.write("object.json", object.to_string());
    sandbox.eventually("kubectl apply -f object.json");
}

#[test]
fn a_webhook_and_an_alarm_stop_writes_while_every_probe_passes() {
    let project = lab::project(LATEST, "");
    let mut sandbox = Sandbox::boot(&project, &PODS[..2]);
    stand_in_for_the_host(&project, &sandbox);
    let versions = [(); 2].map(|()| {
        expect(&sandbox, "writes", None);
        sandbox.sh("kubectl -n kube-system get lease kubebale-health -o 'jsonpath={.metadata.resourceVersion}'").ok()
    });
    assert_ne!(versions[0], versions[1]);

    let hook = json!({
        "name": "all.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "failurePolicy": "Fail",
        "clientConfig": { "service": { "namespace": "default", "name": "absent" } },
        "rules": [{ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"] }],
    });
    let kind = "ValidatingWebhookConfiguration";
    create(
        &project,
        &sandbox,
        &json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "all" }, "webhooks": [hook] }),
    );
    expect(
        &sandbox,
        "writes",
        Some("failed calling webhook \"all.example.com\""),
    );
    sandbox.sh("kubectl delete -f object.json").ok();
    expect(&sandbox, "writes", None);

    sandbox.stop();
    let node = project.node();
    let tight = [
        node.command("etcd"),
        vec!["--quota-backend-bytes=8192".into()],
    ]
    .concat();
    sandbox.start("etcd", &tight);
    sandbox.start("kube-apiserver", &node.command("kube-apiserver"));
    expect(
        &sandbox,
        "writes",
        Some("cp-1 has raised the alarm NOSPACE"),
    );
    sandbox.ready();
    for path in ["readyz", "health?serializable=false&exclude=NOSPACE"] {
        sandbox
            .sh(&format!("curl -fsS 'http://127.0.0.1:2381/{path}'"))
            .ok();
    }
    // This base64 decodes only up to the first padding.
    let picky = r#"mkdir picky; printf '#!/bin/sh\nsed /=/q | /usr/bin/base64 "$@"\n' > picky/base64; chmod +x picky/base64"#;
    for first in ["true", picky] {
        let back_up = "PATH=$PWD/picky:$PATH sh /etc/kubebale/etcd-backup.sh";
        let said = sandbox.sh(&format!("{first}; {back_up}")).ok();
        let file = said.trim().strip_prefix("Wrote ").unwrap();
        let listed = sandbox.sh(&format!("tar -tf {file}")).ok();
        assert_eq!(listed, "backup.json\nsnapshot.db\n");
    }
}

#[test]
fn a_name_must_resolve_once_the_cluster_has_what_that_takes() {
    let project = lab::project(LATEST, "");
    let mut sandbox = Sandbox::boot(&project, &PODS[..2]);
    stand_in_for_the_host(&project, &sandbox);
    let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
    create(
        &project,
        &sandbox,
        &json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "cp-1" }, "status": ready }),
    );
    let lease = json!({ "name": "cp-1", "namespace": "kube-node-lease" });
    create(
        &project,
        &sandbox,
        &json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease, "spec": { "renewTime": "2999-01-01T00:00:00.000000Z" } }),
    );
    expect(&sandbox, "node", None);
    assert_eq!(problems(&sandbox, "dns"), "");
    // The Service exists from here on, but no node has been given its pods.
    sandbox.bootstrap();
    assert_eq!(problems(&sandbox, "dns"), "");

    let metadata = json!({ "name": "coredns-1", "namespace": "kube-system", "labels": { "k8s-app": "kube-dns" } });
    let spec = json!({ "nodeName": "cp-1", "serviceAccountName": "coredns", "containers": [{ "name": "a", "image": "a" }] });
    create(
        &project,
        &sandbox,
        &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
    );
    // Nothing implements Services yet.
    assert_eq!(problems(&sandbox, "dns"), "");
    sandbox.sh(r#"kubectl -n kube-system patch pod coredns-1 --subresource status -p '{"status": {"phase": "Failed", "message": "no room"}}'"#).ok();
    expect(
        &sandbox,
        "dns",
        Some("coredns-1 has failed on this node: no room"),
    );

    let pod_address = "10.244.0.2";
    let subset = json!({ "addresses": [{ "ip": pod_address }], "ports": [{ "port": 53, "protocol": "UDP" }] });
    create(
        &project,
        &sandbox,
        &json!({ "apiVersion": "v1", "kind": "Endpoints", "metadata": { "name": "kube-dns", "namespace": "kube-system" }, "subsets": [subset] }),
    );
    expect(&sandbox, "dns", Some("no route to the Services"));
    sandbox
        .sh(&format!("ip address add {DNS_ADDRESS} dev lo"))
        .ok();
    expect(&sandbox, "dns", Some("Connection refused"));

    let program = lab::folder()
        .join("tools/bin/coredns")
        .display()
        .to_string();
    let plugin = "kubernetes cluster.local {\nkubeconfig /etc/kubernetes/super-admin.conf\n}";
    project.write(
        "Corefile",
        format!(".:53 {{\nbind {DNS_ADDRESS}\n{plugin}\n}}\n"),
    );
    sandbox.start("coredns", &[program]);
    expect(&sandbox, "dns", None);
    sandbox
        .sh("sed -i s/cluster.local/other.local/ /var/lib/kubelet/config.yaml")
        .ok();
    expect(
        &sandbox,
        "dns",
        Some("10.96.0.10: the server answers ServerFailure"),
    );
}

#[test]
fn expired_certificates_failing_backups_and_a_late_containerd_are_named() {
    let project = lab::project(LATEST, "");
    project.run("build --init --at 2020-01-01").ok();
    project.sh("mkdir tree; for archive in result/*-base-control-* result/*-node-cp-1-*; do tar -xzf $archive -C tree; done").ok();
    let mut sandbox = Sandbox::new(&project, LATEST, &[]);
    stand_in_for_the_host(&project, &sandbox);
    let said = problems(&sandbox, "certificates");
    assert!(
        said.contains(" expired at 202") && said.contains("kubebale renew"),
        "{said}"
    );

    assert_eq!(problems(&sandbox, "backups"), "");
    project.write("stopped", "");
    expect(&sandbox, "backups", Some("timer does not run"));
    project.write("failed", "");
    expect(&sandbox, "backups", Some("has failed: the last line"));

    expect(
        &sandbox,
        "runtime",
        Some("containerd does not answer (nothing listens"),
    );
    let listen = "import socket, time; s = socket.socket(socket.AF_UNIX); \
                  s.bind('/run/containerd/containerd.sock'); s.listen(); time.sleep(600)";
    sandbox.start("containerd", &["python3", "-c", listen].map(str::to_owned));
    sandbox.eventually("test -S /run/containerd/containerd.sock");
    let said = problems(&sandbox, "runtime");
    assert!(
        said.starts_with("containerd runs, but is slow") && said.contains("a load of"),
        "{said}"
    );
    assert!(!said.contains("the last line"), "{said}");
}
