//! One secret for many sites.

use crate::common::*;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const SAME_KEYS: &str = "so they would get the same keys";

fn shared(project: &Project, words: &str) -> Done {
    project.sh(&format!("kubebale {words} --secret-file secret"))
}

fn ca(project: &Project, site: &str) -> String {
    let archive = project.archive_in(&format!("sites/{site}/result"), "node-cp-1");
    Tree::of(&archive).text("etc/kubernetes/pki/ca.key")
}

#[test]
fn one_secret_serves_all_sites_and_one_that_comes_later() {
    for founding in ["init", "build --init"] {
        let project = Project::sites(&NAMES, "");
        // The site that would have made the secret fails, so the others race to.
        project.add_site("a", "typo = 1");
        let said = shared(&project, &format!("{founding} sites/*")).refused("1 of 6");
        assert_eq!(said.matches("Back up secret").count(), 1, "{said}");
        let secret = project.read("secret");
        assert_eq!(secret.lines().count(), 1);

        project.add_site("a", "");
        shared(&project, &format!("{founding} sites/a sites/b")).ok();
        shared(&project, "build --locked sites/*").ok();
        assert_eq!(project.read("secret"), secret);
        assert_eq!(project.sh("find sites -name '*.secret'").ok(), "");
        let keys = std::collections::BTreeSet::from(NAMES.map(|site| ca(&project, site)));
        assert_eq!(keys.len(), NAMES.len());
    }
}

#[test]
fn a_piped_secret_is_written_once_and_read_once() {
    let project = Project::sites(&NAMES, "");
    let secret = project.sh("kubebale init sites/* --secret-out -").ok();
    assert_eq!(secret.len(), 65, "{}", secret.lines().count());
    project.write("vault", secret).add_site("g", "");
    project
        .sh("cat vault | kubebale build --init sites/* --secret-file -
             cat vault | kubebale build --check sites/* --secret-file /dev/stdin
             cat vault | kubebale init sites/* --secret-file -")
        .ok();
    project.add_site("h", "");
    project
        .sh("kubebale init sites/h --secret-file - < /dev/null")
        .refused("there is no secret in standard input");
    project
        .run("init sites/h --secret-out vault")
        .refused("name it with --secret-file");
}

#[test]
fn rotating_one_site_leaves_the_others_as_they_are() {
    let project = Project::sites(&["a", "b"], "");
    shared(&project, "build --init sites/*").ok();
    let before = ca(&project, "a");
    let mut root = Json::Null;
    for _step in 1..=3 {
        root = shared(&project, "rotate sites/a --json").json()["root"].clone();
        shared(&project, "build sites/a").ok();
        shared(&project, "build --check sites/*").ok();
    }
    assert_ne!(ca(&project, "a"), before);
    shared(project.add_site("c", ""), "init sites/c").ok();
    let lock = project.read("sites/c/cluster.lock");
    assert!(lock.contains(root.as_str().unwrap()), "{lock}");
}

#[test]
fn two_specs_with_one_name_under_one_secret_are_refused() {
    let project = Project::sites(&["a", "b"], "");
    project.sh("cp -r sites/a sites/twin").ok();
    for founding in ["init", "build --init"] {
        shared(&project, &format!("{founding} sites/*")).refused(SAME_KEYS);
        assert_eq!(
            project.sh("ls sites/*/*.lock").ok(),
            "sites/b/cluster.lock\n"
        );
    }

    // The one that has its keys goes on, whether or not the two are named together.
    shared(&project, "init sites/a").ok();
    shared(&project, "init sites/twin").refused(SAME_KEYS);
    shared(&project, "build --init sites/twin sites/a").refused("sites/a/cluster.toml: built");
    assert!(!project.path("sites/twin/cluster.lock").exists());

    project.sh("cp sites/a/cluster.lock sites/twin").ok();
    for words in [
        "build --secret-file secret",
        "build --public",
        "fetch",
        "renew",
    ] {
        let said = project
            .sh(&format!("kubebale {words} sites/*"))
            .refused(SAME_KEYS);
        assert!(said.contains("refused: 2 of 3"), "{said}");
    }
    project
        .sh("sed -i 's/\"a\"/\"twin\"/' sites/twin/cluster.toml")
        .ok();
    shared(&project, "build sites/*").refused("refused: 1 of 3");
}

#[test]
fn templates_that_keep_one_name_are_refused_at_their_first_build() {
    let project = Project::empty();
    shared(&project, "init one two").ok();
    shared(&project, "build one two").refused(SAME_KEYS);
    shared(&project, "build one").ok();
    shared(&project, "build two").refused(SAME_KEYS);
    shared(&project, "build two --set cluster.name=other").ok();
}

#[test]
fn a_lost_lock_is_not_taken_for_a_new_site() {
    let project = Project::sites(&["a", "b"], "");
    shared(&project, "build --init sites/*").ok();
    project.sh("rm sites/a/cluster.lock").ok();
    for words in ["init sites/a", "build --init sites/*", "build sites/a"] {
        shared(&project, words).refused("--recover");
        assert!(!project.path("sites/a/cluster.lock").exists());
    }
}

#[test]
fn a_build_of_one_spec_joins_no_secret_and_a_lost_secret_is_not_replaced() {
    let project = Project::sites(&["a", "b"], "");
    shared(&project, "init sites/*").ok();
    shared(project.add_site("c", ""), "build --init sites/c").refused("--recover");
    project.sh("mv secret away").ok();
    for founding in ["init", "build --init"] {
        shared(&project, &format!("{founding} sites/*")).refused("before you add a site");
        assert!(!project.path("secret").exists());
    }
}

#[test]
fn no_result_goes_into_another_sites_folder() {
    let project = Project::sites(&["a", "b", "c"], "");
    project.sh("cd sites; mv b was; mv c b; mv was c").ok();
    shared(&project, "build --init sites/* --out sites").refused("give --out another folder");
}
