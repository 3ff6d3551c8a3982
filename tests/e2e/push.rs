//! `push` to Debian's docker-registry, with TLS and a password. crane judges what arrives.

use crate::common::payload::{image_of, noise};
use crate::common::*;
use crate::lab::registry::SiteRegistry;
use crate::lab::{self, LATEST};
use crate::released::{FIRST, SECOND, binary_of};

#[test]
fn fetched_and_saved_images_arrive_by_tag_and_by_digest() {
    let project = Project::with(
        "[network]\ncni = 'routed'\n[nodes.arm]\nrole = 'worker'\narch = 'arm64'\naddress = '10.0.0.31'",
    );
    let registry = SiteRegistry::start(&project);
    let (host, images) = (&registry.host, lab::images(LATEST).display().to_string());
    let sh = |script: &str| registry.sh(&project, script);
    let digest = sh(&format!(
        "crane push {images}/pause.tar {host}/up/app:amd64 >&2
         for arch in 386 arm64; do crane mutate --set-platform linux/$arch {host}/up/app:amd64 -t {host}/up/app:$arch >&2; done
         crane index append -m {host}/up/app:386 -m {host}/up/app:amd64 -m {host}/up/app:arm64 -t {host}/up/app:1 >&2
         crane copy {host}/up/app:1 {host}/up/pinned:1; crane digest {host}/up/app:1"
    ))
    .ok();
    let digest = digest.trim();
    // Under its other name, the registry stands for an upstream one.
    let upstream = host.replace("127.0.0.1", "localhost");
    let logins = project.read("docker/config.json");
    let mut logins: Json = serde_json::from_str(&logins).unwrap();
    logins["auths"][&upstream] = logins["auths"][host].clone();
    project
        .write("docker/config.json", logins.to_string())
        .write(
            "big.tar",
            image_of("example.com/big:1", &[noise("big", 3 << 20)]),
        )
        .append(&format!(
            "{}mirrors = {{ '{upstream}' = 'site', 'example.com' = 'site' }}
             [payload.images]\nboth = ['{upstream}/up/app:1', '{upstream}/up/pinned@{digest}']
             [image-sets.big]\nimages = 'big.tar'\nwhen.role = 'control-plane'",
            registry.section()
        ));
    sh("kubebale init; kubebale fetch; kubebale build --public").ok();

    let push = format!("kubebale push --to {host} --json");
    sh(&format!("DOCKER_CONFIG=none {push}")).refused("docker login");
    sh(&format!("SSL_CERT_FILE= {push}")).refused("not trusted");
    let report = sh(&push).json();
    assert!(report["blobs"]["mounted"].as_u64() >= Some(3), "{report}");

    let judge = format!(
        "crane validate --remote {host}/site/big:1; crane validate --remote {host}/site/up/app:1
         for name in app@{digest} pinned@{digest}; do test $(crane digest {host}/site/up/$name) = {digest}; done
         for arch in amd64 arm64; do for name in app:1 app@{digest} pinned@{digest}; do
           test $(crane digest --platform linux/$arch {host}/site/up/$name) = $(crane digest {host}/up/app:$arch)
           crane export --platform linux/$arch {host}/site/up/$name - | tar -t | grep pause
         done; done"
    );
    sh(&judge).ok();
    let writes = || {
        project
            .read("registry/log")
            .lines()
            .filter(|it| it.contains("\"PUT ") || it.contains("\"POST "))
            .count()
    };
    let before = writes();
    let again = sh(&push).json();
    assert!(
        before > 0 && writes() == before && again["blobs"]["sent"] == 0,
        "{again}"
    );

    // Without the upstream repositories, nothing but what was pushed keeps the index's bytes.
    let pinned = format!("crane export {host}/site/up/pinned@{digest} - | tar -t | grep pause");
    sh(&format!(
        "rm -r registry/data/docker/registry/v2/repositories/up
         docker-registry garbage-collect registry/config.yml | grep 'eligible for deletion: '; {pinned}"
    ))
    .ok();
}

mod long {
    use super::*;

    #[test]
    fn an_earlier_releases_result_is_pushed_under_its_mirrors() {
        [FIRST, SECOND].into_iter().for_each(push_the_result_of);
    }

    fn push_the_result_of(commit: &str) {
        let project = Project::with("");
        let registry = SiteRegistry::start(&project);
        project
            .write("a.tar", image_of("quay.io/a:1", &[b"a".to_vec()]))
            .append(&format!(
                "{}mirrors = {{ 'quay.io' = 'quay' }}\n[payload.images]\nlocal = 'a.tar'",
                registry.section()
            ));
        let (host, earlier) = (&registry.host, binary_of(commit).display().to_string());
        let script = format!(
            "{earlier} build --init; kubebale push --to {host}; crane validate --remote {host}/quay/a:1"
        );
        registry.sh(&project, &script).ok();
    }
}
