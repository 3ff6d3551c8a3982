//! The lock and the secret: no accident replaces a cluster's CA.

use crate::common::*;

const CA: &str = "etc/kubernetes/pki/ca.crt";

#[test]
fn only_init_creates_a_secret() {
    let project = Project::with("");
    project.run("check").ok();
    project.run("build").refused("kubebale init");
    assert_eq!(project.files("."), ["cluster.toml"]);
    project.run("init").ok();
    let secret = project.read("cluster.secret");
    project.sh("test \"$(stat -c %a cluster.secret)\" = 600; kubebale init; kubebale build --locked; kubebale build --init").ok();
    assert_eq!(secret, project.read("cluster.secret"));
    assert!(project.read(".gitignore").contains("*.secret"));
}

#[test]
fn the_ha_template_is_the_example_and_advises_the_fetch_that_it_needs() {
    let project = Project::empty();
    let advice = project.run("init --template ha").ok();
    assert!(
        advice.ends_with("run: kubebale fetch cluster.toml && kubebale build cluster.toml\n"),
        "{advice}"
    );
    let spec = |project: &Project| project.read("cluster.toml").parse::<toml::Table>().unwrap();
    assert_eq!(spec(&project), spec(&Project::bundle("ha")));
    project.run("build").refused("kubebale fetch");
}

#[test]
fn a_fresh_template_can_be_renamed_and_grown_before_its_first_build() {
    let project = Project::empty();
    project.run("init --template ha").ok();
    assert!(
        project
            .read("cluster.toml")
            .starts_with("#:schema cluster.schema.json")
            && project.path("cluster.schema.json").exists()
    );
    project
        .replace("name = \"ha\"", "name = \"mine\"")
        .replace("cp-3", "third");
    // The template says that it builds without these tables too.
    project
        .sh(r"sed -i -E '/^\[(runtime|payload.binaries)\]/,/^$/d' cluster.toml")
        .ok();
    project.build();
    let node = project.output("node-cp-1");
    assert!(
        node.flag("etcd", "initial-cluster").contains("third=")
            && node.flag("etcd", "initial-cluster-state") == "new"
    );
}

#[test]
fn each_missing_or_foreign_piece_says_what_to_do() {
    let project = Project::with("");
    project.build();
    for command in [
        "build",
        "build --init",
        "init",
        "render --node cp-1 --out tree",
    ] {
        let lost = project.copy();
        lost.sh("rm cluster.secret").ok();
        lost.run(command).refused("is missing");
        assert!(!lost.path("cluster.secret").exists());
        let foreign = "ab".repeat(32);
        assert!(
            !lost
                .write("cluster.secret", &foreign)
                .run(command)
                .refused("not this cluster's")
                .contains(&foreign)
        );
        let unlocked = project.copy();
        unlocked.sh("rm cluster.lock").ok();
        unlocked.run(command).refused("--recover");
    }
    project
        .copy()
        .replace("\"demo\"", "\"other\"")
        .run("build")
        .refused("the lock belongs to");
    project
        .copy()
        .write("cluster.lock", "format = 2")
        .run("build")
        .refused("newer kubebale");
    project
        .copy()
        .write("cluster.lock", "<<<<<<< HEAD")
        .run("build")
        .refused("restore the lock");
    let other = Project::new(&MINIMAL.replace("demo", "other"));
    other
        .run(&format!(
            "build --init --out {}",
            project.path("result").display()
        ))
        .refused("\"demo\"");
}

#[test]
fn the_secret_can_live_elsewhere() {
    let project = Project::with("");
    project
        .sh("kubebale init --secret-out - > vault; test ! -e cluster.secret; kubebale build --secret-file - < vault")
        .ok();
    project
        .sh("KUBEBALE_SECRET_FILE=vault kubebale build --check")
        .ok();
    project
        .write(
            "two",
            format!("{}\n# ours:\n{}", "cd".repeat(32), project.read("vault")),
        )
        .run("build --check --secret-file two")
        .ok();
    project
        .sh("mv cluster.toml prod.toml; mv cluster.lock prod.lock; mv vault prod.secret; kubebale build prod.toml")
        .ok();
    assert_eq!(
        project.read("result/SHA256SUMS"),
        project.read("result-prod/SHA256SUMS")
    );
}

#[test]
fn a_worker_comes_and_goes_without_touching_other_nodes() {
    let project = Project::with("[network]\ncni = \"none\"");
    let (alone, before) = (project.read("cluster.toml"), project.node());
    project.append("[nodes.w-1]\nrole = \"worker\"\naddress = \"10.0.0.21\"");
    project.run("build --locked").refused("add node-w-1");
    assert_eq!(project.node().changed(&before), [REVISION_FILE]);
    let (grown, worker) = (project.read("cluster.toml"), project.output("node-w-1"));
    assert_eq!(
        worker
            .0
            .keys()
            .filter(|path| path.contains("kubernetes/pki"))
            .collect::<Vec<_>>(),
        [CA]
    );

    project
        .write("cluster.toml", alone)
        .run("build --locked")
        .refused("drop node-w-1");
    let reused = project
        .build()
        .write("cluster.toml", grown)
        .build()
        .output("node-w-1");
    assert_ne!(
        reused.text("var/lib/kubelet/pki/kubelet.key"),
        worker.text("var/lib/kubelet/pki/kubelet.key")
    );
    assert_eq!(reused.text(CA), worker.text(CA));
}

#[test]
fn a_later_control_plane_node_never_founds_a_cluster() {
    let project = Project::new(SEVERAL);
    project
        .build()
        .append("[nodes.cp-0]\nrole = \"control-plane\"\naddress = \"10.0.0.10\"")
        .build();
    assert_eq!(
        project
            .output("node-cp-0")
            .flag("etcd", "initial-cluster-state"),
        "existing"
    );
    assert!(
        !project
            .output("node-cp-1")
            .flag("etcd", "initial-cluster")
            .contains("cp-0")
    );
    let renamed = Project::with("");
    renamed
        .build()
        .replace("cp-1", "box")
        .run("build")
        .refused("etcd.founders");
    assert_eq!(
        renamed
            .append("[etcd]\nfounders = \"box\"")
            .build()
            .output("node-box")
            .flag("etcd", "initial-cluster-state"),
        "new"
    );
}
