//! `seal`, and each command that takes `--identity` or `--to`.

#![expect(deprecated, reason = "most age keys are of the classic kind")]

use age::secrecy::ExposeSecret;

use crate::common::*;

/// Writes an identity, and gives its recipient.
pub fn key(project: &Project, file: &str) -> String {
    let identity = age::x25519::Identity::generate();
    project.write(
        file,
        format!(
            "\u{feff}# a key\r\n  {} \r\n",
            identity.to_string().expose_secret()
        ),
    );
    identity.to_public().to_string()
}

/// cp-1 has a key of its own, and `sealed` is also sealed to `admin.key`.
fn sealed() -> (Project, String) {
    let project = Project::new(SEVERAL);
    let own = key(&project, "cp-1.key");
    let admin = key(&project, "admin.key");
    project
        .replace(
            "[nodes.cp-1]",
            &format!("[nodes.cp-1]\nrecipient = \" {} \"", own.to_uppercase()),
        )
        .build();
    project.run(&format!("seal --out sealed --to {admin}")).ok();
    (project, admin)
}

#[test]
fn only_its_recipients_open_an_archive() {
    let (project, _) = sealed();
    let readable: Vec<String> = project
        .files("sealed")
        .into_iter()
        .filter(|name| name.ends_with(".tar.gz"))
        .collect();
    assert!(
        readable.len() == 2 && readable.iter().all(|name| name.contains("-base-")),
        "{readable:?}"
    );
    let manifest = project.node().yaml("etc/kubebale/node.json");
    assert!(
        !project
            .read("sealed/sealed.json")
            .contains(manifest["files"][0]["sha256"].as_str().unwrap())
    );

    let apply = |node: &str, flags: &str| {
        project.sh(&format!("mkdir -p {node}; kubebale apply --root {node} --unsigned {flags} sealed/*-base-control* sealed/*-{node}-*"))
    };
    apply("cp-1", "").refused("it is sealed: name a private key");
    apply("cp-2", "--identity cp-1.key").refused("sealed to other keys");
    apply("cp-1", "--identity cluster.toml").refused("no private key");
    apply("cp-1", "--identity cp-1.key").ok();
    assert_eq!(
        project.read("cp-1/etc/kubernetes/pki/ca.key"),
        project.node().text("etc/kubernetes/pki/ca.key")
    );
}

#[test]
fn verify_says_what_it_could_not_open_and_finds_damage_without_a_key() {
    let (project, _) = sealed();
    let unopened = |flags: &str| {
        project.run(&format!("verify sealed --json {flags}")).json()["sealed"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        [
            unopened(""),
            unopened("--identity cp-1.key"),
            unopened("--identity admin.key")
        ],
        [6, 5, 0]
    );
    key(&project, "stranger.key");
    assert!(
        project
            .run("verify sealed --identity stranger.key")
            .out
            .contains("opens none")
    );

    project
        .sh("printf 123 | dd of=$(ls sealed/*-cp-2-*) bs=1 seek=2000 conv=notrunc")
        .ok();
    for flags in ["", "--identity admin.key"] {
        let done = project.run(&format!("verify sealed {flags}"));
        assert!(
            !done.passed() && done.out.contains("ha-node-cp-2-"),
            "{done:?}"
        );
    }
}

#[test]
fn seal_leaves_nothing_readable_and_nothing_half_written() {
    let (project, admin) = sealed();
    project.run("seal --out other").refused("admin, node-cp-2");
    project
        .run(&format!("seal sealed --out other --to {admin}"))
        .refused("sealed already");
    project
        .run(&format!("seal --out result --to {admin}"))
        .refused("not empty");
    let private = project.read("admin.key").lines().nth(1).unwrap().to_owned();
    assert!(
        !project
            .run(&format!("seal --out other --to {private}"))
            .refused("no public key")
            .contains(&private)
    );
    project.sh("echo >> $(ls result/*-cp-3-*)").ok();
    project
        .run(&format!("seal --out other --to {admin}"))
        .refused("cannot seal ha-node-cp-3");
    assert!(!project.sh("ls -A").ok().contains("partial") && !project.path("other").exists());
}

#[test]
fn a_delta_may_be_sealed_or_join_two_sealed_results() {
    let (project, admin) = sealed();
    let script = format!(
        "cp -a result old; kubebale renew; kubebale build
         kubebale delta old result --out part --split 12KiB --to {admin}; test -z \"$(find part.* -size +12k)\"
         kubebale patch old part --out new --identity admin.key; diff -r result new
         kubebale seal --out resealed --to {admin}; kubebale delta sealed resealed --out between
         kubebale patch sealed between --out far; diff -r resealed far"
    );
    project.sh(&script).ok();
    project
        .run("patch old part --out other")
        .refused("it is sealed");
}

#[test]
fn the_secret_may_be_an_age_file() {
    let project = Project::with("");
    let recipient: age::x25519::Recipient = key(&project, "key").parse().unwrap();
    let sums = project.build().read("result/SHA256SUMS");
    let armored =
        age::encrypt_and_armor(&recipient, project.read("cluster.secret").as_bytes()).unwrap();
    let armored = armored.replace('\n', " \r\n");
    project
        .write("cluster.secret.age", &armored)
        .sh("rm -r cluster.secret result")
        .ok();
    project.run("build").refused("--identity");
    let built = project.run("build --identity key");
    assert!(
        built.passed() && !built.err.contains("others can read"),
        "{built:?}"
    );
    assert_eq!(project.read("result/SHA256SUMS"), sums);
    assert!(!project.read(".gitignore").contains(".age"));

    project.run("rotate --identity key").refused("--secret-out");
    project
        .run("rotate --identity key --secret-out cluster.secret.age")
        .refused("left readable");
    assert_eq!(
        project
            .run("rotate --identity key --secret-out -")
            .ok()
            .lines()
            .count(),
        2
    );
    assert_eq!(project.read("cluster.secret.age"), armored);
}

/// The hash of an entry of `sealed.json`, in the form that docs/reference/formats.md gives.
pub fn outline_sha256(entry: &Json) -> String {
    let mut outline = entry.clone();
    outline.as_object_mut().unwrap().remove("sha256");
    outline.sort_all_objects();
    sha256(outline.to_string())
}

#[test]
fn the_index_lists_each_outline_however_the_archive_was_built() {
    let more = "[pools.general]\nserving-certs = 'approver'\n[kubelet.config]\nfailSwapOn = false";
    let project = Project::with(&format!("{WORKER}{more}"));
    let admin = key(&project, "admin.key");
    let outputs = project.build().index()["outputs"].clone();
    project.run(&format!("seal --out sealed --to {admin}")).ok();
    let sealed: Json = serde_json::from_str(&project.read("sealed/sealed.json")).unwrap();
    assert_eq!(sealed["outputs"]["node-w-1"]["address"], "10.0.0.21");
    assert_eq!(sealed["outputs"]["node-w-1"]["allows-swap"], true);
    for (output, listing) in outputs.as_object().unwrap() {
        let is_machine = ["node-cp-1", "node-w-1", "pool-general"].contains(&output.as_str());
        let expected = is_machine.then(|| outline_sha256(&sealed["outputs"][output]));
        assert_eq!(listing["outline"], json!(expected), "{output}");
    }

    project.run("build --check").ok();
    // An archive that is reused gets its hash even if the index before had none.
    let mut earlier = project.index();
    earlier["outputs"]["node-w-1"]["outline"] = Json::Null;
    project.write("result/index.json", earlier.to_string());
    project.sh("kubebale build --only node-w-1").ok();
    assert_eq!(project.index()["outputs"]["node-w-1"], outputs["node-w-1"]);
    assert_eq!(project.build().index()["outputs"], outputs);
}

#[test]
fn verify_holds_sealed_json_to_the_index() {
    let (project, _) = sealed();
    let whole: Json = serde_json::from_str(&project.read("sealed/sealed.json")).unwrap();
    project.write("sealed/sealed.json", format!("{whole:#}"));
    project.run("verify sealed").ok();
    for (place, value) in [
        ("address", json!("10.9.9.9")),
        ("allows-swap", json!(true)),
        ("manifest/cluster", json!("other")),
        ("manifest/restarts", Json::Null),
    ] {
        let mut edited = whole.clone();
        *edited
            .pointer_mut(&format!("/outputs/node-cp-2/{place}"))
            .unwrap() = value;
        project.write("sealed/sealed.json", edited.to_string());
        for flags in ["", "--identity admin.key"] {
            project
                .run(&format!("verify sealed {flags}"))
                .refused("sealed.json differs from what index.json lists for node-cp-2:");
        }
    }
}
