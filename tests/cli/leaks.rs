//! No command lets a secret reach git, a message or a leftover file.

use crate::common::*;

fn with_chart(more: &str) -> Project {
    let project = Project::with(&format!("[charts.app]\nsource = \"chart\"\n{more}"));
    project
        .with_mock_helm()
        .write("chart/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write(
            "chart/templates/all.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n",
        );
    project
}

#[test]
fn a_password_is_hidden_however_its_url_is_spelt() {
    for url in [
        "http://u:S3CR'ET@h:3128",
        "http://u:12', S3CR@h",
        "http://u:a\\\"S3CR@h:3128",
        "http://u:a S3CR@h:3128",
        "http://u: S3CR@h",
        "http://u:a/b#S3CR@h",
        "http://u:a@S3CR@h",
        "http://me@corp:S3CR@h",
        "http://u:S3CR\\u0040h",
        "HTTP://u:S3CR@[fd00::1]:3128",
        "http:/u:S3CR@h",
        "http//u:S3CR@h",
        "http://S3CR@h",
        "u:S3CR@h:3128",
        "u:S3CR@h",
    ] {
        let plain = Project::with("");
        plain.write("set", format!("proxy.http=\"{url}\""));
        let mut said = String::new();
        for key in ["[proxy]\nhttp", "[proxy]\nhtpt", "[charts.a]\nsource"] {
            let project = Project::with(&format!("{key} = \"{url}\""));
            said += &project
                .sh("exec 2>&1; set +e; kubebale check; kubebale explain proxy --json; true")
                .ok();
        }
        said += &plain.sh(r#"exec 2>&1; set +e; kubebale build -v --init --set "$(cat set)"; cat result/index.json result/*.intoto.json; true"#).ok();
        assert!(
            said.contains("proxy") && !said.contains("S3CR"),
            "{url}: {said}"
        );
    }
}

#[test]
fn helms_errors_repeat_no_value_in_any_spelling() {
    let project = with_chart("values-files = [\"values.yaml\"]");
    let values = json!({
        "password": "q7", "a": "*Anchor9 rest", "b": "first-Line1\nsecond \"Line2\"", "c": "Longer8andlonger", "d": 12345678,
        "e": "hunter2hunter2", "note": "the template is fine",
    });
    let spellings = [
        "q7",
        "Anchor9",
        "Line1",
        "Line2",
        "Longer8",
        "1.2345678",
        "HUNTER2HUNTER2",
        "aHVudGVyMmh1bnRlcjI",
    ];
    let error = r#"Error: template: a.yaml:1: q7, unknown anchor 'Anchor9', "first-Line1\nsecond \"Line2\"", `Longer8...`, 1.2345678e+07, HUNTER2HUNTER2, aHVudGVyMmh1bnRlcjI="#;
    project
        .write("values.yaml", values.to_string())
        .write("chart/fail", error)
        .run("init")
        .ok();
    let said = project
        .fetch_charts("")
        .refused("Error: template: a.yaml:1: ");
    assert!(said.contains("unknown anchor"), "{said}");
    for spelling in spellings {
        assert!(!said.contains(spelling), "{spelling}: {said}");
    }
}

#[test]
fn a_file_of_values_is_ignored_only_if_it_gives_a_secret() {
    for (values, is_secret) in [
        ("auth: {adminPassword: word}", true),
        ("env: [{name: API_TOKEN, value: word}]", true),
        ("db: postgres://me:word@db", true),
        (
            "replicas: 2\npassword: ''\nexistingSecret: db\npasswordKey: key\nimagePullSecret: pull",
            false,
        ),
    ] {
        let project = with_chart("");
        project.run("init").ok();
        project
            .append("values-files = [\"values.yaml\"]")
            .write("values.yaml", values);
        project.fetch_charts("").ok();
        assert_eq!(
            project.read(".gitignore").contains("/values.yaml\n"),
            is_secret,
            "{values}"
        );
        assert_eq!(project.read("cache/blobs/.gitignore"), "*\n");
    }
}

#[test]
fn what_a_command_reads_or_writes_in_a_work_tree_is_ignored_there() {
    let project = Project::with("");
    project.build().with_mock_host("data");
    project.ssh_key("far/key");
    let script = r#"kubebale renew; kubebale build --out later; kubebale delta result later --out d; kubebale backup --out b
        mkdir -p far/.git far/root; cp -r result d b far; cd far; cp key signer
        kubebale patch result d --out new --identity key; kubebale sign new --key signer
        kubebale backup --out plain; kubebale backup --out sealed --to "$(cat key.pub)"
        kubebale apply --root root --unsigned new/*-node-*
        ! kubebale restore --from b --yes; ! kubebale sign new --key key.pub"#;
    project.mocked(script).ok();
    assert_eq!(
        project.sh("sort far/.gitignore").ok(),
        "/b\n/d\n/key\n/plain\n/root\n/signer\n"
    );
    for result in ["result", "new"] {
        assert!(
            project
                .read(&format!("far/{result}/.gitignore"))
                .contains("*-admin-")
        );
    }
}

#[test]
fn a_signal_that_the_caller_ignores_ends_nothing() {
    let project = Project::with("");
    project
        .build()
        .with_mock_host("data")
        .write("mock/signal", "HUP");
    project
        .mocked("trap '' HUP; kubebale backup --out b; grep -q data b")
        .ok();
}
