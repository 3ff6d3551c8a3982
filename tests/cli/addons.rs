//! `init --addon`: the files that it writes, and how it edits a spec.

use crate::common::*;
use crate::rules::broken;

const ALL: [&str; 4] = [
    "hardened",
    "load-balancer",
    "local-storage",
    "network-policy",
];
const EXAMPLE_POOL: &str = "203.0.113.240-203.0.113.250";

fn set_pool(project: &Project, addresses: &str) {
    let text = include_str!("../../addons/load-balancer.toml");
    project.write(
        "addons/load-balancer.toml",
        text.replace(EXAMPLE_POOL, addresses),
    );
}

#[test]
fn each_addon_passes_alone_and_with_the_others_on_the_oldest_and_newest_minor() {
    for names in ALL.into_iter().chain([ALL.join(" --addon ").as_str()]) {
        let project = Project::empty();
        let advice = project.run(&format!("init --addon {names}")).ok();
        let has_chart = names.contains("load-balancer") || names.contains("local-storage");
        assert_eq!(advice.contains("kubebale fetch"), has_chart, "{advice}");
        set_pool(&project, "10.0.0.240-10.0.0.250");
        for minor in [29, 37] {
            project
                .run(&format!(
                    "check --strict --set cluster.kubernetes=1.{minor}.0"
                ))
                .ok();
        }
    }
}

#[test]
fn a_second_run_changes_nothing_and_needs_no_secret() {
    let project = Project::with("");
    project
        .sh("kubebale init; rm cluster.secret; chmod 600 cluster.toml")
        .ok();
    let add = || project.run("init --addon local-storage --json").json()["written"].clone();
    assert_eq!(add().as_array().unwrap().len(), 2);
    assert_eq!(project.sh("stat -c %a cluster.toml").ok(), "600\n");
    let spec = project.read("cluster.toml");
    project.write("addons/local-storage.toml", "# mine\n");
    assert_eq!(add(), json!([]));
    assert_eq!(project.read("cluster.toml"), spec);
    assert_eq!(project.read("addons/local-storage.toml"), "# mine\n");
}

#[test]
fn a_spec_keeps_its_form() {
    for (before, after) in [
        ("", "imports = [NEW]\n\n"),
        (
            "#:schema x\n# imports = []\n\n",
            "#:schema x\n# imports = []\nimports = [NEW]\n\n",
        ),
        (
            "imports = 'a.toml' # one\n",
            "imports = ['a.toml', NEW] # one\n",
        ),
        ("\"imports\"=[]\n", "\"imports\"=[NEW]\n"),
        (
            "imports = [ 'a.toml', ]\n",
            "imports = [ 'a.toml', NEW, ]\n",
        ),
        (
            "imports = [\n  # none, yet]\n]\n",
            "imports = [\n  # none, yet]\n  NEW,\n]\n",
        ),
        (
            "imports = [\n\t'a.toml' # é, b\n]\n",
            "imports = [\n\t'a.toml', # é, b\n\tNEW,\n]\n",
        ),
        (
            "imports = [\n    'a.toml',\n]\n",
            "imports = [\n    'a.toml',\n    NEW,\n]\n",
        ),
        (
            "imports = './addons/network-policy.toml'\n",
            "imports = './addons/network-policy.toml'\n",
        ),
    ] {
        for (mark, newline) in [("", "\n"), ("\u{feff}", "\r\n")] {
            let saved = |top: &str| format!("{mark}{top}{MINIMAL}").replace('\n', newline);
            let project = Project::new(&saved(before));
            project
                .write("a.toml", "")
                .run("init --addon network-policy")
                .ok();
            let after = after.replace("NEW", "\"addons/network-policy.toml\"");
            assert_eq!(project.read("cluster.toml"), saved(&after));
        }
    }
}

#[test]
fn nothing_is_written_beside_a_spec_that_cannot_be_edited() {
    for (top, why) in [
        ("imports = 3\n", "not a list of paths"),
        ("imports = [\n", "not valid TOML"),
    ] {
        let project = Project::new(&format!("{top}{MINIMAL}"));
        project.run("init --addon hardened").refused(why);
        assert_eq!(project.files("."), ["cluster.toml"]);
    }
    let project = Project::with("");
    let spec = project.read("cluster.toml");
    project
        .write("addons", "")
        .run("init --addon hardened")
        .refused("cannot create");
    assert_eq!(project.read("cluster.toml"), spec);
}

#[test]
fn hardened_brings_an_enforcer_only_where_there_is_none() {
    let project = Project::with("");
    project.run("init --addon hardened").ok();
    assert_eq!(
        project.files("addons"),
        ["hardened.toml", "network-policy.toml"]
    );
    let kubelet = project.node().yaml("var/lib/kubelet/config.yaml");
    assert_eq!(kubelet["protectKernelDefaults"], true);

    let cilium = Project::bundle("cilium");
    cilium.run("init --addon hardened").ok();
    assert_eq!(cilium.files("addons"), ["hardened.toml"]);
}

#[test]
fn the_pool_is_reported_until_it_has_addresses_of_its_own() {
    let project = Project::new(SEVERAL);
    project.append("[vip]\naddress = '10.0.0.100'");
    assert!(
        project
            .run("init --addon load-balancer")
            .err
            .contains("example addresses")
    );
    for (addresses, words) in [
        (EXAMPLE_POOL, "example addresses"),
        ("10.0.0.5-10.0.0.11", "cp-1's address"),
        ("10.0.0.96/28", "virtual IP"),
    ] {
        set_pool(&project, addresses);
        project.run("check --strict").refused(words);
    }
    set_pool(&project, "10.0.0.240/28");
    assert!(!broken(&project, "").contains("balancer-pool"));
}

#[test]
fn each_site_of_a_fleet_gets_its_own_file() {
    let project = Project::empty();
    project
        .run("init --template fleet --addon network-policy")
        .ok();
    for site in project.files("sites") {
        let images = project.run(&format!("images sites/{site}")).ok();
        assert!(images.contains("kube-network-policies"), "{site}: {images}");
    }
}

#[test]
fn an_appliance_may_bake_them_all() {
    let project = Project::edge();
    project.run(&format!("init --addon {}", ALL.join(","))).ok();
    project.run("check").ok();
}
