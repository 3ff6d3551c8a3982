//! Stock tools judge what `export --base` writes.

use crate::common::payload::{image_of, noise};
use crate::common::*;
use crate::lab::{self, registry::Registry};

const IMAGES: [&str; 3] = ["a", "b", "c"];

fn write_image(project: &Project, name: &str, seed: &str) {
    let image = image_of(&format!("example.com/{name}:1"), &[noise(seed, 100_000)]);
    project.write(&format!("{name}.tar"), image);
}

/// Runs a script in which `crane` is the lab's.
fn with_crane(project: &Project, script: &str) -> Done {
    let tools = lab::folder().join("tools/bin");
    project.sh(&format!("PATH=$PATH:{}\n{script}", tools.display()))
}

fn project() -> Project {
    let project = Project::with(&format!(
        "{WORKER}[host]\nlayout = \"usr\"\n[payload]\nbinaries.kubebale = \"tool\"\nimages.all = \"*.tar\"\n"
    ));
    project.write("tool", "#!/bin/sh\n");
    IMAGES
        .iter()
        .for_each(|name| write_image(&project, name, name));
    project
}

fn layers(project: &Project, image: &str) -> Vec<Json> {
    let manifest = with_crane(project, &format!("crane manifest {image}")).ok();
    let manifest: Json = serde_json::from_str(&manifest).unwrap();
    manifest["layers"].as_array().unwrap().clone()
}

#[test]
fn crane_validates_the_layout_and_one_changed_image_changes_one_layer() {
    let project = project();
    let registry = Registry::start(&project);
    let publish = |tag: &str| {
        let image = format!("{}/base:{tag}", registry.host);
        let export = format!("export result --base worker --format oci --out {tag} --json");
        let digest = project.build().run(&export).json()["digest"].clone();
        let push = format!(
            "crane push {tag} {image} >&2; crane validate --remote {image}; crane digest {image}"
        );
        let said = with_crane(&project, &push).ok();
        assert!(
            said.starts_with("PASS") && said.contains(digest.as_str().unwrap()),
            "{said}"
        );
        layers(&project, &image)
    };
    let before = publish("one");
    write_image(&project, "b", "changed");
    let after = publish("two");
    assert_eq!([before.len(), after.len()], [1 + IMAGES.len(); 2]);
    let same = Vec::from_iter(before.iter().zip(&after).map(|(old, new)| old == new));
    assert_eq!(same, [true, true, false, true]);

    // The flattened image is a base that a node takes as its own.
    let unpack = format!(
        "mkdir root; crane export {}/base:two - | tar -xpf - -C root
         kubebale apply --root root --unsigned result/*-base-worker-* result/*-node-w-1-*; kubebale status --root root",
        registry.host
    );
    with_crane(&project, &unpack).ok();
}

#[test]
fn the_manuals_commands_stack_the_layers_on_an_os_image() {
    let project = project();
    let registry = Registry::start(&project);
    let page = manual::page("docs/guides/image-based-hosts.md");
    let script = page.section("Layers for bootc").script();
    let script = script.replace("registry.example.com", &registry.host.to_string());
    let os = format!("{}/os", registry.host);
    with_crane(project.build(), &format!("crane push a.tar {os}:plain")).ok();
    for _ in 0..2 {
        with_crane(&project, &script).ok();
    }
    let stacked = format!("{os}:worker");
    with_crane(&project, &format!("crane validate --remote {stacked}")).ok();
    let blobs = project.files("base/blobs/sha256");
    let is_ours = |layer: &Json| {
        blobs
            .iter()
            .any(|blob| layer["digest"] == format!("sha256:{blob}"))
    };
    let ours = Vec::from_iter(layers(&project, &stacked).iter().map(is_ours));
    assert_eq!(ours, [false, true, true, true, true]);
}

#[test]
fn an_os_rollback_reads_the_clusters_version_from_real_etcds_data() {
    let project = project();
    project.append("[images]\netcd = \"registry.k8s.io/etcd:3.5.32-0\"");
    project
        .replace("1.34.3", "1.33.4")
        .run("build --init --out old")
        .ok();
    project
        .replace("1.33.4", "1.34.3")
        .replace("3.5.32-0", "3.6.5-0")
        .build();
    let upgrade = "mkdir root; tar -xpzf old/*-base-control* -C root
        kubebale apply --root root --unsigned old/*-node-cp-1-*
        kubebale apply --root root --unsigned --hold result/*-node-cp-1-*
        rm -r root/usr; tar -xpzf result/*-base-control* -C root; kubebale boot --root root
        rm -r root/usr; tar -xpzf old/*-base-control* -C root; kubebale boot --root root";
    project.sh(upgrade).ok();
    // Data of an unknown version may be the newer etcd's.
    project.run("status --root root").refused("[etcd-version]");

    let etcd = format!(
        "ip link set lo up; {}/rootfs/usr/bin/etcd --data-dir root/var/lib/etcd 2> log &
         until grep -qs 'cluster version is updated' log; do kill -0 $!; sleep 0.1; done; kill $!; wait",
        lab::folder().display()
    );
    project
        .write("etcd.sh", etcd)
        .sh("timeout 120 unshare --net sh -e etcd.sh")
        .ok();
    project.run("boot --root root").ok();
    assert!(
        project
            .run("status --root root")
            .ok()
            .contains("demo, Kubernetes 1.33.4")
    );
}
