//! Generations on a node, under `--root`.

use std::io::Write;

use sha2::{Digest, Sha256};

use crate::common::payload::{image_of, noise};
use crate::common::*;

const APPLY: &str =
    "kubebale apply --root root --unsigned result/*-base-control* result/*-node-cp-1-*";
const SNAPSHOT: &str = "cd root; find . -path ./var/lib/kubebale -prune -o -type f -printf '%m ' -exec sha256sum {} \\; | sort";

fn installed(more: &str) -> Project {
    let project = Project::with(more);
    project.build().sh(&format!("mkdir root; {APPLY}")).ok();
    project
}

#[test]
fn a_generation_replaces_the_last_and_rollback_restores_it() {
    let project = installed("[files.\"/etc/old\"]\ncontent = \"old\"");
    let first = project.sh(SNAPSHOT).ok();
    assert_eq!(
        project.sh(&format!("{APPLY} --json")).json(),
        json!({ "ok": true, "generation": 1, "written": [], "removed": [], "saved": [], "restarts": [] })
    );
    let done = project
        .replace("/etc/old", "/etc/new")
        .append("[audit]\nprofile = \"none\"")
        .build()
        .sh(&format!("{APPLY} --json"))
        .json();
    assert_eq!(
        (&done["removed"], &done["restarts"]),
        (&json!(["etc/old"]), &json!(["kube-apiserver"]))
    );
    assert_eq!(
        project
            .sh("stat -c %a root/var/lib/kubebale/generations")
            .ok(),
        "700\n"
    );
    project.run("rollback --root root").ok();
    assert_eq!(project.sh(SNAPSHOT).ok(), first);
    project
        .run("rollback --root root")
        .refused("no earlier generation");
}

const BIG_IMAGE: &str = "root/var/lib/kubebale/images/*.tar";

fn build_with_big_image(project: &Project, seed: &str) {
    let image = image_of("example.test/big:1", &[noise(seed, 2 << 20)]);
    project.write("big.tar", image).build();
}

#[test]
fn a_large_image_is_stored_once_and_can_be_mended_and_rolled_back() {
    let project = Project::with("[payload.images]\nbig = \"big.tar\"");
    build_with_big_image(&project, "first");
    project.sh(&format!("mkdir root; {APPLY}")).ok();
    let first = project.sh(SNAPSHOT).ok();
    let names = format!("stat -c %h {BIG_IMAGE}");
    assert_eq!(project.sh(&names).ok(), "2\n");

    for damage in ["chmod 600", "truncate -s 5", "rm"] {
        project.sh(&format!("{damage} {BIG_IMAGE}")).ok();
        project.run("status --root root").refused(".tar");
        project.sh(APPLY).ok();
        project.run("status --root root").ok();
        assert_eq!(project.sh(&names).ok(), "2\n", "{damage}");
    }

    build_with_big_image(&project, "second");
    project.sh(APPLY).ok();
    project.run("rollback --root root").ok();
    project.run("status --root root").ok();
    assert_eq!(project.sh(SNAPSHOT).ok(), first);
}

#[test]
fn a_base_that_is_damaged_after_a_large_file_leaves_nothing() {
    let project = Project::with("[payload.images]\nbig = \"big.tar\"");
    build_with_big_image(&project, "first");
    project
        .sh(&format!(
            "mkdir root; truncate -s -4 result/*-base-control*; {APPLY}"
        ))
        .refused("damaged or cut short");
    assert_eq!(project.sh("find root").ok(), "root\n");
}

#[test]
fn what_plain_tar_installed_is_a_generation_too() {
    let project = Project::with("");
    project
        .build()
        .sh("mkdir root; for archive in result/*-base-* result/*-node-*; do tar -xpzf $archive -C root; done")
        .ok();
    let first = project.sh(SNAPSHOT).ok();
    project
        .append("[kubelet]\nverbosity = 2")
        .build()
        .sh("kubebale apply --root root --unsigned result/*-node-* | grep 'To restart: kubelet$'")
        .ok();
    project.run("rollback --root root").ok();
    assert_eq!(project.sh(SNAPSHOT).ok(), first);
}

#[test]
fn status_reports_drift_strays_and_expiry() {
    let project = installed("");
    project.run("status --root root").ok();
    project
        .run("status --root root --at 2999-01-01")
        .refused("expired");
    project.sh("cd root/etc/kubernetes; cp manifests/etcd.yaml manifests/etcd.bak; chmod 644 admin.conf; rm pki/sa.pub; echo >> scheduler.conf").ok();
    let said = project
        .run("status --root root")
        .refused("stray: /etc/kubernetes/manifests/etcd.bak");
    assert!(
        [
            "admin.conf: mode changed",
            "sa.pub: missing",
            "scheduler.conf: changed"
        ]
        .iter()
        .all(|line| said.contains(line)),
        "{said}"
    );
    project
        .sh(&format!(
            "rm root/etc/kubernetes/manifests/etcd.bak; {APPLY}; kubebale status --root root"
        ))
        .ok();
}

#[test]
fn each_dangerous_switch_needs_force_and_one_that_loses_data_needs_its_name() {
    let project = installed(WORKER);
    project
        .sh("cp -r result first; cp cluster.lock first.lock")
        .ok();
    let before = project.sh(SNAPSHOT).ok();
    for (script, mention) in [
        ("kubebale apply --root root --unsigned result/*-base-worker* result/*-node-w-1-*".to_owned(), "another node"),
        ("kubebale apply --root root --unsigned result/*-base-worker*".into(), "another base"),
        (format!("{APPLY} --at 2999-01-01"), "expired"),
        (format!("kubebale build --set cluster.kubernetes=1.33.0; {APPLY}"), "lower minor"),
        (format!("kubebale build --set cluster.kubernetes=1.36.0; {APPLY}"), "skipped minor"),
        ("kubebale build --set cluster.kubernetes=1.35.0; kubebale apply --root root --unsigned result/*-node-cp-1-*".into(), "another base"),
        (format!("rm cluster.lock cluster.secret; kubebale build --init; {APPLY}"), "another kubernetes CA"),
        (format!("kubebale build --set api-server.remove-args=encryption-provider-config; {APPLY}"), "dropped encryption key"),
        (format!("kubebale build --set etcd.data-dir=/data/etcd; {APPLY}"), "another etcd folder"),
        (format!("rm -r cluster.lock cluster.secret result; kubebale build --init --set cluster.name=other; {APPLY}"), "another cluster"),
    ] {
        let copy = project.copy();
        copy.sh(&script).refused(mention);
        assert_eq!(copy.sh(SNAPSHOT).ok(), before, "{mention}");
        let forced = format!("{} --force", script.rsplit("; ").next().unwrap());
        // A worker has no encryption keys, and a new secret has others.
        if ["another node", "dropped encryption key", "another kubernetes CA", "another cluster"].contains(&mention) {
            let said = copy.sh(&forced).refused("add --allow dropped-key");
            assert!(!said.contains("--force"), "{said}");
            copy.sh(&format!("{forced} --allow dropped-key")).ok();
        } else {
            copy.sh(&forced).ok();
        }
    }
    project
        .append("[users.new]")
        .build()
        .sh(&format!(
            "{APPLY}; kubebale apply --root root --unsigned first/*-node-cp-1-*"
        ))
        .refused("older lock revision");
}

#[test]
fn foreign_files_are_saved_and_links_never_lead_out_of_the_root() {
    let project = Project::with("");
    project
        .build()
        .write("root/etc/containerd/config.toml", "the host's")
        .sh("mkdir outside; ln -s $PWD/outside root/usr")
        .ok();
    project.sh(APPLY).refused("--take-over");
    project.sh(&format!("{APPLY} --take-over")).ok();
    assert_eq!(
        project.read("root/var/lib/kubebale/generations/taken-over/1/etc/containerd/config.toml"),
        "the host's"
    );
    assert_eq!(project.files("outside"), [""; 0]);
}

#[test]
fn rollback_gives_back_what_was_taken_over_and_no_saved_copy_is_lost() {
    let project = installed("");
    project
        .append("[files.\"/etc/motd\"]\ncontent = \"ours\"")
        .build();
    for text in ["first", "second"] {
        project
            .write("root/etc/motd", text)
            .sh(&format!("chmod 640 root/etc/motd; {APPLY} --take-over"))
            .ok();
        assert_eq!(project.read("root/etc/motd"), "ours");
        assert_eq!(
            project
                .sh(
                    "kubebale rollback --root root >&2; stat -c %a root/etc/motd; cat root/etc/motd"
                )
                .ok(),
            format!("640\n{text}")
        );
    }
    assert_eq!(
        project
            .sh("cat root/var/lib/kubebale/generations/taken-over/*/etc/motd")
            .ok(),
        "firstsecond"
    );
}

#[test]
fn rollback_keeps_the_means_to_read_each_resource() {
    let project = installed("");
    project
        .append("[api-server]\nencrypt = [\"secrets\", \"configmaps\"]")
        .build()
        .sh(APPLY)
        .ok();
    project
        .run("rollback --root root")
        .refused("the configmaps that");
}

#[test]
fn apply_removes_what_an_upgrade_by_tar_left_behind() {
    let project = installed("[files.\"/etc/old\"]\ncontent = \"old\"");
    let done = project.replace("/etc/old", "/etc/new").build().sh(&format!(
        "tar -xpzf result/*-node-* -C root; {APPLY} --json"
    ));
    assert_eq!(done.json()["removed"], json!(["etc/old"]));
}

type Entry = (tar::EntryType, String, Vec<u8>);

fn forge(manifest: &Json, entries: &[Entry]) -> Vec<u8> {
    let mut out = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let first = (
        tar::EntryType::Regular,
        "etc/kubebale/base.json".to_owned(),
        manifest.to_string().into_bytes(),
    );
    for (kind, path, bytes) in [&[first], entries].concat() {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        out.write_all(
            &[
                header.as_bytes(),
                &bytes[..],
                &vec![0; bytes.len().next_multiple_of(512) - bytes.len()],
            ]
            .concat(),
        )
        .unwrap();
    }
    out.finish().unwrap()
}

#[test]
fn a_bad_archive_is_refused_before_anything_is_written() {
    let project = Project::with("");
    let real = std::fs::read(project.build().archive("node-cp-1")).unwrap();
    let listing = |path: &str, size: u64| {
        let file = json!({ "path": path, "mode": "0644", "size": size, "sha256": hex::encode(Sha256::digest("a")) });
        json!({ "format": 1, "kubebale": "0", "cluster": "c", "kubernetes": "1.34.3", "output": "base", "kind": "base", "files": [file] })
    };
    let file = |path: &str, text: &str| {
        (
            tar::EntryType::Regular,
            path.to_owned(),
            text.as_bytes().to_vec(),
        )
    };
    let (good, mut flipped) = (listing("a", 1), real.clone());
    flipped[real.len() / 2] ^= 1;
    project.sh("mkdir root").ok();
    for (bytes, mention) in [
        (flipped, "cannot use"),
        (real[..real.len() - 4].to_vec(), "cut short"),
        ([&real[..], b"more"].concat(), "follows its end"),
        (forge(&good, &[]), "a is missing"),
        (forge(&good, &[file("a", "b")]), "its hash"),
        (
            forge(&good, &[file("a", "a"), file("b", "a")]),
            "not listed",
        ),
        (forge(&good, &[file("a", "a"), file("a", "a")]), "twice"),
        (forge(&good, &[file("a", "aaaa")]), "another size"),
        (forge(&listing("a", 1 << 50), &[]), "more than the limit"),
        (
            forge(&good, &[(tar::EntryType::Symlink, "a".into(), Vec::new())]),
            "a link",
        ),
        (
            forge(&good, &[(tar::EntryType::Link, "a".into(), Vec::new())]),
            "a link",
        ),
        (
            forge(&listing("../a", 1), &[file("../a", "a")]),
            "outside the root",
        ),
        (
            forge(&listing("/a", 1), &[file("/a", "a")]),
            "outside the root",
        ),
        (
            forge(
                &listing("var/lib/etcd/a", 1),
                &[file("var/lib/etcd/a", "a")],
            ),
            "no archive may write",
        ),
    ] {
        project
            .write("bad.tar.gz", bytes)
            .run("apply --root root --unsigned --force bad.tar.gz")
            .refused(mention);
        assert_eq!(project.files("root"), [""; 0], "{mention}");
    }
    let whole = forge(&good, &[file("a", "a")]);
    assert_eq!(
        project
            .write("good.tar.gz", &whole)
            .run("apply --root root good.tar.gz")
            .code,
        Some(2)
    );
    project
        .run(&format!(
            "apply --root root good.tar.gz --sha256 {}",
            "0".repeat(64)
        ))
        .refused("not among those given");
    project
        .run(&format!(
            "apply --root root good.tar.gz --sha256 {}",
            hex::encode(Sha256::digest(whole))
        ))
        .ok();
}
