//! A second build reads no large file that has not changed, and is never misled by one that has.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use crate::common::payload::{image_of, noise};
use crate::common::*;

const BASE: &str = "base-control-plane-amd64";
const SIZE: usize = 2 << 20;

fn built() -> Project {
    let project = Project::with(
        "[payload.binaries]\ntool = \"tool\"\n[payload.images]\nbig = \"big.tar\"\n\
         [image-sets.apps]\nimages = [\"app.tar\"]",
    );
    let content = noise("big", SIZE);
    project
        .write("tool", [b"#!/bin/sh\n", &content[..]].concat())
        .write("big.tar", image_of("example.com/big:1", &[content]));
    write_app(&project, 1);
    // A file that has only just been written could change again unseen, and is not remembered.
    std::thread::sleep(Duration::from_millis(100));
    project.build();
    project
}

fn write_app(project: &Project, version: u8) {
    let name = format!("example.com/app:{version}");
    project.write("app.tar", image_of(&name, &[vec![version; 99]]));
}

/// Leaves its inode, its size and its time of modification as they were.
fn flip_a_bit(path: &Path) {
    let file = fs::File::options().read(true).write(true).open(path);
    let (file, mut byte) = (file.unwrap(), [0]);
    let modified = file.metadata().unwrap().modified().unwrap();
    file.read_exact_at(&mut byte, 1 << 20).unwrap();
    file.write_all_at(&[byte[0] ^ 1], 1 << 20).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn a_new_version_of_a_set_reads_neither_the_bases_nor_their_payload() {
    let project = built();
    for (version, words) in (2..).zip(["build", "build --public", "build"]) {
        write_app(&project, version);
        let read = project.bytes_read_by(words);
        assert!(read < SIZE / 2, "{words}: {read}");
    }
    assert!(project.bytes_read_by("build --check") > 7 * SIZE);
}

#[test]
fn a_build_into_another_folder_takes_nothing_from_this_one() {
    let project = built();
    project.run("build --out other").ok();
    flip_a_bit(&project.archive(BASE));
    project.run("build --check --out other").ok();
    flip_a_bit(&project.archive_in("other", BASE));
    project
        .sh("kubebale build --out third; kubebale build --check --out third")
        .ok();
}

#[test]
fn a_change_that_keeps_the_size_and_the_date_is_seen() {
    let project = built();
    let before = project.archive(BASE);
    flip_a_bit(&project.path("tool"));
    assert_ne!(project.build().archive(BASE), before);
    for flags in ["", "--public"] {
        flip_a_bit(&project.archive(BASE));
        let script = format!("kubebale build {flags}; kubebale build --check {flags}");
        project.sh(&script).ok();
    }
    flip_a_bit(&project.path("big.tar"));
    project.run("build").refused("does not match its digest");
}

#[test]
fn a_cache_that_is_damaged_or_open_to_others_is_not_believed() {
    let project = built();
    let sums = project.read("result/SHA256SUMS");
    let tool = sha256(fs::read(project.path("tool")).unwrap());
    let known = project.read("cache/stat-cache.json");
    assert!(known.contains(&tool));
    project.write("cache/stat-cache.json", known.replace(&tool, &sha256("")));
    assert_eq!(project.build().read("result/SHA256SUMS"), sums);
    project.sh("chmod 666 cache/stat-cache.json").ok();
    assert!(project.bytes_read_by("build") > 5 * SIZE);
}

#[test]
fn delta_leaves_a_large_base_unread_and_patch_checks_it_once() {
    let project = built();
    let large = [b"#!/bin/sh\n".to_vec(), noise("large", SIZE).repeat(4)].concat();
    project.write("tool", large).build();
    project.sh("cp -r result old").ok();
    write_app(&project, 2);
    let size = project.build().archive(BASE).metadata().unwrap().len() as usize;
    assert!(project.bytes_read_by("delta old result --out update") < SIZE);
    assert!(project.bytes_read_by("patch old update --out new") < size + SIZE);
    project.sh("diff -r result new; rm -r new").ok();
    flip_a_bit(&project.archive_in("old", BASE));
    project
        .run("patch old update --out new")
        .refused("missing or damaged");
}
