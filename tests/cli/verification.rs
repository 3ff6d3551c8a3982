//! No check passes without having checked.

use std::collections::BTreeSet;

use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::common::*;
use crate::seal::key;

const POOL: &str = "[pools.general]\ntoken-validity = '30d'\nserving-certs = 'unverified'\n";
const AT: &str = "--at 2030-01-02";

/// Built at the start of 2030, signed, and sealed to `admin.key` as `sealed`.
fn sealed(project: Project) -> Project {
    let signer = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32]));
    let public = signer.public_key().to_openssh().unwrap();
    let to = key(&project, "admin.key");
    project
        .write("signer", signer.to_openssh(LineEnding::LF).unwrap())
        .write("signers", format!("ann {public}\n"))
        .write("to", to)
        .sh(
            "kubebale build --init --at 2030-01-01; kubebale sign result --key signer
             kubebale seal --out sealed --to $(cat to)",
        )
        .ok();
    project
}

fn with_pool() -> Project {
    sealed(Project::with(&format!("{WORKER}{POOL}")))
}

/// The codes of the faults that `verify` finds, each of which the manual must list.
#[track_caller]
fn codes(project: &Project, words: &str) -> String {
    let done = project.sh(&format!("kubebale verify --json {words}"));
    let report: Json = serde_json::from_str(&done.out).unwrap();
    let faults = report["faults"].as_array().unwrap();
    assert_eq!(done.passed(), faults.is_empty(), "{done:?}");
    let codes = BTreeSet::from_iter(faults.iter().map(|it| it["code"].as_str().unwrap()));
    for code in &codes {
        let manual = include_str!("../../docs/guides/public-release.md");
        assert!(manual.contains(&format!("| `{code}` |")), "{code}");
    }
    Vec::from_iter(codes).join(" ")
}

#[test]
fn a_sealed_result_is_held_to_its_dates_with_and_without_a_key() {
    let project = with_pool();
    for what in ["result", "sealed", "sealed --identity admin.key"] {
        for (when, expected) in [
            ("--at 2030-01-02 --valid-for 28d", ""),
            ("--at 2030-01-02 --valid-for 30d", "expiring"),
            ("--at 2030-01-31", "expired"),
            ("--at 2029-12-01", "not-yet-valid"),
        ] {
            let words = format!("{what} {when}");
            assert_eq!(codes(&project, &words), expected, "{words}");
        }
    }
    // As the release before wrote it.
    let mut earlier: Json = serde_json::from_str(&project.read("sealed/sealed.json")).unwrap();
    earlier.as_object_mut().unwrap().remove("validity").unwrap();
    project.write("sealed/sealed.json", earlier.to_string());
    assert_eq!(codes(&project, &format!("sealed {AT}")), "");
    assert_eq!(codes(&project, "sealed --at 2033-01-01"), "expired");
}

#[test]
fn a_certificate_of_the_users_own_expires_in_a_sealed_result_too() {
    let project = Project::with("[files.'/etc/own.crt']\nsource = 'own.crt'");
    project.certificate("own", &["own.example"], 2029);
    assert_eq!(codes(&sealed(project), &format!("sealed {AT}")), "expired");
}

#[test]
fn a_signature_vouches_for_no_archive_that_was_not_opened() {
    let project = with_pool();
    let signed = format!("--signers signers {AT}");
    let with_key = format!("sealed --identity admin.key {signed}");
    assert_eq!(codes(&project, &with_key), "");
    assert_eq!(codes(&project, &format!("sealed {signed}")), "not-opened");
    assert_eq!(codes(&project, "sealed/*-admin-*"), "not-opened");
    assert!(
        project
            .run("inspect sealed")
            .err
            .contains("4 sealed archive(s) are not shown")
    );
    assert!(
        project
            .run("inspect sealed --identity admin.key")
            .ok()
            .contains("system:node:w-1")
    );

    project
        .sh("cp sealed/*-admin-* sealed/*-base-worker-*")
        .ok();
    assert_eq!(codes(&project, &format!("sealed {AT}")), "not-opened");
}

#[test]
fn each_kind_of_fault_has_its_code() {
    let original = with_pool();
    for (script, words, expected) in [
        (
            "touch result/.DS_Store result/SHA256SUMS.sigstore.json",
            "result",
            "",
        ),
        ("touch result/install.sh", "result", "unlisted-file"),
        ("touch result/SHA256SUMS.sh", "result", "unlisted-file"),
        ("cp sealed/sealed.json result", "result", "unlisted-file"),
        ("mkdir result/more", "result", "unlisted-file"),
        (
            "touch result/demo-node-cp-1-0.tar.gz",
            "result",
            "unlisted-file",
        ),
        (
            "touch sealed/demo-node-cp-1-0.tar.gz.age",
            "sealed",
            "unlisted-file",
        ),
        ("cp sealed/*-admin-* result", "result", "unlisted-file"),
        ("rm result/*-admin-*", "result", "missing-file"),
        ("rm result/SHA256SUMS", "result", "missing-file"),
        ("rm sealed/sealed.json", "sealed", "missing-file"),
        ("truncate -s 900 result/*-admin-*", "result", "damaged-file"),
        ("echo >> result/index.json", "result", "hash-mismatch"),
        (
            "sed -i s/10.0.0.21/10.0.0.22/ sealed/sealed.json",
            "sealed",
            "outline-mismatch",
        ),
        ("echo > signers", "result --signers signers", "signature"),
    ] {
        let project = original.copy();
        project.sh(script).ok();
        assert_eq!(
            codes(&project, &format!("{words} {AT}")),
            expected,
            "{script}"
        );
    }
}

#[test]
fn export_refuses_what_could_join_no_node() {
    let project = with_pool();
    let export =
        |words: &str| project.run(&format!("export {words} --format cloud-init --out data"));
    export("result --pool general --at 2030-01-31").refused("expired on 2030-01-31");
    export("result --node w-1 --at 2033-01-01").refused("kubebale renew");
    export("result --node w-1 --at 2029-01-01").refused("not valid until");
    assert!(!project.path("data").exists());
    export("result --node w-1 --at 2030-01-31").ok();
    export(&format!("sealed --pool general --identity admin.key {AT}")).ok();
}

#[test]
fn status_fails_on_another_base_and_before_the_certificates_start() {
    let project = sealed(Project::with(""));
    let status = |base: &str, at: &str| {
        project.sh(&format!(
            "rm -rf root; mkdir root; tar -xzpf {base}/*-base-* -C root; tar -xzpf result/*-node-* -C root
             kubebale status --root root {at}"
        ))
    };
    status("result", AT).ok();
    status("result", "--at 2029-01-01").refused("[not-yet-valid]");
    for (out, key, named) in [
        ("older", "cluster.kubernetes=1.30.5", "of 1.30.5"),
        ("arm", "nodes.cp-1.arch=arm64", "base-control-plane-arm64"),
    ] {
        project
            .run(&format!("build --public --out {out} --set {key}"))
            .ok();
        assert!(status(out, AT).refused("[other-base]").contains(named));
    }
}

#[test]
fn diff_reads_sealed_results_as_far_as_it_can() {
    let project = with_pool();
    let again = |set: &str| {
        let script = format!(
            "rm -rf next resealed; kubebale build --out next {AT} {set}; kubebale seal next --out resealed --to $(cat to)"
        );
        project.sh(&script).ok();
    };
    let diff = |words: &str| project.run(&format!("diff {words} {AT}"));
    again("");
    for sides in ["sealed resealed", "result sealed", "sealed ."] {
        assert_eq!(
            diff(&format!("{sides} --deny-danger")).ok(),
            "No changes.\n",
            "{sides}"
        );
    }

    again("--set etcd.data-dir=/data");
    assert_eq!(
        diff("sealed resealed --identity admin.key").ok(),
        diff("result next").ok()
    );
    let said = diff("sealed resealed").ok();
    for part in [
        "changed, and sealed",
        "[etcd-folder]",
        "Passed over",
        "what it restarts is sealed",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert!(!said.contains("node-w-1"), "{said}");
    let allowed = "sealed resealed --deny-danger --allow etcd-folder";
    diff(allowed).refused("give an --identity");
    diff(&format!("{allowed} --identity admin.key")).ok();

    project.sh("cp sealed/*-cp-1-* resealed/*-cp-1-*").ok();
    diff("sealed resealed").refused("is not what sealed.json");
    diff("sealed resealed --identity admin.key").refused("another hash");
}
