//! What an appliance's base holds for its clones, and `cluster.release`.

use crate::common::payload::{containerd_release, images, program};
use crate::common::*;

pub const BASE: &str = "base-control-plane-amd64";
pub const BAKED: &str = "etc/kubebale/cluster.toml";
pub const FIRSTBOOT: &str = "firstboot --root root root/etc/kubebale/cluster.toml";

pub fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, namespace: default}}\n")
}

fn pod(name: &str, image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\n\
         spec: {{containers: [{{name: a, image: '{image}'}}]}}\n"
    )
}

/// A machine that has only what the base holds below /etc/kubebale, in its folder `root`.
pub fn clone_of(maker: &Project) -> Project {
    let clone = Project::empty();
    let base = maker.archive(BASE);
    let unpack = "mkdir root; tar -C root --wildcards 'etc/kubebale/*' -xzf";
    clone.sh(&format!("{unpack} {}", base.display())).ok();
    clone
}

const WHOLE: &str = r#"
imports = ["shared/common.toml"]
[cluster]
name = "shop"
kubernetes = "1.34.3"
release = 2.10
[appliance]
signers = "keys/trusted"
public = "nodes.box.vars"
secrets = { "web/db" = "password" }
[nodes.box]
role = "control-plane"
address = "10.0.0.5"
schedulable = true
labels = { tier = 1.30, off = false, inherited = false }
vars = { greeting = "hello", ratio = 0.5 }
[users.ada]
groups = "viewers"
[bootstrap]
prune = true
manifests = { app = ["manifests/*.yaml", "other/a.yaml"] }
[charts.web]
source = "HERE/chart"
namespace = "web"
values-files = "values.yaml"
hooks = "apply"
image-set = "apps"
[image-sets.apps]
images = "HERE/apps.tar"
[payload]
airgap = true
binaries = { kubelet = "HERE/program", kubectl = "program", kubebale = "kubebale" }
images.all = "HERE/base.tar"
[runtime]
containerd = "HERE/containerd-2.2.1.tar.gz"
[files."/etc/motd"]
source = "motd"
template = true
[files."/usr/local/bin/tool"]
source = "HERE/tool"
mode = "0755"
base = true
[static-pods.own]
source = "pod.yaml"
[overlays.box]
when.nodes = ["box"]
api-server.args = { event-ttl = "2h", max-requests-inflight = 111 }
[overlays.old]
when.kubernetes = "<1.30"
files."/etc/old" = { source = "absent" }
"#;

const SET: &str = "--set api-server.args.max-requests-inflight=222";

/// It uses each way in which a spec depends on its maker's machine.
fn whole_product() -> Project {
    let maker = Project::empty();
    let built_in = [
        "kube-apiserver:v1.34.3",
        "kube-controller-manager:v1.34.3",
        "kube-scheduler:v1.34.3",
        "kube-proxy:v1.34.3",
        "etcd:3.6.5-0",
        "pause:3.10.1",
        "coredns/coredns:v1.12.1",
    ];
    let mut in_base = Vec::from(built_in.map(|name| format!("registry.k8s.io/{name}")));
    in_base.push("example.com/own:1".into());
    let in_base = Vec::from_iter(in_base.iter().map(String::as_str));
    let in_set = ["example.com/web:1", "example.com/job:1"];
    let hook = "{apiVersion: v1, kind: Pod, metadata: {name: once, annotations: {helm.sh/hook: post-install}}, \
                spec: {containers: [{name: a, image: 'example.com/web:1'}]}}";
    let values = "{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {all: VALUES}}";
    maker
        .with_mock_helm()
        .write(
            "cluster.toml",
            WHOLE.replace("HERE", maker.root().to_str().unwrap()),
        )
        .write(
            "shared/common.toml",
            "audit.policy = 'policy.yaml'\nnodes.box.labels.inherited = 'yes'\n",
        )
        .write(
            "shared/policy.yaml",
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n",
        )
        .write("manifests/0 empty.yaml", "# nothing\n")
        .write("manifests/a.yaml", config_map("first"))
        .write("manifests/b[1].yaml", pod("job", "example.com/job:1"))
        .write("other/a.yaml", config_map("second"))
        .write("pod.yaml", pod("own", "example.com/own:1"))
        .write("chart/Chart.yaml", "name: web\nversion: 1.0.0\n")
        .write("chart/templates/pod.yaml", pod("web", "example.com/web:1"))
        .write("chart/templates/hook.yaml", hook)
        .write("chart/templates/values.yaml", values)
        .write("values.yaml", "word: from-file\n")
        .write("motd", "{{ node.vars.greeting }} {{ node.address }}\n")
        .write("tool", "#!/bin/sh\n")
        .write("kubebale", "#!/bin/sh\n")
        .write("program", program("amd64"))
        .write("containerd-2.2.1.tar.gz", containerd_release("amd64"))
        .write("base.tar", images("amd64", &in_base))
        .write("apps.tar", images("amd64", &in_set))
        .write(
            "keys/trusted",
            "me ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n",
        );
    maker.run("init").ok();
    maker.fetch_charts(SET).ok();
    maker
}

#[test]
fn a_clone_builds_the_node_that_the_makers_spec_gives() {
    let maker = whole_product();
    maker.run(&format!("build {SET}")).ok();
    let clone = clone_of(&maker);
    clone.write("cluster.toml", format!("imports = ['root/{BAKED}']"));
    for file in ["cluster.lock", "cluster.secret"] {
        clone.write(file, maker.read(file));
    }
    clone.run("build --only node-* --only admin").ok();

    let node = clone.output("node-box");
    assert_eq!(node.changed(&maker.output("node-box")), [""; 0]);
    assert_eq!(
        node.text("etc/kubebale/node.json"),
        maker.output("node-box").text("etc/kubebale/node.json")
    );
    for output in ["node-box", "admin"] {
        let hash = |project: &Project| project.index()["outputs"][output]["sha256"].clone();
        assert_eq!(hash(&clone), hash(&maker), "{output}");
    }
    assert_eq!(node.flag("kube-apiserver", "max-requests-inflight"), "222");
    assert_eq!(node.flag("kube-apiserver", "event-ttl"), "2h");
    let chart = node.text("etc/kubernetes/bootstrap/50-+web+objects.yaml");
    assert!(chart.contains("from-file") && chart.contains("once-"));
    let required = node.yaml("etc/kubebale/node.json")["requires"]["images"].to_string();
    assert!(required.contains("example.com/own:1") && !required.contains("example.com/job"));

    let base = maker.output(BASE);
    assert!(base.has("usr/local/bin/tool") && !base.has("etc/kubebale/appliance/files/tool"));

    clone.run(FIRSTBOOT).ok();
    assert_eq!(clone.read("root/etc/motd"), "hello 10.0.0.5\n");
}

#[test]
fn the_baked_files_are_the_same_from_any_folder_and_checkout() {
    let one = whole_product();
    one.run(&format!("build {SET}")).ok();
    let other = whole_product();
    other
        .sh("sed -i 's/$/\\r/' cluster.toml motd tool pod.yaml keys/* shared/* other/* manifests/*")
        .ok();
    let spaced = format!("\n{} \r\n \r\n", other.read("keys/trusted").trim_end());
    other.write("keys/trusted", spaced);
    other.run(&format!("build --public {SET}")).ok();
    let hash = |project: &Project| project.index()["outputs"][BASE]["sha256"].clone();
    assert_eq!(one.output(BASE).changed(&other.output(BASE)), [""; 0]);
    assert_eq!(hash(&one), hash(&other));
    let signers = one
        .output(BASE)
        .text("etc/kubebale/appliance/allowed_signers");
    assert_eq!(signers, one.read("keys/trusted"));
}

#[test]
fn a_public_build_of_an_appliance_needs_its_charts() {
    let maker = whole_product();
    maker.write("values.yaml", "other: word\n");
    maker.run("build --public").refused("run `kubebale fetch`");
}

#[test]
fn the_release_is_recorded_and_restarts_nothing() {
    let project = Project::with("");
    let build = |release: &str| {
        let flags = format!("--init --set cluster.release={release}");
        project.run(&format!("build {flags}")).ok();
        let script = "mkdir -p root; kubebale apply --unsigned --root root --json result/*-base-* result/*-node-*";
        (project.index(), project.sh(script).json())
    };
    let (first, _) = build("v1");
    let node = project.output("node-cp-1");
    let (second, switched) = build("2.10");
    assert_eq!(switched["restarts"], json!([]), "{switched}");
    assert_eq!(project.output("node-cp-1").changed(&node), [""; 0]);
    assert_eq!(first["outputs"][BASE], second["outputs"][BASE]);
    assert_eq!(second["release"], "2.10");

    let document = |name: &str| -> Json {
        let file = second[name]["file"].as_str().unwrap();
        serde_json::from_str(&project.read(&format!("result/{file}"))).unwrap()
    };
    assert_eq!(document("sbom")["metadata"]["component"]["version"], "2.10");
    let definition = &document("provenance")["predicate"]["buildDefinition"];
    assert_eq!(definition["externalParameters"]["release"], "2.10");
    let status = |flags: &str| project.run(&format!("status --root root {flags}"));
    assert_eq!(status("--json").json()["release"], "2.10");
    assert!(status("").ok().contains("Release: 2.10\n"));
    let check = project.run("check --set cluster.release=latest");
    check.refused("write up to four numbers");
}

#[test]
fn an_appliance_that_cannot_work_is_refused() {
    let project = Project::edge();
    project
        .write("empty", "# nobody\n")
        .write("key.pub", "ssh-ed25519 AAAA me\n");
    for (assignment, mention) in [
        ("appliance.signers=empty", "no line lists a key"),
        ("appliance.signers=key.pub", "line 1 is not `NAME"),
        ("appliance.signers=absent", "cannot read absent"),
        ("appliance.inbox=/var/lib", "overlaps /var/lib/etcd"),
        ("appliance.inbox=inbox", "absolute"),
        ("appliance.settings=network.pod", "did you mean `pods`"),
        ("appliance.settings=network.*", "write `network`,"),
        (
            "appliance.settings=['files.\"/etc/kubebale/a\"']",
            "left to a site",
        ),
        ("appliance.settings=a..b", "is not a key"),
        ("appliance.settings=nodes.box.address", "no node \"box\""),
        ("appliance.settings=appliance.signers", "left to a site"),
        ("appliance.settings=imports", "left to a site"),
        ("appliance.settings=payload", "left to a site"),
        ("appliance.settings=cluster.kubernetes", "left to a site"),
        ("appliance.settings=cluster.release", "left to a site"),
        ("appliance.settings=nodes.*.arch", "left to a site"),
        ("appliance.settings=audit.policy", "names a file"),
        ("pools.p.serving-certs=approver", "no pool"),
        ("nodes.b={role='worker',address='10.0.0.9'}", "no other"),
        ("files.'/etc/kubebale/cluster.toml'.content=a", "in the way"),
    ] {
        let mut check = project.command(KUBEBALE);
        run(check.args(["check", "--set", assignment])).refused(mention);
    }
    project.replace("release = ", "# ");
    project.run("build --public").refused("needs a release");
}

#[test]
fn the_template_gives_an_image_that_boots_by_its_own_kubebale() {
    let maker = Project::empty();
    let said = maker.run("init box --template edge").ok();
    let (_, advice) = said.split_once("then run: ").unwrap();
    maker
        .write("box/app.yaml", config_map("app"))
        .write("box/common.toml", "bootstrap.manifests.app = 'app.yaml'")
        .sh(&format!(
            "sed -i '1a imports = \"common.toml\"' box/cluster.toml; kubebale check box --strict; {advice}
             mkdir root; tar -xzf box/public/*-base-* -C root; rm -r box
             root/usr/local/bin/kubebale {FIRSTBOOT} --address 10.0.0.5"
        ))
        .ok();
    let manifest = maker.read("root/etc/kubernetes/bootstrap/50-app+0001.yaml");
    assert_eq!(manifest, config_map("app"));

    let said = Project::empty().run("init --template packer").ok();
    assert!(said.ends_with("build cluster.toml --public --out public\n"));
}

#[test]
fn the_base_needs_a_kubebale_that_runs_there_and_reads_the_spec() {
    let maker = Project::bundle("edge");
    let other = if cfg!(target_arch = "aarch64") {
        "amd64"
    } else {
        "arm64"
    };
    let build = format!("build --public --set nodes.appliance.arch={other}");
    maker
        .run(&build)
        .refused(&format!("lacks a kubebale for {other}"));

    let build = format!("{build} --set payload.binaries.kubebale=theirs");
    let with = |arch: &str, version: &str| {
        let mark = format!("kubebale-reads-baked-specs-of:{version};");
        maker.write("theirs", [program(arch), mark.into_bytes()].concat());
        maker.run(&build)
    };
    let own = if other == "arm64" { "amd64" } else { "arm64" };
    with(own, "99.0.0").refused("wrong architecture");
    with(other, "").refused("not a kubebale that can read");
    with(other, "0.1.0").refused("this is kubebale 0.1.0");
    with(other, "99.0.0").ok();
    let named = format!("--set payload.binaries.kubebale={KUBEBALE}");
    maker
        .run(&format!(
            "check --strict {named} --set nodes.appliance.arch={own}"
        ))
        .ok();
}

#[test]
fn a_build_fails_if_a_clone_could_not_read_what_it_bakes() {
    let maker = Project::edge();
    // A file that a site may replace is baked into the spec's text, which then passes its limit.
    maker
        .replace("settings = [", "settings = ['files', ")
        .append("[files.'/etc/large']\nsource = 'large'")
        .write("large", "a line\n".repeat(700_000));
    let said = maker.run("build --public");
    said.refused("a clone could not build its node from this image");
    assert!(!maker.path("result").exists());
}
