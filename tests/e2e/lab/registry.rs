//! Real registries: an upstream one to fetch from, and a site's to push to.

use std::net::{SocketAddr, TcpListener};

use super::hosts::Hosts;
use super::{eventually, folder, images};
use crate::common::*;
use crate::fetch::{Daemon, start};

/// On the loopback, with the lab's images as upstream publishes its own: in an index of several platforms.
pub struct Registry {
    pub host: SocketAddr,
    _daemon: Daemon,
}

fn crane() -> String {
    folder().join("tools/bin/crane").display().to_string()
}

impl Registry {
    pub fn start(project: &Project) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        let (host, crane) = (free.unwrap(), crane());
        let daemon = start(project, &format!("{crane} registry serve --address {host}"));
        let catalog = format!("{crane} catalog {host}");
        eventually("the registry answers", 20, || project.sh(&catalog));
        Self {
            host,
            _daemon: daemon,
        }
    }

    /// Publishes an archive's image for three platforms, and gives the digest of their index.
    pub fn publish(&self, project: &Project, archive: &str, name: &str, tag: &str) -> String {
        let (image, crane) = (format!("{}/{name}", self.host), crane());
        let push = format!(
            "{crane} push {archive} {image}:amd64
             for arch in 386 arm64; do {crane} mutate --set-platform linux/$arch {image}:amd64 -t {image}:$arch; done
             {crane} index append -m {image}:386 -m {image}:amd64 -m {image}:arm64 -t {image}:{tag}"
        );
        project.sh(&push).ok();
        let digest = project.sh(&format!("{crane} digest {image}:{tag}")).ok();
        digest.trim().to_owned()
    }

    /// Makes a project of `hosts::spec` take these built-in images from the registry, and no longer from files.
    pub fn serving(project: &Project, release: &str, names: &[&str]) -> Self {
        let registry = Self::start(project);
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
            registry.publish(project, &format!("images/{name}.tar"), name, tag);
            project.sh(&format!("rm images/{name}.tar")).ok();
            project.replace(line, &format!("{start}\"{}/{name}:{tag}\"", registry.host));
        }
        registry
    }

    /// The project's later builds find the images in its cache.
    pub fn fetch(self, project: &Project) {
        project.fetch("", &[]).ok();
    }
}

const PASSWORD: &str = "Push7word";
/// The registry reads only bcrypt.
const PASSWORD_HASH: &str = "$2b$04$kubebalekubebalekubebeEj40h6qoXDreVJF8N0bQsq76UK8waSm";

/// Debian's docker-registry, with TLS and a password. Its files are in the project's folder `registry`.
pub struct SiteRegistry {
    pub host: String,
    /// What runs a program in the registry's network.
    enter: String,
    daemon: Option<Daemon>,
}

impl SiteRegistry {
    /// On the loopback.
    pub fn start(project: &Project) -> Self {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        Self::at(project, &free.unwrap().to_string()).serve(project, None)
    }

    /// Writes the certificate and the login for `ADDRESS:PORT`, so that the project can be built. Nothing runs yet.
    pub fn at(project: &Project, host: &str) -> Self {
        let address = host.parse::<SocketAddr>().unwrap().ip().to_string();
        let config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": project.path("registry/data") } },
            "http": { "addr": host, "tls": { "certificate": "registry/tls.crt", "key": "registry/tls.key" } },
            "auth": { "htpasswd": { "realm": "site", "path": "registry/htpasswd" } },
        });
        project
            .certificate("registry/tls", &[&address, "localhost"], 2090)
            .write("registry/config.yml", config.to_string())
            .write("registry/htpasswd", format!("site:{PASSWORD_HASH}\n"))
            .docker_login(host, "site", PASSWORD)
            .sh("chmod 600 docker/config.json")
            .ok();
        Self {
            host: host.to_owned(),
            enter: String::new(),
            daemon: None,
        }
    }

    /// With `hosts`, of which one must be up, it runs on their bridge, whose address is 10.77.0.1.
    pub fn serve(mut self, project: &Project, hosts: Option<&Hosts>) -> Self {
        if let Some(hosts) = hosts {
            self.enter = format!("nsenter --net={}", hosts.namespace().display());
        }
        let line = format!(
            "{} docker-registry serve registry/config.yml > registry/log 2>&1",
            self.launcher()
        );
        self.daemon = Some(start(project, &line));
        let catalog = format!(
            "crane catalog {} || {{ cat registry/log >&2; false; }}",
            self.host
        );
        eventually("the registry answers", 30, || self.sh(project, &catalog));
        self
    }

    fn launcher(&self) -> String {
        let (enter, lab) = (&self.enter, folder().display().to_string());
        format!(
            "{enter} env -i PATH=\"{lab}/registry/usr/bin:{lab}/tools/bin:$PATH\" KUBEBALE_CACHE=\"$KUBEBALE_CACHE\" \
             DOCKER_CONFIG=\"$PWD/docker\" SSL_CERT_FILE=\"$PWD/registry/tls.crt\""
        )
    }

    /// The spec's table that gives nodes its CA and login. `mirrors` may follow.
    pub fn section(&self) -> String {
        format!(
            "[registries.'{}']\nca = 'registry/tls.crt'\nauth-file = 'docker/config.json'\n",
            self.host
        )
    }

    /// Runs a script in the registry's network, where kubebale and crane trust it and are logged in.
    pub fn sh(&self, project: &Project, script: &str) -> Done {
        let line = format!("exec {} sh -ec \"$0\"", self.launcher());
        run(project.command("sh").args(["-c", &line, script]))
    }
}
