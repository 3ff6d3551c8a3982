//! Seeded properties of any spec, and of any text in one.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::*;

/// Lines that are right alone. Together they may clash, repeat a key, or break a rule.
const LINES: &[&str] = &[
    "network.pods = '10.96.0.0/16'",
    "network.node-mask-ipv4 = 26",
    "network.kube-proxy = 'nftables'",
    "network.cni = 'none'",
    "nodes.w-1 = { role = 'worker', address = '10.0.0.21', arch = 'arm64', taints = 'a:NoExecute' }",
    "pools.p = { serving-certs = 'unverified' }",
    "users.u.groups = ['a', 'b']",
    "api-server.serving-certs = 'split'",
    "api-server.encrypt = ['*.*', 'secrets']",
    "api-server.add-arg-items.runtime-config = ['a/v1=true', 'b/v1=false']",
    "api-server.admission.plugins.AlwaysPullImages = true",
    "api-server.args.anonymous-auth = true",
    "audit.groups.g = 'all-request-bodies'",
    "tls.profile = 'modern'",
    "feature-gates.SidecarContainers = false",
    "kubelet.unit.Service.ExecStartPre = '/bin/true'",
    "proxy.https = 'http://proxy.example:1'",
    "cloud.provider = 'external'",
    "images.allowed-registries = 'example.com'",
    "api-services.'v1.a.example'.service = 'a/b'",
    "files.'/etc/a' = { content = '{{ node.role }}', template = true }",
    "overlays.o = { when.role = 'worker', kubelet.config.maxPods = 5 }",
];

fn layered(imports: &str, lines: &[&str], minor: u8) -> Project {
    let project = Project::new(&format!(
        "imports = {imports}\n{}",
        MINIMAL.replace("1.34.3", &format!("1.{minor}.1"))
    ));
    project
        .write("a.toml", lines.join("\n"))
        .write("b.toml", lines.join("\n"));
    project
}

/// Whether it builds. If not, the refusal must have a place.
fn builds(project: &Project) -> bool {
    let done = project.run("build --init");
    let passed = done.passed();
    if !passed {
        done.refused(".toml:");
    }
    passed
}

fn awkward_text() -> impl Strategy<Value = String> {
    let words = [
        "on",
        "No",
        "y",
        "~",
        "null",
        "0644",
        "1e3",
        "0x1F",
        "1_000",
        "12:30",
        "2001-01-01",
        ".inf",
        "=",
        "<<",
        "- a",
        "a: b",
        " #",
        "$(A)",
        "$$",
        "${A}",
        "%H",
        "\\",
        "'",
        "\"",
        ";",
        "\n",
        "\r",
        "\t",
        " ",
        "\u{85}",
        "\u{2028}",
        "\u{feff}",
        "\u{1b}",
        "é",
        "{{ 1 }}",
    ];
    proptest::collection::vec(
        prop_oneof![4 => select(words.to_vec()).prop_map(String::from), 1 => "\\PC{0,4}"],
        1..4,
    )
    .prop_map(|parts| parts.concat())
}

/// Undoes systemd's quoting, as systemd.syntax(7) describes it.
fn unit_word(word: &str) -> String {
    let Some(inner) = word
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    else {
        return word.to_owned();
    };
    let escape = regex::Regex::new(r#"\\x([0-9a-f]{2})|\\(.)|%(%)|([%"\\\n])"#).unwrap();
    let unescape = |found: &regex::Captures<'_>| match (found.get(1), found.get(2).or(found.get(3)))
    {
        (Some(code), _) => char::from(u8::from_str_radix(code.as_str(), 16).unwrap()).to_string(),
        (_, Some(letter)) => letter.as_str().to_owned(),
        _ => panic!("bare syntax in {word}"),
    };
    escape.replace_all(inner, unescape).into_owned()
}

const CASES: u32 = 40;

/// Tries a property on seeded cases. It says whether its spec built, since a refusal proves little.
#[track_caller]
fn holds<S: Strategy>(cases: S, least_built: u32, property: impl Fn(S::Value) -> bool) {
    let mut runner = TestRunner::new(Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..Config::default()
    });
    let built = Cell::new(0);
    let outcome = runner.run(&cases, |case| {
        built.set(built.get() + u32::from(property(case)));
        Ok(())
    });
    outcome.unwrap();
    let built = built.get();
    eprintln!("{built} of {CASES} specs built");
    assert!(built >= least_built, "fewer than {least_built} specs built");
}

#[test]
fn a_spec_is_refused_with_a_place_or_builds_the_same_twice_and_a_layer_counts_once() {
    holds(
        (subsequence(LINES, 0..8), 29..38_u8),
        15,
        |(lines, minor)| {
            let project = layered("'a.toml'", &lines, minor);
            if !builds(&project) {
                return false;
            }
            project
                .sh("kubebale build --out again; cmp again/SHA256SUMS result/SHA256SUMS")
                .ok();
            project.replace(
                "imports = 'a.toml'",
                "imports = ['a.toml', 'b.toml', 'a.toml']",
            );
            project.run("build --check").ok();
            project.write(
                "b.toml",
                format!("imports = 'a.toml'\n{}", lines.join("\n")),
            );
            project.run("build --check").ok();
            true
        },
    );
}

#[test]
fn text_reads_back_unchanged() {
    holds(awkward_text(), CASES, |text| {
        let value = toml::Value::from(text.as_str());
        let project = Project::with(&format!(
            "[api-server]\nargs.etcd-prefix = {value}\nenv.A = {value}\nannotations.a = {value}\n\
             [kubelet]\nargs.provider-id = {value}\nenv.A = {value}\nconfig.providerID = {value}"
        ));
        let node = project.node();
        assert_eq!(node.flag("kube-apiserver", "etcd-prefix"), text);
        let variable = &node.container("kube-apiserver")["env"][0]["value"];
        assert_eq!(variable.as_str().unwrap().replace("$$", "$"), text);
        assert_eq!(
            node.pod("kube-apiserver")["metadata"]["annotations"]["a"],
            text
        );
        assert_eq!(node.yaml("var/lib/kubelet/config.yaml")["providerID"], text);

        let unit = node.text("etc/systemd/system/kubelet.service.d/10-kubebale.conf");
        let lines: Vec<&str> = unit.split('\n').collect();
        assert_eq!(lines.len(), 10);
        let assignment = unit_word(lines[1].strip_prefix("Environment=").unwrap());
        assert_eq!(assignment, format!("A={text}"));
        let flag = unit_word(&lines[8][2..]).replace("$$", "$");
        assert_eq!(flag, format!("--provider-id={text}"));
        true
    });
}

#[test]
fn a_label_reads_back_unchanged_or_is_refused() {
    // Few awkward texts are labels. These are, and YAML would read them as something else.
    let labels = select(vec![
        "on",
        "No",
        "y",
        "null",
        "0644",
        "1e3",
        "0x1F",
        "1_000",
        "2001-01-01",
    ]);
    let texts = prop_oneof![awkward_text(), labels.prop_map(String::from)];
    holds(texts, 15, |text| {
        let value = toml::Value::from(text.as_str());
        let project = Project::with(&format!("[scheduler.labels]\na = {value}"));
        if !builds(&project) {
            return false;
        }
        let pod = project.output("node-cp-1").pod("kube-scheduler");
        assert_eq!(pod["metadata"]["labels"]["a"], text);
        true
    });
}

#[test]
fn a_path_reads_back_unchanged_or_is_refused() {
    holds(awkward_text(), 20, |text| {
        let path = format!("/srv/a{text}z");
        let value = toml::Value::from(path.as_str());
        let file = format!("/opt/a{text}z");
        let key = toml::Value::from(file.as_str());
        let project = Project::with(&format!(
            "[etcd]\ndata-dir = {value}\n[files.{key}]\ncontent = ''"
        ));
        if !builds(&project) {
            return false;
        }
        let node = project.output("node-cp-1");
        assert!(node.has(&file));
        assert_eq!(node.flag("etcd", "data-dir"), path);
        let line = node.text("etc/tmpfiles.d/kubebale-etcd.conf");
        let word = line[2..].strip_suffix(" 0700 etcd etcd -\n").unwrap();
        assert_eq!(unit_word(word), path);
        true
    });
}
