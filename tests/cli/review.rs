//! `check` and `diff` in a checkout that has no secret, no logins and no payload.

use crate::common::untracked::{CANARY, config_map, full};
use crate::common::*;

const ABSENT: [&str; 8] = [
    "private/*.yaml",
    "private/app",
    "private/ca.key",
    "private/login.json",
    "private/outside.key",
    "private/sa.key",
    "payload/*.tar",
    "payload/kubelet",
];

fn checkout(project: &Project) -> Project {
    let clone = project.copy();
    clone.sh("rm -rf private payload result *.secret").ok();
    clone
}

fn diff(old: &Project, new: &Project, flags: &str) -> Done {
    new.run(&format!("diff {} . {flags}", old.root().display()))
}

fn hazards(report: &Json) -> Vec<&str> {
    let all = report["hazards"].as_array().into_iter().flatten();
    all.map(|hazard| hazard["name"].as_str().unwrap()).collect()
}

#[test]
fn check_names_what_is_absent_and_build_needs_it() {
    let project = full();
    assert!(project.run("check --json").json()["passed_over"].is_null());
    let clone = checkout(&project);
    let report = clone.run("check --strict --locked --json").json();
    assert_eq!(report["passed_over"], json!(ABSENT));
    assert!(clone.run("check").ok().contains("private/login.json"));
    clone.run("build").refused("cannot read private/ca.key");

    for missing in [
        "[audit]\npolicy = \"policy.yaml\"",
        "[files.\"/etc/motd\"]\nsource = \"motd\"",
        "[files.\"/etc/motd\"]\nsource = \"private/motd\"\nbase = true",
    ] {
        clone
            .copy()
            .append(missing)
            .run("check")
            .refused("cannot read");
    }
    clone.replace("private/*.yaml", "manifests/*.yaml");
    clone.run("check").refused("no file matches");
    project.sh("rm ca.crt").ok();
    project.run("check").refused("cannot read ca.crt");
}

#[test]
fn each_other_secret_bearing_file_has_a_stand_in_that_keeps_its_flag() {
    let plain = Project::with("");
    for (spec, absent, change) in [
        (
            "[audit]\nwebhook = \"a\"",
            &["a"][..],
            "--audit-webhook-config-file",
        ),
        (
            "[api-server]\nencryption-config = \"a\"",
            &["a"],
            "encryption.yaml",
        ),
        (
            "[cloud]\nprovider = \"openstack\"\nconfig = \"a\"",
            &["a"],
            "25-cloud.yaml",
        ),
        (
            "[api-server.named-certs.x]\ncert = \"a\"\nkey = \"b\"\nnames = \"x.example\"",
            &["a", "b"],
            "--tls-sni-cert-key",
        ),
        (
            "[etcd.external]\nendpoints = \"https://10.0.0.5:2379\"\nca = \"a\"\ncert = \"b\"\nkey = \"c\"",
            &["a", "b", "c"],
            "--etcd-servers",
        ),
    ] {
        let project = Project::with(spec);
        let report = project.run("check --strict --json").json();
        assert_eq!(report["passed_over"], json!(absent), "{spec}");
        assert!(diff(&plain, &project, "").ok().contains(change), "{spec}");
    }
}

#[test]
fn check_goes_through_every_spec_and_locked_wants_a_current_lock() {
    let project = Project::with("");
    project
        .run("check --locked")
        .refused("cluster.lock does not exist");
    project.build().sh("rm cluster.secret").ok();
    project.run("check --locked").ok();
    let url = "--set payload.binaries.tool=https://example.com/tool";
    project.run(&format!("check {url}")).ok();
    project
        .run(&format!("check --locked {url}"))
        .refused("does not pin");
    let lock = project.read("cluster.lock");
    project.append(WORKER).run("check").ok();
    project.run("check --locked").refused("add node-w-1");
    assert_eq!(project.read("cluster.lock"), lock);

    project.write("bad.toml", format!("{MINIMAL}typo = 1\n"));
    let done = project.run("check bad.toml absent.toml . --json");
    assert_eq!(done.code, Some(1));
    let report: Json = serde_json::from_str(&done.out).unwrap();
    let specs = &report["specs"];
    assert_eq!(report["ok"], false);
    assert_eq!(specs[0]["findings"][0]["rule"], "unknown-key");
    assert!(specs[1]["error"].is_string());
    assert_eq!(
        specs[2],
        json!({ "spec": "cluster.toml", "ok": true, "findings": [] })
    );
    project
        .run("check bad.toml .")
        .refused("cluster.toml: no errors");
    project.run("check . cluster.toml").ok();
}

#[test]
fn untracked_files_are_no_change_and_nothing_is_written() {
    let project = full();
    let clone = checkout(&project);
    let before = clone.files(".");
    for (old, new) in [(&clone, &clone), (&clone, &project), (&project, &clone)] {
        let report = diff(old, new, "--json --deny-danger").json();
        assert_eq!(report["changes"], json!({}));
        assert_eq!(report["passed_over"], json!(ABSENT));
        assert!(!diff(old, new, "").ok().contains("No changes"));
    }
    assert_eq!(clone.files("."), before);
    assert_eq!(diff(&project, &project, "").ok(), "No changes.\n");
}

/// Real builds are the judge of what the stand-ins give.
#[test]
fn two_specs_give_what_their_results_give() {
    let first = full();
    for step in [
        "echo '[api-server.args]\nevent-ttl = \"2h\"' >> cluster.toml",
        "echo '[etcd]\ndata-dir = \"/data\"' >> cluster.toml",
        "sed -i s/1.34.3/1.32.3/ cluster.toml",
        &format!("echo '{WORKER}' >> cluster.toml"),
        "kubebale renew",
        "kubebale rotate",
    ] {
        let next = first.copy();
        next.sh(&format!("{step}\nkubebale build")).ok();
        let old_result = first.path("result").display().to_string();
        let real = next.run(&format!("diff {old_result} result --json")).json();
        assert_ne!(real["changes"], json!({}), "{step}");
        let mixed = next.run(&format!("diff {old_result} . --json")).json();
        let reviewed = diff(&checkout(&first), &checkout(&next), "--json").json();
        assert_eq!(mixed["changes"], real["changes"], "{step}");
        for field in ["rollout", "hazards"] {
            assert_eq!(reviewed[field], real[field], "{step}");
        }
        assert_eq!(
            reviewed["changes"]["node-cp-1"], real["changes"]["node-cp-1"],
            "{step}"
        );
    }
    let result = first.path("result").display().to_string();
    let refusal = Project::with("").run(&format!("diff {result} ."));
    refusal.refused("two specs need none");
}

#[test]
fn a_hazard_fails_only_when_denied_and_not_allowed() {
    let old = Project::with("");
    let new = Project::with("[etcd]\ndata-dir = \"/data\"");
    assert_eq!(hazards(&diff(&old, &new, "--json").json()), ["etcd-folder"]);
    for flags in ["", "--markdown", "--json", "--allow issuer"] {
        diff(&old, &new, &format!("--deny-danger {flags}")).refused("etcd-folder");
    }
    let allowed = diff(&old, &new, "--deny-danger --allow etcd-folder").ok();
    assert!(allowed.contains("[etcd-folder] (allowed)"));
}

#[test]
fn a_replaced_ca_shows_without_its_key() {
    let old = checkout(&full());
    let new = old.copy();
    new.certificate("ca", &[], 2091)
        .run("check")
        .refused("ca-changed");
    new.write(
        "cluster.toml",
        format!("allow = \"ca-changed\"\n{}", new.read("cluster.toml")),
    );
    assert!(hazards(&diff(&old, &new, "--json").json()).contains(&"other-ca"));
}

#[test]
fn the_old_side_may_be_stale_lockless_or_expired() {
    let built = Project::with("");
    built.run("build --init --at 2020-01-01").ok();
    built.run("check").refused("expired");
    let renewed = built.copy();
    renewed.run("renew").ok();
    assert!(
        diff(&built, &renewed, "--deny-danger")
            .ok()
            .contains("expires")
    );

    let stale = renewed.copy();
    stale.append(WORKER);
    diff(&stale, &renewed, "--deny-danger").ok();
    assert_eq!(
        diff(&Project::with(""), &renewed, "--json").json()["changes"],
        json!({})
    );
    let lockless = diff(&renewed, &Project::with(""), "--json").json();
    assert_eq!(lockless["changes"], json!({}));
    assert!(lockless["passed_over"].to_string().contains("cluster.lock"));
}

#[test]
fn an_absent_payload_is_compared_by_names_and_pins() {
    let old = Project::with("");
    old.run("build --init --at 2026-01-01").ok();
    old.append(
        "[payload]\nbinaries.kubelet = \"https://example.com/k\"\nimages.a = \"a.example/app:1\"",
    );
    let digest = format!("sha256:{}", "1".repeat(64));
    let pins = format!(
        "[inputs.binaries]\n\"https://example.com/k\" = \"{digest}\"\n\
             [inputs.images.\"a.example/app:1\"]\nsource = \"a.example/app:1\"\ndigest = \"{digest}\"\n"
    );
    old.write("cluster.lock", old.read("cluster.lock") + &pins);
    old.run("check --locked --at 2026-01-01").ok();
    let new = old.copy();
    new.write(
        "cluster.lock",
        old.read("cluster.lock")
            .replace(&"1".repeat(64), &"2".repeat(64)),
    );
    let said = diff(&old, &new, "--at 2026-01-01").ok();
    for part in [
        "program kubelet: ",
        "pin of a.example/app:1: sha256:111",
        "kubebale-images",
        "kubelet\n",
    ] {
        assert!(said.contains(part), "{part}\n{said}");
    }
}

#[test]
fn lines_are_shown_only_of_files_that_hold_no_secret() {
    let version = |word: &str| {
        let hidden = format!("{CANARY}-{word}");
        let project = Project::with(&format!(
            "vars.v = \"{hidden}\"\n\
             [files]\n\"/etc/open\".source = \"open\"\n\"/etc/inline\".content = \"{hidden}\"\n\
             \"/etc/closed\" = {{ source = \"plain\", mode = \"0640\" }}\n\"/etc/ignored\".source = \"ignored\"\n\
             \"/etc/named\".source = \"named\"\n\"/etc/template\" = {{ source = \"template\", template = true }}\n\
             [bootstrap.manifests]\nall = \"*.yaml\"\n[api-server.env]\nA = \"{hidden}\"\n[kubelet.env]\nA = \"{hidden}\"\n"
        ));
        let secret = config_map(&format!("a: {hidden}"))
            .replace("ConfigMap", "Secret")
            .replace("\ndata", "\nstringData");
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p", "namespace": "default" },
            "spec": { "containers": [{ "name": "c", "image": "a.example/c:1", "env": [{ "name": "DB_PASSWORD", "value": hidden }] }] },
        });
        project
            .write("open", format!("````\n<b>|{word}\x1b\n"))
            .write("plain", &hidden)
            .write("ignored", &hidden)
            .write(".gitignore", "/ignored\n")
            .write("named", format!("API_TOKEN = {hidden}\n"))
            .write("template", "{{ node.vars.v }}")
            .write("a.yaml", config_map(&format!("colour: {word}")))
            .write("b.yaml", secret)
            .write("c.yaml", pod.to_string());
        project
    };
    let old = version("red");
    let new = version("blue");
    for flags in ["", "--json", "--markdown"] {
        let said = diff(&old, &new, flags).ok();
        assert!(!said.contains(CANARY) && !said.contains('\x1b'), "{said}");
        for part in [
            "-  colour: red",
            "+  colour: blue",
            "+<b>|blue",
            "changed /etc/closed",
        ] {
            assert!(said.contains(part), "{part}\n{said}");
        }
    }
    let comment = diff(&old, &new, "--markdown").ok();
    let (outside, inside) = comment.split_once("`````diff\n").unwrap();
    assert!(!outside.contains("<b>") && inside.ends_with("\n`````\n\n"));

    old.build();
    new.sh(&format!("cp {}/cluster.[ls]* .", old.root().display()))
        .ok();
    let results = format!("diff {} result", old.path("result").display());
    assert!(!new.build().run(&results).ok().contains(CANARY));
}

#[test]
fn public_results_say_what_they_cannot_show() {
    let project = Project::with("");
    project.build().run("build --public --out old").ok();
    project.append("[api-server.args]\nevent-ttl = \"2h\"");
    project.run("build --public --out new").ok();
    for other in ["new", "result", ". --markdown"] {
        let said = project.run(&format!("diff old {other}")).ok();
        assert!(
            said.contains("cannot be seen") && !said.contains("No changes"),
            "{said}"
        );
    }
    assert!(project.run("diff old new --json").json()["passed_over"][0].is_string());
}
