//! The files that `restore` takes, and those that it refuses before it reaches a host.

use sha2::{Digest, Sha256};

use crate::common::*;

const PAGE: usize = 4096;

/// A leaf page of a bbolt database.
fn leaf(entries: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let mut page = vec![0; 16];
    page[8] = 2;
    page[10] = entries.len() as u8;
    let mut data = Vec::new();
    for (index, (key, value)) in entries.iter().enumerate() {
        let distance = 16 * (entries.len() - index) + data.len();
        for number in [0, distance, key.len(), value.len()] {
            page.extend((number as u32).to_le_bytes());
        }
        data.extend([&key[..], value].concat());
    }
    [page, data].concat()
}

/// A snapshot after these writes and a restore. An empty value is a deletion.
fn snapshot(version: &str, writes: &[(&str, &str)]) -> Vec<u8> {
    let mut records = Vec::new();
    for (revision, (key, value)) in (2_u64..).zip(writes) {
        let deleted: &[u8] = if value.is_empty() { b"t" } else { b"" };
        let at = [&revision.to_be_bytes()[..], b"_", &[0; 8], deleted].concat();
        let field = |tag: u8, text: &str| [&[tag, text.len() as u8], text.as_bytes()].concat();
        records.push((at, [field(0x0a, key), field(0x2a, value)].concat()));
    }
    let bumped = [&(1_u64 << 40).to_be_bytes()[..], b"_", &[0; 8]].concat();
    records.push((bumped, Vec::new()));
    let inline = |entries: &[(Vec<u8>, Vec<u8>)]| [vec![0; 16], leaf(entries)].concat();
    let cluster = inline(&[("clusterVersion".into(), version.into())]);
    let root = leaf(&[
        ("cluster".into(), cluster),
        ("key".into(), inline(&records)),
    ]);
    let mut bytes = vec![0; 3 * PAGE];
    bytes[16..20].copy_from_slice(&0xED0C_DAED_u32.to_le_bytes());
    bytes[24..28].copy_from_slice(&(PAGE as u32).to_le_bytes());
    bytes[32] = 2;
    bytes[2 * PAGE..][..root.len()].copy_from_slice(&root);
    let checksum = Sha256::digest(&bytes);
    [&bytes[..], &checksum].concat()
}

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
    is_refused(project.write("file", &whole[..3 * PAGE]), "no checksum");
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
        ("dir = \"/etc/kubernetes/manifests\"", "do not belong"),
    ] {
        let project = Project::with(&format!("[etcd.backup]\n{setting}"));
        project.run("check").refused(mention);
    }
}
