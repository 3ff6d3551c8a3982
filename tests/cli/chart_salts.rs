//! A chart's pin is salted, so that it confirms no guess at a value.

use crate::charts::{OBJECTS, SETTINGS, fetched, project};
use crate::common::*;

/// The chart's pin in the lock.
fn pin(project: &Project) -> toml::Value {
    let lock: toml::Table = project.read("cluster.lock").parse().unwrap();
    lock["inputs"]["charts"]["app"].clone()
}

/// The digest that the release before pinned for the same objects.
fn plain_digest(project: &Project) -> String {
    let digest = pin(project)["digest"].as_str().unwrap().replace(':', "/");
    let cached: Json =
        serde_json::from_str(&project.read(&format!("cache/blobs/{digest}"))).unwrap();
    sha256(cached["objects"].to_string())
}

#[test]
fn no_public_file_confirms_a_guess_at_a_password() {
    let file = "echo 'p: WORD' > values.yaml";
    let in_chart = "echo 'p: WORD' > chart/own.yaml";
    for (keys, give, flags) in [
        ("values-files = 'values.yaml'", file, ""),
        ("values-files = 'chart/own.yaml'", in_chart, ""),
        (
            "",
            "echo own.yaml >> .gitignore; echo '# WORD' > chart/templates/own.yaml",
            "",
        ),
        (
            "",
            "echo 'values.auth.password = \"WORD\"' >> cluster.toml",
            "",
        ),
        ("", "", "--set charts.app.values.p=WORD"),
    ] {
        // A guesser has all but the secret, and pins the chart with a right and a wrong guess.
        let [owner, right, wrong] = ["pw48213", "pw48213", "pw11111"].map(|word| {
            let project = project(SETTINGS, "");
            project.append(keys).sh(&give.replace("WORD", word)).ok();
            project.fetch_charts(&flags.replace("WORD", word)).ok();
            project
        });
        for (field, value) in pin(&owner).as_table().unwrap() {
            assert_eq!(
                pin(&right)[field] == *value,
                pin(&wrong)[field] == *value,
                "{field} with {keys} {give} {flags}"
            );
        }
        assert!(!owner.read("cluster.lock").contains(&plain_digest(&owner)));
    }

    let project = project(SETTINGS, "values-files = 'values.yaml'");
    let values = "extra: {apiVersion: v1}\np: pw48213\n";
    project.write("values.yaml", values).fetch_charts("").ok();
    let public = project.build().sh("cat result/*.json").ok();
    assert!(!public.contains(&sha256(values)) && !public.contains(&plain_digest(&project)));
}

#[test]
fn a_salted_pin_goes_stale_with_a_password_and_comes_back_with_the_secret() {
    let project = fetched(SETTINGS, "values-files = 'values.yaml'");
    let lock = project.read("cluster.lock");
    project.sh("rm -r cache; mv cluster.secret elsewhere").ok();
    project.fetch_charts("--secret-file elsewhere").ok();
    project.fetch_charts("").ok();
    assert_eq!(project.read("cluster.lock"), lock);
    project
        .sh("kubebale check --locked; mv elsewhere cluster.secret; kubebale build --check")
        .ok();

    project.sh("rm -r cache").ok();
    project.write(
        "chart/templates/all.yaml",
        SETTINGS.replace("VALUES", "VALUES-HELM"),
    );
    project.fetch_charts("").ok();
    project.sh("rm -r cache").ok();
    project
        .write("mock/version", "v4.1.0")
        .fetch_charts("")
        .refused("renders other objects");
    project
        .write("mock/version", "v4.0.0")
        .fetch_charts("")
        .ok();

    project.write("values.yaml", "word: changed\n");
    project.run("build").refused("its pin is stale");
    project.sh("mv cluster.secret elsewhere").ok();
    let done = project.fetch_charts("");
    assert!(
        done.passed() && done.err.contains("pinned without the secret"),
        "{done:?}"
    );
    project.sh("mv elsewhere cluster.secret").ok();
    assert!(project.node().text(OBJECTS).contains("wordchanged"));
}

#[test]
fn an_earlier_releases_pin_builds_and_fetch_salts_it_without_changing_the_objects() {
    let project = fetched(SETTINGS, "values-files = 'values.yaml'");
    let objects = project.node().text(OBJECTS);
    let files = ["Chart.yaml", "templates/all.yaml"];
    let files = files.map(|file| json!([file, sha256(project.read(&format!("chart/{file}")))]));
    let values = [project.read("values.yaml"), "{}".into()];
    let recipe = json!([
        "app", "chart", null, "apps", "refuse", "1.34.3", values, files
    ]);
    let digests = [sha256(recipe.to_string()), plain_digest(&project)];
    let mut lock = project.read("cluster.lock");
    for (field, digest) in ["recipe", "digest"].iter().zip(&digests) {
        lock = lock.replace(
            pin(&project)[field].as_str().unwrap(),
            &format!("sha256:{digest}"),
        );
    }
    let earlier = "sed -i '/^salted/d; /^custom-apis/d' cluster.lock";
    project.write("cluster.lock", lock).sh(earlier).ok();
    let lock = project.read("cluster.lock");

    project.sh("rm -r cache; mv cluster.secret elsewhere").ok();
    assert!(project.fetch_charts("").err.contains("test a guess"));
    project
        .sh("mv elsewhere cluster.secret; kubebale build --locked")
        .ok();
    assert_eq!(project.output("node-cp-1").text(OBJECTS), objects);
    let to = crate::seal::key(&project, "key");
    project.run(&format!("seal --out sealed --to {to}")).ok();
    let public = project.sh("kubebale verify sealed; cat sealed/*.json").ok();
    for digest in digests.iter().chain([&sha256(lock)]) {
        assert!(!public.contains(digest), "{digest}");
    }

    assert!(project.fetch_charts("").err.contains("change any password"));
    let lock = project.read("cluster.lock");
    assert!(
        digests.iter().all(|digest| !lock.contains(digest)),
        "{lock}"
    );
    project.sh("rm -r cache").ok();
    project.fetch_charts("").ok();
    assert_eq!(project.read("cluster.lock"), lock);
    assert_eq!(project.node().text(OBJECTS), objects);
}
