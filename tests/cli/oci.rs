//! An OCI archive as payload.

use std::collections::BTreeMap;

use crate::common::payload::{oci_images, tar, untar};
use crate::common::*;

const APP: &str = "example.com/app:1";
const API_SERVER: &str = "registry.k8s.io/kube-apiserver:v1.34.3";
const PROXY: &str = "registry.k8s.io/kube-proxy:v1.34.3";

fn with_archive(archive: &[u8]) -> Project {
    let project = Project::with(&format!("{WORKER}[payload.images]\nall = \"all.tar\""));
    project.write("all.tar", archive);
    project
}

/// The one image archive of a base.
fn shipped(project: &Project, base: &str) -> Vec<u8> {
    let base = project.output(base);
    let list = base.text("var/lib/kubebale/images/list");
    assert_eq!(list.lines().count(), 1, "{list}");
    let file = list.split(' ').next().unwrap();
    base.0[&format!("var/lib/kubebale/images/{file}")].1.clone()
}

/// Each image's name with what its first layer says, found by following digests as containerd does.
fn layers_by_name(archive: &[u8]) -> BTreeMap<String, String> {
    let files: BTreeMap<String, Vec<u8>> = untar(archive).into_iter().collect();
    assert!(files.contains_key("oci-layout"));
    let blob = |descriptor: &Json| {
        let digest = descriptor["digest"].as_str().unwrap();
        let bytes = &files[&format!("blobs/{}", digest.replace(':', "/"))];
        assert_eq!(format!("sha256:{}", sha256(bytes)), digest);
        assert_eq!(descriptor["size"], bytes.len());
        bytes
    };
    let parse = |bytes: &[u8]| serde_json::from_slice::<Json>(bytes).unwrap();
    let mut layers = BTreeMap::new();
    for image in parse(&files["index.json"])["manifests"].as_array().unwrap() {
        let manifest = parse(blob(&parse(blob(image))["manifests"][0]));
        assert_eq!(parse(blob(&manifest["config"]))["os"], "linux");
        let (_, note) = untar(blob(&manifest["layers"][0])).remove(0);
        let name = image["annotations"]["io.containerd.image.name"].as_str();
        layers.insert(name.unwrap().to_owned(), String::from_utf8(note).unwrap());
    }
    layers
}

#[test]
fn a_base_that_needs_all_of_an_archive_gets_its_bytes() {
    let archive = oci_images(&["amd64"], &[APP, API_SERVER]);
    let project = with_archive(&archive);
    assert!(shipped(project.build(), "base-control-plane-amd64") == archive);
}

#[test]
fn a_worker_gets_a_whole_archive_of_its_own_images_under_the_mirrors_names_too() {
    let project = with_archive(&oci_images(&["amd64"], &[APP, API_SERVER, PROXY]));
    project.append("[images]\nregistry = \"mirror.example\"");
    let archive = shipped(project.build(), "base-worker-amd64");
    let mirrored = "mirror.example/kube-proxy:v1.34.3";
    let expected = [(APP, APP), (PROXY, PROXY), (mirrored, PROXY)]
        .map(|(name, source)| (name.to_owned(), format!("layer of {source} for amd64")));
    assert_eq!(layers_by_name(&archive), expected.into());
    assert!(!String::from_utf8_lossy(&archive).contains("kube-apiserver"));
}

#[test]
fn an_archive_must_hold_each_architecture_in_use() {
    let project = with_archive(&oci_images(&["amd64"], &[APP]));
    project.append("[nodes.w-2]\nrole = \"worker\"\naddress = \"10.0.0.22\"\narch = \"arm64\"");
    project.run("check").refused("architecture arm64");
    project.write("all.tar", oci_images(&["arm64", "amd64"], &[APP]));
    let layers = layers_by_name(&shipped(project.build(), "base-worker-arm64"));
    assert_eq!(layers[APP], format!("layer of {APP} for arm64"));
}

#[test]
fn an_archive_without_a_layer_or_its_index_is_refused() {
    let mut files = untar(&oci_images(&["amd64"], &[APP]));
    files.retain(|(_, bytes)| !String::from_utf8_lossy(bytes).contains("layer of"));
    with_archive(&tar(&files))
        .run("check")
        .refused(&format!("lacks some of the layers of {APP}"));
    files.retain(|(name, _)| name != "index.json");
    with_archive(&tar(&files))
        .run("check")
        .refused("lacks index.json");
}
