//! A mutation fuzzer for everything that reads untrusted bytes. Any outcome but a panic passes.
//! It is not guided by coverage, so it starts from valid inputs and edits them a little.

use std::io::{Read, Write};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::bundle::Bundle;
use crate::compile::{Findings, Loaded, Refusal, SpecOptions};
use crate::model::{Index, Manifest};
use crate::pack::Archive;
use crate::pki::RootSecret;
use crate::spec::Audience;
use crate::store::{Lock, Secrets};

const SPEC: &str = include_str!("../bundles/single-node/cluster.toml");
const WORDS: [&str; 24] = [
    "",
    "0",
    "-1",
    "255",
    "65535",
    "9223372036854775807",
    "1e400",
    "false",
    "[]",
    "{}",
    "[[]]",
    "null",
    "\"\"",
    "é",
    "\u{feff}",
    "\r",
    "\n",
    "/",
    "..",
    "::",
    "*",
    "://a:é@",
    "/128",
    "9999-12-31T23:59:59Z",
];

fn setting(name: &str, default: u64) -> u64 {
    crate::sys::environment::variable(name)
        .and_then(|value| value.to_str()?.parse().ok())
        .unwrap_or(default)
}

/// `read` says whether it accepted its input.
fn fuzz(name: &str, seeds: &[Vec<u8>], read: impl Fn(&[u8]) -> bool) {
    let (rounds, seed) = (setting("FUZZ_ROUNDS", 300), setting("FUZZ_SEED", 1));
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut pick = |count: usize| random.random_range(0..count.max(1));
    let token =
        regex::bytes::Regex::new(r"[A-Za-z0-9_-]+|\[[^\[\]]*\]|\{[^{}]*\}|\x22[^\x22]*\x22")
            .unwrap();
    let mut accepted = 0;
    for _ in 0..rounds {
        let mut input = seeds[pick(seeds.len())].clone();
        for _ in 0..pick(3) {
            let donor = &seeds[pick(seeds.len())];
            let [own, others] = [&input, donor].map(|bytes| {
                token
                    .find_iter(bytes)
                    .map(|found| found.range())
                    .collect::<Vec<_>>()
            });
            let (at, target) = (
                pick(input.len()),
                own.get(pick(own.len())).cloned().unwrap_or_default(),
            );
            match pick(6) {
                0 => input
                    .iter_mut()
                    .skip(at)
                    .take(1)
                    .for_each(|byte| *byte ^= 1 << pick(8)),
                1 => input.truncate(at),
                2 => drop(input.splice(at..at, WORDS[pick(WORDS.len())].bytes())),
                3 | 4 => drop(input.splice(target, WORDS[pick(WORDS.len())].bytes())),
                _ => drop(input.splice(
                    target,
                    donor[others.get(pick(others.len())).cloned().unwrap_or_default()].to_vec(),
                )),
            }
        }
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&input))) {
            Ok(passed) => accepted += u64::from(passed),
            Err(_) => panic!(
                "{name}, seed {seed}, panicked on:\n{}",
                input.escape_ascii()
            ),
        }
    }
    eprintln!("{name}: {accepted} of {rounds} inputs were accepted");
    assert!(
        0 < accepted && accepted < rounds,
        "{name} must see both valid and invalid inputs"
    );
}

/// The whole pipeline up to the first machine's archive, which comes back with the lock.
fn build(spec: &str, lock: Option<Lock>) -> Option<(Archive, Lock)> {
    let options = SpecOptions {
        path: "/nonexistent/cluster.toml".into(),
        set: Vec::new(),
        now: jiff::Timestamp::from_second(1_800_000_000).unwrap(),
    };
    let refused = |refusal: &Refusal| show(&refusal.findings);
    let loaded = Loaded::from_text(spec.into(), &options, Audience::Private)
        .inspect_err(refused)
        .ok()?;
    let mut secrets = Secrets::default();
    let root = secrets.add(RootSecret::random().unwrap());
    let locks = match lock {
        Some(mut lock) => {
            lock.root.id = root;
            loaded.follow(lock)
        }
        None => loaded.first_lock(root),
    };
    let checked = loaded
        .check_without_payload(&locks)
        .inspect_err(refused)
        .ok()?;
    show(checked.warnings());
    let built = checked.issue(&secrets).ok()?;
    let (archive, _) = built.machine(&loaded.cluster.machines.first()?.name).ok()?;
    Some((archive, locks.current.clone()))
}

/// Showing a finding cuts its source's text, which must not panic either.
fn show(findings: &Findings) {
    findings.to_text(false);
    serde_json::to_value(findings).unwrap();
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[test]
fn spec() {
    let rules = include_str!("../tests/cli/rules.txt")
        .lines()
        .filter_map(|line| line.splitn(3, ' ').nth(2));
    let minimal = "[cluster]\nname = \"a\"\nkubernetes = \"1.34.3\"\n[nodes.a]\nrole = \"control-plane\"\naddress = \"10.0.0.11\"\n";
    let mut seeds: Vec<Vec<u8>> = rules
        .map(|toml| format!("{minimal}{}", toml.replace("; ", "\n")).into_bytes())
        .collect();
    let cases = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/*/*/*.toml"))
        .unwrap()
        .flatten();
    seeds.extend(
        cases
            .filter(|path| !path.to_string_lossy().contains("/target/"))
            .map(|path| std::fs::read(path).unwrap()),
    );
    fuzz("spec", &seeds, |bytes| build(&text(bytes), None).is_some());
}

#[test]
fn lock() {
    let (_, lock) = build(SPEC, None).unwrap();
    fuzz("lock", &[lock.to_text().unwrap().into_bytes()], |bytes| {
        Lock::parse(&text(bytes)).is_ok_and(|lock| build(SPEC, Some(lock)).is_some())
    });
}

#[test]
fn secret() {
    fuzz(
        "secret",
        &[format!("# note\n{}\n", "ab".repeat(32)).into_bytes()],
        |bytes| Secrets::parse(text(bytes)).is_ok(),
    );
}

#[test]
fn archive() {
    let (archive, _) = build(SPEC, None).unwrap();
    let (mut packed, mut tar) = (Vec::new(), Vec::new());
    archive
        .write(&mut packed, &indicatif::ProgressBar::hidden())
        .unwrap();
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_end(&mut tar)
        .unwrap();
    let read = |bytes: &[u8]| {
        Bundle::read(bytes, &mut |_, _| Ok(()))
            .map(|bundle| bundle.certificates())
            .is_ok()
    };
    fuzz("gzip", &[packed], read);
    // Inside a valid gzip stream, or its checksum would stop nearly every input.
    fuzz("tar", &[tar], |bytes| {
        let mut out = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        out.write_all(bytes).unwrap();
        read(&out.finish().unwrap())
    });
    fuzz(
        "manifest",
        &[serde_json::to_vec(&archive.manifest).unwrap()],
        |bytes| Manifest::parse(bytes).is_ok(),
    );
    let index = br#"{"format":1,"kubebale":"0","cluster":"a","kubernetes":"1","outputs":{"b":{"file":"a-b.tar.gz","sha256":"c","size":1,"secret":true}}}"#;
    fuzz("index", &[index.to_vec()], |bytes| {
        Index::parse(bytes).is_ok()
    });
}

#[test]
fn adopt() {
    let config = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: 10.0.0.11, bindPort: 6443}\n\
        nodeRegistration: {name: a, taints: [{key: a, effect: NoSchedule}], kubeletExtraArgs: [{name: v, value: \"2\"}]}\n---\n\
        apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\nimageRepository: a.example/b\n\
        controlPlaneEndpoint: \"a.example:1\"\nnetworking: {podSubnet: 10.244.0.0/16, dnsDomain: a}\netcd: {local: {dataDir: /a, imageTag: 3.5.16-0}}\n\
        apiServer: {certSANs: [a], extraArgs: [{name: encryption-provider-config, value: /a/b}], extraEnvs: [{name: A, value: b}],\n  \
        extraVolumes: [{name: a, hostPath: /a, mountPath: /a, readOnly: true}]}\n---\n\
        apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 9\nevictionHard: {a: b}\n";
    let older = config
        .replace("v1beta4", "v1beta3")
        .replace("Args: [{name: v, value: \"2\"}]", "Args: {v: \"2\"}");
    fuzz("adopt", &[config.into(), older.into()], |bytes| {
        let adoption =
            crate::adopt::translate(&text(bytes), &crate::adopt::Known::default(), &|_| true);
        adoption.map(|adoption| build(&adoption.spec, None)).is_ok()
    });
}
