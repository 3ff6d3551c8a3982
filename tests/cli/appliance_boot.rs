//! `firstboot`: a clone's own keys, and how it follows its address, its clock and its customer's settings.

use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;

use crate::common::appliance::{Appliance, SITE};
use crate::common::*;

const OWN_ADDRESS: &str = "203.0.113.113";

/// The time of baking is the real one, so the clock must be told from there.
fn in_days(days: i64) -> String {
    let now = tempfile::tempfile().unwrap().metadata().unwrap().modified();
    let since: Duration = now.unwrap().duration_since(UNIX_EPOCH).unwrap();
    let time = Timestamp::from_second(since.as_secs() as i64 + days * 86_400);
    format!("--at {}", time.unwrap())
}

fn node(clone: &Appliance) -> Tree {
    let archive = clone
        .sh("ls root/var/lib/kubebale/firstboot/result/*-node-*")
        .ok();
    Tree::of(&clone.path(archive.trim()))
}

fn sans(clone: &Appliance) -> Vec<String> {
    node(clone).sans("etc/kubernetes/pki/apiserver.crt")
}

#[track_caller]
fn assert_valid(clone: &Appliance, at: &str) {
    let verify = format!("kubebale verify {at} root/var/lib/kubebale/firstboot/result/*-node-*");
    clone
        .sh(&format!("{verify}; kubebale status --root root {at}"))
        .ok();
}

#[test]
fn each_clone_makes_its_keys_once() {
    let one = Appliance::baked();
    one.run("build --init").refused("firstboot");
    let other = Appliance(one.copy());
    for clone in [&one, &other] {
        clone.boot("").ok();
    }
    for name in ["ca.key", "sa.key", "etcd/server.key", "apiserver.key"] {
        assert_ne!(one.pki(name), other.pki(name));
    }
    let before = one.state();
    assert!(one.boot(&in_days(60)).ok().contains("0 file(s) written"));
    assert_eq!(one.state(), before);
}

#[test]
fn a_new_address_changes_only_the_api_servers_certificate() {
    let clone = Appliance::booted();
    assert_eq!(
        node(&clone).flag("kube-apiserver", "advertise-address"),
        OWN_ADDRESS
    );
    assert!(sans(&clone).contains(&"10.0.0.5".into()));

    // A customer's network may lie within the Services' range.
    let moved = clone.boot("--address 10.100.0.7 --address fd00::7 --json");
    assert!(moved.err.contains("within the cluster's own ranges"));
    let moved = moved.json();
    let written = ["etc/kubebale/node.json", "etc/kubernetes/pki/apiserver.crt"];
    assert_eq!(
        (&moved["written"], &moved["restarts"]),
        (&json!(written), &json!([]))
    );
    let names = sans(&clone);
    assert!(names.contains(&"10.100.0.7".into()) && names.contains(&"fd00::7".into()));
    assert!(!names.contains(&"10.0.0.5".into()));
    assert!(
        clone
            .boot("--address fd00::7")
            .ok()
            .contains("0 file(s) written")
    );
}

#[test]
fn nothing_is_issued_under_a_clock_from_before_the_baking() {
    let clone = Appliance::baked();
    for at in ["--at 1970-01-02", "--at 2015-01-01", &in_days(-3)] {
        clone.boot(at).refused("the clock says");
        clone.sh("test ! -e root/etc/kubernetes; test ! -e root/var/lib/kubebale/firstboot/cluster.secret").ok();
    }
    // The baker's clock may have been the wrong one.
    let insisting = Appliance(clone.copy());
    insisting.boot("--at 2025-01-01 --allow not-yet-valid").ok();
    insisting.boot("--at 2025-02-01").ok();
    assert_valid(&insisting, "--at 2025-02-01");

    clone.boot("").ok();
    let before = clone.state();
    clone.boot("--at 1970-01-02").refused("the clock says");
    assert_eq!(clone.state(), before);
    assert_valid(&clone, "");
}

#[test]
fn a_clone_recovers_from_a_clock_that_ran_ahead_and_renews_itself() {
    // The first history starts under a wrong clock. The last two outlive the CAs' ten years.
    for (life, days) in [
        ("10y", &[730, 0, 1][..]),
        ("10y", &[0, 730, 0]),
        ("10y", &[0, 40_000, 3]),
        ("10y", &[0, 2400, 3600, 5000]),
        ("200d", &[0, 150, 500, 3000, 5000]),
    ] {
        let clone = Appliance::baked_with(|maker| {
            maker.replace("\"10y\"", &format!("{life:?}"));
        });
        let mut keys = Vec::new();
        for day in days {
            let at = in_days(*day);
            clone.boot(&at).ok();
            assert_valid(&clone, &at);
            assert_valid(&clone, &in_days(day + 100));
            assert!(clone.boot(&at).ok().contains("0 file(s) written"));
            keys.push([clone.pki("ca.key"), clone.pki("sa.key")]);
        }
        keys.dedup();
        assert_eq!(keys.len(), 1);
    }
}

#[test]
fn a_bad_site_file_leaves_the_last_good_settings() {
    let clone = Appliance::baked();
    // The ranges are for good, so a first boot waits for sound settings.
    clone.write(SITE, "[network]\npods = '10.200.0.0/33'\n");
    assert!(
        clone
            .boot("")
            .refused("not an address range")
            .contains("site.toml:2")
    );
    clone.sh("test ! -e root/etc/kubernetes").ok();

    let good = "\u{feff}[network]\r\npods = '10.200.0.0/16'\r\n[proxy]\r\nhttp = 'http://proxy.example:3128'\r\n";
    clone.write(SITE, good);
    clone.boot("").ok();
    assert_eq!(
        node(&clone).flag("kube-controller-manager", "cluster-cidr"),
        "10.200.0.0/16"
    );
    let before = clone.state();
    for (text, words) in [
        ("[network", "site.toml"),
        ("[audit]\nprofile = 'none'", "not a setting"),
        ("imports = '/etc/passwd'", "imports"),
        ("network.pods = '10.201.0.0/16'", "--allow pod-range"),
        ("", "--allow pod-range"),
    ] {
        clone.write(SITE, text);
        clone.boot("").refused(words);
        assert_eq!(clone.state(), before, "{text}");
    }
    clone.write(SITE, b"\xff\xfe[\0");
    clone.boot("").refused("UTF-8");

    // It is renewed all the same, with the settings that it has.
    clone.boot(&in_days(4000)).refused("UTF-8");
    assert_valid(&clone, &in_days(4000));
    assert!(
        clone
            .read("root/etc/kubernetes/manifests/kube-apiserver.yaml")
            .contains("proxy.example")
    );

    clone.write(
        SITE,
        "network.pods = '10.200.0.0/16'\nnodes.appliance.address = '10.0.0.9'",
    );
    clone.boot(&in_days(400)).ok();
    assert_eq!(
        node(&clone).flag("kube-apiserver", "advertise-address"),
        "10.0.0.9"
    );
    assert!(
        !clone
            .read("root/etc/kubernetes/manifests/kube-apiserver.yaml")
            .contains("proxy.example")
    );
}

#[test]
fn a_refusal_advises_flags_that_firstboot_takes() {
    let clone = Appliance::booted();
    clone.release("0", "--set cluster.kubernetes=1.33.5");
    clone.sh("tar -xpzf v0/*-base-* -C root").ok();
    let said = clone.boot("").refused("--allow lower-version");
    clone.boot(said.rsplit("add ").next().unwrap().trim()).ok();
    assert_eq!(clone.installed_release(), "0");
}

#[test]
fn a_spec_without_the_section_gives_the_node_the_hosts_address() {
    let clone = Appliance(Project::empty());
    let spec = "[cluster]\nname = 'box'\nkubernetes = '1.34.3'\n[nodes.box]\nrole = 'control-plane'\naddress = 'auto'\n";
    clone.write("root/etc/kubebale/cluster.toml", spec);
    for address in ["10.0.0.5", "10.0.0.6"] {
        clone.boot(&format!("--address {address}")).ok();
        assert_eq!(
            node(&clone).flag("kube-apiserver", "advertise-address"),
            address
        );
    }
}
