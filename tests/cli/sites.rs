//! Several specs in one run: shared work, shared storage, and one report.

use crate::common::payload::{image_of, noise};
use crate::common::*;

const BASE: &str = "base-control-plane-amd64";
const SET: &str = "images-apps-amd64";
const PAYLOAD: &str = "[payload.binaries]\ntool = \"tool\"\n[payload.images]\nown = \"own.tar\"\n\
                       [image-sets.apps]\nimages = [\"app.tar\"]";
const NAMES: [&str; 3] = ["east", "north", "west"];

fn fleet() -> Project {
    let project = Project::sites(&NAMES, PAYLOAD);
    project
        .write("tool", "#!/bin/sh\n")
        .write(
            "own.tar",
            image_of("example.com/own:1", &[noise("own", 99)]),
        )
        .write(
            "app.tar",
            image_of("example.com/app:1", &[noise("app", 99)]),
        );
    project
}

fn all(project: &Project, words: &str) -> Done {
    project.sh(&format!("kubebale {words} sites/*"))
}

fn report(done: &Done) -> Json {
    serde_json::from_str(&done.out).unwrap_or_else(|_| panic!("{done:?}"))
}

#[test]
fn each_result_is_what_its_site_alone_gives() {
    let project = fleet();
    project.add_site("south", "[containerd.config]\noom_score = -7");
    all(&project, "init").ok();
    for flags in ["", "--public"] {
        let together = report(&all(
            &project,
            &format!("build --json --out all{flags} {flags}"),
        ));
        for (position, name) in ["east", "north", "south", "west"].iter().enumerate() {
            let words =
                format!("build --json sites/{name} --out alone --cache alone/cache {flags}");
            let mut alone = project.run(&words).json();
            alone["spec"] = format!("sites/{name}/cluster.toml").into();
            alone["folder"] = format!("all{flags}/{name}").into();
            assert_eq!(together["specs"][position], alone);
            project
                .sh(&format!(
                    "mv all{flags}/{name} moved; diff -r moved alone; kubebale verify moved; rm -r moved alone"
                ))
                .ok();
        }
    }
}

#[test]
fn equal_archives_share_their_storage_also_after_a_rebuild() {
    let project = fleet();
    let are_shared = || {
        ["north", "west"].iter().all(|name| {
            let other = format!("sites/{name}/result");
            let shares = |output: &&str| project.shares("sites/east/result", &other, output);
            [BASE, SET].iter().all(shares)
        })
    };
    all(&project, "build --init").ok();
    assert!(are_shared());
    project.write("tool", "#!/bin/sh\n:\n");
    all(&project, "build").ok();
    assert!(are_shared());

    project
        .sh("cd sites/west; cp -r result copy; rm -r result; mv copy result")
        .ok();
    all(&project, "build").ok();
    assert!(are_shared());
    project.run("build sites/north --public").ok();
    assert!(are_shared());
}

#[test]
fn nothing_that_is_done_to_one_result_harms_another() {
    let project = fleet();
    all(&project, "build --init").ok();
    project.sh("cp -al sites/east/result old").ok();
    project.add_site("east", "[containerd.config]\noom_score = -7");
    project
        .sh("kubebale build sites/east; kubebale delta old sites/east/result --out update
             kubebale patch old update --out new; kubebale build sites/east --out new --public
             kubebale build sites/east --out old --set containerd.config.oom_score=-8; rm -r sites/east new old")
        .ok();
    all(&project, "build --check").ok();
}

#[test]
fn damage_to_a_shared_archive_is_found_and_mended_for_every_site() {
    let project = fleet();
    all(&project, "build --init").ok();
    for name in NAMES {
        let archive = project.archive_in(&format!("sites/{name}/result"), BASE);
        std::fs::write(archive, "damaged").unwrap();
    }
    let said = all(&project, "build --check").refused("is not what this spec builds");
    assert!(said.contains("refused: 3 of 3 specs"), "{said}");
    all(&project, "build").ok();
    all(&project, "build --check").ok();
}

#[test]
fn a_payload_is_read_and_packed_once_by_whatever_path() {
    const SIZE: usize = 9 << 20;
    let project = Project::sites(&[], "");
    project.write("big.tar", image_of("example.com/big:1", &[vec![7; SIZE]]));
    for (name, path) in NAMES.iter().zip(["../../big.tar", "soft.tar", "hard.tar"]) {
        project.add_site(name, &format!("[payload.images]\nbig = \"{path}\""));
    }
    project
        .sh("ln -s ../../big.tar sites/north/soft.tar; ln big.tar sites/west/hard.tar")
        .ok();
    // It is hashed, held to its digests, and packed.
    for words in ["build --init sites/*", "build --check sites/*"] {
        let read = project.bytes_read_by(words);
        assert!((3 * SIZE..4 * SIZE).contains(&read), "{words}: {read}");
    }
    let said = all(&project, "build --out again --cache empty").err;
    assert_eq!(said.matches("Packing").count(), 1, "{said}");
}

#[test]
fn one_sites_fault_stops_no_other() {
    let project = fleet();
    all(&project, "build --init").ok();
    project.add_site("east", "typo = 1");
    for command in ["init", "fetch", "build", "renew"] {
        project
            .sh("rm -f sites/east/*.secret sites/east/*.lock")
            .ok();
        let specs = "sites/east absent/cluster.toml/below sites/west";
        project.write("absent/cluster.toml", "");
        let done = project.run(&format!("{command} {specs} --json"));
        assert_eq!(done.code, Some(1));
        let report = report(&done);
        let verdicts = [0, 1, 2].map(|position| report["specs"][position]["ok"] == true);
        assert_eq!(verdicts, [false, false, true], "{command}: {report:#}");
        assert_eq!(report["ok"], false);
        assert_eq!(report["specs"][2]["spec"], "sites/west/cluster.toml");

        let done = project.run(&format!("{command} {specs}"));
        let lines: Vec<&str> = done.out.lines().collect();
        assert_eq!(lines[0], "sites/east/cluster.toml: refused");
        assert!(
            lines.len() == 3 && !lines[2].contains("refused"),
            "{done:?}"
        );
    }
}

#[test]
fn what_all_sites_share_is_told_once() {
    let project = Project::sites(&NAMES, "[network]\ncni = \"routed\"\nkube-proxy = \"none\"");
    all(&project, "init --secret-file secret").ok();
    project.sh("chmod 644 secret").ok();
    let alone = project.run("build sites/east --secret-file secret").err;
    let together = all(&project, "build --secret-file secret").err;
    for start in ["warning: others can read", "warning["] {
        assert!(alone.contains(start), "{alone}");
        let [alone, once] = [&alone, &together].map(|said| said.matches(start).count());
        assert_eq!(once, alone, "{together}");
    }
    assert!(together.contains("for each of 3 specs: sites/east/cluster.toml, sites/north/"));

    project.write(
        "common.toml",
        "[cluster]\nkubernetes = \"1.34.3\"\ntypo = 1",
    );
    let said = all(&project, "build").refused("refused: 3 of 3 specs");
    assert_eq!(said.matches("unknown-key").count(), 1, "{said}");
}

#[test]
fn renew_takes_each_site_once_however_it_is_named() {
    let project = fleet();
    all(&project, "build --init").ok();
    let words = "renew --json --only admin sites/east ./sites/west/../east/cluster.toml sites/west";
    let report = project.run(words).json();
    assert_eq!(report["specs"].as_array().unwrap().len(), 2);
    for site in [0, 1] {
        assert_eq!(report["specs"][site]["renewed"], json!(["admin"]));
        assert_eq!(report["specs"][site]["revision"], 2);
    }
}

#[test]
fn flags_for_one_cluster_are_refused_for_several() {
    let project = fleet();
    all(&project, "init --recover node.json").refused("give --recover one spec");
    project.sh("cp -r sites/east sites/twin").ok();
    all(&project, "build --init --out all").refused("--out has one folder for each name");
    assert_eq!(project.files("all"), ["north", "west"]);
    // Under their own secrets, the two have other keys.
    all(&project, "build --init").ok();
}
