//! `diff` of two folders of spec folders, and the values of charts.

use crate::common::payload::{image_of, noise};
use crate::common::*;

const COMMON: &str = "[cluster]\nkubernetes = \"1.34.3\"\n[network]\ncni = \"routed\"\n";
const FLAG: &str = "[api-server.args]\nevent-ttl = \"2h\"\n";

/// No two sites have a name or an address in common.
fn site(number: usize) -> String {
    let node = |name: &str, role: &str, host: u8| {
        format!("[nodes.s{number}-{name}]\nrole = \"{role}\"\naddress = \"10.1.{number}.{host}\"\n")
    };
    let mut spec = format!("imports = \"../../../common.toml\"\ncluster.name = \"shop{number}\"\n");
    spec += &node("cp", "control-plane", 11);
    for worker in 0..=number as u8 % 2 {
        spec += &node(&format!("w{worker}"), "worker", 21 + worker);
    }
    spec
}

/// `old` and `new`, which are equal so far.
fn checkouts(count: usize, common: &str) -> Project {
    let project = Project::empty();
    project.write("old/common.toml", format!("{COMMON}{common}"));
    for number in 0..count {
        project.write(
            &format!("old/sites/eu/{number:03}/cluster.toml"),
            site(number),
        );
    }
    project.sh("cp -R old new").ok();
    project
}

fn append(project: &Project, file: &str, text: &str) {
    project.write(file, project.read(file) + text);
}

fn chart(replicas: u8, word: &str) -> String {
    format!(
        "[charts.shop]\nsource = \"chart\"\nvalues = {{ replicas = {replicas}, word = \"{word}\" }}\n"
    )
}

fn with_chart(project: &Project, folder: &str, replicas: u8) {
    let workload = format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web, annotations: {{all: xVALUES}}}}, \
         spec: {{replicas: {replicas}, selector: {{}}, template: {{spec: {{containers: [{{name: c, image: a.example/c:1}}]}}}}}}}}"
    );
    project
        .write(
            &format!("{folder}/chart/Chart.yaml"),
            "name: shop\nversion: 1.0.0\n",
        )
        .write(&format!("{folder}/chart/templates/all.yaml"), workload);
}

#[test]
fn a_value_and_a_flag_in_many_sites_make_a_short_review() {
    let project = checkouts(12, &chart(2, "canary-one"));
    let changed = format!("{COMMON}{}{FLAG}", chart(3, "canary-two"));
    project.write("new/common.toml", changed);
    with_chart(&project, "old", 2);
    with_chart(&project, "new", 2);
    let said = project.run("diff old new --deny-danger").ok();
    assert!(
        said.lines().count() < 30 && !said.contains("canary"),
        "{said}"
    );
    for part in [
        "In all 12 compared sites:\n  chart shop: replicas: 2 -> 3",
        "chart shop: word: (hidden) -> (hidden)",
        "kube-apiserver --event-ttl: +2h",
        "restarts kube-apiserver",
        "12 of 12 compared site(s) change.",
    ] {
        assert_eq!(said.matches(part).count(), 1, "{part}\n{said}");
    }
}

#[test]
fn rendered_charts_show_their_counts_and_no_text() {
    let pins = "[payload]\npins = \"pins.lock\"\n";
    let project = checkouts(2, &(chart(2, "canary-one") + pins));
    project.with_mock_helm();
    let fetch = "for site in sites/eu/*; do kubebale init $site; kubebale fetch $site; done";
    with_chart(&project, "old", 2);
    project
        .mocked(&format!("cd old; {fetch}; cd ..; rm -r new; cp -R old new"))
        .ok();
    with_chart(&project, "new", 3);
    let changed = format!("{COMMON}{}{pins}", chart(3, "canary-two"));
    project.write("new/common.toml", changed);
    project.mocked(&format!("cd new; {fetch}")).ok();

    for sides in ["old new", "old/sites/eu/000 new/sites/eu/000"] {
        for cache in ["cache", "none"] {
            for form in ["", "--markdown"] {
                let said = project
                    .run(&format!("diff {sides} --cache {cache} {form}"))
                    .ok();
                let count = |part: &str| said.matches(part).count();
                assert_eq!(count("chart shop: replicas: 2 -> 3"), 1, "{said}");
                assert_eq!(
                    count("spec.replicas: 2 -> 3"),
                    usize::from(cache == "cache"),
                    "{said}"
                );
                assert_eq!(count("canary"), 0, "{said}");
            }
        }
        let said = project.run(&format!("diff {sides} --json")).ok();
        assert!(
            said.contains("replicas") && !said.contains("canary"),
            "{said}"
        );
    }
}

#[test]
fn only_values_that_can_be_no_password_are_shown() {
    let project = Project::empty();
    for (side, digit) in [("old", 1), ("new", 2)] {
        let values = format!(
            "enabled: {}\nport: 808{digit}\nnumber: 471{digit}\npin: {digit}\nadminPassword: {digit}\ntext: canary{digit}\n\
             list: [canary{digit}]\nimage: {{tag: v{digit}}}\nauth: {{count: {digit}}}\nsame: canary\ncovered: {digit}\n\
             env: [{{name: A, value: canary{digit}}}]\n",
            digit == 2
        );
        let spec = format!(
            "{MINIMAL}[charts.shop]\nsource = \"chart\"\nvalues-files = [\"values.yaml\", \"absent.yaml\"]\n\
             values = {{ replicas = {digit}, covered = 7 }}\n"
        );
        with_chart(&project, side, 1);
        project
            .write(&format!("{side}/values.yaml"), values)
            .write(&format!("{side}/.gitignore"), "absent.yaml\n")
            .write(&format!("{side}/cluster.toml"), spec);
    }
    let report = project.run("diff old new --json").json();
    let values = report["values"].as_array().unwrap().iter();
    let shown = values.map(|it| {
        format!(
            "{} {}",
            it["path"].as_str().unwrap(),
            it["new"].as_str().unwrap()
        )
    });
    assert_eq!(
        Vec::from_iter(shown),
        [
            "adminPassword (hidden)",
            "auth.count (hidden)",
            "enabled true",
            "env[A].value (hidden)",
            "image.tag \"v2\"",
            "list (hidden)",
            "number (hidden)",
            "pin (hidden)",
            "port 8082",
            "replicas 2",
            "text (hidden)",
        ]
    );
}

#[test]
fn own_names_and_addresses_split_no_change_and_hide_no_other_value() {
    let project = checkouts(8, "");
    append(
        &project,
        "new/common.toml",
        "[kubelet.config]\nmaxPods = 50\n",
    );
    for number in 0..8 {
        let more = format!(
            "[nodes.s{number}-new]\nrole = \"worker\"\naddress = \"10.1.{number}.99\"\n\
             [controller-manager.args]\nleader-elect-resource-name = \"shop{number}\"\n\
             [api-server.args]\nservice-account-jwks-uri = \"https://10.9.9.{}\"\n",
            if number == 5 { 6 } else { 1 }
        );
        append(
            &project,
            &format!("new/sites/eu/{number:03}/cluster.toml"),
            &more,
        );
    }
    let said = project.run("diff old new").ok();
    for part in [
        "--leader-elect-resource-name: +<site>",
        "In 7 sites, which are all compared but sites/eu/005:",
        "--service-account-jwks-uri: +https://10.9.9.1",
        "In sites/eu/005:",
        "--service-account-jwks-uri: +https://10.9.9.6",
        "install",
    ] {
        assert_eq!(said.matches(part).count(), 1, "{part}\n{said}");
    }
    assert!(!said.contains("shop") && !said.contains("10.1."), "{said}");
}

#[test]
fn added_removed_moved_broken_and_dangerous_sites_all_show() {
    let project = checkouts(6, "");
    project
        .sh("kubebale init old/sites/eu/004; rm -r new; cp -R old new; cd new/sites/eu; rm -r 000; mv 004 moved")
        .ok();
    project.write("new/sites/us/new/cluster.toml", site(9));
    append(&project, "new/common.toml", FLAG);
    append(
        &project,
        "new/sites/eu/moved/cluster.toml",
        "[etcd]\ndata-dir = \"/data\"\n",
    );
    project.run("diff old new").ok();
    project
        .run("diff old new --deny-danger --allow etcd-folder")
        .ok();
    project
        .run("diff old new --deny-danger")
        .refused("--allow etcd-folder");

    append(&project, "new/sites/eu/001/cluster.toml", "typo = 1\n");
    project
        .write("new/sites/eu/002/cluster.lock", "<<<<<<< HEAD\n")
        .write("new/sites/us/bad/cluster.toml", "[");
    for form in ["", "--markdown"] {
        let said = project
            .run(&format!("diff old new {form}"))
            .refused("3 failed");
        for part in [
            "Added: sites/us/bad, sites/us/new",
            "keep running: sites/eu/000",
            "Moved: sites/eu/004 -> sites/eu/moved",
            "DANGEROUS in sites/eu/moved:",
            "  sites/eu/001/cluster.toml:12: ",
            "merge conflict",
            "In sites/eu/003, sites/eu/005, sites/eu/moved:",
        ] {
            assert!(said.contains(part), "{part}\n{said}");
        }
    }
    let done = project.run("diff old new --json --deny-danger");
    let report: Json = serde_json::from_str(&done.out).unwrap();
    assert_eq!(report["ok"], false);
    assert_eq!(report["denied"], json!(["etcd-folder"]));
    assert_eq!(report["hazards"][0]["sites"], json!(["sites/eu/moved"]));
    assert_eq!(report["groups"][0]["sites"], report["compared"]);
    assert_eq!(report["failures"].as_array().unwrap().len(), 3);
}

#[test]
fn a_fault_in_a_shared_file_is_told_once() {
    let project = checkouts(7, "");
    append(&project, "new/common.toml", "typo = 1\n");
    let said = project.run("diff old new").refused("7 failed");
    assert_eq!(said.matches("\n  common.toml:5: ").count(), 1, "{said}");
    project
        .run("diff new old")
        .refused("the old common.toml:5: ");
}

#[test]
fn only_specs_count_as_sites() {
    let project = Project::empty();
    project
        .write("common/cluster.toml", "cluster.kubernetes = \"1.34.3\"\n")
        .write(
            "sites/a/cluster.toml",
            format!("imports = \"../../common/cluster.toml\"\n{MINIMAL}"),
        )
        .write("flat/b.toml", MINIMAL)
        .write("tool/Cargo.toml", "[package]\n")
        .write("tool/Cargo.lock", "version = 4\n")
        .write(".hidden/cluster.toml", "[")
        .sh(
            "kubebale init flat/b.toml; ln -s a sites/0; ln -s .. sites/up
             mkdir old empty; cp -RP common sites flat tool old",
        )
        .ok();
    let report = project.run("diff old . --json").json();
    assert_eq!(report["compared"], json!(["flat/b.toml", "sites/a"]));
    for field in ["added", "removed", "groups"] {
        assert_eq!(report[field], json!([]), "{field}");
    }
    assert_eq!(
        project.run("diff empty old --json").json()["added"],
        report["compared"]
    );
    project.run("diff empty tool").refused("spec folders");
    project.run("diff old sites/a").refused("spec folders");
}

#[test]
fn local_images_and_programs_are_compared_without_reading_a_layer() {
    let project = checkouts(
        2,
        "[payload]\nimages.app = \"app.tar\"\nbinaries.tool = \"tool\"\n",
    );
    let layer = noise("a", 4096);
    let archive = image_of("a.example/app:1", std::slice::from_ref(&layer));
    let mut damaged = archive.clone();
    damaged[2048] ^= 1;
    project
        .write("old/app.tar", &archive)
        .write("new/app.tar", damaged)
        .write("old/tool", "#!/bin/sh\n# 1")
        .write("new/tool", "#!/bin/sh\n# 1");
    assert_eq!(
        project.run("diff old new --json").json()["groups"],
        json!([])
    );

    project
        .write(
            "new/app.tar",
            image_of("a.example/app:1", &[noise("b", 4096)]),
        )
        .write("new/tool", "#!/bin/sh\n# 2");
    let said = project.run("diff old new").ok();
    for part in [
        "changed /usr/local/bin/tool",
        "added /var/lib/kubebale/images/app-",
    ] {
        assert!(said.contains(part), "{part}\n{said}");
    }
}

#[test]
fn an_image_set_shows_its_images_and_its_nodes_and_restarts_nothing() {
    let set = "[image-sets.gpu]\nimages = \"app.tar\"\nwhen.nodes = \"*-w0\"\n";
    let project = checkouts(2, "");
    project.sh("cp -R old none").ok();
    for (side, version) in [("old", 1), ("new", 2)] {
        let name = format!("a.example/app:{version}");
        append(&project, &format!("{side}/common.toml"), set);
        project.write(
            &format!("{side}/app.tar"),
            image_of(&name, &[noise(&name, 99)]),
        );
    }
    let changed = "images: a.example/app:1 -> a.example/app:2";
    for (old, new, images) in [
        ("old", "new", changed),
        ("none", "new", "images: +a.example/app:2"),
        ("old", "none", "images: -a.example/app:1"),
    ] {
        let said = project.run(&format!("diff {old} {new} --deny-danger")).ok();
        for part in [images, "  some workers\n", "restarts nothing"] {
            assert_eq!(said.matches(part).count(), 1, "{part}\n{said}");
        }
        assert!(
            !said.contains("base-") && !said.contains("control-plane"),
            "{said}"
        );
        let sides = format!("{old}/sites/eu/001 {new}/sites/eu/001");
        let report = project.run(&format!("diff {sides} --json")).json();
        let turn = json!({ "output": "node-s1-w0", "new": false, "restarts": [] });
        assert_eq!(report["rollout"], json!([turn]), "{sides}");
    }
}

#[test]
fn ranges_and_revisions_split_no_change_and_an_odd_new_range_stands_out() {
    let project = checkouts(3, "");
    let spec = |side: &str, number: usize| format!("{side}/sites/eu/{number:03}/cluster.toml");
    for number in 0..3 {
        let pods = format!("[network]\npods = \"10.20{number}.0.0/16\"\n");
        append(&project, &spec("old", number), &pods);
    }
    project
        .sh("kubebale init old/sites/eu/*; kubebale renew old/sites/eu/000; rm -r new; cp -R old new")
        .ok();
    for (number, services) in [(0, 100), (1, 100), (2, 104)] {
        let more = format!(
            "services = \"10.{services}.0.0/16\"\n[nodes.s{number}-x]\nrole = \"worker\"\naddress = \"10.1.{number}.99\"\n"
        );
        append(&project, &spec("new", number), &more);
    }
    let said = project.run("diff old new").ok();
    for part in [
        "+REVISION=<revision>",
        "  some nodes\n    added\n    install\n",
        "/etc/kubebale/network/peers in every worker",
        "+  podCIDR: <new range>",
        "kube-apiserver --service-cluster-ip-range: 10.96.0.0/12 -> 10.100.0.0/16",
        "kube-apiserver --service-cluster-ip-range: 10.96.0.0/12 -> 10.104.0.0/16",
    ] {
        assert_eq!(said.matches(part).count(), 1, "{part}\n{said}");
    }
}

#[test]
fn a_site_whose_change_only_looks_like_the_others_stands_apart() {
    let project = checkouts(3, "");
    for (side, number) in ["old", "new"]
        .into_iter()
        .flat_map(|it| [(it, 0), (it, 1), (it, 2)])
    {
        let (host, levels) = match (side, number) {
            ("old", _) => ("canary-old", ["Metadata", "Metadata"]),
            (_, 2) => ("canary-wrong", ["Metadata", "None"]),
            _ => ("canary-new", ["None", "Metadata"]),
        };
        let folder = format!("{side}/sites/eu/00{number}");
        let rules = levels.iter().zip(["events", "nodes"]);
        let rules = rules.map(|(level, name)| format!("- level: {level}\n  users: [{name}]\n"));
        let policy = String::from("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n")
            + &String::from_iter(rules);
        let more = format!(
            "[audit]\npolicy = 'policy.yaml'\n[charts.shop]\nsource = 'chart'\n\
             values = {{ host = '{host}', vmImage = 'https://a.example/disk?sig={host}' }}\n"
        );
        with_chart(&project, &folder, 1);
        append(
            project.write(&format!("{folder}/policy.yaml"), policy),
            &format!("{folder}/cluster.toml"),
            &more,
        );
    }
    let review = project.run("diff old new --json").json();
    assert!(!review.to_string().contains("canary"), "{review}");
    let sites_with = |kind: &str| {
        let groups = review["groups"].as_array().unwrap().iter();
        let has_one = |group: &&Json| {
            group["changes"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["kind"] == kind)
        };
        Vec::from_iter(
            groups
                .filter(has_one)
                .map(|group| group["sites"].as_array().unwrap().len()),
        )
    };
    assert_eq!(
        [sites_with("value"), sites_with("file")],
        [[2, 1], [2, 1]],
        "{review:#}"
    );
}
