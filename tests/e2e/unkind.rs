//! The node's own units, on a host that lacks what they might take for granted. No cluster runs.

use crate::common::*;
use crate::lab::LATEST;
use crate::lab::fleet::cluster;
use crate::lab::hosts::{Hosts, node, spec};
use crate::lab::registry::Registry;
use crate::lab::ssh::CP_1;

const HOST: &str = "cp-1";

/// A host with a control-plane node's files. Only `more` starts any of its units.
fn unpack(hosts: &Hosts, project: &Project, more: &str) {
    project.build();
    hosts.up(HOST, 11);
    let tar = "busybox tar -xzf - -C /";
    for output in ["base-control-plane-amd64", "node-cp-1"] {
        hosts.pipe(HOST, tar, &project.archive(output));
    }
    let prepare = format!("systemctl daemon-reload; systemctl restart containerd; {more}");
    hosts.sh(HOST, &prepare).ok();
}

#[test]
fn containerd_1_and_2_import_an_index_of_several_platforms_beside_a_damaged_image() {
    let project = Project::new(&cluster(LATEST, &[CP_1], &[]));
    let registry = Registry::serving(&project, LATEST, &["haproxy"]);
    project.run("init").ok();
    registry.fetch(&project);
    for unkind in [None, Some(HOST)] {
        let mut hosts = Hosts::new();
        hosts.unkind = unkind;
        unpack(&hosts, &project, "systemctl start kubebale-images");
        let version = if unkind.is_some() { " 2." } else { " 1.7." };
        assert!(hosts.sh(HOST, "ctr --version").ok().contains(version));
        let damage = "export CONTAINERD_NAMESPACE=k8s.io
            ctr images tag lab.test/pause:3.10.1 lab.test/other:1
            ctr images delete --sync lab.test/pause:3.10.1 $(ctr images list -q | grep haproxy)
            manifest=$(ctr images list name==lab.test/other:1 | grep -o 'sha256:[0-9a-f]*')
            ctr content delete $(ctr content get $manifest | grep -o 'sha256:[0-9a-f]*' | head -n 1) $manifest
            ! ctr images check";
        hosts.sh(HOST, damage).ok();
        let import = "systemctl restart kubebale-images; ctr -n k8s.io images check --quiet";
        let whole = hosts.sh(HOST, import).ok();
        assert!(
            whole.contains("/haproxy:3.0") && whole.contains("lab.test/pause:3.10.1"),
            "{whole}"
        );
    }
}

#[test]
fn routes_are_kept_with_no_default_route_and_an_nft_that_crashes() {
    let nodes = node(HOST, "control-plane", 11) + &node("w-1", "worker", 21);
    let network = "[network]\ncni = \"routed\"\npods = [\"10.245.0.0/16\"]\n";
    let project = Project::new(&spec(LATEST, &(nodes + network)));
    // With one small image, the base is quick to build.
    project
        .replace("airgap = true", "")
        .replace("/*.tar", "/pause.tar");
    let mut hosts = Hosts::new();
    hosts.unkind = Some(HOST);
    let start =
        "! ip route get 10.96.0.1; rm /etc/hosts; systemctl start kubebale-host kubebale-network";
    unpack(&hosts, &project, start);
    let prepared = "ip route get 10.96.0.1 | grep 'src 10.77.0.11'; grep localhost /etc/hosts
        test -s /run/kubebale/resolv.conf";
    hosts.sh(HOST, prepared).ok();
    // A default route that comes later is the one that counts.
    let later =
        "ip route add default via 10.77.0.1; ip route get 10.96.0.1; ip route delete default";
    assert!(hosts.sh(HOST, later).ok().contains("via 10.77.0.1"));

    let has_route = "ip route show proto 107 | grep 'via 10.77.0.21'";
    hosts.eventually(HOST, has_route);
    let crash = r#"printf '#!/bin/sh\n[ "$1" != -f ] || kill -SEGV $$\nexec /usr/sbin/nft "$@"\n' > /usr/local/sbin/nft
        chmod +x /usr/local/sbin/nft; ip route flush proto 107; systemctl restart kubebale-network"#;
    hosts.sh(HOST, crash).ok();
    hosts.eventually(HOST, has_route);
    hosts
        .sh(HOST, "sleep 1; test ! -e /run/kubebale/network-fault")
        .ok();

    hosts
        .sh(
            HOST,
            "/usr/sbin/nft flush ruleset; ip route flush proto 107",
        )
        .ok();
    hosts.eventually(HOST, "grep 'nft has crashed' /run/kubebale/network-fault");
    hosts.eventually(HOST, has_route);
}
