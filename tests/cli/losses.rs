//! No command loses what the user cannot make again.

use crate::common::*;

const APPLY: &str =
    "mkdir -p root; kubebale apply --root root --unsigned result/*-base-* result/*-node-*";
const RESET: &str = "reset --root root --yes --json";
const BACKUP: &str = "demo-20260101T000000Z.tar";

#[test]
fn reset_keeps_the_backups_wherever_they_are() {
    for folder in [
        "/var/lib/kubebale/etcd-backups",
        "/var/lib/kubebale/images/backups",
        "/var/cache/kubebale/backups",
        "/etc/kubebale/backups",
        "/srv/backups",
    ] {
        let project = Project::with(&format!("[etcd.backup]\ndir = \"{folder}\""));
        project.build().sh(APPLY).ok();
        let files = [BACKUP, "before-the-upgrade"].map(|name| format!("root{folder}/{name}"));
        project.write(&files[0], "data").write(&files[1], "data");
        assert_eq!(project.run(RESET).json()["kept"], json!([folder]));
        // The second run has no record of the folder.
        project.run(RESET).ok();
        assert_eq!(
            project.sh("find root -type f | sort").ok(),
            format!("{}\n{}\n", files[1], files[0])
        );
    }
}

#[test]
fn reset_keeps_the_backups_of_an_earlier_setting_and_those_behind_a_link() {
    let project = Project::with("");
    project.build().sh(APPLY).ok();
    project
        .write(&format!("root/var/lib/kubelet/{BACKUP}.gz"), "old")
        .write("root/var/lib/cni/moved/one", "linked")
        .write("root/var/lib/kubelet/pods/a/token", "the pod's")
        .sh("ln -s /var/lib/cni/moved root/var/lib/kubebale/backups")
        .ok();
    project.run(RESET).ok();
    assert_eq!(
        project
            .sh("find root -type f -exec cat {} \\; -exec echo \\; | sort")
            .ok(),
        "linked\nold\n"
    );
}

#[test]
fn reset_keeps_the_edits_that_a_switch_saved_and_those_that_it_finds() {
    let project = Project::with("[files.\"/etc/a\"]\ncontent = \"a\"");
    project.build();
    for (round, kept) in [
        (1, json!(["/var/lib/kubebale/edited-1"])),
        (
            2,
            json!(["/var/lib/kubebale/edited-1", "/var/lib/kubebale/edited-2"]),
        ),
    ] {
        let script = format!(
            "{APPLY}; echo saved {round} > root/etc/a; {APPLY}; echo live {round} > root/etc/a"
        );
        project.sh(&script).ok();
        assert_eq!(project.run(RESET).json()["kept"], kept);
    }
    let left = project
        .sh("find root -type f -exec cat {} + | sort; stat -c %a root/var/lib/kubebale/*")
        .ok();
    assert_eq!(left, "live 1\nlive 2\nsaved 1\nsaved 2\n700\n700\n");
}

#[test]
fn backup_replaces_only_a_backup_and_only_if_told_to() {
    let project = Project::with("");
    project
        .build()
        .with_mock_host("first")
        .mocked("kubebale backup --out b.tar")
        .ok();
    project
        .with_mock_host("second")
        .mocked("kubebale backup --out b.tar")
        .refused("--yes");
    project.sh("grep -q first b.tar").ok();
    project
        .mocked("kubebale backup --out b.tar --yes; grep -q second b.tar")
        .ok();
    project
        .mocked(": > empty; kubebale backup --out empty; grep -q second empty")
        .ok();

    project.write("cluster.secret.age", "age-encryption.org/v1\n");
    for file in ["cluster.secret", "cluster.secret.age", "cluster.toml"] {
        let before = project.read(file);
        project
            .mocked(&format!("kubebale backup --out {file} --yes"))
            .refused("is no backup");
        assert_eq!(project.read(file), before);
    }
}

#[test]
fn build_replaces_no_sums_of_other_files() {
    let project = Project::with("");
    let sums = format!("{}  debian.iso\n", sha256(""));
    project.write("downloads/SHA256SUMS", &sums);
    project
        .run("build --init --out downloads")
        .refused("lists other files");
    assert_eq!(project.read("downloads/SHA256SUMS"), sums);
    project
        .build()
        .sh("rm result/index.json; kubebale build")
        .ok();
}

/// The results `g1`, `g2` and `g3`.
fn three_results() -> Project {
    let project = Project::with("");
    let script =
        "for n in 1 2 3; do kubebale build --init --out g$n --set api-server.verbosity=$n; done";
    project.sh(script).ok();
    project
}

#[test]
fn a_delta_replaces_all_of_the_earlier_one_and_no_other_file() {
    let project = three_results();
    project.write("stick/d.999", "the user's");
    for (earlier, later) in [
        ("", "--split 2KiB"),
        ("--split 2KiB", ""),
        ("--split 1KiB", "--split 1MiB"),
    ] {
        let script = format!(
            "kubebale delta g1 g2 --out stick/d {earlier} >&2; kubebale delta g1 g3 --out stick/d {later} --json"
        );
        let written = project.sh(&script).ok();
        for name in project.files("stick") {
            assert_eq!(
                written.contains(&format!("\"stick/{name}\"")),
                name != "d.999",
                "{name}"
            );
        }
        project
            .sh("kubebale patch g1 stick/d --out new; diff -r g3 new; rm -r new")
            .ok();
    }
    for file in ["cluster.secret", "cluster.lock", "g1/index.json"] {
        let before = project.read(file);
        project
            .run(&format!("delta g1 g2 --out {file}"))
            .refused("not known to be a delta");
        assert_eq!(project.read(file), before);
    }
}

#[test]
fn patch_refuses_to_choose_between_two_deltas_of_one_name() {
    let project = three_results();
    project.sh("mkdir stick; kubebale delta g1 g2 --out stick/d; kubebale delta g1 g3 --out d --split 2KiB; cp d.* stick").ok();
    for named in ["stick/d", "stick/d.001"] {
        project
            .run(&format!("patch g1 {named} --out new"))
            .refused("two deltas with one name");
    }
    project
        .sh("rm stick/d; kubebale patch g1 stick/d --out new; diff -r g3 new")
        .ok();
}

#[test]
fn an_earlier_delta_does_not_lead_back_from_a_later_result() {
    let project = three_results();
    // A delta between sealed results draws on no secret archive.
    project.ssh_key("key");
    let script = r#"for n in 1 2 3; do kubebale seal g$n --out s$n --to "$(cat key.pub)"; done
        kubebale delta s1 s2 --out d; kubebale patch s1 d --out new"#;
    project.sh(script).ok();
    project
        .run("patch s3 d --out back")
        .refused("is not the result that this delta was made from");
}

#[test]
fn export_replaces_only_its_own_earlier_file() {
    let project = Project::with("");
    project
        .build()
        .write("own.yaml", "#cloud-config\nusers: []\n");
    let export = |format: &str, out: &str| {
        project.run(&format!(
            "export result --node cp-1 --format {format} --out {out}"
        ))
    };
    for format in ["cloud-init", "ignition", "cloud-init"] {
        export(format, "user-data").ok();
    }
    for file in ["cluster.toml", "cluster.lock", "cluster.secret", "own.yaml"] {
        let before = project.read(file);
        export("cloud-init", file).refused("would be lost");
        assert_eq!(project.read(file), before);
    }
}

#[test]
fn reset_saves_the_kubelets_edited_files_and_names_the_keys_among_edits() {
    let project = Project::with("");
    let edit = "for file in var/lib/kubelet/config.yaml etc/kubernetes/super-admin.conf; do echo '# mine' >> root/$file; done";
    project.build().sh(&format!("{APPLY}; {edit}")).ok();
    let keys = project.run(RESET).json()["kept_keys"].to_string();
    assert!(
        keys.ends_with("/super-admin.conf\"]") && !keys.contains(','),
        "{keys}"
    );
    let left = project.sh("test ! -e root/var/lib/kubelet; grep -rl '^# mine' root | wc -l");
    assert_eq!(left.ok(), "2\n");
}

#[test]
fn delta_replaces_a_sealed_file_only_if_told_to() {
    let project = Project::with("");
    let sealed = "age-encryption.org/v1\n";
    project
        .build()
        .write("taken", sealed)
        .write("other.002", sealed);
    for (out, file) in [("taken", "taken"), ("other", "other.002")] {
        let delta = format!("delta result result --out {out}");
        project.run(&delta).refused("--yes");
        assert_eq!(project.read(file), sealed);
        project.run(&format!("{delta} --yes")).ok();
    }
}
