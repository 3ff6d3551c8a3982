//! A real registry serves the inputs, and a real containerd judges the archive made from them.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::common::payload::IndexedImage;
use crate::common::server::Server;
use crate::common::*;
use crate::lab;

pub struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

pub fn start(project: &Project, line: &str) -> Daemon {
    let mut command = project.command("sh");
    Daemon(
        command
            .args(["-c", &format!("exec {line}")])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    )
}

#[test]
fn a_clean_clone_reproduces_what_was_published() {
    let lab = lab::folder().display().to_string();
    let (crane, host) = (
        format!("{lab}/tools/bin/crane"),
        TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap(),
    );
    let files = Server::start(|_, _| (200, String::new(), b"#!/bin/sh\n".into()));
    let project = Project::with(&format!(
        "[payload]\nbinaries.tool = \"http://{}/tool\"\nimages.both = [\"{host}/pause:1\", \"{host}/index:1\"]",
        files.host
    ));
    let _registry = start(
        &project,
        &format!("{crane} registry serve --address {host}"),
    );
    lab::eventually("push", 20, || {
        project.sh(&format!(
            "{crane} push {lab}/images/1.34/pause.tar {host}/pause:1"
        ))
    });
    project
        .sh(&format!(
            "{crane} index append -m {host}/pause:1 -t {host}/index:1; kubebale init"
        ))
        .ok();
    let digest = project.sh(&format!("{crane} digest {host}/index:1")).ok();
    project.fetch("", &[]).ok();
    project.run("build --public").ok();
    // A tag that moves must not matter.
    project
        .sh(&format!("{crane} mutate --label moved=yes {host}/pause:1"))
        .ok();

    let clone = Project::new(&project.read("cluster.toml"));
    clone
        .write("cluster.lock", project.read("cluster.lock"))
        .fetch("--locked", &[])
        .ok();
    clone
        .sh("kubebale build --public; tar -xzf result/*-base-*; cd result; sha256sum -c SHA256SUMS")
        .ok();
    assert_eq!(
        clone.read("result/SHA256SUMS"),
        project.read("result/SHA256SUMS")
    );

    let held = imported(&clone);
    assert_eq!(held.matches(" complete ").count(), 2, "{held}");
    assert!(
        held.contains(&format!("{host}/index:1")) && held.contains(digest.trim()),
        "{held}"
    );
}

#[test]
fn containerd_imports_images_of_several_platforms_whether_fetched_or_saved() {
    let platforms = [
        "linux/386",
        "linux/amd64/v3",
        "linux/amd64",
        "linux/amd64/v1",
        "linux/arm64/v8",
        "unknown/unknown",
        "?unknown/unknown",
    ];
    let host = IndexedImage::new(&platforms).serve().host;
    let partial = IndexedImage::new(&["linux/amd64", "?linux/s390x"]).without_entry(1);
    let nameless = IndexedImage::new(&["linux/amd64", "linux/386"]).without_entry(1);
    let project = Project::with(&format!(
        "[payload.images]\nall = ['*.tar', '{host}/fetched:1', 'example.com/nameless@{}']",
        nameless.digest()
    ));
    project
        .write(
            "partial.tar",
            partial.archive(Some("example.com/partial:1")),
        )
        .write("nameless.tar", nameless.archive(None))
        .run("init")
        .ok();
    project.fetch("", &[]).ok();
    project
        .sh("kubebale build --public; tar -xzf result/*-base-*")
        .ok();
    let held = imported(&project);
    assert_eq!(held.matches(" complete ").count(), 3, "{held}");
}

/// Imports an unpacked base's images into a containerd of its own, and returns what `ctr images check` says.
fn imported(project: &Project) -> String {
    let lab = lab::folder().display().to_string();
    let here = project.root().display();
    project.write(
        "containerd.toml",
        format!(
            "version = 2\nroot = \"{here}/root\"\nstate = \"{here}/state\"\ngrpc.address = \"{here}/socket\"\n\
         disabled_plugins = [\"io.containerd.grpc.v1.cri\", \"io.containerd.internal.v1.opt\"]\n"
        ),
    );
    let _containerd = start(
        project,
        &format!("unshare -mn {lab}/rootfs/usr/bin/containerd --config containerd.toml"),
    );
    let ctr = format!("{lab}/rootfs/usr/bin/ctr --address {here}/socket");
    lab::eventually("containerd", 20, || {
        project.sh(&format!("test -S socket; {ctr} version"))
    });
    let import = format!(
        "for file in var/lib/kubebale/images/*.tar; do {ctr} images import --platform linux/amd64 --snapshotter native $file; done"
    );
    project.sh(&import).ok();
    project
        .sh(&format!("{ctr} images check --snapshotter native"))
        .ok()
}
