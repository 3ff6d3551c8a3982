//! `payload.pins`: one file of pins for several specs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::common::payload::IndexedImage;
use crate::common::server::Server;
use crate::common::*;

const KEY: &str = "payload.pins = \"pins.lock\"\n";

/// Sites in `sites/`, and a server whose programs and tags can move.
struct Fleet {
    project: Project,
    server: Server,
    generation: Arc<Mutex<usize>>,
}

fn image(generation: usize) -> IndexedImage {
    IndexedImage::new(&["linux/amd64", ["linux/arm64", "linux/s390x"][generation]])
}

impl Fleet {
    /// `HOST` in `common` is the server.
    fn new(sites: &[&str], common: &str) -> Self {
        let generation = Arc::new(Mutex::new(0));
        let served = generation.clone();
        let blobs: BTreeMap<_, _> = (0..2).flat_map(|it| image(it).blobs).collect();
        let server = Server::start(move |path, _| {
            let generation = *served.lock().unwrap();
            let last = path.rsplit('/').next().unwrap();
            let body = match blobs.get(last) {
                Some(blob) => blob.clone(),
                None if path.starts_with("/v2") => blobs[image(generation).digest()].clone(),
                None => format!("#!/bin/sh\n# {path} {generation}\n").into_bytes(),
            };
            let status = if last.ends_with(".sha256") { 404 } else { 200 };
            (status, String::new(), body)
        });
        let fleet = Self {
            project: Project::empty(),
            server,
            generation,
        };
        fleet.project.with_mock_helm();
        fleet.common(common);
        for site in sites {
            fleet.site(site, "");
            fleet.sh(&format!("kubebale init sites/{site}")).ok();
        }
        fleet
    }

    fn with_downloads(sites: &[&str]) -> Self {
        Self::new(sites, &format!("{KEY}{}", downloads(1)))
    }

    fn common(&self, text: &str) {
        let text = text.replace("HOST", &self.server.host);
        self.project.write("common.toml", text);
    }

    fn site(&self, name: &str, more: &str) {
        let more = more.replace("HOST", &self.server.host);
        let own = MINIMAL.replace("demo", name);
        let spec = format!("imports = \"../../common.toml\"\n{more}\n{own}");
        self.project
            .write(&format!("sites/{name}/cluster.toml"), spec);
    }

    fn sh(&self, script: &str) -> Done {
        let direct = "export no_proxy=127.0.0.1 NO_PROXY=127.0.0.1 DOCKER_CONFIG=$PWD/docker";
        self.project.mocked(&format!("{direct}\n{script}"))
    }

    fn each(&self, command: &str) {
        self.sh(&format!(
            "for site in sites/*; do kubebale {command} $site; done"
        ))
        .ok();
    }

    fn fetch(&self, site: &str) -> Json {
        let fetched = self.sh(&format!("kubebale fetch sites/{site} --json"));
        fetched.json()["inputs"].clone()
    }

    fn sums(&self, site: &str) -> String {
        self.sh(&format!("kubebale build sites/{site}")).ok();
        self.project
            .read(&format!("sites/{site}/result/SHA256SUMS"))
    }

    fn locks(&self) -> String {
        self.sh("cat sites/*/cluster.lock").ok()
    }

    fn pins(&self) -> String {
        self.project.read("pins.lock")
    }

    fn move_the_tags(&self) {
        *self.generation.lock().unwrap() = 1;
    }
}

fn downloads(version: u8) -> String {
    format!(
        "payload.binaries.tool = \"http://HOST/tool-{version}\"\npayload.images.app = \"HOST/app:{version}\"\n"
    )
}

#[test]
fn a_new_version_changes_one_file_and_the_old_pins_go_with_their_last_site() {
    let fleet = Fleet::with_downloads(&["a", "b"]);
    let locks = fleet.locks();
    fleet.each("fetch");
    assert_eq!(fleet.server.saw("/manifests/1 "), 1);
    assert_eq!(fleet.pins().matches(image(0).digest()).count(), 1);

    fleet.common(&format!("{KEY}{}", downloads(2)));
    fleet.fetch("a");
    assert!(fleet.pins().contains("app:1") && fleet.pins().contains("tool-1"));
    // The other site can build already, but a review asks for its own record.
    let borrowed = fleet.sums("b");
    for command in ["check", "fetch"] {
        let done = fleet.sh(&format!("kubebale {command} --locked sites/b"));
        done.refused("tool-2");
    }
    fleet.fetch("b");
    assert_eq!(fleet.sums("b"), borrowed);
    assert!(!fleet.pins().contains("app:1") && !fleet.pins().contains("tool-1"));
    for command in ["check", "fetch", "build"] {
        fleet.each(&format!("{command} --locked"));
    }
    assert_eq!(fleet.locks(), locks);
}

#[test]
fn another_sites_pins_change_no_byte_of_a_result() {
    let airgap = "payload.airgap = true\npayload.binaries = { kubelet = \"http://HOST/k\", kubectl = \"http://HOST/c\" }\n\
                  images = { etcd = \"HOST/etcd:3.5.21-0\", pause = \"HOST/pause:3.10\", coredns = \"HOST/coredns:v1.12.1\", \
                  api-server = \"HOST/a:v1.34.3\", controller-manager = \"HOST/c:v1.34.3\", scheduler = \"HOST/s:v1.34.3\", \
                  kube-proxy = \"HOST/p:v1.34.3\" }\n";
    let fleet = Fleet::new(&["a", "b"], &format!("{KEY}{airgap}"));
    let public = |site: &str| {
        let build = format!("kubebale build --public sites/{site} --out public-{site} >&2");
        fleet.sh(&format!("{build}; cat public-{site}/SHA256SUMS"))
    };
    fleet.fetch("a");
    let alone = (fleet.sums("a"), public("a").ok());

    let pod = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{containers: [{{name: c, image: '{}/own:1'}}]}}}}",
        fleet.server.host
    );
    fleet.project.write("sites/b/pod.yaml", pod);
    fleet.site(
        "b",
        "bootstrap.manifests.a = \"pod.yaml\"\nimages.registry = \"mirror.example\"",
    );
    public("b").refused("kubebale fetch");
    fleet.fetch("b");
    assert_eq!((fleet.sums("a"), public("a").ok()), alone);
    public("b").ok();
    let listed = "tar -xzOf public-b/*-base-* var/lib/kubebale/images/list";
    assert!(fleet.sh(listed).ok().contains("/own:1"));
}

#[test]
fn a_tag_means_the_same_in_every_site_until_its_line_is_deleted() {
    let fleet = Fleet::with_downloads(&["a", "b"]);
    let first = fleet.fetch("a");
    fleet.move_the_tags();
    assert_eq!(fleet.fetch("b"), first);

    let locks = fleet.locks();
    fleet
        .sh("mkdir old; cp -R common.toml pins.lock sites old; sed -i '/app:1\" = /d' pins.lock")
        .ok();
    fleet.sh("kubebale build sites/b").refused("does not pin");
    fleet.each("fetch");
    assert!(!fleet.pins().contains(image(0).digest()));
    assert_eq!(fleet.fetch("b")["binaries"], first["binaries"]);
    assert_eq!(fleet.locks(), locks);
    let said = fleet.sh("kubebale diff old .").ok();
    assert_eq!(said.matches(image(1).digest()).count(), 1, "{said}");
    assert!(said.contains("In sites/a, sites/b:"), "{said}");
}

#[test]
fn pins_move_in_and_out_unchanged() {
    let fleet = Fleet::new(&["a", "b"], &downloads(1));
    let first = fleet.fetch("a");
    fleet.move_the_tags();
    let second = fleet.fetch("b");
    assert_ne!(first, second);
    let base = || {
        let sums = fleet.sums("b");
        let base = sums.lines().find(|line| line.contains("-base-"));
        base.unwrap().to_owned()
    };
    let before = base();

    for key in [KEY, "payload.pins = \"other/pins.lock\"\n", ""] {
        fleet.common(&format!("{key}{}", downloads(1)));
        assert_eq!(base(), before, "{key}");
        for command in ["check", "fetch"] {
            let done = fleet.sh(&format!("kubebale {command} --locked sites/b"));
            done.refused("the pins");
        }
        for _ in 0..2 {
            assert_eq!(
                [fleet.fetch("a"), fleet.fetch("b")],
                [first.clone(), second.clone()]
            );
        }
        assert_eq!(base(), before, "{key}");
        assert_eq!(fleet.locks().contains("sha256:"), key.is_empty());
        assert_eq!(fleet.pins().contains("sha256:"), key == KEY);
        fleet.each("check --locked");
    }
}

#[test]
fn a_deleted_site_is_dropped_and_a_moved_or_absent_one_is_not() {
    let fleet = Fleet::with_downloads(&["a", "b", "c"]);
    fleet.site("c", "payload.binaries.own = \"http://HOST/own\"");
    fleet.each("fetch");
    let (pins, sums) = (fleet.pins(), fleet.sums("c"));
    fleet
        .sh("mkdir -p part/sites; cp common.toml pins.lock part; cp -R sites/a part/sites; kubebale fetch part/sites/a")
        .ok();
    assert_eq!(fleet.project.read("part/pins.lock"), pins);

    fleet.move_the_tags();
    fleet.sh("rm -r part; mv sites/c sites/z").ok();
    fleet.fetch("a");
    assert_eq!(fleet.pins(), pins);
    fleet.fetch("z");
    assert_eq!(fleet.pins(), pins.replace("sites/c", "sites/z"));
    assert_eq!(fleet.sums("z"), sums);

    fleet.sh("rm -r sites/z").ok();
    fleet.fetch("a");
    assert!(!fleet.pins().contains("/own") && fleet.pins().contains("sites/b"));
}

#[test]
fn fetches_at_once_lose_nothing() {
    let sites = ["a", "b", "c", "d", "e", "f"];
    let fleet = Fleet::with_downloads(&sites);
    for site in sites {
        let own = format!("payload.binaries.own = \"http://HOST/own-{site}\"");
        fleet.site(site, &own);
    }
    fleet
        .sh("for site in sites/*; do kubebale fetch $site & done; wait")
        .ok();
    fleet.each("check --locked");
}

#[test]
fn the_file_may_be_saved_in_any_way_and_a_bad_one_is_named_and_kept() {
    let fleet = Fleet::with_downloads(&["a"]);
    fleet.fetch("a");
    let (pins, sums) = (fleet.pins(), fleet.sums("a"));
    let saved = format!("\u{feff}{}", pins.replace('\n', "\r\n"));
    fleet.project.write("pins.lock", &saved);
    fleet.fetch("a");
    assert_eq!((fleet.pins(), fleet.sums("a")), (saved, sums));

    let secret = fleet.project.read("sites/a/cluster.secret");
    for (text, cause) in [
        (format!("<<<<<<< HEAD\n{pins}"), "merge conflict"),
        (pins.replace("format = 1", "format = 2"), "newer kubebale"),
        (fleet.locks(), "a file of its own"),
        (secret.clone(), "a file of its own"),
    ] {
        fleet.project.write("pins.lock", &text);
        for command in ["fetch", "check", "build", "build --public"] {
            let done = fleet.sh(&format!("kubebale {command} sites/a"));
            let said = done.refused(cause);
            assert!(said.contains("cannot read pins.lock") && !said.contains(&secret[..64]));
        }
        assert_eq!(fleet.pins(), text);
    }
    fleet
        .sh("rm pins.lock; kubebale build sites/a")
        .refused("pins.lock does not exist");
    fleet.fetch("a");
    assert_eq!(fleet.pins(), pins);
}

#[test]
fn a_recovered_lock_is_the_one_that_was_lost() {
    let fleet = Fleet::with_downloads(&["a"]);
    fleet.fetch("a");
    let (sums, lock) = (fleet.sums("a"), fleet.locks());
    fleet
        .sh(
            "cd sites/a; tar -xzOf result/*-node-* etc/kubebale/node.json > node.json
             rm cluster.lock; kubebale init --recover node.json",
        )
        .ok();
    assert_eq!((fleet.sums("a"), fleet.locks()), (sums, lock));
}

#[test]
fn each_site_has_its_own_rendering_of_one_archive_of_a_chart() {
    let chart = "charts.app = { source = \"oci://r.example/app\", version = \"1.0.0\" }\n";
    let fleet = Fleet::new(&["a", "b", "c", "d"], &format!("{KEY}{chart}"));
    fleet
        .project
        .write("served/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write(
            "served/templates/all.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {all: xVALUES}}",
        );
    for site in ["c", "d"] {
        fleet.site(site, "charts.app.values.password = \"the-same\"");
    }
    let locks = fleet.locks();
    let pin = |site: &str| fleet.fetch(site)["charts"]["app"].clone();
    let plain = pin("a");
    fleet.sh("touch served/published-again").ok();
    let calls = fleet.project.read("mock/calls");
    assert_eq!(pin("b"), plain);
    assert_eq!(fleet.project.read("mock/calls"), calls);

    let salted = [pin("c"), pin("d")];
    assert_ne!(salted[0]["salted"], salted[1]["salted"]);
    assert!(salted.iter().all(|it| it["archive"] == plain["archive"]));
    let pins = fleet.pins();
    assert_eq!(pins.matches("[inputs.charts.app]").count(), 3);
    fleet.sh("rm -r cache served/published-again").ok();
    fleet.each("fetch");
    fleet.each("build --locked");
    assert_eq!((fleet.pins(), fleet.locks()), (pins, locks));
}

#[test]
fn a_sites_own_digest_never_becomes_the_shared_one() {
    let fleet = Fleet::new(&["a", "b"], &downloads(1));
    let old = fleet.fetch("a");
    fleet.move_the_tags();
    let new = fleet.fetch("b");
    fleet.common(&format!("{KEY}{}", downloads(1)));
    fleet.fetch("b");
    fleet.fetch("a");
    fleet
        .sh(r"sed -i '/^\[digests\]/,/^$/{/sha256:/d}' pins.lock")
        .ok();
    assert_eq!([fleet.fetch("a"), fleet.fetch("b")], [old, new]);
}
