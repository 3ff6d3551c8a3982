//! `push`: which images go where. tests/e2e/push.rs has the real registry.

use std::io::Read;

use crate::common::payload::{IndexedImage, image_of, images, oci_images};
use crate::common::registry::MockRegistry;
use crate::common::*;

pub const LOCAL: &str = "[payload.images]\nlocal = 'images/{arch}/*.tar'\n";
const ARM: &str = "[network]\ncni = 'routed'\n[nodes.arm]\nrole = 'worker'\narch = 'arm64'\naddress = '10.0.0.31'\n";
const PLATFORMS: [&str; 3] = ["linux/386", "linux/amd64", "linux/arm64/v8"];

/// Built, with one archive of `docker save`.
pub fn project(more: &str, names: &[&str]) -> Project {
    let project = Project::with(&format!("{more}\n{LOCAL}"));
    project
        .write("images/amd64/a.tar", images("amd64", names))
        .build();
    project
}

fn mirrors(registry: &MockRegistry, entries: &str) -> String {
    format!(
        "[registries.'{}']\nmirrors = {{ {entries} }}\n",
        registry.host
    )
}

fn push(project: &Project, registry: &MockRegistry) -> Done {
    project.push(&format!("--json --to {}", registry.host))
}

/// The first layer of each platform's image, as text.
#[track_caller]
fn layers(registry: &MockRegistry, repository: &str, reference: &str) -> Vec<String> {
    let Some(bytes) = registry.item(repository, "manifests", reference) else {
        return Vec::new();
    };
    let document: Json = serde_json::from_slice(&bytes).unwrap();
    let digest = |descriptor: &Json| descriptor["digest"].as_str().unwrap().to_owned();
    if let Some(entries) = document["manifests"].as_array() {
        let of_entry = |entry| layers(registry, repository, &digest(entry));
        return entries.iter().flat_map(of_entry).collect();
    }
    let layer = &document["layers"][0];
    let mut bytes = registry.item(repository, "blobs", &digest(layer)).unwrap();
    assert_eq!(layer["size"], bytes.len());
    if layer["mediaType"].as_str().unwrap().ends_with("+gzip") {
        let packed = std::mem::take(&mut bytes);
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_end(&mut bytes)
            .unwrap();
    }
    vec![String::from_utf8(payload::untar(&bytes).remove(0).1).unwrap()]
}

/// Built, with an image of several platforms that `fetch` got by what follows its name.
fn fetched(
    more: &str,
    registry: &MockRegistry,
    suffix: impl Fn(&str) -> String,
) -> (Project, String) {
    let image = IndexedImage::new(&PLATFORMS);
    let (digest, upstream) = (image.digest().to_owned(), image.serve());
    let project = Project::with(&format!(
        "{more}{}[payload.images]\napp = '{}/app{}'",
        mirrors(registry, &format!("'{}' = ''", upstream.host)),
        upstream.host,
        suffix(&digest)
    ));
    project.run("init").ok();
    project.fetch("", &[]).ok();
    project.build();
    (project, digest)
}

#[test]
fn images_get_the_names_that_nodes_ask_for() {
    let registry = MockRegistry::start();
    let host = &registry.host;
    let spec = format!(
        "[images]\nregistry = '{host}/k8s'\npause = 'registry.k8s.io/pause:1'\n{}\
         [image-sets.more]\nimages = 'set.tar'\n{LOCAL}",
        mirrors(&registry, "'docker.io' = 'hub', 'quay.io' = ''")
    );
    let project = Project::with(&spec);
    let own = format!("{host}/team/own:1");
    let names = ["nginx:1", "registry.k8s.io/pause:1", &own];
    project
        .write("images/amd64/a.tar", images("amd64", &names))
        .write("set.tar", oci_images(&["amd64"], &["quay.io/a/b:2"]))
        .build();
    let done = push(&project, &registry);
    assert_eq!(done.err, "");
    assert_eq!(done.json()["unasked"], json!([]));
    assert_eq!(
        registry.tags(),
        ["a/b:2", "hub/library/nginx:1", "k8s/pause:1", "team/own:1"]
    );
    assert_eq!(
        layers(&registry, "hub/library/nginx", "1"),
        ["layer of nginx:1"]
    );
    assert_eq!(
        layers(&registry, "a/b", "2"),
        ["layer of quay.io/a/b:2 for amd64"]
    );
    let settings = project
        .output("node-cp-1")
        .text("etc/containerd/certs.d/docker.io/hosts.toml");
    assert!(settings.contains(&format!("https://{host}/v2/hub")));
    assert_eq!(project.sh("ls -A tmp").ok(), "");
}

#[test]
fn a_public_a_sealed_and_an_earlier_result_tell_the_names_too() {
    let registry = MockRegistry::start();
    let project = project("", &["quay.io/a:1"]);
    let set = format!("registries.\"{}\".mirrors.\"quay.io\"=quay", registry.host);
    let script = format!(
        "kubebale build --set '{set}'; kubebale build --set '{set}' --public --out public
         kubebale seal --out sealed --to \"$(cat key.pub)\"; cp -r result earlier; cp -r sealed earlier-sealed"
    );
    project.ssh_key("key").sh(&script).ok();
    let public: Json = serde_json::from_str(&project.read("public/index.json")).unwrap();
    assert_eq!(public["set"], json!([set]));
    for folder in ["earlier", "earlier-sealed"] {
        let (index, sums) = (
            format!("{folder}/index.json"),
            format!("{folder}/SHA256SUMS"),
        );
        let mut older = project.index();
        older.as_object_mut().unwrap().remove("mirrors").unwrap();
        let listed = project
            .read(&sums)
            .replace(&sha256(project.read(&index)), &sha256(older.to_string()));
        project
            .write(&index, older.to_string())
            .write(&sums, listed);
    }
    for words in [
        "public",
        "sealed",
        "earlier",
        "earlier-sealed --identity key",
    ] {
        registry.store().items.clear();
        project
            .push(&format!("{words} --to {}", registry.host))
            .ok();
        assert_eq!(registry.tags(), ["quay/a:1"], "{words}");
    }
    let done = project.push(&format!("earlier-sealed --to {}", registry.host));
    assert!(done.err.contains("--identity"), "{done:?}");
}

#[test]
fn an_image_that_no_node_asks_for_goes_where_the_advice_leads() {
    let registry = MockRegistry::start();
    let project = project("", &["quay.io/a/b:1"]);
    let to = format!("--to https://{}/Site/ --json", registry.host);
    let done = project.push(&to);
    let advice = done.err.split('`').nth(1).unwrap().to_owned();
    assert_eq!(done.json()["unasked"], json!(["quay.io/a/b:1"]));
    assert_eq!(registry.tags(), ["site/a/b:1"]);
    project
        .append(&format!("[registries.'{}']\n{advice}", registry.host))
        .build();
    let done = project.push(&to);
    assert_eq!(done.err, "");
    assert_eq!(done.json()["images"][0]["status"], "present");
}

#[test]
fn nothing_is_written_outside_the_prefix() {
    let registry = MockRegistry::start();
    let spec = mirrors(&registry, "'quay.io' = 'quay', 'ghcr.io' = 'quay2'");
    let project = project(&spec, &["quay.io/a:1", "ghcr.io/a:1"]);
    let host = &registry.host;
    project
        .push(&format!("--to {host}/other"))
        .refused(&format!("use `--to {host}`"));
    let report = project.push(&format!("--to {host}/quay --json")).json();
    assert_eq!(report["skipped"], json!([format!("{host}/quay2/a:1")]));
    assert_eq!(registry.tags(), ["quay/a:1"]);
}

#[test]
fn two_images_for_one_name_are_refused_before_any_request() {
    let registry = MockRegistry::start();
    let spec = mirrors(&registry, "'quay.io' = '', 'ghcr.io' = ''");
    let project = project(&spec, &["quay.io/a:1", "ghcr.io/a:1", "quay.io/0:1"]);
    push(&project, &registry).refused("are different images");
    assert!(registry.store().requests.is_empty());

    for host in ["quay.io", "ghcr.io"] {
        let same = image_of(&format!("{host}/a:1"), &[b"same".to_vec()]);
        project.write(&format!("images/amd64/{host}.tar"), same);
    }
    project.sh("rm images/amd64/a.tar").ok();
    let report = push(project.build(), &registry).json();
    assert_eq!(
        report["images"][0]["names"],
        json!(["ghcr.io/a:1", "quay.io/a:1"])
    );
}

#[test]
fn a_blob_is_sent_once_and_a_second_run_and_a_dry_run_send_nothing() {
    let registry = MockRegistry::start();
    let project = Project::with(&format!("{WORKER}{LOCAL}"));
    let add = |name: &str| {
        let layers = [vec![7; 3 << 20], name.into()];
        project.write(
            &format!("images/amd64/{name}.tar"),
            image_of(&format!("r.example/{name}:1"), &layers),
        );
    };
    for (names, sent, present) in [(&["a", "b"][..], 5, 0), (&["c"], 2, 6)] {
        names.iter().for_each(|name| add(name));
        let before = registry.writes();
        let plan = project
            .build()
            .push(&format!("--dry-run --json --to {}", registry.host))
            .json();
        assert_eq!(registry.writes(), before);
        let report = push(&project, &registry).json();
        assert_eq!(
            (&plan["blobs"], &plan["images"]),
            (&report["blobs"], &report["images"])
        );
        let counts = ["sent", "mounted", "present"].map(|name| report["blobs"][name].clone());
        assert_eq!(counts, [sent, 1, present]);
        assert!(report["blobs"]["bytes"].as_u64().unwrap() < 100_000);
    }
    let before = registry.writes();
    let said = project.push(&format!("--to {}", registry.host)).ok();
    assert_eq!(
        (registry.writes(), said.matches("present").count()),
        (before, 3)
    );
}

#[test]
fn a_tag_has_each_architecture_and_keeps_another_sites() {
    let registry = MockRegistry::start();
    let both = Project::with(&format!("{ARM}{LOCAL}"));
    both.write("images/amd64/a.tar", images("amd64", &["r.example/a:1"]))
        .write(
            "images/arm64/a.tar",
            oci_images(&["arm64"], &["r.example/a:1"]),
        )
        .build();
    let report = push(&both, &registry).json();
    assert_eq!(
        report["images"][0]["platforms"],
        json!(["linux/amd64", "linux/arm64"])
    );
    let arm = "layer of r.example/a:1 for arm64";
    assert_eq!(layers(&registry, "a", "1"), ["layer of r.example/a:1", arm]);

    let other = Project::with(&(mirrors(&registry, "'r.example' = ''") + LOCAL));
    other
        .write(
            "images/amd64/a.tar",
            image_of("r.example/a:1", &[b"newer".to_vec()]),
        )
        .build();
    let moved = &push(&other, &registry).json()["images"][0];
    assert_eq!(moved["replaced"], report["images"][0]["digest"]);
    assert_eq!(moved["kept"], json!(["linux/arm64"]));
    assert_eq!(layers(&registry, "a", "1"), ["newer", arm]);
    assert_eq!(
        push(&other, &registry).json()["images"][0]["status"],
        "present"
    );
}

#[test]
fn a_whole_index_keeps_its_bytes_by_tag_and_by_digest() {
    let registry = MockRegistry::start();
    let image = IndexedImage::new(&PLATFORMS);
    let project = Project::with(&format!(
        "{LOCAL}pinned = 'r.example/pinned@{}'",
        image.digest()
    ));
    project.write("images/amd64/a.tar", image.archive(Some("r.example/a:1")));
    push(project.build(), &registry).ok();
    for (repository, reference) in [
        ("a", "1"),
        ("a", image.digest()),
        ("pinned", image.digest()),
    ] {
        let found = registry.item(repository, "manifests", reference);
        assert_eq!(found.as_ref(), image.blobs.get(image.digest()));
        assert_eq!(layers(&registry, repository, reference).len(), 3);
    }
}

#[test]
fn a_fetched_tag_works_on_a_strict_registry() {
    let registry = MockRegistry::start();
    let (project, _) = fetched(ARM, &registry, |_| ":1".into());
    push(&project, &registry).ok();
    assert_eq!(
        layers(&registry, "app", "1"),
        ["layer of linux/amd64", "layer of linux/arm64/v8"]
    );
    let before = registry.writes();
    push(&project, &registry).ok();
    assert_eq!(registry.writes(), before);
}

#[test]
fn a_digest_that_does_not_resolve_fails_with_the_fix_and_stops_no_other_image() {
    let registry = MockRegistry::start();
    let (project, digest) = fetched("", &registry, |digest| format!(":1@{digest}"));
    project
        .append("local = 'z.tar'")
        .write("z.tar", images("amd64", &["r.example/z:1"]))
        .build();
    let done = project.push(&format!("--to {}", registry.host));
    assert_eq!(done.code, Some(1));
    for words in ["FAILED", "MANIFEST_BLOB_UNKNOWN", " for linux/amd64"] {
        assert!(done.out.contains(words), "{done:?}");
    }
    assert_eq!(registry.tags(), ["z:1"]);

    registry.store().takes_sparse_indexes = true;
    assert_eq!(
        push(&project, &registry).json()["images"][0]["digest"],
        digest
    );
    assert_eq!(layers(&registry, "app", &digest), ["layer of linux/amd64"]);
}

#[test]
fn a_digest_that_only_a_name_states_is_not_reported_as_pushed() {
    let registry = MockRegistry::start();
    let project = project("", &[&format!("r.example/a@sha256:{}", sha256("gone"))]);
    for flags in ["", "--dry-run"] {
        let done = project.push(&format!("--to {} {flags}", registry.host));
        assert!(
            done.code == Some(1) && done.out.contains("the result lacks the manifest"),
            "{done:?}"
        );
    }
}

#[test]
fn a_damaged_result_or_a_bad_destination_sends_nothing() {
    let registry = MockRegistry::start();
    let project = project("", &["r.example/a:1"]);
    let base = project.archive("base-control-plane-amd64");
    let good = std::fs::read(&base).unwrap();
    let other = self::project("", &["r.example/a:2"]);
    let other = std::fs::read(other.archive("base-control-plane-amd64")).unwrap();
    for bad in [&good[..good.len() - 200], &other] {
        std::fs::write(&base, bad).unwrap();
        push(&project, &registry).refused("another hash than index.json");
    }
    std::fs::remove_file(&base).unwrap();
    push(&project, &registry).refused("copy or build");
    for to in ["registry", "me:hunter2@127.0.0.1:1", "127.0.0.1:1/a:1"] {
        let said = project
            .push(&format!("--to {to}"))
            .refused("--to is not a registry");
        assert!(!said.contains("hunter2"));
    }
    let done = push(Project::with("").build(), &registry);
    assert!(done.err.contains("holds no image"), "{done:?}");
    assert!(registry.store().requests.is_empty());
    assert_eq!(project.sh("ls -A tmp").ok(), "");
}

#[test]
fn a_guessed_name_replaces_no_tag_outside_a_prefix() {
    let registry = MockRegistry::start();
    let own = project("", &[&format!("{}/team/app:1", registry.host)]);
    push(&own, &registry).ok();
    let before = layers(&registry, "team/app", "1");
    let other = project("", &["quay.io/team/app:1"]);
    push(&other, &registry).refused("the tag names another image");
    assert_eq!(layers(&registry, "team/app", "1"), before);
}
