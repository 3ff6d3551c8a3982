//! What the released kubebale wrote, in the hands of today's. In the scripts, `old` is the released one.

use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::common::payload::{image_of, noise, program};
use crate::common::server::Server;
use crate::common::*;
use crate::released::{FIRST, SECOND, binary_of, released_binary};

const MORE: &str = r#"
[pools.general]
serving-certs = "approver"
[api-services."v1.a.example"]
service = "a/b"
[api-server]
serving-certs = "split"
"#;

#[track_caller]
fn sh(project: &Project, script: &str) -> Done {
    let old = released_binary();
    project.sh(&format!(
        "old() {{ '{}' \"$@\"; }}\n{script}",
        old.display()
    ))
}

/// With a spec, lock, secret and result of the released binary.
fn released_project() -> Project {
    let project = Project::empty();
    sh(&project, "old init --template ha").ok();
    project.append(MORE);
    sh(&project, "old build").ok();
    project
}

/// Keys, certificates, kubeconfigs, tokens and encryption keys.
fn credentials(tree: Tree) -> Tree {
    let holds_one = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        let marks = [
            "-----BEGIN",
            "LS0tLS1CRUdJTi",
            "token-secret:",
            "secretbox:",
        ];
        marks.iter().any(|mark| text.contains(mark))
    };
    let files = tree.0.into_iter();
    Tree(files.filter(|(_, (_, bytes))| holds_one(bytes)).collect())
}

#[track_caller]
fn assert_same_credentials(old: &Project) {
    let new = old.copy();
    new.sh("rm -r result; kubebale build --locked; kubebale build")
        .ok();
    for file in ["cluster.lock", "cluster.secret"] {
        assert!(new.read(file) == old.read(file), "{file} changed");
    }
    for (output, listing) in old.index()["outputs"].as_object().unwrap() {
        let before = credentials(old.output(output));
        assert_eq!(listing["secret"], !before.0.is_empty(), "{output}");
        let changed = credentials(new.output(output)).changed(&before);
        assert_eq!(changed, [""; 0], "{output}");
    }
}

#[test]
fn an_old_lock_and_secret_give_the_same_credentials_at_each_stage_of_their_life() {
    let server = Server::start(|path, _| match path {
        "/tool" => (200, String::new(), program("amd64")),
        _ => (404, String::new(), Vec::new()),
    });
    let project = released_project();
    assert_same_credentials(&project);
    project
        .replace("worker-2", "worker-3")
        .append("[nodes.cp-4]\nrole = \"control-plane\"\naddress = \"10.0.0.14\"")
        .append(&format!(
            "[payload.binaries]\ntool = \"http://{}/tool\"",
            server.host
        ));
    for step in ["fetch", "renew", "rotate", "rotate", "rotate"] {
        sh(
            &project,
            &format!("NO_PROXY=127.0.0.1 old {step}; old build"),
        )
        .ok();
        assert_same_credentials(&project);
    }
    assert!(
        project
            .read("cluster.lock")
            .contains(&sha256(program("amd64")))
    );
}

#[test]
fn a_rotation_that_the_old_binary_began_ends_as_it_would_have() {
    let old = released_project();
    sh(&old, "old rotate; old build").ok();
    let new = old.copy();
    let at = "--at 2099-01-01";
    for _ in 0..2 {
        sh(&old, &format!("old rotate {at}")).ok();
        new.run(&format!("rotate {at}")).ok();
        assert_eq!(new.read("cluster.lock"), old.read("cluster.lock"));
    }
}

#[test]
fn a_lost_lock_is_recovered_from_an_old_manifest() {
    let project = released_project();
    let lock = project.read("cluster.lock");
    project
        .sh("tar -xzf result/*-node-cp-1-* etc/kubebale/node.json; rm cluster.lock")
        .ok();
    project.run("init --recover etc/kubebale/node.json").ok();
    assert_eq!(project.read("cluster.lock"), lock);
}

/// Today's answer may have more fields, and no other difference.
#[track_caller]
fn assert_extends(new: &Json, old: &Json, place: &str) {
    match (new, old) {
        (Json::Object(new), Json::Object(old)) => {
            for (name, old) in old {
                let place = format!("{place}.{name}");
                assert_extends(new.get(name).expect(&place), old, &place);
            }
        }
        (Json::Array(new), Json::Array(old)) if new.len() == old.len() => {
            for (new, old) in new.iter().zip(old) {
                assert_extends(new, old, place);
            }
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

#[track_caller]
fn assert_same_answer(project: &Project, words: &str) {
    let old = sh(project, &format!("old {words} --json")).json();
    let new = project.sh(&format!("kubebale {words} --json")).json();
    assert_extends(&new, &old, words);
}

#[test]
fn an_old_result_is_verified_inspected_compared_and_exported() {
    let project = released_project();
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32]));
    let public = key.public_key().to_openssh().unwrap();
    project
        .write("key", key.to_openssh(LineEnding::LF).unwrap())
        .write("signers", format!("ann {public}\n"));
    sh(&project, "old sign result --key key").ok();
    sh(
        &project,
        "old build --out changed --set api-server.args.event-ttl=2h",
    )
    .ok();
    for words in [
        "verify result --signers signers",
        "inspect result",
        "diff result changed",
        "export result --node worker-1 --format ignition",
        "export result --pool general --format cloud-init",
    ] {
        assert_same_answer(&project, words);
    }

    project.run("build --locked --out today").ok();
    for words in ["diff result today --json", "diff today result --json"] {
        assert_eq!(project.run(words).json()["dangers"], json!([]), "{words}");
    }
    project
        .run("build --out moved --set etcd.data-dir=/data")
        .ok();
    let dangers = &project.run("diff result moved --json").json()["dangers"];
    assert!(dangers.to_string().contains("etcd folder"), "{dangers}");
}

fn apply(result: &str) -> String {
    format!("apply --root root --unsigned {result}/*-base-control-* {result}/*-node-cp-1-*")
}

/// Each file of the node with its mode and hash, once `status` finds nothing wrong.
#[track_caller]
fn installed(project: &Project) -> String {
    project.run("status --root root").ok();
    files(project)
}

/// Without the hidden, half-written file that a kill may leave.
fn files(project: &Project) -> String {
    let each = "-type f ! -name .kubebale-partial -printf '%m ' -exec sha256sum {} \\;";
    let find = format!("cd root; find . -path ./var/lib/kubebale -prune -o {each} | sort");
    project.sh(&find).ok()
}

/// A node on which the released binary applied the results `one`, `two` and `three`, and its files after each.
/// `two` takes /etc/motd over.
fn released_node() -> (Project, [String; 3]) {
    let project = released_project();
    project.write("root/etc/motd", "the host's");
    let trees = [
        ("one", ""),
        ("two", "[files.\"/etc/motd\"]\ncontent = \"ours\""),
        ("three", "[audit]\nprofile = \"none\""),
    ]
    .map(|(result, more)| {
        project.append(more);
        let script = format!(
            "old build --out {result}; old {} --take-over",
            apply(result)
        );
        sh(&project, &script).ok();
        files(&project)
    });
    (project, trees)
}

#[test]
fn old_generations_are_rolled_back_through_a_new_one() {
    let (project, trees) = released_node();
    assert_same_answer(&project, "status --root root");
    project
        .run("build --out new --set kubelet.verbosity=3")
        .ok();
    let done = project
        .sh(&format!("kubebale {} --json", apply("new")))
        .json();
    assert_eq!(done["generation"], 4);
    assert!(
        done["restarts"]
            .as_array()
            .unwrap()
            .contains(&json!("kubelet"))
    );
    assert_ne!(installed(&project), trees[2]);
    for tree in trees.iter().rev() {
        project.run("rollback --root root").ok();
        assert_eq!(installed(&project), *tree);
    }
    assert_eq!(project.read("root/etc/motd"), "the host's");
}

#[test]
fn an_old_generation_still_guards_its_node() {
    let (project, trees) = released_node();
    project
        .run("build --out moved --set etcd.data-dir=/data")
        .ok();
    project
        .sh(&format!("kubebale {}", apply("moved")))
        .refused("etcd folder");
    assert_eq!(installed(&project), trees[2]);
}

#[test]
fn old_archives_are_applied_over_new_ones() {
    let (project, trees) = released_node();
    project.sh("rm -r root; mkdir root").ok();
    project
        .run("build --out new --set kubelet.verbosity=3")
        .ok();
    project.sh(&format!("kubebale {}", apply("new"))).ok();
    let new = installed(&project);
    let done = project
        .sh(&format!("kubebale {} --json", apply("three")))
        .json();
    assert!(
        done["restarts"]
            .as_array()
            .unwrap()
            .contains(&json!("kubelet"))
    );
    assert_eq!(installed(&project), trees[2]);
    project.run("rollback --root root").ok();
    assert_eq!(installed(&project), new);
}

#[test]
fn an_image_moves_from_an_old_base_into_a_set_by_a_small_delta_and_back() {
    for commit in [FIRST, SECOND] {
        let project = Project::with("[payload.images]\napp = \"app.tar\"");
        project.write(
            "app.tar",
            image_of("example.com/app:1", &[noise("app", 2 << 20)]),
        );
        let old = binary_of(commit).display().to_string();
        project
            .sh(&format!(
                "mkdir root; '{old}' build --init --out old; '{old}' {}",
                apply("old")
            ))
            .ok();
        let before = installed(&project);
        let apply_node = "kubebale apply --root root --unsigned result/*-node-*";
        project
            .build()
            .sh(&format!("{apply_node}; kubebale rollback --root root"))
            .ok();

        project
            .replace("[payload.images]\napp", "[image-sets.apps]\nimages")
            .build()
            .sh("kubebale delta old result --out delta; kubebale patch old delta --out new; diff -r result new")
            .ok();
        assert!(
            project.path("delta").metadata().unwrap().len() < 100_000,
            "{commit}"
        );
        project.sh(apply_node).refused("the import of image sets");
        project
            .sh(&format!("kubebale {} new/*-images-*", apply("new")))
            .ok();
        assert!(installed(&project).contains("image-sets/images-apps-amd64.json"));
        project.run("rollback --root root").ok();
        assert_eq!(installed(&project), before, "{commit}");
    }
}

/// A copy of the node on which the released binary was killed just after it changed the first file.
fn interrupted(project: &Project, words: &str) -> Project {
    let calls = "rename,renameat,renameat2";
    let before = files(project);
    for step in 1..50 {
        let copy = project.copy();
        copy.sh(&format!(
            "strace -f -o trace -e trace={calls} -e inject={calls}:signal=KILL:when={step} {} {words}",
            released_binary().display()
        ));
        if files(&copy) != before {
            let status = copy.run("status --root root --json");
            status.refused("\"unfinished\": true");
            return copy;
        }
    }
    panic!("{words} changed no file: is strace installed?");
}

#[test]
fn a_switch_that_the_old_binary_left_unfinished_is_completed_or_undone() {
    let (project, trees) = released_node();
    let node = interrupted(&project, &apply("two"));
    let completed = node.copy();
    completed.sh(&format!("kubebale {}", apply("two"))).ok();
    assert_eq!(installed(&completed), trees[1]);
    node.run("rollback --root root").ok();
    assert_eq!(installed(&node), trees[2]);

    let node = interrupted(&project, "rollback --root root");
    node.run("rollback --root root").ok();
    assert_eq!(installed(&node), trees[1]);
}
