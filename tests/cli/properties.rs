//! Seeded properties of any spec, and of any text in one.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed};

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

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 40, ..Config::default() })]

    #[test]
    fn a_spec_is_refused_with_a_place_or_builds_the_same_twice_and_a_layer_counts_once(lines in subsequence(LINES, 0..8), minor in 29..38_u8) {
        let once = layered("'a.toml'", &lines, minor);
        if builds(&once) {
            once.sh("kubebale build --out again; cmp again/SHA256SUMS result/SHA256SUMS").ok();
            once.replace("imports = 'a.toml'", "imports = ['a.toml', 'b.toml', 'a.toml']").run("build --check").ok();
            once.write("b.toml", format!("imports = 'a.toml'\n{}", lines.join("\n"))).run("build --check").ok();
        }
    }

    #[test]
    fn text_reads_back_unchanged_or_is_refused(text in awkward_text()) {
        let (value, path) = (toml::Value::from(text.as_str()), toml::Value::from(format!("/srv/a{text}z")));
        let project = Project::with(&format!(
            "[api-server]\nargs.etcd-prefix = {value}\nenv.A = {value}\nannotations.a = {value}\n[kubelet]\nargs.provider-id = {value}\nenv.A = {value}\nconfig.providerID = {value}"
        ));
        let node = project.node();
        prop_assert_eq!(&node.flag("kube-apiserver", "etcd-prefix"), &text);
        prop_assert_eq!(&node.container("kube-apiserver")["env"][0]["value"].as_str().unwrap().replace("$$", "$"), &text);
        prop_assert_eq!(&node.pod("kube-apiserver")["metadata"]["annotations"]["a"], &json!(text));
        prop_assert_eq!(&node.yaml("var/lib/kubelet/config.yaml")["providerID"], &json!(text));
        let unit = node.text("etc/systemd/system/kubelet.service.d/10-kubebale.conf");
        let lines: Vec<&str> = unit.split('\n').collect();
        prop_assert_eq!(unit_word(lines[1].strip_prefix("Environment=").unwrap()), format!("A={text}"));
        prop_assert_eq!((lines.len(), unit_word(&lines[8][2..]).replace("$$", "$")), (10, format!("--provider-id={text}")));

        let labelled = Project::with(&format!("[scheduler.labels]\na = {value}"));
        if builds(&labelled) {
            prop_assert_eq!(&labelled.output("node-cp-1").pod("kube-scheduler")["metadata"]["labels"]["a"], &json!(text));
        }
        let pathed = Project::with(&format!("[etcd]\ndata-dir = {path}\n[files.{path}]\ncontent = ''"));
        if builds(&pathed) {
            let (node, path) = (pathed.output("node-cp-1"), path.as_str().unwrap());
            prop_assert!(node.has(path) && node.flag("etcd", "data-dir") == path);
            prop_assert_eq!(unit_word(node.text("etc/tmpfiles.d/kubebale-etcd.conf")[2..].strip_suffix(" 0700 etcd etcd -\n").unwrap()), path);
        }
    }
}
