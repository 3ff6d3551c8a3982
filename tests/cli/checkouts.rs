//! The lock and the secret under merges, trials, a wrong clock and several checkouts.

use crate::common::*;

#[test]
fn a_merge_conflict_is_named() {
    for file in ["cluster.toml", "cluster.lock", "cluster.secret"] {
        let project = Project::with("");
        let text = project.build().read(file);
        project.write(
            file,
            format!("{text}<<<<<<< HEAD\n=======\n>>>>>>> other\n"),
        );
        project.run("build").refused("merge conflict");
    }
}

#[test]
fn render_keeps_issue_times_and_says_so_but_a_trial_changes_nothing() {
    let project = Project::with("");
    let before = project.build().read("cluster.lock");
    let trial = project.run("render --node cp-1 --out trial --set users.ann.validity=30d");
    assert!(
        trial.passed() && trial.err.contains("add user-ann"),
        "{trial:?}"
    );
    assert_eq!(project.read("cluster.lock"), before);

    let real = project
        .append("[users.ann]")
        .run("render --node cp-1 --out real");
    assert!(real.err.contains("Commit cluster.lock"), "{real:?}");
    project.run("build --locked").ok();
}

#[test]
fn checkouts_that_share_a_secret_lose_no_root() {
    let project = Project::with("");
    let script = "for n in 1 2 3 4 5 6; do mkdir $n; cp cluster.toml cluster.lock $n; done
        for n in 1 2 3 4 5 6; do kubebale rotate $n --secret-file cluster.secret & done; wait
        for n in 1 2 3 4 5 6; do kubebale build $n --secret-file cluster.secret; done";
    project.build().sh(script).ok();
    assert_eq!(project.read("cluster.secret").lines().count(), 7);
}

#[test]
fn no_cluster_that_races_for_one_secret_file_gets_a_root_that_is_lost() {
    let project = Project::empty();
    project
        .sh("for n in 1 2 3 4 5 6; do kubebale init $n --secret-file shared & done; wait")
        .ok();
    assert_eq!(project.read("shared").lines().count(), 1);
    for lock in project.sh("ls */cluster.lock").ok().lines() {
        let site = &lock[..1];
        let words = format!("build {site} --secret-file shared --set cluster.name=site-{site}");
        project.run(&words).ok();
    }
}

#[test]
fn the_advice_for_a_root_from_the_future_mends_it() {
    let project = Project::with("");
    project.run("build --init --at 2031-01-01").ok();
    let said = project
        .run("check --strict --at 2030-01-01")
        .refused("kubebale rotate");
    assert!(!said.contains("kubebale renew"), "{said}");
    for _step in 1..=3 {
        project.run("rotate --at 2030-01-01").ok();
    }
    project.run("check --strict --at 2030-01-01").ok();
}
