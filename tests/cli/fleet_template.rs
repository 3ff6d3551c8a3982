//! `init --template fleet`, and its page.

use crate::common::*;

/// The page's commands, but for the recipe, which needs git.
fn procedure() -> String {
    let mut scripts = manual::page("docs/guides/sites.md").blocks("sh");
    scripts.retain(|script| !script.contains("review.sh"));
    scripts.concat()
}

#[test]
fn the_pages_procedure_runs_twice_and_shows_the_pages_review() {
    let review = &manual::page("docs/guides/sites.md").blocks("text")[0];
    let project = Project::empty();
    let said = project.sh(&procedure()).ok();
    assert!(said.contains(review), "{said}");
    let state = "cat sites/*/cluster.lock sites/*/cluster.secret";
    let before = project.sh(state).ok();
    assert!(project.sh(&procedure()).ok().contains("0 of 4 compared"));
    assert_eq!(project.sh(state).ok(), before);
    project.sh("kubebale check --locked --strict sites/*").ok();
}

#[test]
fn the_advice_works_when_pasted() {
    for (folder, flags) in [
        (".", ""),
        ("my 'fleet'", ""),
        ("one", "--secret-out 'our secret'"),
    ] {
        let project = Project::empty();
        let init = format!("kubebale init \"{folder}\" --template Fleet {flags}");
        let said = project.sh(&init).ok();
        // A site can still be given its name.
        let spec = format!("{folder}/sites/oslo/cluster.toml");
        project.write(&spec, project.read(&spec).replace("oslo", "bergen"));
        project.sh(said.split_once("run: ").unwrap().1).ok();
        for site in ["berlin", "lisbon", "oslo"] {
            let folder = project.path(&format!("{folder}/sites/{site}"));
            assert!(folder.join("result/index.json").exists());
            assert_eq!(folder.join("cluster.secret").exists(), flags.is_empty());
            let spec = std::fs::read_to_string(folder.join("cluster.toml")).unwrap();
            let schema = spec.lines().next().unwrap().strip_prefix("#:schema ");
            assert!(folder.join(schema.unwrap()).exists());
        }
    }
}

#[test]
fn a_folder_in_use_gains_no_site() {
    let project = Project::empty();
    project
        .sh("kubebale init --template fleet; rm -r sites/oslo")
        .ok();
    project.run("init --template fleet").ok();
    assert_eq!(project.files("sites"), ["berlin", "lisbon"]);
    Project::with("")
        .run("init --template fleet")
        .refused("name a new folder");
}

#[test]
fn a_removed_sites_secret_stays_ignored() {
    let project = Project::empty();
    project.run("init --template fleet").ok();
    assert!(
        project
            .read(".gitignore")
            .lines()
            .any(|it| it == "*.secret")
    );
}
