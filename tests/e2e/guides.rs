//! The three guides, typed along with real git and `ssh-keygen`, and without a host.

use crate::common::guide::{self, Reader};
use crate::common::server::Server;
use crate::common::*;

/// Follows a guide with these shell functions, and repeats each step that a reader could repeat.
/// `fetch` checks the guide's own spec, and then downloads one stand-in from the loopback in the place of upstream's files.
fn follow(guide: &str, stand_ins: &str) -> (Reader, Server) {
    let upstream = Server::start(|path, _| match path {
        "/kubelet" => (200, String::new(), payload::program("amd64")),
        _ => (404, String::new(), Vec::new()),
    });
    let reader = Reader::new(&format!(
        r#"kubebale() {{
          case $1 in
            fetch) command kubebale check --strict
                   sed -i '/^\[runtime\]/,/^cni-plugins/d; s|^airgap = .*|binaries.kubelet = "http://{}/kubelet"|' cluster.toml ;;
            status) command kubebale firstboot --root disk --address 10.0.0.5 disk/etc/kubebale/cluster.toml
                    set -- "$@" --root disk ;;
            update) set -- "$@" --root disk ;;
          esac
          command kubebale "$@"
        }}
        {stand_ins}"#,
        upstream.host
    ));
    for step in manual::page(guide).steps() {
        let has_any = |words: &[&str]| words.iter().any(|word| step.commands.contains(word));
        // These need Kubernetes itself, so tests/e2e/tutorial.rs runs them.
        if has_any(&["kubebale test", "kubebale deploy", "kubectl --"]) {
            continue;
        }
        reader.follow(&step).ok();
        // A second `update` would rewrite the receipt that the next step shows.
        if !has_any(&["cat >>", "git commit", "git clone", "kubebale update"]) {
            reader.run(&step.machine, &step.commands).ok();
        }
    }
    (reader, upstream)
}

#[test]
fn a_guides_sample_output_is_matched_line_by_line() {
    let printed = "NAME   SIZE\nbase-12ab.tar.gz  3 KiB\n";
    let sample = "NAME SIZE\n  base-….tar.gz … KiB\nNAME … KiB\n";
    assert_eq!(guide::unprinted(sample, printed), ["NAME … KiB"]);
}

#[test]
fn the_guide_to_an_air_gapped_site_runs_from_an_empty_folder_to_a_change() {
    let (reader, _) = follow("docs/guides/air-gapped-site.md", "");
    let compare = "diff -r -x .gitignore workstation/plant/v2 jump-host/plant/v2";
    reader.machines.sh(compare).ok();
}

#[test]
fn the_guide_to_baking_runs_from_an_empty_folder_to_an_update() {
    // The lab's tests have Packer and a running clone. Here, a folder stands for the clone's disk.
    let stand_ins = "packer() { test -e image.pkr.hcl; mkdir -p ~/../clone/disk; tar -xpzf v1/*-base-* -C ~/../clone/disk; }
        scp() { cp $1 ~/../clone; }";
    let (reader, _) = follow("docs/guides/baked-image.md", stand_ins);
    let again = "grep -r nginx:1.29.0 disk/etc/kubernetes/bootstrap; kubebale update v2.delta";
    let printed = reader.run("clone", again).ok();
    assert!(printed.contains("was installed already"), "{printed}");
}

#[test]
fn the_guide_to_a_public_release_runs_from_an_empty_folder_to_a_rebuild() {
    let identity = "export GIT_AUTHOR_NAME=Ann GIT_AUTHOR_EMAIL=ann@example.com \
                    GIT_COMMITTER_NAME=Ann GIT_COMMITTER_EMAIL=ann@example.com";
    let (reader, upstream) = follow("docs/guides/public-release.md", identity);
    assert_eq!(
        upstream.saw("GET /kubelet "),
        2,
        "each downloads for itself"
    );
    let other_source = "test ! -e cluster.secret
        kubebale build --public --check --out ../release --set containerd.config.debug.level=warn";
    reader
        .run("verifier-s-machine", other_source)
        .refused("base-control-plane-amd64");
}
