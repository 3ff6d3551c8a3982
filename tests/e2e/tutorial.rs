//! The README's whole path and the tutorial's last step, against a lab host. `just installs` passes its binaries
//! through this too.

use crate::common::server::Server;
use crate::common::*;
use crate::lab::fleet::Fleet;
use crate::lab::hosts::spec;
use crate::lab::ssh::CP_1;
use crate::lab::{LATEST, binaries};

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{name}")).unwrap()
}

/// A folder in which `kubebale` is the given binary, and `ssh` and `kubectl` reach the lab.
fn programs(fleet: &Fleet) -> Project {
    let folder = Project::empty();
    let enter = format!(
        "#!/bin/sh\nexec nsenter --net={}",
        fleet.hosts.namespace().display()
    );
    let config = fleet.operator.folder.path("ssh-config");
    let kubectl = binaries(LATEST).join("kubectl");
    let binary = environment("KUBEBALE_BINARY").unwrap_or(KUBEBALE.into());
    folder
        .write(
            "ssh",
            format!("{enter} /usr/bin/ssh -F {} \"$@\"", config.display()),
        )
        .write(
            "kubectl",
            format!(
                "{enter} {} --cache-dir kube-cache \"$@\"",
                kubectl.display()
            ),
        )
        .sh(&format!("chmod +x ssh kubectl; cp {binary} kubebale"))
        .ok();
    folder
}

#[test]
fn an_installed_binary_takes_a_host_along_the_whole_path() {
    let fleet = Fleet::new("");
    fleet.hosts.boot(CP_1.name, &[&CP_1.address()]);
    fleet.operator.admit(&fleet.hosts, CP_1);
    let programs = programs(&fleet);
    let project = Project::empty();
    let sh = |script: &str| {
        let path = programs.root().display();
        let said = project.sh(&format!(
            "export PATH={path}:$PATH no_proxy='*'; exec 2>&1\n{script}"
        ));
        eprintln!("$ {script}\n{}", said.out);
        said.ok()
    };

    let bin = binaries(LATEST);
    let kubelet = std::fs::read(bin.join("kubelet")).unwrap();
    let server = Server::start(move |path, _| match path {
        "/kubelet" => (200, String::new(), kubelet.clone()),
        _ => (404, String::new(), Vec::new()),
    });
    let lab_spec = spec(
        LATEST,
        &format!(
            "{}{}",
            CP_1.table("control-plane"),
            crate::lab::releases::runtime("runtime")
        ),
    )
    .replace(
        &format!("{}/kubelet", bin.display()),
        &format!("http://{}/kubelet", server.host),
    );

    let readme = page("README.md");
    let commands: Vec<&str> = readme
        .lines()
        .filter_map(|line| line.strip_prefix("$ "))
        .collect();
    let [init, rest @ ..] = &commands[..] else {
        panic!("the README shows no commands");
    };
    sh(init);
    project.write("cluster.toml", lab_spec);
    let said: String = rest.iter().map(|command| sh(command)).collect();
    for line in [
        "Fetching http",
        "kube-apiserver passes",
        "Packing base",
        "cp-1: well",
    ] {
        assert!(said.contains(line), "{line}");
    }
    assert!(!said.contains(['\r', '\x1b']), "a log gets plain lines");

    let tutorial = page("docs/guides/air-gapped-site.md");
    let last_step = tutorial
        .split("```")
        .find(|block| block.contains("# on "))
        .unwrap();
    project
        .write("last-step", last_step.strip_prefix("sh\n").unwrap())
        .append("[nodes.cp-1.labels]\n\"node-role.kubernetes.io/demo\" = \"\"\n");
    sh("kubebale build; tar -xzf result/*-admin-*.tar.gz admin.conf");
    let on_a_terminal = "echo y | TERM=xterm script -qec 'sh -e last-step' /dev/null";
    let first = sh(on_a_terminal);
    assert!(
        first.contains("Deploying") && first.contains("0/4"),
        "a terminal gets a bar"
    );
    let second = sh(on_a_terminal);
    assert!(second.contains(" Ready ") && !second.contains("Deploying"));
}
