//! A registry on the loopback, with the lab's images as upstream publishes its own: in an index of several platforms.

use std::net::{SocketAddr, TcpListener};

use super::{eventually, folder, images};
use crate::common::*;
use crate::fetch::{Daemon, start};

pub struct Registry {
    _daemon: Daemon,
}

impl Registry {
    /// Makes a project of `hosts::spec` take these built-in images from the registry, and no longer from files.
    pub fn serving(project: &Project, release: &str, names: &[&str]) -> Self {
        let crane = folder().join("tools/bin/crane").display().to_string();
        let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        let host: SocketAddr = free.unwrap();
        let daemon = start(project, &format!("{crane} registry serve --address {host}"));
        let catalog = format!("{crane} catalog {host}");
        eventually("the registry answers", 20, || project.sh(&catalog));

        let files = images(release).display().to_string();
        project
            .sh(&format!("mkdir images; ln -s {files}/*.tar images"))
            .ok();
        project.replace(&files, "images");
        for name in names {
            let spec = project.read("cluster.toml");
            let start = format!("{name} = ");
            let line = spec.lines().find(|line| line.starts_with(&start)).unwrap();
            let tag = line.trim_end_matches('"').rsplit(':').next().unwrap();
            let image = format!("{host}/{name}");
            let push = format!(
                "{crane} push images/{name}.tar {image}:amd64; rm images/{name}.tar
                 for arch in 386 arm64; do {crane} mutate --set-platform linux/$arch {image}:amd64 -t {image}:$arch; done
                 {crane} index append -m {image}:386 -m {image}:amd64 -m {image}:arm64 -t {image}:{tag}"
            );
            project.sh(&push).ok();
            project.replace(line, &format!("{start}\"{image}:{tag}\""));
        }
        Self { _daemon: daemon }
    }

    /// The project's later builds find the images in its cache.
    pub fn fetch(self, project: &Project) {
        project.fetch("", &[]).ok();
    }
}
