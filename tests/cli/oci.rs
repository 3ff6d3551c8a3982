//! An OCI archive as payload.

use std::collections::BTreeMap;

use crate::common::payload::{IndexedImage, oci_images, tar, untar};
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

/// What the layers in a base's one image archive say.
fn layers_in(project: &Project, base: &str) -> Vec<String> {
    let blobs = untar(&shipped(project, base)).into_iter();
    let layers = blobs.filter(|(_, bytes)| bytes.starts_with(b"note"));
    let mut notes: Vec<String> = layers
        .map(|(_, layer)| String::from_utf8_lossy(&untar(&layer)[0].1).replace("layer of ", ""))
        .collect();
    notes.sort();
    notes
}

fn fetching(image: IndexedImage) -> Project {
    let host = image.serve().host;
    let project = Project::with(&format!(
        "{WORKER}arch = \"arm64\"\n[payload.images]\napp = \"{host}/app:1\""
    ));
    project.run("init").ok();
    project
}

#[test]
fn fetch_takes_each_entry_that_containerd_opens_for_a_platform() {
    let project = fetching(IndexedImage::new(&[
        "linux/386",
        "windows/amd64",
        "linux/amd64/v3",
        "linux/amd64",
        "linux/amd64/v1",
        "linux/arm/v7",
        "linux/arm64/v8",
        "unknown/unknown",
        "?unknown/unknown",
    ]));
    project.fetch("", &[]).ok();
    assert_eq!(
        layers_in(project.build(), "base-control-plane-amd64"),
        ["?unknown/unknown", "linux/amd64", "linux/amd64/v1"]
    );
    assert_eq!(
        layers_in(&project, "base-worker-arm64"),
        ["?unknown/unknown", "linux/arm64/v8"]
    );
}

#[test]
fn an_image_that_containerd_would_not_run_is_refused() {
    for other in ["linux/386", "linux/amd64/v3", "windows/amd64"] {
        let image = IndexedImage::new(&[other, "linux/arm64"]);
        with_archive(&image.archive(Some(APP)))
            .run("check")
            .refused("no image for the architecture amd64");
        fetching(image)
            .fetch("", &[])
            .refused("no image for linux/amd64");
    }
}

#[test]
fn a_name_goes_past_an_index_whose_entry_containerd_would_miss() {
    for (other, kind) in [("linux/386", "index"), ("?unknown/unknown", "manifest")] {
        let image = IndexedImage::new(&["linux/amd64", other]).without_entry(1);
        let project = with_archive(&image.archive(Some(APP)));
        let files: BTreeMap<_, _> = untar(&shipped(project.build(), "base-worker-amd64"))
            .into_iter()
            .collect();
        let index: Json = serde_json::from_slice(&files["index.json"]).unwrap();
        assert_eq!(
            index["manifests"][0]["mediaType"],
            format!("application/vnd.oci.image.{kind}.v1+json")
        );
    }
}

#[test]
fn an_archive_that_was_saved_by_digest_gets_the_name_that_asks_for_it() {
    let image = IndexedImage::new(&["linux/amd64"]);
    let name = format!("example.com/app@{}", image.digest());
    let expected = BTreeMap::from([(name.clone(), "layer of linux/amd64".to_owned())]);
    let project = with_archive(&image.archive(None));
    project.run("check").refused("NAME@sha256");

    let by_pod = project.copy();
    let container = json!({ "name": "c", "image": name.replace('@', ":1@") });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": { "containers": [container] } });
    by_pod
        .write("p.yaml", pod.to_string())
        .append("[bootstrap.manifests]\np = \"p.yaml\"");
    project.append(&format!("app = \"{name}\""));
    for project in [&by_pod, &project] {
        let archive = shipped(project.build(), "base-worker-amd64");
        assert_eq!(layers_by_name(&archive), expected);
    }
    project.run("build --public --check").ok();
}
