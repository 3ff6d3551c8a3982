//! Hosts whose base comes with a read-only `/usr`: from a system extension, and from the layers of an OS image.

use crate::common::*;
use crate::lab::fleet::{Fleet, Report};
use crate::lab::hosts::spec;
use crate::lab::releases::runtime;
use crate::lab::ssh::CP_1;
use crate::lab::{LATEST, last_two_releases, step};

const HOST: &str = CP_1.name;

/// kube-proxy mounts this. A real host has it, and the lab's has no kernel of its own.
const MODULES: &str = "usr/lib/modules";

/// A pod that starts anew after each boot, and so shows that the runtime and the pod network work.
const POD: &str = "kubectl delete pod proof --ignore-not-found --now
    kubectl run proof --image lab.test/test:1 --restart Never --command -- sleep 999
    kubectl wait --for condition=Ready --timeout 40s pod/proof";

fn usr_spec(release: &str, more: &str) -> String {
    let tables = format!(
        "{}{more}\n[network]\ncni = \"bridge\"",
        CP_1.table("control-plane")
    );
    spec(release, &tables)
        .replace("[host]", "[host]\nlayout = \"usr\"")
        .replace(
            "binaries = {",
            &format!("binaries = {{ kubebale = \"{KUBEBALE}\","),
        )
}

fn booted(spec: &str) -> Fleet {
    let mut fleet = Fleet::new(spec);
    fleet.hosts.routes_pods = false;
    fleet.build();
    fleet.boot(&[CP_1]);
    fleet
}

#[track_caller]
fn assert_well(fleet: &Fleet, release: &str) {
    let status = fleet.hosts.eventually(HOST, "kubebale status");
    assert!(status.contains("The node is well"), "{status}");
    fleet.hosts.eventually(HOST, POD);
    let versions = "kubectl version; kubectl get nodes --no-headers; ! touch /usr/local/bin/probe";
    let versions = fleet.hosts.sh(HOST, versions).ok();
    assert_eq!(
        versions.matches(&format!("v{release}")).count(),
        3,
        "{versions}"
    );
}

#[test]
fn a_pod_runs_from_a_merged_system_extension() {
    let spec = usr_spec(LATEST, &runtime("runtime")).replace("cni-bin-dir = \"/usr/lib/cni\"", "");
    let fleet = booted(&spec);
    let (hosts, project) = (&fleet.hosts, &fleet.project);
    step("a host without the extension is refused", || {
        fleet.deploy_fails("result", "", "OS image has no base");
    });
    step("merge", || {
        let remove = "systemctl stop containerd
            dpkg --purge --force-depends containerd runc containernetworking-plugins
            rm -rf /var/lib/containerd /etc/containerd /etc/cni";
        hosts
            .sh(HOST, &format!("mkdir -p /{MODULES}; {remove}"))
            .ok();
        let export = "kubebale export result --base control-plane --format sysext --out kubebale
            tar -cf extension.tar kubebale; rm -r kubebale";
        project.sh(export).ok();
        let unpack =
            "mkdir -p /var/lib/extensions; tar -xf - --no-same-owner -C /var/lib/extensions";
        hosts.pipe(HOST, unpack, &project.path("extension.tar"));
        hosts
            .sh(
                HOST,
                "systemctl enable systemd-sysext; systemctl restart systemd-sysext",
            )
            .ok();
        hosts.eventually(HOST, "systemctl is-active kubebale.target");
        hosts.sh(HOST, "kubebale preflight").ok();
    });
    step("deploy", || {
        fleet.deploy("result", "");
        assert_well(&fleet, LATEST);
        // Network plugins install themselves there.
        hosts
            .sh(HOST, "test -x /opt/cni/bin/bridge; touch /opt/cni/bin/own")
            .ok();
    });
    step("a boot merges it again", || {
        hosts.control(&["stop", HOST]);
        fleet.power_on(CP_1);
        assert_well(&fleet, LATEST);
    });
    step("reset, and apply", || {
        hosts
            .sh(HOST, "kubebale reset --yes --delete-last-copy")
            .ok();
        let left = hosts.sh(
            HOST,
            "if pidof kubelet etcd; then exit 1; fi; test ! -e /etc/kubebale; ls /opt/cni/bin",
        );
        assert_eq!(left.ok(), "own\n");
        hosts.pipe(
            HOST,
            "cat > /root/node.tar.gz",
            &project.archive("node-cp-1"),
        );
        hosts
            .sh(
                HOST,
                "timeout 400 kubebale apply --wait --unsigned /root/node.tar.gz",
            )
            .ok();
        assert_well(&fleet, LATEST);
    });
}

/// Builds a spec into the folder `name`, and stacks its base's layers in `name.os`, as a container runtime would.
fn build_os_image(fleet: &Fleet, name: &str, spec: &str) {
    fleet.project.write("cluster.toml", spec).run("init").ok();
    fleet.build();
    fleet.keep_result(name);
    let export = "export result --base control-plane --format oci --out layout --json";
    let mut script = format!("mkdir -p {name}.os/{MODULES}\n");
    for layer in fleet.project.run(export).json()["layers"]
        .as_array()
        .unwrap()
    {
        let blob = layer["digest"].as_str().unwrap().replace(':', "/");
        script += &format!("tar -xzf layout/blobs/{blob} -C {name}.os\n");
    }
    fleet.project.sh(&(script + "rm -r layout")).ok();
}

fn boot_into(fleet: &Fleet, name: &str) {
    let image = fleet.project.path(&format!("{name}.os"));
    fleet.hosts.control(&["stop", HOST]);
    fleet.hosts.control(&["usr", HOST, image.to_str().unwrap()]);
    fleet.power_on(CP_1);
}

#[track_caller]
fn stage(fleet: &Fleet, result: &str) -> Report {
    let before = fleet.processes(&[CP_1]);
    let report = fleet.deploy(result, "");
    assert_eq!(report.nodes("waiting"), [HOST]);
    assert!(fleet.touched(&[CP_1], &before).is_empty());
    report
}

#[test]
fn a_node_is_well_after_each_swap_of_its_read_only_usr() {
    const FLAG: &str = "--event-ttl=3h";
    let [old, new] = last_two_releases();
    let fleet = booted(&usr_spec(&old, ""));
    step("build three OS images", || {
        build_os_image(&fleet, "old", &usr_spec(&old, ""));
        build_os_image(&fleet, "new", &usr_spec(&new, ""));
        fleet.project.write("tool", "#!/bin/sh\n");
        let other = usr_spec(&new, "[api-server.args]\nevent-ttl = \"3h\"");
        build_os_image(
            &fleet,
            "other",
            &other.replace("binaries = {", "binaries = { tool = \"tool\","),
        );
    });
    step("install", || {
        boot_into(&fleet, "old");
        fleet.deploy("old", "");
        assert_well(&fleet, &old);
        fleet.create_secret("first");
    });
    step("the next minor", || {
        let report = stage(&fleet, "new");
        assert!(
            report.0["nodes"][0]["waits_for"]
                .as_str()
                .unwrap()
                .ends_with(&new)
        );
        assert!(!stage(&fleet, "new").changed());
        boot_into(&fleet, "new");
        assert_well(&fleet, &new);
        fleet.deploy("new", "");
        let proxy = "kubectl -n kube-system get daemonset kube-proxy -o wide";
        assert!(fleet.through(CP_1, proxy).ok().contains(&new));
        assert_eq!(fleet.deploy("new", "").nodes("current"), [HOST]);
    });
    step("another base of the same minor, and back", || {
        stage(&fleet, "other");
        boot_into(&fleet, "other");
        assert_well(&fleet, &new);
        fleet.has_flag(CP_1, "kube-apiserver", FLAG).ok();
        boot_into(&fleet, "new");
        assert_well(&fleet, &new);
        assert!(!fleet.has_flag(CP_1, "kube-apiserver", FLAG).passed());
    });
    step("back to the earlier minor", || {
        boot_into(&fleet, "old");
        assert_well(&fleet, &old);
        fleet.assert_secrets(&[CP_1], &["first"]);
    });
    step(
        "a rollback that the data cannot follow runs the newer files",
        || {
            let encrypting = "[api-server]\nencrypt = [\"secrets\", \"configmaps\"]";
            fleet
                .project
                .write("cluster.toml", usr_spec(&new, encrypting));
            fleet.build();
            stage(&fleet, "result");
            boot_into(&fleet, "new");
            assert_well(&fleet, &new);
            boot_into(&fleet, "old");
            let status = "kubebale status | grep -A 9 -F '[dropped-key]' | grep 'The node is well'";
            fleet.hosts.eventually(HOST, status);
            fleet.hosts.eventually(HOST, POD);
        },
    );
    step(
        "a boot that comes too early starts no kubelet until a deploy",
        || {
            fleet
                .hosts
                .sh(HOST, "kubebale reset --yes --delete-last-copy")
                .ok();
            fleet.deploy("old", "");
            boot_into(&fleet, "new");
            let said =
                "journalctl -b -u kubebale-boot | grep 'no archive that the node holds fits'";
            fleet.hosts.eventually(HOST, said);
            fleet
                .hosts
                .eventually(HOST, "systemctl is-failed kubebale-boot; ! pidof kubelet");
            fleet.deploy("new", "");
            assert_well(&fleet, &new);
        },
    );
}
