//! `kubebale-etcd-join` as a build ships it, on a folder that stands for a host.

use crate::common::*;

const SECOND: &str = "[nodes.cp-2]\nrole = \"control-plane\"\naddress = \"10.0.0.12\"\n";
const HOLD: &str = "root/usr/local/bin/kubebale-etcd-hold";
const MEMBER: &str = "root/var/lib/etcd/member";

/// Unpacks cp-1 below `root`, and points the script there. `functions` is the script without its commands.
fn node(more: &str) -> Project {
    let project = Project::with(&format!("{SECOND}[network]\ncni = \"none\"\n{more}"));
    project.replace("[cluster]", "[cluster]\napi-access = \"prefer-local\"");
    let unpack = r#"mkdir root; for archive in result/*-base-* result/*-node-cp-1-*; do tar -xzf $archive -C root; done
        cd root; script=usr/local/bin/kubebale-etcd-join
        sed -i -E "s,([=' ])/(etc|var|run)/,\1$PWD/\2/,g" $script etc/kubebale/etcd-join.env
        sed '/^case /,$d' $script > ../functions
        printf '#!/bin/sh\n' > usr/local/bin/systemctl; chmod +x usr/local/bin/systemctl"#;
    project.build().sh(unpack).ok();
    project
}

fn call(project: &Project, script: &str) -> Done {
    project.write("call", format!(". ./functions\n{script}"));
    project.sh("sh call")
}

#[test]
fn a_database_is_never_moved_and_spends_the_mark_of_deploy() {
    let project = node("[etcd]\nenv.ETCD_WAL_DIR = \"/var/lib/etcd/log\"");
    let mark = "root/var/cache/kubebale/founding";
    project.write(mark, "").sh(HOLD).ok();
    assert!(!project.path(MEMBER).exists());

    let database = format!("{MEMBER}/snap/db");
    project.write(&database, "data").sh(HOLD).ok();
    assert_eq!(project.read(&database), "data");

    project.sh(&format!("rm -r {MEMBER}; {HOLD}")).ok();
    assert!(project.path(MEMBER).is_file() && project.path(mark).exists());
}

#[test]
fn the_data_is_looked_for_where_the_specs_own_flag_puts_it() {
    let project = node("[etcd]\nargs.data-dir = \"/var/lib/etcd/own\"");
    project.sh(HOLD).ok();
    assert!(project.path("root/var/lib/etcd/own/member").is_file());
}

#[test]
fn a_member_whose_log_is_elsewhere_does_not_join_by_itself() {
    for setting in ["env.ETCD_WAL_DIR", "args.wal-dir"] {
        let project = node(&format!("[etcd]\n{setting} = \"/var/lib/etcd/log\""));
        let script = "kubectl() { touch asked; }; server=there; add_learner";
        call(&project, script).refused("joined by hand");
        assert!(!project.path("asked").exists());
    }
}

#[test]
fn a_temporary_pod_is_valid_whatever_the_spec_adds_to_etcds() {
    let labels = "labels.env = \"prod\"\nannotations.image = \"a\\n    env:\"";
    for more in ["", "env.ETCD_WAL_DIR = \"/var/lib/etcd/log\""] {
        let project = node(&format!("[etcd]\n{labels}\n{more}"));
        call(&project, "announce_no_data").ok();
        let text = project.read("root/etc/kubernetes/manifests/kubebale-etcd-join.yaml");
        let pod: Json = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(pod["metadata"]["name"], "etcd-no-data");
        assert_eq!(pod["metadata"]["labels"]["env"], "prod");
        let command = pod["spec"]["containers"][0]["command"].as_array().unwrap();
        assert!(command.contains(&json!("--wal-dir=")));
        assert!(!text.contains("Probe") && !text.contains(" ETCD_WAL_DIR"));
    }
}

/// The errors are kubectl's own.
#[test]
fn an_answer_to_other_certificates_is_not_taken_for_silence() {
    let project = node("");
    project.sh(HOLD).ok();
    for (error, is_answer) in [
        ("x509: certificate signed by unknown authority", true),
        ("remote error: tls: bad certificate", true),
        ("read: connection reset by peer", false),
        ("net/http: TLS handshake timeout", false),
        ("EOF", false),
    ] {
        let kubectl =
            format!("kubectl() {{ echo 'Unable to connect to the server: {error}' >&2; false; }}");
        let said = call(&project, &format!("{kubectl}; ask || true")).ok();
        assert_eq!(said.contains("not to this node's certificates"), is_answer);
        assert_eq!(said.contains("kubebale-etcd-join found"), !is_answer);

        let alone = "SERVERS='' ENDPOINT=https://api.example:6443
            rm -f $WORK/endpoint-has-answered $MAY_FOUND; ask";
        let founds = call(&project, &format!("{kubectl}; {alone}")).passed();
        assert_eq!(founds, !is_answer, "{error}");
    }
}

#[test]
fn a_node_waits_for_its_data_disk_and_requires_a_base_that_fences_it() {
    let project = Project::with("[network]\ncni = \"none\"\n[etcd]\ndata-dir = \"/data/etcd\"\n");
    project.replace("[cluster]", "[cluster]\napi-access = \"prefer-local\"");
    let requires_hold = |node: &Tree| {
        let programs = &node.yaml("etc/kubebale/node.json")["requires"]["programs"];
        programs.to_string().contains("/kubebale-etcd-hold")
    };
    let alone = project.build().output("node-cp-1");
    let one_of_two = project.append(SECOND).build().output("node-cp-1");
    assert!(!requires_hold(&alone) && requires_hold(&one_of_two));
    for node in [alone, one_of_two] {
        for unit in ["kubelet", "kubebale-etcd-join"] {
            let drop_in = format!("etc/systemd/system/{unit}.service.d/05-etcd-data.conf");
            assert_eq!(
                node.text(&drop_in),
                "[Unit]\nRequiresMountsFor=/data/etcd\n"
            );
        }
    }
    // An upgrade defers only what restarts the kubelet or the bootstrap unit.
    let base = project.output("base-control-plane-amd64");
    let restarts = base.yaml("etc/kubebale/base.json")["restarts"].to_string();
    assert!(restarts.contains("05-etcd-join.conf") && !restarts.contains("kubebale-etcd-hold"));
}
