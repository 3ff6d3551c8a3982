//! How long certificates last, what `build` says of that, and `export --user`.

use crate::common::*;

const BUILD: &str = "build --init --at 2030-01-01";
const LONG: &str = "[pki]\nnode-validity = \"10y\"";
const USERS: &str =
    "[users.jane]\nvalidity = \"2y\"\nrevocable = true\n[users.joe]\nvalidity = \"30d\"";

#[test]
fn build_says_what_ends_first() {
    let project = Project::with("");
    let said = project.run(BUILD).ok();
    let line = "The first certificate ends on 2031-01-01 (the certificates of cp-1).\n\n";
    assert!(said.contains(line), "{said}");

    let said = project.append(LONG).run(BUILD).ok();
    let lines = "The first certificate ends on 2031-01-01 (the administrators' certificates).\n\
                 The first certificate that the nodes need ends on 2039-12-30 (the cluster's CAs).\n";
    assert!(said.contains(lines), "{said}");

    let report = project.append(USERS).run(&format!("{BUILD} --json")).json();
    let verified = project.run("verify result --at 2030-01-02 --json").json();
    assert_eq!(report["first-expiry"]["what"], "the certificate of joe");
    assert_eq!(report["first-expiry"]["expires"], verified["expires"]);
    assert_eq!(
        report["first-node-expiry"]["expires"],
        "2039-12-30T00:00:00Z"
    );
    let public = project.run("build --public --out public --json").json();
    assert_eq!(public.get("first-expiry"), None);
}

#[test]
fn an_imported_ca_that_ends_sooner_is_what_limits_the_nodes() {
    let project = Project::with(&format!(
        "{LONG}\nca.kubernetes = {{ cert = \"ca.crt\", key = \"ca.key\" }}"
    ));
    project.certificate("ca", &[], 2033);
    let report = project.run(&format!("{BUILD} --json")).json();
    let limit = &report["first-node-expiry"];
    assert_eq!(limit["what"], "the certificate CN=Test ca");
    let manifest = project.output("node-cp-1").yaml("etc/kubebale/node.json");
    assert_eq!(manifest["expires"], limit["expires"]);
}

#[test]
fn nodes_outlast_people_and_end_with_their_ca() {
    let project = Project::with(LONG);
    project.run(BUILD).ok();
    let said = project.run("build --at 2038-01-01 --json").json()["findings"].to_string();
    assert!(
        said.contains("administrators") && !said.contains("of cp-1"),
        "{said}"
    );
    let node = project.archive("node-cp-1");
    let verify = |at: &str| {
        project.run(&format!(
            "verify {} --at {at} --valid-for 1y",
            node.display()
        ))
    };
    verify("2038-01-01").ok();
    let done = verify("2039-06-01");
    let said = format!("{}{}", done.out, done.err);
    assert!(
        said.contains("replace its CA") && !said.contains("renew"),
        "{said}"
    );
    let said = project
        .run("check --at 2040-01-01")
        .refused("kubebale rotate");
    assert!(!said.contains("certificates of cp-1"), "{said}");
}

#[test]
fn a_longer_life_keeps_the_keys_and_reaches_pools() {
    let project = Project::new(SEVERAL);
    project.append("[pools.general]\nserving-certs = \"approver\"");
    project.run(BUILD).ok();
    let before = project.output("node-cp-1");
    let admin = project.archive("admin");
    project.sh("cp -r result old").ok();
    project.append(LONG).run(BUILD).ok();
    let after = project.output("node-cp-1");
    let changed = before.changed(&after);
    assert!(changed.iter().any(|path| path.ends_with("apiserver.crt")));
    assert!(
        !changed.iter().any(|path| path.ends_with(".key")),
        "{changed:?}"
    );
    assert_eq!(project.archive("admin"), admin);
    assert!(project.run("diff old result").ok().contains("2039-12-30"));
    let durations = [before, after]
        .map(|node| node.optional_flag("kube-controller-manager", "cluster-signing-duration"));
    assert_eq!(durations, [None, Some("315360000s".into())]);
}

#[test]
fn each_template_gives_nodes_the_life_of_the_cas() {
    for (name, project, spec) in Project::examples() {
        let said = project
            .run(&format!("explain {spec} pki.node-validity"))
            .ok();
        assert!(said.contains("10y"), "{name}: {said}");
    }
}

fn export(project: &Project, words: &str) -> Done {
    project.run(&format!("export result --at 2030-06-01 --user {words}"))
}

#[test]
fn export_gives_one_users_kubeconfig_while_it_works() {
    let project = Project::with(USERS);
    project.run(BUILD).ok();
    let own = project.output("admin").text("users/jane.conf");
    // Neither joe's certificate, which has ended, nor the administrators' stands in the way.
    assert_eq!(export(&project, "jane").ok(), own);
    let late = project
        .run("export result --user jane --at 2031-06-01 --json")
        .json();
    assert_eq!(
        (&late["kubeconfig"], &late["expires"]),
        (&json!(own), &json!("2032-01-01T00:00:00Z"))
    );
    export(&project, "joe").refused("expired on 2030-01-31");
    project
        .run("export result --user jane --at 2029-01-01")
        .refused("not valid until");
    for name in ["admin", "../super-admin", "Jane"] {
        export(&project, name).refused("such as \"jane\", \"joe\"");
    }
    assert_eq!(export(&project, "jane --format ignition").code, Some(2));

    project.replace("users.jane", "users.jill").run(BUILD).ok();
    export(&project, "jane").refused("was revoked");
    project.run("build --public --out public").ok();
    project
        .run("export public --user jill")
        .refused("no admin archive");
}

#[test]
fn an_exported_kubeconfig_is_private_and_replaces_only_its_own_kind() {
    let project = Project::with(USERS);
    project.run(BUILD).ok();
    assert!(
        export(&project, "jane --out own")
            .ok()
            .contains("until 2032-01-01")
    );
    assert_eq!(project.sh("stat -c %a own").ok(), "600\n");
    assert!(project.read(".gitignore").contains("/own\n"));
    let first = project.read("own");
    project.run("renew --at 2030-05-31").ok();
    project.run("build --at 2030-05-31").ok();
    export(&project, "jane --out own").ok();
    assert_ne!(project.read("own"), first);
    export(&project, "joe --out own").refused("would be lost");
    export(&project, "jane --out cluster.toml").refused("would be lost");
}

#[test]
fn a_sealed_result_gives_a_kubeconfig_only_to_its_recipient() {
    let project = Project::with(USERS);
    project.run(BUILD).ok();
    project
        .ssh_key("key")
        .sh("kubebale seal --out sealed --to \"$(cat key.pub)\"")
        .ok();
    let words = "export sealed --user jane --at 2030-06-01";
    project.run(words).refused("--identity");
    let opened = project.run(&format!("{words} --identity key")).ok();
    assert_eq!(opened, export(&project, "jane").ok());
}
