//! The files that `restore` takes, and those that it refuses before it reaches a host.

use crate::common::etcd::{PAGE, snapshot};
use crate::common::*;

const SECRET: &str = "/registry/secrets/default/a";
const FOREIGN: &str = "k8s:enc:secretbox:v1:0123456789abcdef:x";

/// A built cluster, with an `ssh` that only notes that it was called.
fn cluster(more: &str) -> Project {
    let project = Project::with(more);
    project.build();
    project.write("bin/ssh", "#!/bin/sh\ntouch reached\nexit 255\n");
    project.sh("chmod +x bin/ssh").ok();
    project
}

fn own_key(project: &Project) -> String {
    let manifest = project.node().yaml("etc/kubebale/node.json");
    let id = manifest["encryption"]["secrets"]["active"]
        .as_str()
        .unwrap();
    id.to_owned()
}

fn under_own_key(project: &Project) -> String {
    format!("k8s:enc:{}:x", own_key(project).replace('/', ":v1:"))
}

fn restore(project: &Project) -> Done {
    project.sh(&format!(
        "rm -f reached; PATH=$PWD/bin:$PATH {KUBEBALE} restore --from file --yes"
    ))
}

#[track_caller]
fn is_taken(project: &Project) {
    let said = restore(project).err;
    assert!(project.path("reached").exists(), "{said}");
}

#[track_caller]
fn is_refused(project: &Project, mention: &str) {
    restore(project).refused(mention);
    assert!(!project.path("reached").exists());
}

/// As the timer does.
fn pack(project: &Project, snapshot: &[u8], changes: &Json) {
    let mut record = json!({
        "format": 1, "cluster": "demo", "node": "cp-1", "created": "2026-01-01T00:00:00Z",
        "etcd": "3.6.5", "encryption-keys": [own_key(project)],
    });
    for (field, value) in changes.as_object().unwrap() {
        record[field] = value.clone();
    }
    project.write("backup.json", record.to_string());
    project.write("snapshot.db", snapshot);
    project.sh("tar -cf file backup.json snapshot.db").ok();
}

#[test]
fn restore_takes_a_backup_or_a_snapshot_only_if_it_is_whole() {
    let project = cluster("");
    let whole = snapshot("3.6.0", &[(SECRET, &under_own_key(&project))]);
    is_taken(project.write("file", &whole));
    pack(&project, &whole, &json!({}));
    is_taken(&project);
    project.sh("truncate -s 9000 file").ok();
    is_refused(&project, "cut short");

    let mut flipped = whole.clone();
    flipped[PAGE] ^= 1;
    is_refused(project.write("file", &flipped), "checksum does not match");
    pack(&project, &flipped, &json!({}));
    is_refused(&project, "checksum does not match");
    project.sh("gzip file; mv file.gz file").ok();
    is_refused(&project, "gunzip");
    // A member's own database has no checksum, but says how long it is.
    is_taken(project.write("file", &whole[..3 * PAGE]));
    for length in [2 * PAGE, 3 * PAGE - 512, 3 * PAGE + 5] {
        is_refused(project.write("file", &whole[..length]), "cut short");
    }
    is_refused(project.write("file", ""), "neither a backup nor");
}

#[test]
fn restore_refuses_a_backup_that_the_result_cannot_run_on() {
    let project = cluster("");
    let own = under_own_key(&project);
    let good = snapshot("3.6.0", &[(SECRET, &own)]);
    pack(&project, &good, &json!({ "cluster": "other" }));
    is_refused(&project, "of the cluster \"other\"");
    pack(&project, &good, &json!({ "format": 2 }));
    is_refused(&project, "newer kubebale");
    for (version, key, value, mention) in [
        ("3.7.0", SECRET, &*own, "etcd 3.7"),
        ("3.6.0", "/other/secrets/a", "x", "nothing under /registry/"),
        ("3.6.0", SECRET, FOREIGN, "secretbox/0123456789abcdef"),
        ("3.6.0", "/registry/pods/a/b", FOREIGN, "could not decrypt"),
        ("3.6.0", "/registry/configmaps/a/b", &own, "its configmaps"),
    ] {
        project.write("file", snapshot(version, &[(key, value)]));
        is_refused(&project, mention);
    }
}

#[test]
fn restore_needs_no_key_for_what_was_overwritten_or_deleted() {
    let project = cluster("");
    let gone = "/registry/secrets/default/gone";
    let own = under_own_key(&project);
    let writes = [
        (SECRET, FOREIGN),
        (gone, FOREIGN),
        (SECRET, &own),
        (gone, ""),
    ];
    is_taken(project.write("file", snapshot("3.5.0", &writes)));
}

#[test]
fn the_timer_needs_a_sound_period_and_a_folder_of_its_own() {
    for (setting, mention) in [
        ("every = \"5s\"", "at least 1m"),
        ("keep = 0", "keep"),
        ("dir = \"/var/lib/etcd/backups\"", "do not belong"),
        ("dir = '/var/lib/kubelet/pods/backups'", "do not belong"),
        (
            "dir = '/data/k/b'\n[kubelet.args]\nroot-dir = '/data/k/'",
            "do not belong in /data/k",
        ),
        ("dir = \"/etc/kubernetes/manifests\"", "do not belong"),
    ] {
        let project = Project::with(&format!("[etcd.backup]\n{setting}"));
        project.run("check").refused(mention);
    }
}

#[test]
fn what_cannot_work_is_refused_before_a_host_is_reached() {
    let project = cluster("");
    for (words, mention) in [
        ("restore --from-node cp-9", "name one of cp-1"),
        ("reboot --only w-9", "--only matches no node"),
    ] {
        let line = format!("PATH=$PWD/bin:$PATH {KUBEBALE} {words} --yes");
        project.sh(&line).refused(mention);
        assert!(!project.path("reached").exists());
    }
    for words in ["restore", "restore --from file --from-node cp-1"] {
        assert_eq!(project.run(words).code, Some(2));
    }
}

const TIMER: &str = "etc/systemd/system/kubebale-etcd-backup.timer";
const VARIABLES: &str = "etc/kubebale/etcd-backup.env";

#[test]
fn the_timer_runs_beside_each_member_unless_a_layer_turns_it_off() {
    let project = Project::new(SEVERAL);
    project.append("[overlays.small]\nwhen = { nodes = [\"cp-2\"] }\netcd.backup = false");
    project.build();
    let has_timer = |name: &str| project.output(&format!("node-{name}")).has(TIMER);
    assert_eq!(
        ["cp-1", "cp-2", "worker-1"].map(has_timer),
        [true, false, false]
    );
    assert_eq!(project.output("node-cp-1").mode(VARIABLES), 0o600);
    project.run("build --set etcd.backup=true").ok();
    assert!(has_timer("cp-2"));
    project.run("build --set etcd.backup=false").ok();
    assert!(!has_timer("cp-1"));
    project
        .run("check --set etcd.backup=off")
        .refused("a table, or `false`");
}

#[test]
fn the_default_timer_gives_way_to_what_the_spec_says() {
    let node = Project::with("[etcd]\ndata-dir = \"/var/lib/kubebale/backups\"").node();
    assert!(node.text(VARIABLES).contains("DIR='/srv/kubebale/backups'"));
    let node = Project::with("[etcd.args]\nenable-grpc-gateway = false").node();
    assert!(!node.has(TIMER));
    let node = Project::with(&format!("[files.\"/{TIMER}\"]\ncontent = \"own\"")).node();
    assert!(node.text(TIMER) == "own" && !node.has(VARIABLES));

    let external = "[etcd]\nbackup = false\n\
        external = { endpoints = \"10.0.0.5\", ca = \"a.crt\", cert = \"a.crt\", key = \"a.key\" }";
    let project = Project::with(external);
    project.certificate("a", &["a.example.org"], 2999).build();
    assert!(!project.replace("backup = false", "").node().has(TIMER));
}

#[test]
fn the_timer_knows_where_the_kubelet_evicts() {
    for (kubelet, nodes, images) in [
        ("", "100 0 /var/lib/kubelet", "150 0"),
        (
            "config.evictionHard = { 'nodefs.available' = '2Gi', 'imagefs.available' = '100%' }\n\
             config.evictionSoft = { 'nodefs.available' = '22.55%' }\n\
             config.evictionSoftGracePeriod = { 'nodefs.available' = '1m' }",
            "226 2147483648 /var/lib/kubelet",
            "0 0",
        ),
        (
            "args = { eviction-hard = 'imagefs.available<30%', root-dir = '/srv/k' }",
            "100 0 /srv/k",
            "300 0",
        ),
    ] {
        let text = Project::with(&format!("[kubelet]\n{kubelet}"))
            .node()
            .text(VARIABLES);
        assert!(text.contains(&format!("NODEFS='{nodes}'")), "{text}");
        assert!(
            text.contains(&format!("IMAGEFS='{images} /var/lib/containerd'")),
            "{text}"
        );
    }
}

#[test]
fn on_openstack_the_base_has_the_script_and_the_user_data_fits() {
    const PROGRAM: &str = "usr/local/bin/kubebale-etcd-backup";
    let project = Project::bundle("openstack");
    let node = project.node();
    assert!(project.output("base-control-plane-amd64").has(PROGRAM));
    for file in [
        "etc/systemd/system/kubebale-etcd-backup.service",
        "etc/kubebale/node.json",
    ] {
        assert!(node.text(file).contains(PROGRAM), "{file}");
    }
    for format in ["cloud-init", "ignition"] {
        project
            .run(&format!("export result --node cp-1 --format {format}"))
            .ok();
    }
    let without = project.append("[etcd]\nbackup = false").node();
    assert!(!without.text("etc/kubebale/node.json").contains(PROGRAM));
}

#[test]
fn three_servers_on_openstack_fit_as_ignition() {
    const LIMIT: usize = 49_149;
    let project = Project::bundle("openstack");
    project.replace(
        "[cluster]\n",
        "[cluster]\nendpoint = 'api.example.com:6443'\n",
    );
    for number in [2, 3] {
        project.append(&format!(
            "[nodes.cp-{number}]\nrole = 'control-plane'\naddress = '10.0.0.1{number}'"
        ));
    }
    project.build();
    // The last two replace a packed config, which is known as kubebale's own.
    for format in ["ignition", "ignition", "cloud-init"] {
        let export = format!("export result --node cp-1 --format {format} --out data --json");
        assert_eq!(project.run(&export).json()["max-size"], LIMIT);
        let room = if format == "ignition" { 8 << 10 } else { 0 };
        assert!(project.read("data").len() + room <= LIMIT, "{format}");
    }
}
