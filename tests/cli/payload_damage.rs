//! A flipped bit in an image archive stops the build.

use std::io::Write;

use crate::common::payload::{images, oci_images, tar, untar};
use crate::common::*;

fn with_archive(files: &[(String, Vec<u8>)]) -> Project {
    let project = Project::with("[payload.images]\nall = \"all.tar\"");
    project.write("all.tar", tar(files));
    project
}

fn assert_damage_is_named(files: &[(String, Vec<u8>)], index: usize) {
    let mut damaged = files.to_vec();
    let (name, bytes) = &mut damaged[index];
    let name = name.clone();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    let project = with_archive(&damaged);
    let said = project.run("build --init").refused(&name);
    assert!(
        said.contains("all.tar") && said.contains("damaged"),
        "{said}"
    );
    assert!(!project.path("result/SHA256SUMS").exists());
}

#[test]
fn every_layer_configuration_and_manifest_is_held_to_its_digest() {
    let names = ["example.com/a:1", "example.com/b:1"];
    for archive in [
        images("amd64", &names),
        oci_images(&["amd64", "arm64"], &names[..1]),
    ] {
        let files = untar(&archive);
        with_archive(&files).build();
        for (index, (name, _)) in files.iter().enumerate() {
            if !["manifest.json", "index.json", "oci-layout"].contains(&name.as_str()) {
                assert_damage_is_named(&files, index);
            }
        }
    }
}

#[test]
fn a_compressed_layer_is_held_to_its_diff_id() {
    let mut files = untar(&images("amd64", &["example.com/a:1"]));
    let layer = files[1].1.clone();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&layer).unwrap();
    let frame = |bytes: &[u8]| {
        ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Uncompressed)
    };
    let metadata = b"\x50\x2a\x4d\x18\x02\0\0\0ab".to_vec();
    let zstd = [frame(&layer[..100]), metadata, frame(&layer[100..])].concat();
    for compressed in [gzip.finish().unwrap(), zstd] {
        files[1].1 = compressed;
        with_archive(&files).build();
        assert_damage_is_named(&files, 1);
    }
}

#[test]
fn a_table_of_contents_must_agree_with_what_it_lists() {
    let docker = images("amd64", &["example.com/a:1"]);
    let oci = oci_images(&["amd64"], &["example.com/a:1"]);
    for (archive, old, new) in [
        (&docker, "Layers", "Laxers"),
        (&oci, "\"size\":", "\"size\":1"),
        (&oci, "vnd", "vne"),
        (&oci, "sha256", "sha257"),
    ] {
        let mut files = untar(archive);
        let (name, bytes) = files.last_mut().unwrap();
        let name = name.clone();
        *bytes = String::from_utf8_lossy(bytes)
            .replace(old, new)
            .into_bytes();
        with_archive(&files).run("check").refused(&name);
    }
}

#[test]
fn check_reads_no_layer_and_render_does() {
    let mut files = untar(&images("amd64", &["example.com/a:1"]));
    files[1].1[512] ^= 1;
    let project = with_archive(&files);
    project.run("init").ok();
    project.run("check").ok();
    project
        .run("render --node cp-1 --out tree")
        .refused("is damaged");
}
