//! The guide to an air-gapped site and the README's transcript, against a lab host. `just installs` passes its
//! binaries through this too.

use crate::common::guide::{Reader, unprinted};
use crate::common::server::Server;
use crate::common::*;
use crate::lab::fleet::Fleet;
use crate::lab::hosts::spec;
use crate::lab::ssh::CP_1;
use crate::lab::{LATEST, binaries, eventually};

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
    // The first deploy writes to a log, and the second to a terminal. Later builds start from a linked copy
    // of the first, which saves packing the base again.
    let reader = Reader::new(&format!(
        r#"export PATH={}:$PATH
        kubebale() {{
          case $* in
            'deploy v1') command kubebale "$@" --yes ;;
            'deploy v2') echo y | TERM=xterm script -qec "kubebale $*" /dev/null ;;
            build | 'build --out v2') cp -al v1 ${{3:-result}}; rm ${{3:-result}}/*.sig; command kubebale "$@" ;;
            *) command kubebale "$@" ;;
          esac
        }}"#,
        programs.root().display()
    ));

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
    )
    .replace("name = \"lab\"", "name = \"plant\"");

    let steps = manual::page("docs/guides/air-gapped-site.md").steps();
    let mut log = reader.follow(&steps[0]).ok();
    // The guide's own spec names upstream's downloads, which the lab cannot reach.
    reader
        .machines
        .write("workstation/plant/cluster.toml", lab_spec);
    // The last step only looks at the result, and guides.rs runs it.
    for step in &steps[1..steps.len() - 1] {
        let run = || reader.run(&step.machine, &step.commands).ok();
        if step.commands.contains("deploy v2") {
            let printed = run();
            let has_bar = printed.contains("Deploying") && printed.contains("0/4");
            assert!(has_bar, "a terminal gets a bar");
        }
        if step.commands.contains("kubectl") {
            // A Node gets its labels a moment after a deploy has ended.
            let printed = eventually("the guide's Node", 60, || reader.follow(step));
            assert!(!printed.contains("Deploying"), "nothing is left to do");
        } else {
            log += &reader.follow(step).ok();
        }
        if step.commands.contains("deploy v1") {
            assert!(run().contains("Nothing to do"));
        }
    }

    // The guide has run the README's commands for the first time, so its log has what they print then.
    let transcript = manual::page("README.md").blocks("console").concat();
    let mut sample = String::new();
    for line in transcript.lines() {
        match line.strip_prefix("$ ") {
            Some("kubebale test") => {}
            Some(command) => log += &reader.run("workstation", command).ok(),
            None => sample += &format!("{line}\n"),
        }
    }
    sample += "Fetching http\nkube-apiserver passes\nPacking base\ncp-1: well";
    assert_eq!(unprinted(&sample, &log), [""; 0]);
    assert!(!log.contains(['\r', '\x1b']), "a log gets plain lines");
}
