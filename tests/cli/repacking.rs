//! A build copies from the result before it, and must give the bytes that it would have given without one.

use crate::common::payload::noise;
use crate::common::*;

const BASE: &str = "base-control-plane-amd64";
const SEAM: [u8; 15] = [2, 8, 32, 128, 0, 2, 8, 32, 128, 0, 0, 0, 0, 255, 255];

fn script(seed: &str, size: usize) -> Vec<u8> {
    let text = hex::encode(noise(seed, size));
    format!("#!/bin/sh\n{text}").as_bytes()[..size].to_vec()
}

/// The sizes lie on each side of a block's end, and of the limit for a large file.
fn project() -> Project {
    let project = Project::with("[payload.binaries]\na = \"a\"\nb = \"b\"\nc = \"c\"\nd = \"d\"\n");
    let sizes = [(1 << 20) - 1, 1 << 20, (1 << 20) + 1, 1_700_000];
    for (name, size) in ["a", "b", "c", "d"].into_iter().zip(sizes) {
        project.write(name, script(name, size));
    }
    project
}

fn change_a_line(project: &Project) {
    project.append("[containerd.config]\noom_score = -7\n");
}

#[track_caller]
fn assert_as_if_fresh(project: &Project) {
    project.build();
    project.run("build --out fresh --cache fresh/cache").ok();
    assert_eq!(
        project.read("result/SHA256SUMS"),
        project.read("fresh/SHA256SUMS")
    );
    project.run("verify result").ok();
    project.sh("rm -r fresh").ok();
}

#[test]
fn a_changed_base_is_the_same_with_and_without_the_one_before() {
    let project = project();
    project.build();
    change_a_line(&project);
    assert_as_if_fresh(&project);
    project.write("c", script("other", 1_200_000));
    assert_as_if_fresh(&project);
    project.write("b", script("d", 1_700_000));
    assert_as_if_fresh(&project);
    project.replace("d = \"d\"\n", "");
    assert_as_if_fresh(&project);
}

#[test]
fn nothing_is_taken_from_a_damaged_archive() {
    let project = project();
    let archive = project.build().archive(BASE);
    let mut bytes = std::fs::read(&archive).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(archive, bytes).unwrap();
    change_a_line(&project);
    assert_as_if_fresh(&project);
}

#[test]
fn a_seam_in_a_file_is_not_taken_for_one() {
    let project = project();
    let half = noise("stored", 800_000);
    project.write("b", [b"#!", &half[..], &SEAM, &SEAM, &half].concat());
    let bytes = std::fs::read(project.build().archive(BASE)).unwrap();
    assert_eq!(bytes.windows(15).filter(|own| *own == SEAM).count(), 8);
    change_a_line(&project);
    assert_as_if_fresh(&project);
}

#[test]
fn a_log_gets_a_plain_line_for_long_work() {
    let project = project();
    project.write("d", [b"#!".to_vec(), vec![0; 9 << 20]].concat());
    let said = project.run("build --init").err;
    assert!(said.contains(&format!("Packing {BASE} (12.")), "{said}");
    assert!(!said.contains(['\r', '\x1b']), "{said:?}");
}

/// Changes the base, and makes the index and the sums agree with it, as a poisoned CI cache would.
fn plant(project: &Project, edit: fn(&mut Vec<u8>)) {
    let archive = project.archive(BASE);
    let mut bytes = std::fs::read(&archive).unwrap();
    let before = sha256(&bytes);
    edit(&mut bytes);
    std::fs::write(archive, &bytes).unwrap();
    for file in ["result/index.json", "result/SHA256SUMS"] {
        project.write(file, project.read(file).replace(&before, &sha256(&bytes)));
    }
}

#[test]
fn nothing_is_kept_or_copied_from_a_base_that_the_build_did_not_make() {
    let in_a_large_file: fn(&mut Vec<u8>) = |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    };
    // The content stays the same, and the bytes do not.
    let in_the_header: fn(&mut Vec<u8>) = |bytes| bytes[4] ^= 1;
    let project = Project::with("[payload.binaries]\nb = \"b\"\n");
    project.write("b", script("b", 1 << 20)).build();
    for flags in ["", "--public"] {
        let build = |out: &str| {
            project
                .run(&format!("build {flags} --out {out} --cache {out}-cache"))
                .ok();
            project
                .sh(&format!("cd {out}; sha256sum -c SHA256SUMS"))
                .ok();
            project.read(&format!("{out}/SHA256SUMS"))
        };
        let honest = build("result");
        for edit in [in_a_large_file, in_the_header] {
            plant(&project, edit);
            assert_eq!(build("result"), honest);
        }
        plant(&project, in_a_large_file);
        change_a_line(&project);
        assert_eq!(build("result"), build("fresh"));
        project
            .sh("rm -r fresh; sed -i '/containerd.config/,$d' cluster.toml")
            .ok();
    }
}
