//! `diff`, `renew`, `rotate` and recovery.

use crate::common::*;

const POOL: &str = "[pools.general]\nserving-certs = \"approver\"";

fn diff(project: &Project, script: &str) -> Json {
    project
        .sh(&format!(
            "rm -rf old; cp -r result old; ({script}) > /dev/null; kubebale diff old result --json"
        ))
        .json()
}

#[test]
fn diff_speaks_of_flags_names_and_order_and_shows_no_secret() {
    let project = Project::new(SEVERAL);
    assert_eq!(
        diff(project.build(), "true"),
        json!({ "ok": true, "changes": {}, "rollout": [], "dangers": [], "objects": [] })
    );
    project.append("[api-server]\nsans = \"new.example\"\nargs.event-ttl = \"2h\"\n[kubelet]\nconfig.maxPods = 9\nenv.WORD = \"sesame\"\n[images]\netcd = \"registry.k8s.io/etcd:3.6.9-0\"");
    let found = diff(
        &project,
        "kubebale renew --at 2999-01-01 --only admin; kubebale build",
    );
    let said = project.run("diff old result").ok();
    for line in [
        "kube-apiserver --event-ttl: +2h",
        "apiserver.crt SANs: +new.example",
        "etcd:3.6.5-0 -> registry.k8s.io/etcd:3.6.9-0",
        "kubelet maxPods: +9",
        "admin.conf expires",
    ] {
        assert!(said.contains(line), "{line}\n{said}");
    }
    assert!(!said.contains("sesame") && !said.contains("LS0t") && !said.contains("DANGEROUS"));
    assert_eq!(
        found["rollout"][0],
        json!({ "output": "node-cp-1", "new": false, "restarts": ["etcd", "kube-apiserver", "kubelet", "kubebale-bootstrap"] })
    );
    assert_eq!(
        found["rollout"][4],
        json!({ "output": "node-worker-2", "new": false, "restarts": ["kubelet"] })
    );
}

#[test]
fn diff_marks_what_is_dangerous() {
    let project = Project::new(SEVERAL);
    project.build();
    for (script, mention) in [
        (
            "rm cluster.lock cluster.secret; kubebale build --init",
            "another kubernetes CA",
        ),
        (
            "kubebale build --set network.services=10.43.0.0/16",
            "service range",
        ),
        (
            "kubebale build --set network.pods=10.42.0.0/16",
            "pod range",
        ),
        ("kubebale build --set etcd.data-dir=/data", "etcd folder"),
        (
            "kubebale build --set api-server.args.etcd-prefix=/other",
            "etcd prefix",
        ),
        ("kubebale build --set cluster.domain=other.local", "issuer"),
        (
            "kubebale build --set api-server.remove-args=encryption-provider-config",
            "encryption key",
        ),
        (
            "kubebale build --set cluster.kubernetes=1.36.0",
            "skipped minor",
        ),
        (
            "kubebale build --set cluster.kubernetes=1.33.0",
            "lower minor",
        ),
        ("kubebale build --set etcd.founders=cp-2", "founders"),
        (
            "kubebale rotate; kubebale rotate; kubebale build",
            "skipped step",
        ),
    ] {
        assert!(
            diff(&project.copy(), script)["dangers"]
                .to_string()
                .contains(mention),
            "{mention}"
        );
    }
}

#[test]
fn renew_changes_only_the_chosen_leaves_and_keeps_a_pools_last_token() {
    let project = Project::with(&format!("{WORKER}{POOL}"));
    project.run("build --init --at 2030-01-01").ok();
    let (server, worker) = (project.output("node-cp-1"), project.output("node-w-1"));
    project
        .sh("kubebale renew --only 'node-w-*' --at 2030-01-01; kubebale build --locked")
        .ok();
    assert_eq!(
        project.output("node-cp-1").changed(&server),
        [REVISION_FILE]
    );
    assert_eq!(
        project.output("node-w-1").changed(&worker),
        [
            "etc/kubernetes/kubelet.conf",
            "var/lib/kubelet/pki/kubelet.crt",
            "var/lib/kubelet/pki/kubelet.key"
        ]
    );
    project
        .run("renew --only nothing")
        .refused("matches nothing");

    let tokens = |node: &Tree| {
        node.objects("etc/kubernetes/bootstrap/20-pools.yaml")
            .split_off(3)
    };
    project.run("renew --at 2030-01-05").ok();
    assert_eq!(tokens(&project.node())[1..], tokens(&server));
    project.run("renew --at 2033-01-01").ok();
    assert_eq!(tokens(&project.node()).len(), 1);
}

#[test]
fn rotation_takes_three_safe_steps_and_keeps_the_old_key_as_a_reader() {
    let project = Project::with(&format!("{WORKER}{POOL}"));
    let (first, secret) = (project.node(), project.read("cluster.secret"));
    let keys = |node: &Tree| {
        node.yaml("etc/kubernetes/api-server/encryption.yaml")["resources"][0]["providers"][0]["secretbox"]["keys"]
            .clone()
    };
    let old = keys(&first)[0].clone();
    for (step, trusted, is_reissued) in [(1, 2, false), (2, 2, true), (3, 1, true)] {
        assert_eq!(
            diff(
                &project,
                &format!("kubebale rotate | grep 'Step {step} of 3'; kubebale build --locked")
            )["dangers"],
            json!([])
        );
        let node = project.output("node-cp-1");
        for name in ["ca.crt", "etcd/ca.crt", "front-proxy-ca.crt", "sa.pub"] {
            assert_eq!(
                node.text(&format!("etc/kubernetes/pki/{name}"))
                    .matches("BEGIN")
                    .count(),
                trusted,
                "{name} {step}"
            );
        }
        for name in ["ca-signer.crt", "sa.key", "apiserver.key", "etcd/peer.crt"]
            .map(|name| format!("etc/kubernetes/pki/{name}"))
        {
            assert_eq!(
                node.text(&name) != first.text(&name),
                is_reissued,
                "{name} {step}"
            );
        }
        assert_eq!(keys(&node)[usize::from(is_reissued)], old);
        project.copy().run("rotate --forget 00").refused("retired");
    }
    assert!(project.read("cluster.secret").starts_with(&secret));
    let forgotten = diff(
        &project,
        &format!(
            "kubebale rotate --forget {}; kubebale build",
            old["name"].as_str().unwrap()
        ),
    );
    assert!(
        forgotten["dangers"]
            .to_string()
            .contains("dropped encryption key")
            && keys(&project.output("node-cp-1"))[1].is_null()
    );
}

#[test]
fn a_secret_that_is_piped_in_must_be_piped_out() {
    let project = Project::with("");
    project
        .build()
        .sh("mv cluster.secret vault; kubebale rotate --secret-file - < vault")
        .refused("--secret-out");
    project
        .write("other", "cd".repeat(32))
        .run("rotate --secret-file vault --secret-out other")
        .refused("would be lost");
    project.sh("kubebale rotate --secret-file - --secret-out - < vault > next; kubebale build --secret-file next").ok();
    project
        .run("build --secret-file vault")
        .refused("the lock needs the root");
    for _ in [2, 3] {
        assert_eq!(
            project
                .sh("kubebale rotate --secret-file - --secret-out - < next")
                .ok(),
            project.read("next")
        );
    }
    project
        .run("rotate --secret-file next --secret-out root.key")
        .ok();
    assert!(project.read(".gitignore").ends_with("\n/root.key\n"));
}

#[test]
fn a_lost_lock_comes_back_from_a_node() {
    let project = Project::with(WORKER);
    project
        .build()
        .sh("kubebale rotate; kubebale build; mv cluster.lock lost")
        .ok();
    project
        .write(
            "worker.json",
            project.output("node-w-1").text("etc/kubebale/node.json"),
        )
        .run("init --recover worker.json")
        .refused("control-plane");
    project
        .write(
            "node.json",
            project.output("node-cp-1").text("etc/kubebale/node.json"),
        )
        .sh("kubebale init --recover node.json; kubebale build --check")
        .ok();
    assert_eq!(project.read("cluster.lock"), project.read("lost"));
    project.run("init --recover node.json").refused("exists");
}

#[test]
fn each_unusable_ca_gets_its_own_message() {
    let project = Project::with("[pki.ca.kubernetes]\ncert = \"ca.crt\"\nkey = \"ca.key\"");
    project
        .certificate("ca", &["leaf.example"], 2999)
        .run("check")
        .refused("not a CA certificate");
    project
        .certificate("ca", &[], 2001)
        .run("check")
        .refused("expired on 2001-01-01");
    project
        .certificate("ca", &[], 2999)
        .copy()
        .certificate("other", &[], 2999)
        .replace("ca.key", "other.key")
        .run("check")
        .refused("does not match");
    project
        .copy()
        .write(
            "ca.key",
            project
                .read("ca.key")
                .replace("PRIVATE", "ENCRYPTED PRIVATE"),
        )
        .run("check")
        .refused("is encrypted");
    project
        .copy()
        .append("[pki.ca.etcd]\ncert = \"ca.crt\"\nkey = \"ca.key\"")
        .run("check --strict")
        .refused("ca-shared");
    project
        .build()
        .copy()
        .write("cluster.toml", MINIMAL)
        .run("build")
        .refused("ca-changed");
    project
        .certificate("ca", &[], 2999)
        .run("build")
        .refused("ca-changed");
    project
        .sh("kubebale build --set allow=ca-changed; kubebale build --check --set allow=ca-changed; kubebale build")
        .ok();
}

#[test]
fn several_servers_learn_to_read_a_resource_before_one_writes_it() {
    let (project, build) = (
        Project::new(SEVERAL),
        "kubebale build --set 'api-server.encrypt=[\"secrets\", \"configmaps\"]'",
    );
    assert!(
        diff(project.build(), build)["dangers"]
            .to_string()
            .contains("a new key writes configmaps")
    );
    assert_eq!(diff(project.build(), build)["dangers"], json!([]));
    assert_eq!(diff(Project::with("").build(), build)["dangers"], json!([]));
}

#[test]
fn renew_undoes_a_renewal_under_a_clock_that_ran_ahead() {
    let project = Project::with("");
    project
        .sh("kubebale build --init --at 2030-01-01; kubebale renew --at 2035-01-01")
        .ok();
    project
        .run("check --strict --at 2030-02-01")
        .refused("not be valid before");
    project
        .sh("kubebale renew --at 2030-02-01; kubebale check --strict --at 2030-02-01")
        .ok();
}

#[test]
fn a_secret_or_lock_named_by_mistake_is_neither_replaced_nor_quoted() {
    let project = Project::with("");
    for file in ["cluster.secret", "cluster.lock"] {
        project
            .build()
            .run(&format!(
                "export result --node cp-1 --format ignition --out {file}"
            ))
            .refused("would be lost");
    }
    let said = project
        .write("digits", "12".repeat(32))
        .sh("rm cluster.lock; kubebale init --recover digits")
        .refused("node.json");
    assert!(!said.contains("212"), "{said}");
}

#[test]
fn a_full_build_names_the_archives_that_an_earlier_index_forgot() {
    let done = Project::with("").build().sh(
        "kubebale build --public 2>&1; kubebale renew; kubebale build 2>&1 | grep 'older archives'",
    );
    assert!(done.ok().contains("delete demo-admin-"));
}
