//! The manual's CI recipe, run by real git.

use crate::common::untracked::full;
use crate::common::*;

fn ci_jobs() -> Vec<String> {
    let page = manual::page("docs/guides/review.md");
    page.section("A CI recipe").blocks("sh")
}

#[test]
fn the_manuals_recipe_runs_in_a_clone_without_secrets() {
    let recipe = &ci_jobs()[0];
    let built = full();
    let repo = Project::empty();
    let git = |script: &str| {
        let identity = "export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.com \
                        GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.com";
        repo.sh(&format!("{identity}\n{script}")).ok()
    };
    git(&format!(
        "git init -q -b main origin; cd origin; mkdir clusters
         for name in prod same 'old one'; do cp -a {} \"clusters/$name\"; done
         git add .; git commit -qm first; cd ..; git clone -q origin clone; cd clone
         test -z \"$(find . -name '*.secret' -o -name private -o -name payload -o -name result)\"
         git checkout -qb change; git mv 'clusters/old one' clusters/new
         printf '[api-server.args]\\nevent-ttl = \"2h\"\\n' >> clusters/prod/cluster.toml; git commit -qam second",
        built.root().display()
    ));
    repo.write("recipe", recipe);
    let review = || repo.sh("cd clone; unset BASE; sh ../recipe");

    assert!(review().ok().contains("passed over: private/login.json"));
    let comment = repo.read("clone/review.md");
    for part in [
        "--event-ttl: +2h",
        "restarts kube-apiserver",
        "new/cluster.toml`\n\nA new cluster",
        "old one/cluster.toml`\n\nRemoved",
        "same/cluster.toml`\n\nNothing differs",
    ] {
        assert!(comment.contains(part), "{part}\n{comment}");
    }
    review().ok();
    assert_eq!(repo.read("clone/review.md"), comment);

    git("printf '[etcd]\\ndata-dir = \"/data\"\\n' >> clone/clusters/prod/cluster.toml");
    assert_eq!(review().code, Some(1));
    assert!(repo.read("clone/review.md").contains("[etcd-folder]"));
    git(&format!(
        "cd clone; git checkout -q .; echo '{WORKER}' >> clusters/new/cluster.toml"
    ));
    review().refused("is stale");
    assert_eq!(git("cd clone; git worktree list").lines().count(), 1);
}

#[test]
fn the_manuals_second_job_runs_without_secrets() {
    let recipe = &ci_jobs()[1];
    let built = full();
    let repo = Project::empty();
    crate::trial::equip(&repo, crate::lab::LATEST);
    repo.write("recipe", recipe)
        .sh(&format!(
            "export GIT_CONFIG_GLOBAL=/dev/null; git init -q origin; mkdir origin/clusters; cp -a {} origin/clusters/prod
             cd origin; git add .; git -c user.name=a -c user.email=a@example.com commit -qm first; cd ..
             git clone -q origin clone; test -z \"$(find clone -name '*.secret' -o -name private -o -name payload)\"
             sed -i '1i images.etcd = \"registry.k8s.io/etcd:3.5.16-0\"' clone/clusters/prod/cluster.toml",
            built.root().display()
        ))
        .ok();
    for _ in 0..2 {
        let said = repo.sh("cd clone; PROGRAMS=../bin sh ../recipe").ok();
        assert!(
            said.contains("Passed over: private/login.json") && said.contains(" objects"),
            "{said}"
        );
    }
}

#[test]
fn the_fleets_recipe_reviews_a_clone_without_secrets() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/guides/sites.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1);
    let mut scripts = blocks.map(|block| block.split_once("```").unwrap().0);
    let recipe = scripts.find(|it| it.contains("review.sh")).unwrap();
    for folder in [".", "our clusters"] {
        let repo = Project::empty();
        let git = |script: &str| {
            let identity = "export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.com \
                            GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.com";
            repo.sh(&format!("{identity}\n{script}")).ok()
        };
        git(&format!(
            "git init -q -b main origin; cd origin; git commit -qm empty --allow-empty
             kubebale init '{folder}' --template fleet; kubebale build '{folder}'/sites/*
             git add .; git commit -qm first; cd ..; git clone -q origin clone; cd clone
             test -z \"$(find . -name '*.secret' -o -name result)\"
             printf '[api-server.args]\\nevent-ttl = \"2h\"\\n' >> '{folder}/common.toml'"
        ));
        let review = |base: &str| {
            repo.sh(&format!(
                "cd 'clone/{folder}'; export BASE={base}; {recipe}"
            ))
        };
        let comment = || repo.read(&format!("clone/{folder}/review.md"));

        review("").ok();
        let first = comment();
        assert!(first.starts_with("3 of 3 compared"), "{first}");
        assert_eq!(first.matches("--event-ttl: +2h").count(), 1, "{first}");
        review("").ok();
        assert_eq!(comment(), first);
        review("origin/main~").ok();
        assert!(comment().contains("3 added"));

        git(&format!(
            "printf '[etcd]\\ndata-dir = \"/data\"\\n' >> 'clone/{folder}/sites/oslo/cluster.toml'"
        ));
        assert_eq!(review("").code, Some(1));
        assert!(comment().contains("DANGEROUS in sites/oslo:"));
        git(&format!(
            "sh 'clone/{folder}/review.sh' --allow etcd-folder"
        ));
        assert_eq!(git("cd clone; git worktree list").lines().count(), 1);
    }
}
