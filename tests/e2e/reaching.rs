//! How `deploy` reaches hosts that are odd. In place of SSH, each host is this machine, in namespaces of its own.

use crate::common::*;

const POOL: &str = "[network]\ncni = \"none\"\n[pools.general]\nserving-certs = \"unverified\"\n";

/// `prepare` runs on the host before the command, and `then` after it. `$host` is the destination.
fn dry_run(project: &Project, prepare: &str, then: &str, flags: &str) -> Done {
    let ssh = format!(
        r#"#!/bin/bash
export host=${{@: -2:1}}; echo "$host" >> logins; mkdir -p "hosts/$host"
exec unshare --mount --uts sh -c 'mount --bind "hosts/$host" /var/cache && mount -t tmpfs run /run && {prepare}
    sh -c "$1"; {then}' sh "${{@: -1}}"
"#
    );
    project.build().write("bin/ssh", ssh);
    project.sh(&format!(
        "chmod +x bin/ssh; PATH=$PWD/bin:$PATH unshare --net sh -ec 'ip link set lo up; ip address add 10.0.0.11 dev lo
         kubebale deploy --dry-run --allow unfit {flags}'"
    ))
}

#[test]
fn a_talkative_host_is_looked_at_over_one_connection_and_keeps_no_trace() {
    let project = Project::with("");
    let done = dry_run(&project, r#"printf "Welcome \377""#, "echo Goodbye", "-v");
    let log = done.err.clone();
    assert!(done.ok().contains("2. cp-1: mark-founder"));
    assert_eq!(project.read("logins"), "10.0.0.11\n");
    assert_eq!(project.sh("find hosts -type f").ok(), "");
    for line in ["cp-1: asking for look", "containerd --version", "next: "] {
        assert!(log.contains(line), "{log}");
    }
}

#[test]
fn a_host_that_hangs_is_named_and_only_waited_for_if_it_is_needed() {
    let project = Project::with(WORKER);
    let hang = r#"if [ $host = 10.0.0.21 ]; then exec cat > /dev/null 3>&1 4<&0; fi"#;
    dry_run(&project, hang, "", "--timeout 1s")
        .refused("w-1: SSH to 10.0.0.21 fails: the host has stopped answering");
    // A first install looks at every node, so this run is for one that no control plane answers.
    project.sh("rm logins").ok();
    dry_run(&project, "exit 255", "", "--only cp-1").refused("cp-1: SSH to");
    assert_eq!(project.read("logins"), "10.0.0.11\n");
}

#[test]
fn the_agent_runs_from_any_of_its_folders_that_is_not_mounted_noexec() {
    let project = Project::with("");
    let mounts = |lib: &str, opt: &str| {
        format!(
            "mount -o remount,bind,noexec /var/cache; mount -t tmpfs -o {lib} lib /usr/local/lib; mount -t tmpfs -o {opt} opt /opt"
        )
    };
    let list = "find /usr/local/lib /opt -mindepth 1 >> left";
    for (lib, opt) in [("exec", "ro"), ("ro", "exec")] {
        dry_run(&project, &mounts(lib, opt), list, "").ok();
    }
    assert_eq!(project.read("left"), "");
    let said = dry_run(&project, &mounts("noexec", "ro"), "", "").refused("without noexec");
    assert!(!said.contains("just dist"), "{said}");
}

#[test]
fn two_hosts_of_a_pool_may_not_share_a_name() {
    let hosts = "--host general=10.0.0.31 --host general=10.0.0.32";
    let project = Project::with(POOL);
    dry_run(&project, "hostname host-${host##*.}", "", hosts).ok();
    let rename = "if [ $host != 10.0.0.11 ]; then hostname debian; fi";
    dry_run(&project, rename, "", hosts).refused("its host name debian is also that of 10.0.0.31");
}
