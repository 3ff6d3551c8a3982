//! What a node keeps, gives back and lets go of. `switch_model.rs` tries these in random orders.

use crate::common::*;

const APPLY: &str = "kubebale apply --root root --unsigned result/*-base-* result/*-node-*";
const UNPACK: &str =
    "for archive in result/*-base-* result/*-node-*; do tar -xpzf $archive -C root; done";
const STATE: &str = "root/var/lib/kubebale/generations";

fn installed(more: &str) -> Project {
    let project = Project::with(more);
    project.build().sh(&format!("mkdir root; {APPLY}")).ok();
    project
}

fn apply(project: &Project) -> Json {
    project.build().sh(&format!("{APPLY} --json")).json()
}

#[test]
fn a_hand_edit_is_saved_and_named() {
    let project = installed("");
    project.write("root/etc/containerd/config.toml", "mine");
    let done = apply(&project);
    assert_eq!(done["edited"], json!(["etc/containerd/config.toml"]));
    assert_eq!(
        std::fs::read_to_string(done["saved"][0].as_str().unwrap()).unwrap(),
        "mine"
    );
}

#[test]
fn a_link_in_a_files_place_is_saved_and_comes_back() {
    let project = installed("");
    project
        .sh("mkdir root/srv; echo host > root/srv/real; ln -s /srv/real root/etc/motd")
        .ok();
    project
        .append("[files.'/etc/motd']\ncontent = 'ours'")
        .build()
        .sh(&format!("{APPLY} --take-over"))
        .ok();
    assert_eq!(
        [project.read("root/etc/motd"), project.read("root/srv/real")],
        ["ours", "host\n"]
    );
    assert_eq!(
        project
            .sh("kubebale rollback --root root >&2; readlink root/etc/motd")
            .ok(),
        "/srv/real\n"
    );
}

#[test]
fn no_link_leads_a_file_into_etcds_data_or_onto_another() {
    for (files, mention) in [
        (
            "[files.'/alias/etcd/db']\ncontent = 'x'",
            "no archive may write",
        ),
        (
            "[files.'/alias/a']\ncontent = 'x'\n[files.'/data/a']\ncontent = 'y'",
            "are one file",
        ),
    ] {
        let project = Project::with(&format!("[etcd]\ndata-dir = '/data/etcd'\n{files}"));
        project
            .build()
            .sh(&format!(
                "mkdir -p root/data; ln -s data root/alias; {APPLY} --force"
            ))
            .refused(mention);
        assert_eq!(project.files("root/data"), [""; 0]);
    }
}

#[test]
fn apply_takes_away_the_pods_and_manifests_that_tar_over_tar_has_left() {
    let project = Project::with(
        "[bootstrap.manifests]\nold = 'm.yaml'\n[files.'/etc/kubernetes/manifests/old.yaml']\ncontent = '{}'",
    );
    project.write(
        "m.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: old}\n",
    );
    project.build().sh(&format!("mkdir root; {UNPACK}")).ok();
    project
        .write("cluster.toml", MINIMAL)
        .build()
        .sh(UNPACK)
        .ok();
    project
        .run("status --root root")
        .refused("stray: /etc/kubernetes/bootstrap/50-old+0001.yaml");
    project.write("root/etc/kubernetes/manifests/hosts.yaml", "{}");
    assert_eq!(
        apply(&project)["removed"],
        json!([
            "etc/kubernetes/bootstrap/50-old+0001.yaml",
            "etc/kubernetes/manifests/old.yaml"
        ])
    );
    project
        .run("status --root root")
        .refused("stray: /etc/kubernetes/manifests/hosts.yaml");
}

#[test]
fn a_damaged_record_has_a_way_out_that_keeps_the_hosts_files() {
    for damage in [
        "",
        "{\"format\": 1, \"hist",
        "{\"format\":1,\"history\":[{\"number\":1,\"base\":\"x\"}],\"saved\":{}}",
    ] {
        let project = Project::with("");
        project
            .build()
            .write("root/etc/containerd/config.toml", "host")
            .sh(&format!("{APPLY} --take-over"))
            .ok();
        project.write(&format!("{STATE}/state.json"), damage);
        for command in [
            APPLY,
            "kubebale status --root root",
            "kubebale rollback --root root",
        ] {
            project.sh(command).refused("--allow damaged-state");
        }
        project
            .sh(&format!(
                "{APPLY} --allow damaged-state; kubebale status --root root"
            ))
            .ok();
        assert_eq!(project.read(&format!("{STATE}/state.json.damaged")), damage);
        apply(project.append("[containerd]\nmanage = false"));
        assert_eq!(project.read("root/etc/containerd/config.toml"), "host");
    }
}

#[test]
fn going_back_to_an_earlier_build_is_said_however_long_ago_it_was() {
    let project = installed("");
    project.sh("cp -r result first").ok();
    for verbosity in 1..=6 {
        let done = project
            .sh(&format!(
                "kubebale build --set kubelet.verbosity={verbosity} >&2; {APPLY} --json"
            ))
            .json();
        assert!(done["replayed"].is_null());
    }
    let said = project.sh(&APPLY.replace("result", "first")).ok();
    assert!(
        said.contains(
            "node-cp-1 goes back to an earlier build: this node had it before, in generation 1"
        ),
        "{said}"
    );
}

#[test]
fn the_old_keys_leave_the_node_when_a_rotation_ends() {
    let project = installed("");
    let holders = |text: &str| {
        project
            .sh(&format!(
                "find root -type f -exec grep -lF -e '{text}' {{}} + | wc -l"
            ))
            .ok()
    };
    let node = project.output("node-cp-1");
    let keys =
        ["ca", "sa", "apiserver"].map(|name| node.text(&format!("etc/kubernetes/pki/{name}.key")));
    let keys = keys.map(|key| key.lines().nth(2).unwrap().to_owned());
    let config = node.yaml("etc/kubernetes/api-server/encryption.yaml");
    let encryption = config["resources"][0]["providers"][0]["secretbox"]["keys"][0].clone();
    for step in 1..=3 {
        assert!(
            keys.iter().all(|key| holders(key) != "0\n"),
            "step {step} can be undone"
        );
        project
            .sh(&format!("kubebale rotate; kubebale build; {APPLY}"))
            .ok();
    }
    assert!(keys.iter().all(|key| holders(key) == "0\n"));
    assert_ne!(holders(encryption["secret"].as_str().unwrap()), "0\n");
    project
        .sh(&format!(
            "kubebale rotate --forget {}; kubebale build; {APPLY} --allow dropped-key",
            encryption["name"]
        ))
        .ok();
    assert_eq!(holders(encryption["secret"].as_str().unwrap()), "0\n");
}

#[test]
fn a_forced_switch_to_another_ca_can_be_undone() {
    let project = installed("");
    let before = project.read("root/etc/kubernetes/pki/ca.key");
    project.sh(&format!("rm cluster.lock cluster.secret; kubebale build --init; {APPLY} --force --allow dropped-key; kubebale rollback --root root --force --allow dropped-key")).ok();
    assert_eq!(project.read("root/etc/kubernetes/pki/ca.key"), before);
}

#[test]
fn a_file_restarts_what_reads_it_whatever_its_name() {
    let project = installed("[kubelet.unit.Service]\nEnvironmentFile = '-/etc/default/node'");
    for (path, restarts) in [
        ("/etc/logrotate.d/containerd", json!([])),
        ("/srv/kubelet.conf", json!([])),
        ("/etc/containerd/certs.d/a/hosts.toml", json!([])),
        ("/etc/default/node", json!(["kubelet"])),
        ("/etc/containerd/kubebale/own.toml", json!(["containerd"])),
        (
            "/etc/systemd/system/own.timer.d/a.conf",
            json!(["own.timer"]),
        ),
    ] {
        assert_eq!(
            apply(project.append(&format!("[files.'{path}']\ncontent = '#'")))["restarts"],
            restarts,
            "{path}"
        );
    }
}

#[test]
fn folders_and_manifests_do_not_follow_the_umask() {
    for umask in ["000", "077"] {
        let project = Project::with("");
        project
            .build()
            .sh(&format!("mkdir root; umask {umask}; {APPLY}"))
            .ok();
        let modes = project
            .sh(&format!(
                "stat -c %a root/var root/var/lib/kubebale {STATE} root/etc/kubebale/*.json"
            ))
            .ok();
        assert_eq!(modes, "755\n755\n700\n644\n600\n");
    }
}

#[test]
fn a_lock_on_the_root_folder_holds_nothing_up() {
    let project = installed("");
    let held = std::fs::File::open(project.path("root")).unwrap();
    held.lock().unwrap();
    project.sh(&format!("timeout 60 {APPLY}")).ok();
}
