//! `host.layout = "usr"`: the OS image owns the base, and a node takes the archive that fits it.

use crate::common::etcd::snapshot;
use crate::common::payload::{images, plugins_release, program};
use crate::common::*;

pub const USR: &str = "[host]\nlayout = \"usr\"\n[payload]\nbinaries.kubebale = \"tool\"\n";
const BASE: &str = "base-control-plane-amd64";
const API_SERVER: &str = "root/etc/kubernetes/manifests/kube-apiserver.yaml";
const ETCD_DATA: &str = "root/var/lib/etcd/member/snap/db";
const STATE: &str = "root/var/lib/kubebale/generations";

fn project(more: &str) -> Project {
    let project = Project::with(&format!(
        "{USR}images.own = \"app.tar\"\n[images]\netcd = \"registry.k8s.io/etcd:3.5.32-0\"\n{more}"
    ));
    project
        .write("tool", program("amd64"))
        .write("plugins.tgz", plugins_release("amd64"))
        .write("app.tar", images("amd64", &["example.com/app:1"]))
        .replace("1.34.3", "1.33.4");
    project
}

/// Builds the result `name`, and its OS image `name.os`.
fn release(project: &Project, name: &str) {
    project.build();
    let script = format!(
        "cp -r result {name}; kubebale export {name} --base {BASE} --format sysext --out {name}.os"
    );
    project.sh(&script).ok();
}

fn swap_usr(project: &Project, name: &str) {
    project
        .sh(&format!(
            "mkdir -p root; rm -rf root/usr; cp -a {name}.os/usr root"
        ))
        .ok();
}

/// Runs a command on the node, and fails if that has touched anything below `/usr`.
#[track_caller]
fn on_node(project: &Project, words: &str) -> Done {
    let list = || {
        project
            .sh("find root/usr -printf '%p %i %C@\\n' | sort")
            .ok()
    };
    let before = list();
    let done = project.sh(&format!("kubebale {words} --root root"));
    assert_eq!(list(), before, "{words}");
    done
}

fn boot_into(project: &Project, name: &str) -> Done {
    swap_usr(project, name);
    on_node(project, "boot")
}

fn apply(project: &Project, name: &str, flags: &str) -> Done {
    on_node(
        project,
        &format!("apply --unsigned {name}/*-node-* {flags}"),
    )
}

/// A node of the release `old`, beside the release `new` of the next minor version.
fn installed(more: &str) -> Project {
    let project = project(more);
    release(&project, "old");
    release(project.replace("1.33.4", "1.34.3"), "new");
    boot_into(&project, "old").ok();
    apply(&project, "old", "").ok();
    project
}

#[track_caller]
fn assert_runs(project: &Project, name: &str) {
    on_node(project, "status").ok();
    let compare = format!(
        "tar -xzOf {name}/*-node-* etc/kubebale/node.json | cmp - root/etc/kubebale/node.json"
    );
    project.sh(&compare).ok();
}

#[test]
fn all_of_a_base_lies_below_usr_and_nothing_of_a_node_does() {
    let features = "[runtime]\ncni-plugins = \"plugins.tgz\"\n[network]\ncni = \"vxlan\"\n[vip]\naddress = \"10.0.0.9\"\n\
                    [cloud]\nprovider = \"openstack\"\nconfig = \"cloud.conf\"\n[etcd.backup]\nevery = \"2h\"";
    let project = project(features);
    project
        .write(
            "cloud.conf",
            include_str!("../../bundles/openstack/cloud.conf"),
        )
        .build();
    let outside = "tar -tzf result/*-base-* | grep -v '^usr/\\(bin\\|lib\\|libexec\\)/' || true
        tar -tzf result/*-node-* | grep -v '^\\(etc\\|var\\)/' || true";
    assert_eq!(project.sh(outside).ok(), "");
    let base = project.output(BASE);
    for (file, text) in [
        ("bin/kubebale-host", " /usr/lib/sysctl.d/90-kubebale.conf"),
        (
            "bin/kubebale-images",
            "in /usr/lib/kubebale/images/*.list sets/",
        ),
        (
            "lib/kubebale/containerd/config.toml",
            "bin_dir = \"/opt/cni/bin\"",
        ),
        (
            "lib/systemd/system/containerd.service.d/10-kubebale-config.conf",
            "--config /usr/lib/kubebale/",
        ),
        (
            "lib/systemd/system/kubebale-boot.service",
            "Before=kubelet.service",
        ),
    ] {
        assert!(base.text(&format!("usr/{file}")).contains(text), "{file}");
    }
    let node = project.output("node-cp-1");
    assert!(
        node.text("var/lib/kubelet/config.yaml")
            .contains("/var/lib/kubelet/volume-plugins")
    );
    assert!(
        node.text("etc/systemd/system/kubebale-host.service.d/host-cas.conf")
            .contains("-ec 'test -d")
    );
}

#[test]
fn a_file_in_the_wrong_place_is_told_where_to_go() {
    for (path, fix) in [
        (
            "/etc/systemd/system/a.service",
            "/usr/lib/systemd/system/a.service",
        ),
        ("/etc/modprobe.d/a.conf", "/usr/lib/modprobe.d/a.conf"),
        ("/usr/local/bin/a", "move it to /usr/bin/a"),
        ("/lib/udev/a", "move it to /usr/lib/udev/a"),
        ("/opt/a", "leave out `base = true`"),
    ] {
        let file = format!("[files.'{path}']\ncontent = 'a'\nbase = true");
        project(&file).run("check").refused(fix);
    }
    let appliance = project("[appliance]");
    appliance.run("check").refused("only the OS image may");
}

#[test]
fn exports_depend_on_the_base_alone_and_lose_nothing() {
    let [one, other] = [project(""), project("")];
    other.replace("\"demo\"", "\"other\"");
    for format in ["oci", "sysext"] {
        let [ours, theirs] = [(&one, "022"), (&other, "077")].map(|(project, umask)| {
            let script = format!(
                "umask {umask}; kubebale export result --base control-plane --format {format} --out {format} >&2
                 find {format} -type f -exec sha256sum {{}} + | sort; find sysext/usr -printf '%p %m %T@\\n' | sort"
            );
            project.build().sh(&script).ok()
        });
        assert_eq!(ours, theirs);
    }
    let release = one.read("sysext/usr/lib/extension-release.d/extension-release.sysext");
    assert_eq!(
        release,
        "ID=_any\nARCHITECTURE=x86-64\nEXTENSION_RELOAD_MANAGER=1\n"
    );
    let before = one.files(".");
    for (words, refusal) in [
        (
            "--base control-plane --format oci --out result",
            "not empty",
        ),
        ("--base worker --format oci --out a", BASE),
        ("--base control-plane --format oci", "--out"),
        (
            "--base control-plane --format sysext --out a.raw",
            "leave out `.raw`",
        ),
        ("--base control-plane --format ignition", "--format oci"),
        ("--node cp-1 --format sysext --out a", "takes --base"),
    ] {
        one.run(&format!("export result {words}")).refused(refusal);
    }
    let export = "export result --base control-plane --format oci --out a";
    one.sh("for file in result/*-base-*; do truncate -s -30 $file; done")
        .ok();
    one.run(export).refused("cut short");
    assert_eq!(one.files("."), before);
    Project::with("")
        .build()
        .run(export)
        .refused("host.layout = \"usr\"");
}

#[test]
fn a_node_follows_its_os_image_up_and_back_however_many_generations_come_between() {
    let project = installed("");
    apply(&project, "new", "").refused("apply --hold");
    let before = project.read(API_SERVER);
    for _ in 0..2 {
        apply(&project, "new", "--hold").ok();
    }
    assert_eq!(project.read(API_SERVER), before);
    boot_into(&project, "old").ok();
    assert_runs(&project, "old");
    assert!(
        on_node(&project, "status")
            .ok()
            .contains("held for base-control-plane-amd64 of Kubernetes 1.34.3")
    );

    boot_into(&project, "new").ok();
    assert_runs(&project, "new");
    on_node(&project, "rollback").refused("[other-base]");
    for hours in 1..=6 {
        project
            .run(&format!(
                "build --out later --set api-server.args.event-ttl={hours}h"
            ))
            .ok();
        apply(&project, "later", "").ok();
    }
    for _ in 0..2 {
        boot_into(&project, "old").ok();
        assert_runs(&project, "old");
        boot_into(&project, "new").ok();
        assert_runs(&project, "later");
    }
    on_node(&project, "reset --yes").ok();
    project
        .sh("test ! -e root/var/lib/kubebale; test ! -e root/etc/kubebale")
        .ok();
}

#[test]
fn a_held_archive_that_a_later_change_has_overtaken_must_be_held_again() {
    for is_refused in [false, true] {
        let project = installed("");
        apply(&project, "new", "--hold").ok();
        assert!(!apply(&project, "old", "").err.contains("hold it again"));
        if is_refused {
            project.run("rotate").ok();
        }
        project.append("[kubelet.config]\nmaxPods = 42");
        release(&project, "next");
        project.replace("1.34.3", "1.33.4").build();
        let done = apply(&project, "result", "");
        assert!(
            done.passed() && done.err.contains("hold it again"),
            "{done:?}"
        );
        let status = on_node(&project, "status");
        assert!(status.out.contains("hold it again"), "{status:?}");
        assert_eq!(status.out.contains("[dropped-key]"), is_refused);
        assert_eq!(status.passed(), !is_refused);

        apply(&project, "next", "--hold").ok();
        assert!(!on_node(&project, "status").ok().contains("hold it again"));
        boot_into(&project, "next").ok();
        assert_runs(&project, "next");
    }
}

#[test]
fn an_archive_is_held_for_a_base_that_the_running_one_fits_too() {
    let project = installed("");
    project
        .replace("1.34.3", "1.33.4")
        .replace("[payload]", "[payload]\nbinaries.more = \"tool\"");
    release(&project, "richer");
    apply(&project, "richer", "--hold").ok();
    for name in ["richer", "old"] {
        boot_into(&project, name).ok();
        assert_runs(&project, name);
    }
}

#[test]
fn without_a_fitting_archive_a_newer_kubelet_does_not_start_until_one_is_applied() {
    let project = installed("");
    let said = boot_into(&project, "new").refused("no archive that the node holds fits");
    assert!(said.contains("the kubelet does not start"), "{said}");
    on_node(&project, "status").refused("no archive that the node holds fits");
    apply(&project, "new", "").ok();
    assert_runs(&project, "new");

    // A patch release keeps the node running.
    release(project.replace("1.34.3", "1.34.4"), "patched");
    let done = boot_into(&project, "patched");
    assert!(
        done.passed() && done.err.contains("runs the files that it has"),
        "{done:?}"
    );
    project.sh("rm -r root/usr/lib/kubebale").ok();
    on_node(&project, "status").refused("OS image has no base");
    on_node(&project, "boot").refused("has no base");
}

#[test]
fn an_os_rollback_takes_no_archive_that_could_not_read_the_data() {
    for hazard in ["[etcd-version]", "[dropped-key]"] {
        let project = installed("");
        match hazard {
            "[etcd-version]" => project.replace("3.5.32-0", "3.6.5-0"),
            _ => project.append("[api-server]\nencrypt = [\"secrets\", \"configmaps\"]"),
        };
        project.write(ETCD_DATA, snapshot("3.6.0", &[]));
        release(&project, "next");
        apply(&project, "next", "--hold").ok();
        boot_into(&project, "next").ok();
        let before = project.read(API_SERVER);
        let done = boot_into(&project, "old");
        assert!(done.passed() && done.err.contains(hazard), "{done:?}");
        assert_eq!(project.read(API_SERVER), before);
        on_node(&project, "status").refused("Boot the other OS image again");
        boot_into(&project, "next").ok();
        assert_runs(&project, "next");
    }
}

#[test]
fn an_os_rollback_takes_etcd_back_while_its_data_is_still_the_earlier_versions() {
    let project = installed("");
    release(project.replace("3.5.32-0", "3.6.5-0"), "next");
    apply(&project, "next", "--hold").ok();
    project.write(ETCD_DATA, snapshot("3.5.0", &[]));
    for name in ["next", "old"] {
        boot_into(&project, name).ok();
        assert_runs(&project, name);
    }
}

#[test]
fn an_os_rollback_revives_no_user() {
    const ALICE: &str = "[users.alice]\nrevocable = true";
    const CLIENT_CAS: &str = "root/etc/kubernetes/pki/client-ca.crt";
    let project = installed(ALICE);
    let with_alice = project.read(CLIENT_CAS);
    release(project.replace(ALICE, ""), "next");
    apply(&project, "next", "--hold").ok();
    boot_into(&project, "next").ok();
    let without = project.read(CLIENT_CAS);
    assert_ne!(with_alice, without);
    boot_into(&project, "old").ok();
    assert!(project.read(API_SERVER).contains("v1.33.4"));
    assert_eq!(project.read(CLIENT_CAS), without);
}

#[test]
fn the_next_boot_completes_or_undoes_a_switch_that_was_cut_short() {
    for then in ["new", "old"] {
        let project = installed("");
        apply(&project, "new", "--hold").ok();
        // The static pods are written last, and no file can be made beside them while this folder is in the way.
        let obstacle = format!(
            "{STATE}/objects/{}",
            sha256(project.output("node-cp-1").text(&API_SERVER[5..]))
        );
        let blocker = "root/etc/kubernetes/manifests/.kubebale-partial";
        project
            .sh(&format!("test -e {obstacle}; mkdir -p {blocker}/in"))
            .ok();
        boot_into(&project, "new").refused("unfinished");
        project.sh(&format!("rm -r {blocker}; tar -xzf new/*-node-* -C root etc/kubebale/node.json etc/kubernetes/bootstrap")).ok();
        boot_into(&project, then).ok();
        assert_runs(&project, then);
    }
}

#[test]
fn a_node_that_tar_has_installed_follows_too() {
    let project = installed("");
    project.sh("rm -r root; mkdir root; for archive in old/*-base-* old/*-node-*; do tar -xpzf $archive -C root; done").ok();
    on_node(&project, "boot").ok();
    assert_runs(&project, "old");
    apply(&project, "new", "--hold").ok();
    for name in ["new", "old"] {
        boot_into(&project, name).ok();
        assert_runs(&project, name);
    }
}

#[test]
fn no_archive_gets_kubebale_to_write_below_usr() {
    let project = installed("");
    on_node(&project, "apply --unsigned old/*-base-* old/*-node-*").ok();
    on_node(&project, "apply --unsigned --force new/*-base-*").refused("only the OS image writes");
    on_node(
        &project,
        "apply --unsigned --hold new/*-base-* new/*-node-*",
    )
    .refused("leave that archive out");
    project
        .replace("1.34.3", "1.33.4")
        .append("[files.'/srv/link/a']\ncontent = 'a'")
        .build();
    project
        .sh("mkdir root/srv; ln -s /usr/lib root/srv/link")
        .ok();
    apply(&project, "result", "--force").refused("only the OS image writes below /usr");

    project.write("root/usr/bin/kubebale-host", "other");
    on_node(&project, "status").refused("build the OS image again");
    apply(&project, "old", "").ok();
}

#[test]
fn holding_refuses_the_hazards_that_nobody_could_be_asked_about_at_boot() {
    let project = installed("");
    release(
        project.append("[network]\nservices = \"10.200.0.0/16\""),
        "moved",
    );
    apply(&project, "moved", "--hold").refused("[service-range]");
    boot_into(&project, "moved").refused("no archive");
    swap_usr(&project, "old");
    apply(&project, "moved", "--hold --allow service-range").ok();
    boot_into(&project, "moved").ok();
    assert_runs(&project, "moved");
}

#[test]
fn another_layout_is_a_hazard() {
    let project = installed("");
    project
        .replace("1.34.3", "1.33.4")
        .replace("layout = \"usr\"", "")
        .build();
    project
        .run("diff old result --deny-danger")
        .refused("other-layout");
    on_node(&project, "apply --unsigned result/*-base-* result/*-node-*").refused("[other-layout]");
    apply(&project, "result", "--hold").refused("no OS image fits it");
}

#[test]
fn the_cni_plugins_are_copied_to_where_others_can_install_theirs() {
    let project = project("[runtime]\ncni-plugins = \"plugins.tgz\"");
    release(&project, "old");
    project
        .sh("mkdir -p root/opt; ln -s /var/opt/cni root/opt/cni")
        .ok();
    boot_into(&project, "old").ok();
    apply(&project, "old", "").ok();
    let folder = "root/var/opt/cni/bin";
    assert_eq!(
        project.files(folder),
        ["bridge", "host-local", "loopback", "portmap"]
    );
    project
        .sh(&format!("test -x {folder}/bridge; rm {folder}/bridge"))
        .ok();
    on_node(&project, "status").refused("/opt/cni/bin/bridge is missing");
    on_node(&project, "boot").ok();
    project.write(&format!("{folder}/calico"), "theirs");
    on_node(&project, "reset --yes").ok();
    assert_eq!(project.files(folder), ["calico"]);
}

#[test]
fn the_commands_that_read_results_take_such_a_base() {
    let project = installed("");
    let script = "kubebale verify new; kubebale inspect new; kubebale diff old new; kubebale render --node cp-1 --out tree
        kubebale delta old new --out delta; kubebale patch old delta --out patched; diff -r new patched";
    project.sh(script).ok();
    assert!(on_node(&project, "preflight").out.contains("clock"));
}
