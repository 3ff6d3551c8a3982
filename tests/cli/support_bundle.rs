//! `support-bundle`, on a node's disk and on hosts that a script stands in for. tests/e2e/support.rs has real ones.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::common::etcd::frame;
use crate::common::support::*;
use crate::common::*;

const STATIC_LOGS: &str = "root/var/log/pods/kube-system_etcd-cp-1_0123abcd/etcd";
const HERE: &str = "support-bundle --root root --out b.tar.gz";
const APPLY: &str =
    "kubebale apply --root root --unsigned result/*-base-control* result/*-node-cp-1-*";

/// A host answers with the file of its address, and is unreachable if there is none.
const SSH: &str = r#"#!/bin/sh
while [ "$1" != -- ]; do shift; done
answer=$(dirname "$0")/$2
[ -e "$answer" ] || { echo "No route to host" >&2; exit 255; }
echo "kubebale-host $(uname -m) root"; read -r next; echo kubebale-agent
head -c 8 > /dev/null; cat "$answer"; cat > /dev/null
"#;

fn marked(more: &str) -> Project {
    let project = Project::with(more);
    project.mark_secrets(IN_CHART).with_mock_helm();
    project.run("init").ok();
    project.fetch_charts("").ok();
    project.build();
    project
}

fn installed(project: Project) -> Project {
    project.build().sh(&format!("mkdir root; {APPLY}")).ok();
    project
}

fn records(text: &str) -> String {
    let record = |line| format!("2026-01-01T00:00:00Z stdout F {line}\n");
    text.lines().map(record).collect()
}

/// Each secret as programs print it, between lines that must stay.
fn printed(secrets: &[&str]) -> String {
    let spellings = |secret: &&str| {
        let (encoded, hex) = (BASE64_STANDARD.encode(secret), hex::encode(secret));
        format!("got {secret} here\n{secret:?}\n{encoded}\n{hex}\n")
    };
    format!(
        "it starts\n{}it ends\n",
        String::from_iter(secrets.iter().map(spellings))
    )
}

fn bundle(project: &Project) -> Tree {
    Tree::of(&project.path("b.tar.gz"))
}

#[test]
fn no_secret_that_a_node_has_or_had_is_in_its_bundle() {
    let more = "[proxy]\nhttp = 'http://me:by%20the%20proxy@proxy.example.com'\n[api-server.env]\nWORD = 'costs $5 or $$6'\n\
                [etcd.args]\nauth-token = 'jwt,in-a-flag-list'\n[registries.'r.example.com']\nauth-file = 'login.json'\n\
                [files.'/etc/pin']\ncontent = 'tiny'\nmode = '0600'";
    let project = marked(&WORKER.replace("w-1", "worker01"));
    project.write("login.json", r#"{"username":"me","password":"logmein"}"#);
    let project = installed(project);
    project
        .replace(IN_SPEC, "its-successor")
        .append(more)
        .build()
        .sh(APPLY)
        .ok();
    let volume = "root/var/lib/kubelet/pods/1-2/volumes/kubernetes.io~secret/a/..2026/word";
    project.write(volume, "mounted");

    let node = project.output("node-cp-1");
    let key = node.text("etc/kubernetes/pki/ca.key");
    let key_lines = Vec::from_iter(key.lines().filter(|line| !line.starts_with("-----")));
    let encryption = node.yaml("etc/kubernetes/api-server/encryption.yaml");
    let encryption = &encryption["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"];
    let others = [
        "its-successor",
        "by the proxy",
        "costs $5 or $$6",
        "in-a-flag-list",
        "logmein",
        "mounted",
        "tiny",
    ];
    let secrets = [
        &MARKS[..],
        &others,
        &key_lines,
        &[encryption.as_str().unwrap()],
    ]
    .concat();
    let (start, end) = IN_FILE.split_at(7);
    let split = format!("t stdout P {start}\nt stderr F between\nt stdout F {end}\n");
    let ordinary = "cp-1 and worker01 of demo: kube-apiserver in kube-system at 10.0.0.11 or 127.0.0.1 reads /etc/kubernetes/pki, true";
    let log = records(&format!("{}{ordinary}", printed(&secrets))) + &split;
    project.write(&format!("{STATIC_LOGS}/0.log"), log);

    project.run(HERE).ok();
    let bundle = bundle(&project);
    bundle.assert_lacks(&[&secrets[..], &[end]].concat());
    let log = bundle.text("support-bundle/cp-1/pods/kube-system_etcd-cp-1_0123abcd/etcd/0.log");
    for kept in ["it starts", "got (hidden) here", "it ends", ordinary] {
        assert!(log.contains(kept), "{kept}: {log}");
    }
    let status: Json = serde_json::from_str(&bundle.texts("status.json")).unwrap();
    assert_eq!(
        (&status["generation"], &status["cluster"]),
        (&json!(2), &json!("demo"))
    );
    assert_eq!(
        project
            .sh("stat -c %a b.tar.gz; tar -tzf b.tar.gz | wc -l")
            .ok(),
        "600\n4\n"
    );
}

#[test]
fn a_bundle_keeps_its_size_and_the_ends_of_the_last_two_runs() {
    let project = installed(Project::with(""));
    let long = records(&String::from_iter(
        (0..9000).map(|number| format!("line {number}\n")),
    ));
    for run in [1, 9, 10] {
        project.write(&format!("{STATIC_LOGS}/{run}.log"), &long);
    }
    project
        .write(
            "root/var/log/pods/other_own_4567/a/0.log",
            records("static"),
        )
        .write(
            "root/var/log/pods/shop_web_1-2/a/0.log",
            records("of a workload"),
        )
        .write("root/etc/shadow", "the host's own\n")
        .sh("ln -s $PWD/root/etc/shadow root/var/log/pods/other_own_4567/a/1.log")
        .ok();
    let said = project.run(&format!("{HERE} --max-size 100KiB")).ok();
    assert!(
        said.contains("1 log(s) are left out, since neither their host"),
        "{said}"
    );
    let size: u64 = project
        .sh("gzip -dc b.tar.gz | wc -c")
        .ok()
        .trim()
        .parse()
        .unwrap();
    assert!((50 << 10..=100 << 10).contains(&size), "{size}");
    let first = bundle(&project);
    for run in [9, 10] {
        let log = first.texts(&format!("etcd/{run}.log"));
        assert!(
            log.starts_with("2026-") && log.ends_with("line 8999\n") && !log.contains("line 0\n")
        );
    }
    assert_eq!(first.texts("/1.log") + &first.texts("shop"), "");
    assert!(first.texts("other_own").contains("static"));

    project
        .run(&format!("{HERE} --namespace kube-* --yes"))
        .ok();
    assert_eq!(bundle(&project).texts("other_own"), "");
    assert!(bundle(&project).texts("/9.log").contains("line 0\n"));
}

#[test]
fn a_bundle_replaces_only_a_bundle_and_only_if_agreed() {
    let project = installed(Project::with(""));
    project
        .run(&format!("{HERE} --max-size 1KiB"))
        .refused("--max-size 72KiB");
    project
        .run("support-bundle absent --out b.tar.gz")
        .refused("index.json");
    project
        .run("support-bundle --only nobody --out b.tar.gz")
        .refused("matches no node");
    assert!(!project.path("b.tar.gz").exists());
    project.run(HERE).ok();
    project.run(HERE).refused("--yes");
    project.sh("cp result/*-node-* b.tar.gz").ok();
    project
        .run(&format!("{HERE} --yes"))
        .refused("is no support bundle");
    project.sh("cmp result/*-node-* b.tar.gz").ok();
}

fn answer(project: &Project, address: &str, more: Json) {
    let mut part = json!({
        "cluster": "demo", "files": [], "known": { "secrets": [], "settings": [], "names": [] },
        "knows_cluster_secrets": false, "notes": [],
    });
    part.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    let answer = frame(&json!({ "Answer": [0, { "Ok": { "Gather": part } }] }), &[]);
    project.write(&format!("mock/{address}"), answer);
}

#[test]
fn a_workers_logs_are_scrubbed_with_what_the_result_and_the_other_hosts_know() {
    let project = marked(WORKER);
    project
        .write("mock/ssh-script", SSH)
        .sh("install mock/ssh-script mock/ssh")
        .ok();
    let gather = || project.mocked("kubebale support-bundle --out b.tar.gz --yes --parallel 1");
    gather()
        .refused("nothing could be gathered from any host:\ncp-1: SSH to 10.0.0.11 fails: No route to host\nw-1");
    assert!(!project.path("b.tar.gz").exists());

    let mut files = json!([
        { "path": "pods/a/0.log", "text": printed(&MARKS) + "by kubectl\n", "needs_cluster_secrets": false },
        { "path": "../../escape", "text": "", "needs_cluster_secrets": false },
    ]);
    answer(
        &project,
        "10.0.0.21",
        json!({ "files": files, "notes": ["a run holds its lock"] }),
    );
    let said = gather().ok();
    for line in [
        "cp-1: missing: SSH to",
        "w-1: 1 files",
        "w-1: a run holds its lock",
        "names are unfit",
    ] {
        assert!(said.contains(line), "{said}");
    }
    let first = bundle(&project);
    first.assert_lacks(&MARKS);
    assert!(
        first
            .text("support-bundle/w-1/pods/a/0.log")
            .ends_with("it ends\nby kubectl\n")
    );
    assert!(first.texts("summary.json").contains("No route to host"));

    // Only the API server can make up for a runtime that is down.
    files[0]["needs_cluster_secrets"] = true.into();
    answer(&project, "10.0.0.21", json!({ "files": files }));
    answer(
        &project,
        "10.0.0.11",
        json!({ "cluster": "other", "knows_cluster_secrets": true }),
    );
    assert!(
        gather()
            .ok()
            .contains("cp-1: missing: it is a node of the cluster \"other\"")
    );
    assert_eq!(bundle(&project).texts("pods"), "");
    let known = json!({ "secrets": ["by kubectl"], "settings": [], "names": [] });
    answer(
        &project,
        "10.0.0.11",
        json!({ "known": known, "knows_cluster_secrets": true }),
    );
    gather().ok();
    assert!(
        bundle(&project)
            .texts("pods")
            .ends_with("it ends\n(hidden)\n")
    );
}

/// The log of a static pod that has printed `text`, as the node's bundle has it.
fn scrubbed(project: Project, text: &str) -> String {
    let project = installed(project);
    project.write(&format!("{STATIC_LOGS}/0.log"), records(text));
    project.run(HERE).ok();
    let log = bundle(&project).texts("/0.log");
    log.replace("2026-01-01T00:00:00Z stdout ", "")
}

#[track_caller]
fn assert_hides(project: Project, secrets: &[&str], kept: &str) {
    let lines = secrets.iter().map(|secret| format!("got {secret} here\n"));
    let log = scrubbed(project, &(String::from_iter(lines) + kept));
    assert_eq!(
        log,
        "got (hidden) here\n".repeat(secrets.len()) + kept + "\n"
    );
}

#[test]
fn a_file_is_the_users_however_like_kubebales_its_path_is() {
    let map =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: mine}\ndata: {word: MARK-in-a-map}";
    let files = [
        ("kubebale/offsite.env", "S3_AUTH=MARK-in-env"),
        (
            "systemd/system/kubebale-push.service",
            "[Service]\nExecStart=/bin/curl -u push:MARK-in-unit",
        ),
        ("kubernetes/bootstrap/60-mine.yaml", map),
        ("kubernetes/keepalived/notify.sh", "WORD=MARK-in-script"),
        ("kubernetes/api-server/mine.yaml", "word: MARK-in-yaml"),
        ("kubernetes/my-admin.conf", "word = MARK-in-conf"),
        (
            "containerd/certs.d/a.example/hosts.toml",
            "x-key = \"MARK-in-hosts\"",
        ),
    ];
    let tables =
        files.map(|(path, text)| format!("[files.'/etc/{path}']\ncontent = '''\n{text}\n'''\n"));
    let marks =
        files.map(|(_, text)| text[text.find("MARK").unwrap()..].trim_end_matches(['}', '"']));
    let kept = "kube-apiserver of cp-1 has Node,RBAC and reads /etc/kubernetes/pki";
    assert_hides(Project::with(&tables.concat()), &marks, kept);
}

#[test]
fn the_files_that_count_as_kubebales_are_those_that_the_examples_build() {
    /// The user may write these too, or they hold keys.
    const OTHERS: [&str; 5] = [
        "/pki/",
        "/node-labels/",
        "/bootstrap/50-",
        "/etc/containerd/",
        "/usr/local/bin/",
    ];
    let mut built = BTreeSet::new();
    for snapshot in std::fs::read_dir(format!("{ROOT}/tests/snapshots/bundles")).unwrap() {
        let text = std::fs::read_to_string(snapshot.unwrap().path()).unwrap();
        let outputs = text.split("######## ");
        let machines = outputs.filter(|it| it.starts_with("node-") || it.starts_with("pool-"));
        let entries = machines
            .flat_map(str::lines)
            .filter_map(|line| line.strip_prefix("==> "));
        let files = entries.filter(|entry| !entry.ends_with(" folder"));
        built.extend(files.map(|file| format!("/{}", file.split(' ').next().unwrap())));
    }
    built.retain(|path| !OTHERS.iter().any(|part| path.contains(part)));
    let listed = include_str!("../../src/support/own_files.txt").lines();
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(&built));
}

#[test]
fn a_password_is_known_by_a_short_name() {
    let spec = "[kubelet.env]\nDB_PASS = 'apple'\nMYSQL_PWD = 'banana'\nADMIN_PW = 'cherry'\nBYPASS = 'stays'";
    assert_hides(
        Project::with(spec),
        &["apple", "banana", "cherry"],
        "it stays",
    );
    let log = "DB_PASS=S3CR\nMYSQL_PWD: S3CR\n{\"admin_pw\":\"S3CR\",\"dbPass\":\"S3CR\"}\n--db-pass S3CR\nbypass=on";
    assert_eq!(
        scrubbed(Project::with(""), log),
        log.replace("S3CR", "(hidden)") + "\n"
    );
}

#[test]
fn the_parts_of_a_secret_are_hidden_alone() {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "parts", "namespace": "default" },
        "stringData": {
            "redis.conf": "port 6379\nrequirepass marksesame\nunheard pineapple\n",
            "a.yaml": "pw: tangerine\nlogin:\n  word: blueberry\n",
            "netrc": "machine a.example login me password raspberry",
            "hook": "https://hooks.example.com/services/MARKhookAbCdEfGhIjKl?k=MARKinTheQuery",
        },
    });
    let project = Project::with("[bootstrap.manifests]\nparts = 'parts.yaml'");
    project.write("parts.yaml", secret.to_string());
    let parts = [
        "marksesame",
        "pineapple",
        "tangerine",
        "blueberry",
        "raspberry",
        "MARKhookAbCdEfGhIjKl",
        "MARKinTheQuery",
    ];
    assert_hides(project, &parts, "services on 6379 of hooks.example.com");
}

#[test]
fn without_an_api_server_a_pods_whole_environment_is_hidden_in_its_log() {
    let project = Project::with(WORKER);
    project
        .build()
        .write("mock/ssh-script", SSH)
        .sh("install mock/ssh-script mock/ssh")
        .ok();
    let log = |pod: &str| json!({ "path": format!("pods/{pod}/0.log"), "text": "got tangerine\n", "needs_cluster_secrets": false, "pod": pod });
    let environments = json!({ "1-2": { "secrets": ["tangerine"], "settings": [], "names": [] } });
    answer(
        &project,
        "10.0.0.21",
        json!({ "files": [log("1-2"), log("3-4")], "environments": environments }),
    );
    for (is_up, shown) in [(false, "got (hidden)\n"), (true, "got tangerine\n")] {
        answer(
            &project,
            "10.0.0.11",
            json!({ "knows_cluster_secrets": is_up }),
        );
        project
            .mocked("kubebale support-bundle --out b.tar.gz --yes --parallel 1")
            .ok();
        assert_eq!(bundle(&project).texts("pods/1-2"), shown);
        assert_eq!(bundle(&project).texts("pods/3-4"), "got tangerine\n");
    }
}
