//! `preflight`, on a folder that stands for a host.

use crate::common::*;

#[test]
fn preflight_names_each_fault() {
    let project = Project::empty();
    let preflight = "chmod +x containerd; PATH=$PWD:$PATH kubebale preflight --root root";
    project
        .write(
            "containerd",
            "#!/bin/sh\necho containerd example.com/containerd v1.6.20 abc",
        )
        .write("root/proc/swaps", "Filename\n/swap file");
    let said = project
        .write("root/proc/net/tcp6", "0: 0000:192B 0000:0000 0A 0")
        .sh(&format!("{preflight} --at 1999-01-01"))
        .refused("[6443] in use");
    assert_eq!(said.matches("FAIL").count(), 6, "{said}");
    project
        .write(
            "containerd",
            "#!/bin/sh\necho containerd example.com/containerd 2.1.0 abc",
        )
        .write("root/proc/swaps", "Filename");
    project
        .write(
            "root/sys/fs/cgroup/cgroup.controllers",
            "cpuset cpu io memory pids",
        )
        .write(
            "root/lib/modules/modules.dep",
            "fs/overlay.ko.xz:\nnet/br_netfilter.ko:",
        );
    project.sh(&format!("{preflight} --worker")).ok();
}

#[test]
fn preflight_names_what_is_in_a_nodes_way_until_it_is_mended() {
    let project = Project::with("");
    let install =
        "mkdir root; kubebale apply --root root --unsigned result/*-base-* result/*-node-cp-1-*";
    project.build().sh(install).ok();
    let check = |name: &str| {
        let printed = project.run("preflight --root root --json").out;
        let report: Json = serde_json::from_str(&printed).unwrap();
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == name).unwrap();
        (check["ok"] == true, check["message"].to_string())
    };
    let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
                  eth0 0000000A 00000000 0001 0 0 0 00FFFFFF 0 0 0\n";
    let rules = "allow perm=any all : dir=/usr/local/,/opt/,/var/\nallow perm=any all : dir=/run/containerd/\n";
    let mounts = "/dev/a / ext4 rw 0 0\n/dev/b /var ext4 rw,noexec 0 0\n";
    for (name, (path, fault), command, (mend_path, mend)) in [
        (
            "firewalld",
            ("proc/7/comm", "firewalld\n"),
            "--add-port=6443/tcp && firewall-cmd --permanent --zone=trusted --add-source=10.244.0.0/16",
            ("proc/7/comm", "sh\n"),
        ),
        (
            "fapolicyd",
            ("proc/8/comm", "fapolicyd\n"),
            "fagenrules --load",
            ("etc/fapolicyd/compiled.rules", rules),
        ),
        (
            "selinux",
            ("sys/fs/selinux/enforce", "1"),
            "setenforce 0",
            ("usr/share/selinux/packages/container.pp.bz2", ""),
        ),
        (
            "noexec",
            (
                "proc/self/mounts",
                "/dev/c /usr/local ext4 rw,nodev,noexec 0 0\n",
            ),
            "remount,exec '/usr/local'",
            ("proc/self/mounts", mounts),
        ),
        (
            "resolver",
            (
                "etc/resolv.conf",
                "nameserver\t127.0.0.53\r\nnameserver ::1\r\n",
            ),
            "kubelet.config.resolvConf",
            ("run/systemd/resolve/resolv.conf", "nameserver 10.0.0.2\n"),
        ),
        (
            "routes",
            ("proc/net/route", routes),
            "install iproute2",
            ("usr/sbin/ip", ""),
        ),
    ] {
        assert!(check(name).0, "{name}");
        project.write(&format!("root/{path}"), fault);
        let (is_ok, said) = check(name);
        assert!(!is_ok && said.contains(command), "{said}");
        project.write(&format!("root/{mend_path}"), mend);
        assert!(check(name).0, "{:?}", check(name));
    }
    assert!(check("noexec").1.contains("remount,exec '/var'"));
}
