//! `check` and the real binaries must agree on a seeded sample of flags, values, gates and plugins.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::common::*;
use crate::lab::{self, RELEASES, Sandbox};

const SAMPLES_PER_MINOR: usize = 48;
const TABLES: [(&str, &str); 4] = [
    ("api-server", "kube-apiserver"),
    ("controller-manager", "kube-controller-manager"),
    ("scheduler", "kube-scheduler"),
    ("kubelet", "kubelet"),
];

/// Values of the API server's that its own validation judges, right and wrong.
const VALUES: &[(&str, &[&str])] = &[
    (
        "audit-log-mode",
        &["batch", "blocking-strict", "Batch", "async"],
    ),
    ("audit-log-format", &["json", "legacy", "text"]),
    (
        "authorization-mode",
        &[
            "Node,RBAC",
            "RBAC,AlwaysDeny",
            "RBAC,Scope",
            "RBAC,RBAC",
            "RBAC,Webhook",
            "RBAC,ABAC",
        ],
    ),
    ("storage-backend", &["etcd3", "etcd2"]),
    ("logging-format", &["text", "yaml"]),
    ("goaway-chance", &["0.02", "0.021", "1e-3"]),
    (
        "max-requests-inflight",
        &["0", "-1", "0x20", "1_000", "08", "1.5"],
    ),
    ("event-ttl", &["1.5h", "1h30m", "1d", "0", "5"]),
    (
        "service-node-port-range",
        &["20000-22767", "30000+100", "32767-30000", "30000-70000"],
    ),
    ("audit-log-maxage", &["0", "-1"]),
];

/// Names from every minor and every program, so that many are wrong for the one at hand.
fn names(part: impl Fn(&Json) -> Vec<String>) -> Vec<String> {
    let catalog = |minor| {
        serde_json::from_str(
            &std::fs::read_to_string(format!("{ROOT}/schema/catalog/1.{minor}.json")).unwrap(),
        )
        .unwrap()
    };
    (29..=34)
        .flat_map(|minor| part(&catalog(minor)))
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn agree(index: usize) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[index as u8; 32]);
    let mut pick = |count: usize| random.random_range(0..count);
    let keys = |object: &Json| {
        object
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };
    let gates = names(|catalog| keys(&catalog["gates"]));
    let plugins =
        names(|catalog| serde_json::from_value(catalog["admission-plugins"].clone()).unwrap());

    let project = lab::project(RELEASES[index], "");
    let (node, spec) = (project.node(), project.read("cluster.toml"));
    project.run("render --node cp-1 --out tree").ok();
    let sandbox = Sandbox::new(&project, RELEASES[index], &["10.0.0.11"]);
    // Each is the manifest's command line, changed so that it stops after validation with a known message.
    let real = |program: &str, flag: &str, value: &str| {
        let (stop, message) = match program {
            "kube-apiserver" => ("", "\"--etcd-servers must be specified\""),
            "kubelet" => ("--config=/missing", "/missing"),
            _ => (
                "--secure-port=0 --kubeconfig=/missing --authentication-kubeconfig= --authorization-kubeconfig=",
                "/missing",
            ),
        };
        let mut words = if program == "kubelet" {
            vec![program.to_owned()]
        } else {
            node.command(program)
        };
        words.retain(|word| {
            !word.starts_with(&format!("--{flag}=")) && !word.starts_with("--etcd-servers=")
        });
        let said = sandbox
            .sh(&format!(
                "timeout 20 '{}' '--{flag}={value}' {stop} 2>&1",
                words.join("' '")
            ))
            .out;
        let last = said
            .lines()
            .rfind(|line| !line.trim().is_empty())
            .unwrap_or_default()
            .replace(
                "Error: --etcd-servers must be specified",
                "\"--etcd-servers must be specified\"",
            );
        (last.contains(message), last)
    };

    let typed = r"(?m)^ +--([a-z0-9-]+) (?:duration|int|int32|float32|float) .*\(default ([0-9][0-9a-z.]*)\)";
    let typed = regex::Regex::new(typed).unwrap();
    let (mut accepted, mut disagreements) = (0, Vec::new());
    for sample in 0..SAMPLES_PER_MINOR {
        let (table, program, flag, value) = match sample % 4 {
            0 => {
                let (table, program) = TABLES[pick(4)];
                let owner = if pick(4) == 0 {
                    TABLES[pick(4)].1
                } else {
                    program
                };
                let help = sandbox.sh(&format!("{owner} --help")).ok();
                let flags: Vec<_> = typed
                    .captures_iter(&help)
                    .filter(|found| !found[1].ends_with("port"))
                    .collect();
                let found = &flags[pick(flags.len())];
                let flag = if pick(6) == 0 {
                    format!("{}s", &found[1])
                } else {
                    found[1].to_owned()
                };
                (
                    table,
                    program,
                    flag,
                    [&found[2], &found[2], "soon", "2 "][pick(4)].to_owned(),
                )
            }
            1 => {
                let (flag, values) = VALUES[pick(VALUES.len())];
                (
                    TABLES[0].0,
                    TABLES[0].1,
                    flag.to_owned(),
                    values[pick(values.len())].to_owned(),
                )
            }
            2 => {
                let (table, program) = TABLES[pick(3)];
                (
                    table,
                    program,
                    "feature-gates".to_owned(),
                    format!("{}={}", gates[pick(gates.len())], pick(2) == 0),
                )
            }
            _ => {
                let plugin = format!(
                    "{}{}",
                    plugins[pick(plugins.len())],
                    ["", "", "", "s"][pick(4)]
                );
                (
                    TABLES[0].0,
                    TABLES[0].1,
                    "disable-admission-plugins".to_owned(),
                    plugin,
                )
            }
        };
        let ours = project
            .write(
                "cluster.toml",
                format!("{spec}[{table}.args]\n{flag} = {value:?}\n"),
            )
            .run("check");
        let (valid, said) = real(program, &flag, &value);
        accepted += usize::from(valid);
        if valid != ours.passed() {
            disagreements.push(format!(
                "{program} --{flag}={value}\n  it says: {said}\n  check says: {}",
                ours.err
            ));
        }
    }
    eprintln!(
        "{}: {accepted} of {SAMPLES_PER_MINOR} samples are valid",
        RELEASES[index]
    );
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    assert!(
        (12..=36).contains(&accepted),
        "the sample must hold both kinds"
    );
}

crate::each_minor!(agree: v1_29 0, v1_34 5);

mod long {
    use super::*;

    crate::each_minor!(agree: v1_30 1, v1_31 2, v1_32 3, v1_33 4);
}
