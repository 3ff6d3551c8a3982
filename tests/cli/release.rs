//! sign, verify, inspect and export.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use crate::common::*;

const POOL: &str = "[pools.general]\ntoken-validity = \"30d\"\nserving-certs = \"unverified\"\n";
const VERIFY: &str = "verify result --signers signers";

fn key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn public(seed: u8) -> String {
    key(seed).public_key().to_openssh().unwrap()
}

fn signed() -> Project {
    let project = Project::with(&format!("{WORKER}{POOL}"));
    project
        .write("key", key(1).to_openssh(LineEnding::LF).unwrap())
        .write("signers", format!("ann {}\n", public(1)));
    project.build().run("sign result --key key").ok();
    project
}

#[test]
fn every_damaged_archive_is_reported_and_never_signed() {
    let project = signed();
    assert_eq!(
        project.run(&format!("{VERIFY} --json")).json()["signer"],
        "ann"
    );
    let (flipped, cut) = (project.archive("node-cp-1"), project.archive("node-w-1"));
    let mut bytes = fs::read(&flipped).unwrap();
    bytes[2000] ^= 1;
    fs::write(&flipped, bytes).unwrap();
    fs::write(&cut, &fs::read(&cut).unwrap()[..900]).unwrap();
    fs::remove_file(project.archive("admin")).unwrap();
    for command in [VERIFY, "sign result --key key", "inspect result"] {
        let said = project.run(command).refused("demo-node-cp-1-");
        assert!(
            said.contains("demo-node-w-1-") && said.contains("demo-admin-"),
            "{said}"
        );
    }
}

#[test]
fn signers_from_a_pipe_vouch_for_every_archive() {
    let archives = "result/*-base-control* result/*-node-cp-1-*";
    let apply = format!("cat signers | kubebale apply --root root --signers /dev/stdin {archives}");
    signed().sh(&format!("mkdir root; {apply}")).ok();
}

#[test]
fn a_lone_archive_must_fit_its_name_and_the_signed_sums() {
    let project = signed();
    let archive = project.archive("node-w-1");
    let with_signers = format!("verify {} --signers signers", archive.display());
    assert!(project.run(&with_signers).ok().contains("Signed by ann"));
    // gzip's checksum leaves out its header, so only the file's hash shows this.
    let mut bytes = fs::read(&archive).unwrap();
    bytes[4] ^= 1;
    fs::write(&archive, bytes).unwrap();
    project
        .run(&format!("verify {}", archive.display()))
        .refused("the hash in the name");
    project
        .run(&with_signers)
        .refused("does not list this archive");
    project
        .run("verify result")
        .refused("another hash than SHA256SUMS");
    project
        .run("export result --node w-1 --format ignition")
        .refused("another hash");
}

#[test]
fn only_an_allowed_signer_passes() {
    let project = signed();
    let verify = |line: &str, seed| {
        project.write(
            "signers",
            format!(
                "\u{feff}# ours\r\nbob {}\r\n{line} {} note\r\n",
                public(3),
                public(seed)
            ),
        );
        project.run(VERIFY)
    };
    verify("\"ann lee\" namespaces=\"git,kube*\",valid-after=\"20200101\",valid-before=\"299901011200Z\"", 1).ok();
    verify("ann", 2).refused("does not allow");
    for (options, mention) in [
        ("namespaces=\"git\"", "leave out kubebale"),
        ("namespaces=\"*,!kubebale\"", "leave out kubebale"),
        ("valid-before=\"20200101\"", "expired at"),
        ("valid-after=\"29990101\"", "not valid until"),
        ("valid-after=\"soon\"", "not a time"),
        ("cert-authority", "cert-authority"),
        ("novel", "unknown"),
    ] {
        verify(&format!("ann {options}"), 1).refused(mention);
    }
}

#[test]
fn a_signature_fits_one_namespace_and_one_text() {
    let project = signed();
    let sums = project.read("result/SHA256SUMS");
    let edited: String = sums
        .split_inclusive('\n')
        .filter(|line| !line.contains("index.json"))
        .collect();
    let said = project
        .write("result/SHA256SUMS", edited)
        .run(VERIFY)
        .refused("does not match");
    assert!(said.contains("does not cover index.json"), "{said}");
    project.write(
        "result/SHA256SUMS",
        format!("{sums}{}  ../key\n", "0".repeat(64)),
    );
    project.run("verify result").refused("a file beside it");
    let other = key(1)
        .sign("git", HashAlg::Sha512, sums.as_bytes())
        .unwrap()
        .to_pem(LineEnding::LF)
        .unwrap();
    project
        .write("result/SHA256SUMS", sums)
        .write("result/SHA256SUMS.sig", other)
        .run(VERIFY)
        .refused("namespace");
    fs::remove_file(project.path("result/SHA256SUMS.sig")).unwrap();
    project.run(VERIFY).refused("is missing");
}

#[test]
fn build_warns_of_a_stale_signature() {
    let project = signed();
    assert!(!project.run("build").err.contains("no longer fits"));
    assert!(
        project
            .append("[users.new]")
            .run("build")
            .err
            .contains("no longer fits")
    );
}

#[test]
fn expiry_covers_pem_files_kubeconfigs_and_tokens() {
    let project = signed();
    project.run("verify result --valid-for 29d").ok();
    let said = project
        .run("verify result --valid-for 31d")
        .refused("pool-general: its token");
    assert_eq!(said.matches("fault:").count(), 1, "{said}");
    let said = project
        .run("verify result --at 2900-01-01")
        .refused("pki/apiserver.crt expired");
    assert!(said.contains("super-admin.conf expired"), "{said}");
    project
        .run("verify result --at 2001-01-01")
        .refused("not valid until");
}

#[test]
fn inspect_shows_certificates_and_no_secret() {
    let project = signed();
    let shown =
        ["", "--json", "--graph"].map(|flag| project.run(&format!("inspect result {flag}")).ok());
    assert!(shown.iter().all(|text| text.contains("system:node:w-1")));
    assert!(shown[2].starts_with("flowchart LR\n") && shown[2].contains("-- signs -->"));
    let secret = regex::Regex::new(r"[A-Za-z0-9+/]{43,}=*|\b[a-z0-9]{6}\.[a-z0-9]{16}\b").unwrap();
    for (output, path) in [
        ("node-cp-1", "etc/kubernetes/pki/ca.key"),
        ("node-w-1", "etc/kubernetes/kubelet.conf"),
        ("pool-general", "etc/kubernetes/bootstrap-kubelet.conf"),
    ] {
        let text = project.output(output).text(path);
        assert!(secret.is_match(&text), "{path}");
        assert!(
            secret
                .find_iter(&text)
                .all(|found| !shown.concat().contains(found.as_str())),
            "{path}"
        );
    }
}

#[test]
fn export_is_private_reproducible_and_bounded() {
    let project = signed();
    for format in ["cloud-init", "ignition"] {
        for (machine, limit) in [
            ("--node cp-1", 65536),
            ("--node w-1", 16384),
            ("--pool general", 16384),
        ] {
            let export = format!("export result {machine} --format {format}");
            let done = project.run(&export);
            assert!(done.err.contains("holds keys"));
            let data = done.ok();
            assert_eq!(
                project.run(&format!("{export} --out data --json")).json()["max-size"],
                limit
            );
            assert_eq!(project.read("data"), data);
            assert_eq!(
                fs::metadata(project.path("data"))
                    .unwrap()
                    .permissions()
                    .mode()
                    & 0o777,
                0o600
            );
            project
                .run(&format!("{export} --max-size {}", data.len()))
                .ok();
            let least = match format {
                "ignition" => project
                    .run(&format!("{export} --max-size {}", data.len() - 1))
                    .ok()
                    .len(),
                _ => data.len(),
            };
            project
                .run(&format!("{export} --max-size {} --out big", least - 1))
                .refused("--max-size");
            assert!(!project.path("big").exists());
            project
                .run(&format!("{export} --max-size 1KiB"))
                .refused("limit of 1024");
        }
    }
    project
        .run("export result --node w-2 --format ignition")
        .refused("cp-1, w-1");
    assert_eq!(project.run("export result --format ignition").code, Some(2));
}
