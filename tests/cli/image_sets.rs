//! Image sets, from the spec to a node under `--root`. tests/e2e/image_sets.rs has running nodes.

use crate::common::payload::{IndexedImage, image_of, images, noise, program};
use crate::common::*;

const SET: &str = "images-gpu-amd64";
const APP: &str = "example.com/app:1";
const NODES: &str = r#"
[network]
cni = "none"
[nodes.gpu-1]
role = "worker"
address = "10.0.0.21"
labels = { gpu = "yes", cores = "64" }
[nodes.w-1]
role = "worker"
address = "10.0.0.22"
labels.cores = "8"
"#;
const GPU: &str = "[image-sets.gpu]\nimages = \"app.tar\"\nwhen.nodes = \"gpu-*\"\n";

fn project(more: &str) -> Project {
    let project = Project::with(&format!("{NODES}{more}"));
    set_version(&project, 1);
    project
}

fn set_version(project: &Project, version: u8) {
    let name = format!("example.com/app:{version}");
    project.write("app.tar", image_of(&name, &[noise(&name, 100_000)]));
}

/// With stand-ins for the built-in images and programs.
fn air_gapped(project: Project) -> Project {
    let plain = Project::with(NODES).run("images --json").json();
    let all = plain["images"].as_array().unwrap().iter();
    let names: Vec<&str> = all.map(|it| it["name"].as_str().unwrap()).collect();
    project
        .write("program", program("amd64"))
        .write("built-in.tar", images("amd64", &names))
        .append("[payload]\nairgap = true\nimages.all = \"built-in.tar\"\nbinaries = { kubelet = \"program\", kubectl = \"program\" }");
    project
}

fn apply(project: &Project, outputs: &str) -> Done {
    let paths = outputs
        .split(' ')
        .map(|output| format!("result/*-{output}-*"));
    let paths = Vec::from_iter(paths).join(" ");
    project.sh(&format!(
        "mkdir -p root; kubebale apply --root root --unsigned --json {paths}"
    ))
}

fn images_in(project: &Project, output: &str) -> Json {
    let tree = project.output(output);
    let path = tree.0.keys().find(|path| path.ends_with(".json")).unwrap();
    serde_json::from_str::<Json>(&tree.text(path)).unwrap()["images"].clone()
}

fn sets_of(project: &Project, output: &str) -> Json {
    project.index()["outputs"][output]["image-sets"].clone()
}

fn changed_outputs(before: &Json, after: &Json) -> Vec<String> {
    let outputs = after["outputs"].as_object().unwrap().iter();
    let changed = outputs.filter(|(name, it)| before["outputs"][name]["sha256"] != it["sha256"]);
    changed.map(|(name, _)| name.clone()).collect()
}

/// How many files of their own hold an image, with hard links counted once.
fn copies(project: &Project) -> String {
    project
        .sh("find root -type f -size +90k -printf '%i\\n' | sort -u | wc -l")
        .ok()
}

#[test]
fn a_set_is_one_public_archive_for_the_chosen_nodes_and_changes_no_other() {
    let project = project("");
    let without = project.build().index();
    let first = project.append(GPU).build().index();
    assert_eq!(changed_outputs(&without, &first), [SET, "node-gpu-1"]);
    assert_eq!(first["outputs"][SET]["secret"], false);
    assert_eq!(sets_of(&project, "node-gpu-1"), json!([SET]));
    assert_eq!(images_in(&project, SET), json!([APP]));

    set_version(&project, 2);
    assert_eq!(changed_outputs(&first, &project.build().index()), [SET]);

    let whole = project.index();
    project
        .replace("\"demo\"", "\"other\"")
        .replace("1.34.3", "1.33.4")
        .sh("rm -r cluster.lock cluster.secret result; kubebale build --public --only 'images-*'")
        .ok();
    assert!(changed_outputs(&whole, &project.index()).is_empty());
}

#[test]
fn by_default_a_set_goes_to_all_that_take_workloads_once_for_each_architecture() {
    let project = project(
        "[pools.small]\narch = \"arm64\"\nserving-certs = \"unverified\"\n[image-sets.apps]\nimages = \"{arch}.tar\"",
    );
    for arch in ["amd64", "arm64"] {
        project.write(&format!("{arch}.tar"), images(arch, &[APP]));
    }
    project.build();
    assert_eq!(sets_of(&project, "node-cp-1"), json!(["images-apps-amd64"]));
    assert_eq!(
        sets_of(&project, "pool-small"),
        json!(["images-apps-arm64"])
    );
    project.replace("schedulable = true", "").build();
    assert_eq!(sets_of(&project, "node-cp-1"), Json::Null);
    project.append("when.nodes = \"*\"").build();
    assert_eq!(sets_of(&project, "node-cp-1"), json!(["images-apps-amd64"]));
}

#[test]
fn a_set_is_applied_changed_rolled_back_and_dropped_with_no_restart() {
    let project = project(GPU);
    let done = apply(project.build(), "base-worker node-gpu-1");
    assert!(
        done.err
            .contains("also needs the image set images-gpu-amd64"),
        "{}",
        done.err
    );
    project
        .run("status --root root")
        .refused("images-gpu-amd64 is missing");
    assert_eq!(apply(&project, "images-gpu").json()["restarts"], json!([]));
    let list = || project.read("root/var/lib/kubebale/images/sets/gpu.list");
    let status = || project.run("status --root root --json").json();
    assert_eq!(status()["image_sets"], json!([SET]));

    set_version(&project, 2);
    assert_eq!(
        apply(project.build(), "images-gpu").json()["restarts"],
        json!([])
    );
    assert!(list().ends_with(" example.com/app:2\n"));
    project.run("rollback --root root").ok();
    assert!(list().ends_with(" example.com/app:1\n"));
    assert_eq!(status()["ok"], true);

    project.replace("\"gpu-*\"", "\"w-*\"").build();
    assert_eq!(apply(&project, "node-gpu-1").json()["restarts"], json!([]));
    assert!(
        project
            .files("root/var/lib/kubebale/images/sets")
            .is_empty()
    );
    assert_eq!(status()["image_sets"], Json::Null);
    apply(&project, "images-gpu").refused("another node's image set");
    project.run("rollback --root root").ok();
    assert!(list().ends_with(" example.com/app:1\n"));
}

#[test]
fn a_node_holds_an_image_once_however_it_came() {
    let project = project(&format!("{GPU}[image-sets.all]\nimages = \"app.tar\""));
    let outputs = "base-worker images-all images-gpu node-gpu-1";
    project
        .build()
        .sh(&format!(
            "mkdir root; for it in {outputs}; do tar -xzf result/*-$it-* -C root; done"
        ))
        .ok();
    let status = project.run("status --root root --json").json();
    assert_eq!(status["image_sets"], json!(["images-all-amd64", SET]));
    assert_eq!(copies(&project), "1\n");
    apply(&project, outputs).ok();
    assert_eq!(copies(&project), "1\n");

    project
        .append("[payload.images]\napp = \"app.tar\"")
        .build();
    assert_eq!(images_in(&project, SET), Json::Null);
    project.write("other.tar", images("amd64", &[APP]));
    project.replace("app = \"app.tar\"", "app = \"other.tar\"");
    project
        .run("build")
        .refused("different images that are called example.com/app:1");
}

#[test]
fn delta_seal_verify_render_and_the_sbom_know_a_set() {
    let project = project(GPU);
    project.run("build --init --out old").ok();
    set_version(&project, 2);
    project
        .build()
        .ssh_key("key").sh("kubebale delta old result --out delta; kubebale patch old delta --out new; diff -r result new
             kubebale seal result --to \"$(cat key.pub)\" --out sealed
             cmp result/*-images-* sealed/*-images-*; kubebale verify sealed --identity key
             kubebale render --node gpu-1 --out tree; test -f tree/var/lib/kubebale/images/sets/gpu.list")
        .ok();
    let sbom: Json = serde_json::from_str(&project.sh("cat result/*.cdx.json").ok()).unwrap();
    let mut components = sbom["components"].as_array().unwrap().iter();
    let image = components.find(|it| it["name"] == "example.com/app:2");
    assert_eq!(image.unwrap()["properties"][0]["value"], SET);
    project
        .sh("truncate -s -9 new/*-images-*; kubebale verify new")
        .refused("demo-images-gpu-amd64");
}

#[test]
fn a_charts_images_go_to_its_set_in_a_public_build_too() {
    let registry = IndexedImage::new(&["linux/amd64"]).serve();
    let image = format!("{}/shop:1", registry.host);
    let project = air_gapped(project("[charts.shop]\nsource = \"chart\""));
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a" }, "spec": { "containers": [{ "name": "a", "image": image }] } });
    project
        .with_mock_helm()
        .write("chart/Chart.yaml", "name: shop\nversion: 1.0.0\n")
        .write("chart/templates/all.yaml", pod.to_string())
        .run("init")
        .ok();
    project.fetch_charts("").ok();
    let in_base = || {
        images_in(&project, "base-worker-amd64")
            .to_string()
            .contains(&image)
    };
    project.build();
    assert!(in_base());

    project.replace("\"chart\"", "\"chart\"\nimage-set = \"apps\"");
    project.run("build").refused("kubebale fetch");
    project.fetch_charts("").ok();
    let whole = project.build().index();
    assert!(!in_base());
    assert_eq!(images_in(&project, "images-apps-amd64"), json!([image]));
    project
        .sh("rm -r result chart; kubebale build --public")
        .ok();
    assert!(project.index()["outputs"]["images-apps-amd64"].is_object());
    assert!(changed_outputs(&whole, &project.index()).is_empty());
}

#[test]
fn a_workload_that_could_land_without_its_image_is_a_finding() {
    let affinity = |expression: Json| {
        json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{ "matchExpressions": [expression] }] } } } })
    };
    let project = air_gapped(project(&format!(
        "{GPU}[bootstrap.manifests]\napp = \"app.yaml\""
    )));
    project.replace("schedulable = true", "");
    let lands_on = |object: Json| {
        let done = project.write("app.yaml", object.to_string()).run("check");
        assert_eq!(
            done.passed(),
            !done.err.contains("image-placement"),
            "{}",
            done.err
        );
        let mut names = ["cp-1", "w-1"].into_iter();
        names.find(|name| done.err.contains(&format!("could run on the node {name}")))
    };
    let pod = |mut spec: Json| {
        spec["containers"] = json!([{ "name": "a", "image": APP }]);
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a" }, "spec": spec })
    };
    for (spec, expected) in [
        (json!({}), Some("w-1")),
        (json!({ "nodeSelector": { "gpu": "yes" } }), None),
        (
            json!({ "nodeSelector": { "kubernetes.io/hostname": "gpu-1" } }),
            None,
        ),
        (
            json!({ "nodeSelector": { "kubernetes.io/os": "linux" } }),
            Some("w-1"),
        ),
        (
            json!({ "nodeSelector": { "set-by-an-operator": "yes" } }),
            Some("w-1"),
        ),
        (json!({ "nodeName": "gpu-1" }), None),
        (json!({ "nodeName": "cp-1" }), Some("cp-1")),
        (
            json!({ "tolerations": [{ "operator": "Exists" }] }),
            Some("cp-1"),
        ),
        (
            json!({ "tolerations": [{ "key": "other", "operator": "Exists" }] }),
            Some("w-1"),
        ),
        (
            affinity(json!({ "key": "gpu", "operator": "Exists" })),
            None,
        ),
        (
            affinity(json!({ "key": "cores", "operator": "Gt", "values": ["16"] })),
            None,
        ),
        (
            affinity(json!({ "key": "gpu", "operator": "NotIn", "values": ["no"] })),
            Some("w-1"),
        ),
    ] {
        assert_eq!(lands_on(pod(spec.clone())), expected, "{spec}");
    }
    let custom = |spec: Json| json!({ "apiVersion": "example.com/v1", "kind": "Trainer", "metadata": { "name": "a" }, "spec": spec });
    assert_eq!(lands_on(custom(json!({ "image": APP }))), Some("w-1"));
    assert_eq!(
        lands_on(custom(
            json!({ "image": APP, "nodeSelector": { "gpu": "yes" } })
        )),
        None
    );

    project.replace("labels.cores = \"8\"", "taints = \"db=yes:NoSchedule\"");
    assert_eq!(lands_on(pod(json!({}))), None);
    assert_eq!(images_in(project.build(), SET), json!([APP]));
    assert!(
        !images_in(&project, "base-worker-amd64")
            .to_string()
            .contains(APP)
    );
    project
        .append("[static-pods.own]\nsource = \"app.yaml\"")
        .run("check")
        .refused("image-placement");
}

#[test]
fn apply_removes_the_versions_that_only_tar_knew_of() {
    let project = project(GPU);
    apply(project.build(), "base-worker node-gpu-1").ok();
    for version in [1, 2] {
        set_version(&project, version);
        project
            .build()
            .sh("tar -xzf result/*-images-* -C root")
            .ok();
    }
    set_version(&project, 3);
    project.write("root/var/lib/kubebale/images/sets/own.tar", "the host's");
    apply(project.build(), "images-gpu").ok();
    assert_eq!(copies(&project), "2\n");
    assert_eq!(project.files("root/var/lib/kubebale/images/sets").len(), 3);
    project.run("rollback --root root").ok();
    project.run("status --root root").ok();
}

/// A pod on any worker runs an image of the bases, and one on the set's node runs `image`.
fn with_pods(image: &str) -> Project {
    let project = air_gapped(project(&format!(
        "{GPU}[bootstrap.manifests]\napp = \"app.yaml\""
    )));
    let pod = |name: &str, spec: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
        )
    };
    let pods = pod("web", "containers: [{name: a, image: 'example.com/web:1'}]")
        + &pod(
            "app",
            &format!("nodeName: gpu-1, containers: [{{name: a, image: '{image}'}}]"),
        );
    project
        .append("images.web = \"web.tar\"")
        .write("web.tar", images("amd64", &["example.com/web:1"]))
        .write("app.yaml", pods);
    project
}

#[test]
fn a_build_of_some_outputs_is_held_to_the_same_rules_and_gives_the_same_bytes() {
    let project = with_pods(APP);
    let whole = project.build().index();
    let manifest = project.output("node-w-1").yaml("etc/kubebale/node.json");
    let required = manifest["requires"]["images"].to_string();
    assert!(
        required.contains("web:1") && !required.contains(APP),
        "{required}"
    );

    let pods = project.read("app.yaml");
    for only in ["node-*", "base-*", "images-*"] {
        let build = format!("build --only {only}");
        project.run(&build).ok();
        assert!(changed_outputs(&whole, &project.index()).is_empty());
        project.write("app.yaml", pods.replace("gpu-1", "w-1"));
        project.run(&build).refused("image-placement");
        project.write("app.yaml", &pods).sh("mv app.tar away").ok();
        project.run(&build).refused("app.tar");
        project.sh("mv away app.tar").ok();
    }
    project.write("web.tar", images("amd64", &["example.com/web:1", APP]));
    project
        .run("build --only images-*")
        .refused("different images");
}

#[test]
fn a_review_without_the_sets_archive_blames_no_base() {
    let (old, new) = (with_pods(APP), with_pods("example.com/app:2"));
    let script = format!(
        "rm app.tar {0}/app.tar; kubebale diff {0} . --json",
        old.root().display()
    );
    let review = new.sh(&script).json();
    let changed = review["changes"].as_object().unwrap().keys();
    assert_eq!(Vec::from_iter(changed), ["node-cp-1"]);
}

#[test]
fn a_name_that_only_an_object_gives_must_be_listed_for_the_public_builds_sake() {
    let image = IndexedImage::new(&["linux/amd64"]);
    let name = format!("example.com/app@{}", image.digest());
    let project = with_pods(&name);
    project.write("app.tar", image.archive(Some(APP)));
    project
        .run("build --init")
        .refused(&format!("add \"{name}\""));
    let whole = project
        .replace("\"app.tar\"", &format!("[\"app.tar\", \"{name}\"]"))
        .build()
        .index();
    assert_eq!(images_in(&project, SET), json!([APP, name]));
    project.run("build --public").ok();
    assert!(changed_outputs(&whole, &project.index()).is_empty());
}
