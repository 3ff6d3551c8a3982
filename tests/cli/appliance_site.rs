//! A customer's site.toml over an appliance's baked spec.

use crate::appliance_image::{BAKED, clone_of};
use crate::common::*;

const SETTINGS: &str = r#"'proxy', 'network', 'nodes.*.address', 'nodes.appliance.vars.password', 'api-server.args', 'files',"#;

const MORE: &str = r#"
[network]
pods = "10.50.0.0/16"
[nodes.appliance.vars]
password = ""
[overlays.own]
api-server.args.event-ttl = "2h"
[files]
"/etc/motd".source = "motd"
"/etc/db.conf" = { source = "db.conf", template = true }
"/etc/db.env" = { source = "db.conf", template = true, mode = "0640" }
"/etc/part" = { content = "of the image", base = true }
"/etc/kubernetes/bootstrap/70-db.yaml" = { source = "db.yaml", template = true }
"#;

fn maker() -> Project {
    let maker = Project::edge();
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db, namespace: default}\n\
                  stringData:\n  password: {{ node.vars.password | tojson }}\n";
    maker
        .replace("settings = [", &format!("settings = [{SETTINGS}"))
        .append(MORE)
        .write("motd", "the maker's\n")
        .write("db.conf", "password = {{ node.vars.password }}\n")
        .write("db.yaml", secret);
    maker
}

#[test]
fn a_sites_values_replace_the_makers_and_may_be_secrets() {
    let site = "proxy.http = 'http://u:s3cr3t@p.example:3128'\nnetwork.pods = ['10.60.0.0/16']\n\
                api-server.args.event-ttl = '3h'\nfiles.'/etc/motd'.content = 'ours'\n\
                [nodes.appliance]\naddress = '10.0.0.9'\nvars.password = 's3cr3t'\n";
    let maker = maker();
    maker.run("build --public").ok();
    let clone = clone_of(&maker);
    let as_windows_saves_it = format!("\u{feff}{}", site.replace('\n', "\r\n"));
    for (project, spec) in [(&maker, ".".into()), (&clone, format!("root/{BAKED}"))] {
        project.write("site.toml", &as_windows_saves_it);
        let check = format!("check {spec} --site site.toml");
        project.run(&check).ok();
    }

    clone
        .write("cluster.toml", format!("imports = 'root/{BAKED}'\n{site}"))
        .run("build --init --only node-*")
        .ok();
    let node = clone.output("node-appliance");
    assert_eq!(
        node.flag("kube-controller-manager", "cluster-cidr"),
        "10.60.0.0/16"
    );
    assert_eq!(node.flag("kube-apiserver", "event-ttl"), "3h");
    assert_eq!(node.flag("kube-apiserver", "advertise-address"), "10.0.0.9");
    assert_eq!(node.text("etc/motd"), "ours");
    let secret = node.yaml("etc/kubernetes/bootstrap/70-db.yaml");
    assert_eq!(secret["stringData"]["password"], "s3cr3t");
    let modes = "mkdir node; tar -C node -xpzf result/*-node-*; cd node/etc
                 stat -c %a db.conf kubernetes/bootstrap/70-db.yaml db.env motd > ../../modes";
    clone.sh(modes).ok();
    assert_eq!(clone.read("modes"), "600\n600\n640\n644\n");
}

#[test]
fn a_site_sets_nothing_else() {
    let maker = maker();
    maker
        .replace("[appliance]", "[appliance]\ninbox = '/srv/inbox'")
        .append("[runtime]\ncontainerd = '2.2.1'\ncni-plugins = '1.8.0'");
    for (line, mention) in [
        ("audit.max-files = 1", "`audit` is not a setting"),
        (
            "api-server.port = 443",
            "`api-server.port` is not a setting",
        ),
        ("nodes.appliance.vars.other = 's3cr3t'", "is not a setting"),
        ("nodes.appliance = false", "only its own node"),
        ("nodes.second.address = '10.0.0.7'", "only its own node"),
        ("imports = 'cluster.toml'", "cannot set `imports`"),
        ("allow = 'ranges-overlap'", "cannot set `allow`"),
        ("network.cni = 'vxlan'", "cannot set `network.cni`"),
        ("files.'/etc/a'.source = 'motd'", "names a file"),
        (
            "files.'/etc/a' = {content = 's3cr3t', base = true}",
            "cannot set",
        ),
        ("files.'/etc/part'.content = 'a'", "file of the image"),
        ("files.'/etc/part/a'.content = 'a'", "file of the image"),
        (
            "files.'/usr/local/bin/kubebale'.content = 'a'",
            "file of the image",
        ),
        (
            "files.'/usr/local/sbin/kubebale'.content = 'a'",
            "file of the image",
        ),
        (
            "files.'/usr/local/bin/ctr'.content = 'a'",
            "file of the image",
        ),
        (
            "files.'/opt/cni/bin/tuning'.content = 'a'",
            "file of the image",
        ),
        ("files.'/etc/containerd'.content = 'a'", "file of the image"),
        ("files.'/srv/inbox/a'.content = 'a'", "the inbox"),
        (
            "files.'/etc/kubebale/appliance/allowed_signers'.content = 'a'",
            "its own files",
        ),
        (
            "files.'/etc/kubebale/cluster.toml'.content = 'a'",
            "its own files",
        ),
        (
            "files.'/etc/kubebale/site.toml/'.content = 'a'",
            "its own files",
        ),
        ("files.'/var/lib/kubebale/a'.content = 'a'", "its own files"),
        ("files.'/var/lib'.content = 'a'", "its own files"),
        (
            "files.'/etc/systemd/system/kubebale-update.service.d/a.conf'.content = 'a'",
            "its own files",
        ),
        ("proxy.htp = 'a'", "did you mean `http`"),
        ("network.pods = 5", "must be"),
        ("network.pods = '10.96.0.0/16'", "overlap"),
        ("network.pods = ", "syntax"),
    ] {
        maker.write("site.toml", format!("# Ours\n{line}\n"));
        let said = maker.run("check --site site.toml").refused(mention);
        assert!(
            said.contains("site.toml:2:") && !said.contains("s3cr3t"),
            "{said}"
        );
    }
    for (bytes, mention) in [(vec![0xff, 0xfe], "UTF-8"), (vec![b'#'; 5 << 20], "limit")] {
        maker.write("site.toml", bytes);
        maker.run("check --site site.toml").refused(mention);
    }
    maker
        .write(
            "site.toml",
            "files.'/etc/systemd/system/kubelet.service.d/90-site.conf'.content = ''",
        )
        .run("check --site site.toml")
        .ok();
    let plain = Project::with("");
    plain.run("check --site site.toml").refused("[appliance]");
}

#[test]
fn a_site_is_judged_without_the_objects_of_a_chart() {
    let maker = maker();
    maker
        .append("[charts.app]\nsource = 'chart'\nnamespace = 'shop'\n[appliance.secrets]\n'other/db' = 'password'")
        .write("chart/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write("site.toml", "proxy.http = 'http://p.example:3128'")
        .run("check --site site.toml")
        .ok();
    maker.write("site.toml", "network.services = '10.50.0.0/20'");
    let said = maker.run("check --site site.toml").refused("overlap");
    assert!(said.contains(&format!(" /{BAKED}:")), "{said}");
}
