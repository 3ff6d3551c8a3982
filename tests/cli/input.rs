//! Ordinary input is read as its author meant it, and the rest is refused with its cause.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::common::*;
use crate::rules::broken;

const HEADER: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\n";
const CAPPED_CHECK: &str = "ulimit -d 600000; ulimit -t 60; RAYON_NUM_THREADS=2 kubebale check";

fn with_manifest(text: &str) -> Project {
    let project = Project::with("[bootstrap.manifests]\nm = \"m.yaml\"");
    project.write("m.yaml", text);
    project
}

fn with_template(text: &str) -> Project {
    let project = Project::with("[files.\"/x\"]\ntemplate = true\nsource = \"t\"");
    project.write("t", text);
    project
}

fn workers(count: usize) -> String {
    let worker = |node: usize| {
        let address = format!("10.1.{}.{}", node / 250, node % 250 + 1);
        format!("[nodes.w{node}]\nrole = \"worker\"\naddress = \"{address}\"\n")
    };
    let nodes: String = (0..count).map(worker).collect();
    format!("[network]\ncni = \"none\"\npods = \"100.64.0.0/10\"\n{nodes}")
}

fn nested(depth: usize) -> String {
    format!("{HEADER}x: {}1{}", "{a: ".repeat(depth), "}".repeat(depth))
}

#[test]
fn a_manifest_is_read_as_kubectl_reads_it() {
    let object = r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}"#;
    for text in [
        format!("{HEADER}data:\n{}  a: b\n", "  # note\n".repeat(500)),
        format!(
            "{HEADER}a: &a {{b: c}}\nx:\n{}",
            "- <<: *a\n".repeat(11_000)
        ),
        format!("{object}\n{object}{object}"),
        nested(90),
    ] {
        with_manifest(&text).run("check --strict").ok();
    }
    let twice = object.replace("\"a\"", "\"a\",\"name\":\"b\"");
    for (text, mention) in [
        (format!("{HEADER}  name: d\n"), "line 5"),
        (format!("{object}\n{object}\n{twice}"), "line 3"),
    ] {
        let project = with_manifest(&text);
        let said = project.run("check --strict").refused(mention);
        assert!(said.contains("repeats the key \"name\""), "{said}");
        assert_eq!(broken(&project, ""), ["repeated-key".to_owned()].into());
        assert_eq!(
            project
                .node()
                .text("etc/kubernetes/bootstrap/50-m+0001.yaml"),
            text
        );
    }
}

#[test]
fn yaml_past_a_limit_is_refused_with_the_limit() {
    let long = "x".repeat(1 << 20);
    let copies = format!("{HEADER}a: &a {long}\nx:\n{}", "- *a\n".repeat(5000));
    with_manifest(&copies).sh(CAPPED_CHECK).refused("aliases");
    with_manifest(&nested(200))
        .run("check")
        .refused("limit of 100");
}

#[test]
fn manifests_keep_their_order_beyond_9999() {
    let project = Project::with("[bootstrap.manifests]\nm = \"m/*\"");
    for number in 1..=10_001 {
        let kept = number >= 9_999 || number == 1001;
        let text = if kept {
            format!("{HEADER}#{number}")
        } else {
            String::new()
        };
        project.write(&format!("m/{number:05}"), text);
    }
    project.run("build --init").ok();
    project.run("render --node cp-1 --out tree").ok();
    let order = project.sh("export LC_ALL=C; grep -h '#' tree/etc/kubernetes/bootstrap/50-*");
    assert_eq!(order.ok(), "#1001\n#9999\n#10000\n#10001\n");
    assert!(
        project
            .path("tree/etc/kubernetes/bootstrap/50-m+9999.yaml")
            .exists()
    );
}

#[test]
fn a_pattern_copes_with_odd_names_and_loops() {
    let project = Project::with("[bootstrap.manifests]\nm = [\"m/**/*.yaml\", \"b[1].yaml\"]");
    project
        .write("m/deep/a.yaml", HEADER)
        .write("m/.hidden.yaml", "{");
    project
        .write("b[1].yaml", HEADER)
        .sh("ln -s .. m/deep/up")
        .ok();
    for name in [&b"caf\xe9.txt"[..], b"caf\xe9.yaml"] {
        std::fs::write(project.path("m").join(OsStr::from_bytes(name)), HEADER).unwrap();
    }
    let node = project.node();
    assert!(node.has("etc/kubernetes/bootstrap/50-m+0003.yaml"));
    assert!(!node.has("etc/kubernetes/bootstrap/50-m+0004.yaml"));
}

#[test]
fn line_endings_change_no_text_and_other_files_stay() {
    let project = Project::with(
        "[files]\n\"/text\".source = \"text\"\n\"/data\".source = \"data\"\n\"/dos\".content = \"a\\r\\n\"",
    );
    let node = project
        .write("text", "a\r\nb\r\n")
        .write("data", "\0\r\n")
        .node();
    assert_eq!(node.text("text"), "a\nb\n");
    assert_eq!(node.text("data"), "\0\r\n");
    assert_eq!(node.text("dos"), "a\r\n");
}

#[test]
fn false_is_a_value_where_nothing_is_inherited() {
    let node = Project::with(
        "[scheduler]\nenv.DEBUG = false\nannotations.scrape = false\nresources.limits.cpu = false",
    )
    .node();
    let env = &node.container("kube-scheduler")["env"];
    assert_eq!(*env, json!([{ "name": "DEBUG", "value": "false" }]));
    assert_eq!(
        node.pod("kube-scheduler")["metadata"]["annotations"]["scrape"],
        "false"
    );
}

#[test]
fn imports_disagree_on_digits_only_where_the_digits_are_kept() {
    for (key, agree) in [
        ("nodes.cp-1.labels.v", false),
        ("scheduler.args.kube-api-qps", false),
        ("nodes.cp-1.vars.v", true),
    ] {
        let project = Project::new(&format!("imports = [\"a.toml\", \"b.toml\"]\n{MINIMAL}"));
        project.write("a.toml", format!("{key} = 1.30"));
        project.write("b.toml", format!("{key} = 1.3"));
        assert_eq!(broken(&project, "").contains("conflict"), !agree, "{key}");
    }
}

#[test]
fn other_languages_in_a_template_stay_as_they_are() {
    let foreign =
        r#"${#a} ${#b[@]} {{ range .Items }}{{ printf "%s" .Name }}{{"\n"}}{{- end }} ${#}"#;
    let own = "{# note #}{{ cluster.api_port | shell_word }}{{ true | shell_word }}{% raw %}${#c}{% endraw %}";
    let node = with_template(&format!("{foreign}{own}")).node();
    assert_eq!(node.text("x"), format!("{foreign}'6443''true'${{#c}}"));
    with_template("{{ .Name }}{{ node.nmae }}")
        .run("check")
        .refused("undefined");

    let project = Project::with("[static-pods.p]\nsource = \"p.yaml\"");
    let containers = format!("[{{name: p, image: 'a.example/p:1', args: ['{foreign}']}}]");
    let pod = format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec:\n  containers: {containers}"
    );
    assert_eq!(
        project.write("p.yaml", pod).node().container("p")["args"][0],
        foreign
    );
}

#[test]
fn a_template_cannot_exhaust_the_stack_or_the_memory() {
    let branches = |count| {
        let middle = "{% elif false %}".repeat(count);
        format!("{{% if false %}}{middle}{{% else %}}last{{% endif %}}")
    };
    assert_eq!(
        with_template(&branches(4000).repeat(2)).node().text("x"),
        "lastlast"
    );
    let list = format!("{{{{ [{}] | length }}}}", "{'a': role},".repeat(9000));
    assert_eq!(with_template(&list).node().text("x"), "9000");
    let grow = |turns: u32, step: &str, end: &str| {
        format!(
            "{{% set n = namespace(a='x') %}}{{% for i in range({turns}) %}}{{% set n.a = {step} %}}{{% endfor %}}{end}"
        )
    };
    for (text, mention) in [
        (branches(10_000), "limit of 5000"),
        (
            format!("{{{{ role{} }}}}", "|trim".repeat(50_000)),
            "limit of 5000",
        ),
        (
            format!("{{{{ {}1 }}}}", "not ".repeat(50_000)),
            "limit of 5000",
        ),
        (grow(1, "[n]", "{{ n }}"), "into itself"),
        (grow(60, "n.a ~ n.a", ""), "steps"),
        (
            grow(60, "[n.a, n.a]", "{{ n.a | tojson }}"),
            "limit of 4096 KiB",
        ),
        (grow(99_000, "[[[[n.a]]]]", ""), "steps"),
    ] {
        with_template(&text).sh(CAPPED_CHECK).refused(mention);
    }
}

#[test]
fn many_nodes_do_not_each_hold_a_template_s_text() {
    let project = with_template(&format!("{{{{ node.name }}}}{}", "x".repeat(3 << 20)));
    project.append(&workers(300)).sh(CAPPED_CHECK).ok();
}

#[test]
fn many_files_are_checked_in_step_with_their_number() {
    let files: String = (0..20_000)
        .map(|number| format!("\"/etc/x/f{number}\".content = \"x\"\n"))
        .collect();
    let project = Project::with(&format!("{}[files]\n{files}", workers(3)));
    project.sh(CAPPED_CHECK).ok();
}

#[test]
fn a_pipe_in_a_file_s_place_is_refused_and_may_bring_the_secret() {
    let project = Project::with("");
    project.build().sh("mkfifo pipe").ok();
    for words in [
        "check pipe",
        "inspect pipe",
        "check --set 'files.\"/a\".source=pipe'",
        "check --set bootstrap.manifests.a=pipe",
        "check --set payload.binaries.a=pipe",
        "check --set payload.images.a=pipe",
        "build --secret-file pipe",
    ] {
        project
            .sh(&format!("timeout 60 kubebale {words}"))
            .refused("pipe");
    }
    project
        .sh("cat cluster.secret > pipe & kubebale build --check --secret-file pipe")
        .ok();
    project
        .sh("cat cluster.secret | kubebale build --check --secret-file /dev/stdin")
        .ok();
    project
        .sh("mv pipe cluster.lock; timeout 60 kubebale check")
        .refused("not a plain file");
}

#[test]
fn a_refusal_names_its_real_cause() {
    let der = Project::with("[registries.\"a.example\"]\nca = \"c.cer\"");
    der.write("c.cer", b"\x30\x82\x01\xff")
        .run("check")
        .refused("DER");
    Project::with("[nodes.w.example.com]\nrole = \"worker\"")
        .run("check")
        .refused("[nodes.\"w.example.com\"]");
    let large = Project::with("");
    for number in 0..9 {
        large.append(&format!("[files.\"/x{number}\"]\nsource = \"b{number}\"\n"));
        large.sh(&format!("truncate -s 15M b{number}")).ok();
    }
    large.run("check").refused("128 MiB in all");
}

#[test]
fn no_file_lies_in_or_above_etcd_s_data() {
    for path in ["/data/etcd/member/snap/db", "/data"] {
        let spec =
            format!("[etcd]\ndata-dir = \"/data/etcd\"\n[files.\"{path}\"]\ncontent = \"x\"");
        Project::with(&spec).run("check").refused("among the data");
    }
}

#[test]
fn protected_kernel_defaults_are_set() {
    let path = "etc/sysctl.d/91-kubebale-kubelet.conf";
    for key in [
        "config.protectKernelDefaults",
        "args.protect-kernel-defaults",
    ] {
        let node = Project::with(&format!("[kubelet]\n{key} = true")).node();
        assert!(node.text(path).contains("kernel.panic = 10\n"));
    }
    assert!(!Project::with("").node().has(path));
}

#[test]
fn containerd_never_gets_both_kinds_of_plugin_folder() {
    let project = Project::with(
        "[containerd.config]\nversion = 3\n[containerd.config.plugins.\"io.containerd.cri.v1.runtime\".cni]\nbin_dirs = [\"/opt/cni/bin\"]",
    );
    project.build().run("render --node cp-1 --out tree").ok();
    let config = project.read("tree/etc/containerd/config.toml");
    assert!(config.contains("bin_dirs =") && !config.contains("bin_dir ="));
    project
        .append("\nbin_dir = \"/a\"")
        .run("check")
        .refused("both");
}

#[test]
fn cloud_conf_names_only_files_that_its_pod_sees() {
    let check = |lines: &str| {
        let project = Project::bundle("openstack");
        let config = project
            .read("cloud.conf")
            .replace("[Global]", &format!("[Global]\n{lines}"));
        project.write("cloud.conf", config).run("check")
    };
    check("ca-file = /etc/config/ca.crt").refused("`ca-file` names /etc/config/ca.crt");
    check("use-clouds = true\nclouds-file = \"/a.yaml\"").refused("`clouds-file` names /a.yaml");
    check("ca-file = \"/etc/ssl/certs/own.pem\" # ours").ok();
}

#[test]
fn user_data_for_openstack_fits_after_base64() {
    let project = Project::bundle("openstack");
    let export = "export result --node cp-1 --format cloud-init --out data --json";
    assert_eq!(project.build().run(export).json()["max-size"], 49_149);
}
