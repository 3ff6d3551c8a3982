//! Charts, with a script in helm's place. tests/e2e/charts.rs has the real one.

use crate::common::payload::{images, program};
use crate::common::*;

const DEFINITIONS: &str = "etc/kubernetes/bootstrap/50-+app+definitions.yaml";
pub const OBJECTS: &str = "etc/kubernetes/bootstrap/50-+app+objects.yaml";
pub const SETTINGS: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: settings}, stringData: {all: VALUES}}\n";

pub fn project(template: &str, more: &str) -> Project {
    let project = Project::with(&format!(
        "[charts.app]\nsource = \"chart\"\nnamespace = \"apps\"\n{more}"
    ));
    project
        .with_mock_helm()
        .write("chart/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write("chart/templates/all.yaml", template)
        .write("values.yaml", "word: from-file\n");
    project.run("init").ok();
    project
}

pub fn fetched(template: &str, more: &str) -> Project {
    let project = project(template, more);
    project.fetch_charts("").ok();
    project.build();
    project
}

/// As `Kind namespace/name`.
fn listed(node: &Tree, path: &str) -> Vec<String> {
    let describe = |object: &Json| {
        let text = |field: &Json| field.as_str().unwrap_or("-").to_owned();
        let metadata = &object["metadata"];
        format!(
            "{} {}/{}",
            text(&object["kind"]),
            text(&metadata["namespace"]),
            text(&metadata["name"])
        )
    };
    node.objects(path).iter().map(describe).collect()
}

#[test]
fn objects_land_where_helm_would_put_them() {
    let template = "
# nothing
---
{}
---
{apiVersion: v1, kind: List, items: null}
---
{apiVersion: a.example/v1, kind: Wide, metadata: {name: wide}}
---
{apiVersion: b.example/v1, kind: Node, metadata: {name: narrow, namespace: ''}}
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: own, namespace: other}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: role, namespace: apps}}
- {apiVersion: v1, kind: Secret, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: wides.a.example}
spec: {group: a.example, scope: Cluster, names: {kind: Wide}}
";
    let project = fetched(template, "");
    let node = project.node();
    assert_eq!(
        listed(&node, DEFINITIONS),
        [
            "Namespace -/apps",
            "CustomResourceDefinition -/wides.a.example"
        ]
    );
    assert_eq!(
        listed(&node, OBJECTS),
        [
            "Wide -/wide",
            "Node apps/narrow",
            "ConfigMap other/own",
            "ClusterRole -/role",
            "Secret apps/kept"
        ]
    );
    let kept = &node.objects(OBJECTS)[4];
    assert_eq!(
        kept["metadata"]["annotations"]["kubebale.io/prune"],
        "false"
    );

    project
        .write(
            "ns.yaml",
            "{apiVersion: v1, kind: Namespace, metadata: {name: apps, labels: {a: b}}}",
        )
        .append("[bootstrap.manifests]\nns = \"ns.yaml\"");
    assert_eq!(listed(&project.node(), DEFINITIONS).len(), 1);

    let calls = project.read("mock/calls");
    assert!(
        calls.contains("--namespace=apps --kube-version=1.34.3 --include-crds --skip-tests"),
        "{calls}"
    );
    assert!(
        !calls.contains("/own/config") && !calls.contains("TOKEN=own"),
        "{calls}"
    );
}

#[test]
fn each_input_makes_the_pin_stale() {
    let original = fetched(SETTINGS, "values-files = \"values.yaml\"\nvalues.size = 1");
    assert!(original.node().text(OBJECTS).contains("wordfrom-filesize1"));
    for change in [
        "sed -i 's/size = 1/size = 2/' cluster.toml",
        "sed -i s/1.34.3/1.34.4/ cluster.toml",
        "sed -i s/apps/others/ cluster.toml",
        "echo 'hooks = \"skip\"' >> cluster.toml",
        "echo 'more: 1' >> values.yaml",
        "echo '# more' >> chart/templates/all.yaml",
        "mv chart/templates/all.yaml chart/templates/other.yaml",
    ] {
        let project = original.copy();
        project.sh(change).ok();
        project.run("check").ok();
        project.run("check --locked").refused("the chart app");
        project.run("build").refused("its pin is stale");
        project
            .run("render --node cp-1 --out tree")
            .refused("its pin is stale");
    }

    // Another checkout of the same commit.
    original
        .sh("sed -i 's/$/\\r/' values.yaml chart/Chart.yaml chart/templates/*; touch chart/.DS_Store; kubebale build --check")
        .ok();
    original
        .replace("size = 1", "size = 2")
        .fetch_charts("")
        .ok();
    assert!(original.node().text(OBJECTS).contains("size2"));
}

#[test]
fn an_unfetched_chart_is_passed_over_by_reviews_and_refused_by_builds() {
    let project = project(SETTINGS, "");
    assert_eq!(
        project.run("check --json").json()["passed_over"],
        json!(["the chart app"])
    );
    assert!(
        project
            .run("images")
            .err
            .contains("the images of the chart app are not listed")
    );
    project.run("build").refused("the lock does not pin it");
    project
        .fetch_charts("--locked")
        .refused("the lock would change");
    project
        .fetch("", &[("PATH", "/nowhere")])
        .refused("no `helm` on the PATH");
    project.sh("rm -r chart; kubebale build --public").ok();
    project.run("check").refused("cannot read chart");
}

#[test]
fn an_empty_cache_is_filled_to_the_pinned_digest_or_not_at_all() {
    let project = project("", "");
    project
        .write("served/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write(
            "served/templates/a.yaml",
            SETTINGS.replace("VALUES", "HELM"),
        )
        .replace(
            "source = \"chart\"",
            "source = \"https://charts.example\"\nchart = \"app\"\nversion = \"1.0.0\"",
        );
    project.fetch_charts("").ok();
    let lock = project.build().read("cluster.lock");

    for flags in ["", "--locked"] {
        project
            .sh("rm -r cache; kubebale build")
            .refused("is not in the cache");
        project.fetch_charts(flags).ok();
        project.run("build --check").ok();
    }
    project.sh("rm -r cache").ok();
    project.fetch("--locked", &[("PATH", "/nowhere")]).ok();
    project
        .write("mock/version", "v4.1.0")
        .fetch_charts("")
        .refused("helm v4.1.0 renders other objects than the lock pins from helm v4.0.0");
    project.sh("rm -r cache; touch served/more").ok();
    project
        .fetch_charts("")
        .refused("no longer the archive that the lock pins");
    assert_eq!(project.read("cluster.lock"), lock);

    project.write("cluster.toml", MINIMAL).fetch_charts("").ok();
    assert!(!project.read("cluster.lock").contains("charts"));
}

#[test]
fn values_reach_only_the_control_plane() {
    let project = fetched(
        SETTINGS,
        "values-files = \"values.yaml\"\nvalues.word = \"inline-one\"",
    );
    project
        .sh("mkdir old; cp -r chart values.yaml cluster.* old; cp -r result old-result")
        .ok();
    project.replace("inline-one", "inline-two");
    let set = "--set charts.app.values.more=on-the-line";
    project.fetch_charts(set).ok();
    project.run(&format!("build {set}")).ok();
    assert!(
        project
            .output("node-cp-1")
            .text(OBJECTS)
            .contains("on-the-line")
    );
    project.fetch_charts("").ok();

    let public = project
        .sh("exec 2>&1; cat cluster.lock result/index.json mock/calls; tar -xzOf result/*-base-*
             kubebale diff old .; kubebale diff old-result result --json; kubebale diff old-result . --markdown
             kubebale inspect result; kubebale explain charts.app.values")
        .ok();
    assert!(public.contains(&format!("changed /{OBJECTS}")));
    project.write("chart/fail", "");
    let error = project.fetch_charts("").refused("cannot use");
    for secret in ["inline-one", "inline-two", "from-file", "on-the-line"] {
        assert!(!public.contains(secret), "{secret}");
        assert!(!error.contains(secret), "{error}");
    }
    assert_eq!(
        project.sh("stat -c %a cache/blobs/sha256/* | uniq").ok(),
        "600\n"
    );
}

#[test]
fn a_diff_of_two_specs_goes_by_the_objects_or_else_by_the_pins() {
    let project = fetched(SETTINGS, "");
    project.sh("mkdir old; cp -r chart cluster.* old").ok();
    assert_eq!(project.run("diff old .").ok(), "No changes.\n");

    project.append("version = \"1.0.0\"");
    let report = project.run("diff old . --json").json();
    assert_eq!(report["passed_over"], json!(["the chart app"]));
    assert_eq!(report["left_behind"], Json::Null);
    assert_eq!(
        report["changes"]["node-cp-1"][0],
        "chart app: chart -> chart 1.0.0"
    );

    project.write("cluster.toml", MINIMAL);
    assert!(
        project
            .run("diff old .")
            .ok()
            .contains("Left behind: Secret apps/settings")
    );
    let said = project.sh("rm -r cache; kubebale diff old .").ok();
    assert!(
        said.contains("Left behind: the objects of the chart app"),
        "{said}"
    );
}

#[test]
fn a_chart_that_differs_each_time_is_refused_by_its_field() {
    let project = project(&SETTINGS.replace("VALUES", "RANDOM"), "");
    let said = project
        .fetch_charts("")
        .refused("Secret apps/settings at stringData.all");
    assert!(said.contains("Give that in its values"), "{said}");
    assert!(!project.read("cluster.lock").contains("charts"));
}

#[test]
fn hooks_need_a_choice() {
    let hook = |kind: &str, name: &str, annotations: &str| {
        let version = if kind == "Job" { "batch/v1" } else { "v1" };
        format!(
            "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}, annotations: {{{annotations}}}}}}}\n"
        )
    };
    let template = [
        hook(
            "Job",
            "after",
            "helm.sh/hook: 'post-install, post-upgrade', values: VALUES",
        ),
        hook("Secret", "plain", ""),
        hook("Secret", "second", "helm.sh/hook: pre-install"),
        hook(
            "Secret",
            "first",
            "helm.sh/hook: pre-install, helm.sh/hook-weight: '-5'",
        ),
        hook("Job", "wipe", "helm.sh/hook: pre-delete"),
        hook("Pod", "probe", "helm.sh/hook: test"),
    ];
    let project = project(&template.concat(), "values.a = 1");
    let said = project
        .fetch_charts("")
        .refused("Secret first (pre-install)");
    assert!(
        said.contains("hooks = \"apply\"") && !said.contains("probe") && !said.contains("wipe"),
        "{said}"
    );

    let objects = |old: &str, new: &str| {
        project.replace(old, new).fetch_charts("").ok();
        listed(&project.node(), OBJECTS)
    };
    assert_eq!(
        objects("values.a", "hooks = \"skip\"\nvalues.a"),
        ["Secret apps/plain"]
    );
    let applied = objects("skip", "apply");
    assert_eq!(
        applied[..3],
        [
            "Secret apps/first",
            "Secret apps/second",
            "Secret apps/plain"
        ]
    );
    assert!(
        applied.len() == 4 && applied[3].starts_with("Job apps/after-"),
        "{applied:?}"
    );
    assert_ne!(objects("a = 1", "a = 2")[3], applied[3]);
}

#[test]
fn hooks_for_deletion_need_no_choice() {
    let hook = "---\n{apiVersion: batch/v1, kind: Job, metadata: {name: wipe, annotations: {helm.sh/hook: 'pre-delete,post-delete'}}}";
    let node = fetched(&format!("{SETTINGS}{hook}"), "").node();
    assert_eq!(listed(&node, OBJECTS), ["Secret apps/settings"]);
}

#[test]
fn what_a_chart_leaves_empty_is_left_to_others() {
    let template = "
{apiVersion: v1, kind: Secret, metadata: {name: empty}, data: {a: '', b: null}}
---
{apiVersion: v1, kind: Secret, metadata: {name: part}, stringData: {ours: a, theirs: '', read: ''}}
---
{apiVersion: v1, kind: Secret, metadata: {name: tls}, type: kubernetes.io/tls, stringData: {ca.crt: a, tls.crt: '', tls.key: ''}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard}
webhooks: [{clientConfig: {caBundle: ''}}, {clientConfig: {caBundle: Cg==}}, {clientConfig: {caBundle: LS0tLS1CRUdJTiBD}}]
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: a}, spec: {caBundle: null}}
---
{apiVersion: a.example/v1, kind: Reader, metadata: {name: a}, secretKeyRef: {name: part, key: read}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a}, spec: {conversion: {webhook: {clientConfig: {caBundle: XG4=}}}}}
";
    let node = fetched(&format!("---{template}"), "").node();
    let objects = node.objects(OBJECTS);
    let is_once =
        |at: usize| objects[at]["metadata"]["labels"]["kubebale.io/create-once"] == "true";
    assert_eq!([0, 1, 2].map(is_once), [true, false, true]);
    assert_eq!(objects[1]["stringData"], json!({ "ours": "a", "read": "" }));
    assert_eq!(node.text(OBJECTS).matches("caBundle").count(), 1);
    assert!(objects[3]["webhooks"][2]["clientConfig"]["caBundle"].is_string());
    assert!(!node.text(DEFINITIONS).contains("caBundle"));
}

#[test]
fn two_charts_may_not_define_one_object_differently() {
    let second = "[charts.other]\nsource = \"chart\"\nnamespace = \"apps\"\nvalues.a = 1";
    project(SETTINGS, second)
        .fetch_charts("")
        .refused("in the chart app and in the chart other");
}

#[test]
fn an_air_gap_needs_the_images_on_every_node() {
    let digest = format!("example.com/init@sha256:{}", "a".repeat(64));
    let template = format!(
        "apiVersion: batch/v1\nkind: CronJob\nmetadata: {{name: a}}\nspec: {{jobTemplate: {{spec: {{template: {{spec: \
         {{containers: [{{image: 'example.com/app:1'}}], initContainers: [{{image: '{digest}'}}]}}}}}}}}}}"
    );
    let project = fetched(&template, WORKER);
    let listed = project.run("images --json").json();
    let all = listed["images"].as_array().unwrap().iter();
    let mut names: Vec<&str> = all.map(|it| it["upstream"].as_str().unwrap()).collect();
    assert!(
        names.contains(&"example.com/app:1") && names.contains(&&*digest),
        "{names:?}"
    );

    names.retain(|name| *name != digest);
    project
        .write("program", program("amd64"))
        .write("images.tar", images("amd64", &names))
        .append("[payload]\nairgap = true\nimages.all = \"images.tar\"\nbinaries = { kubelet = \"program\", kubectl = \"program\" }")
        .run("build")
        .refused(&format!("the bundle lacks the image {digest}"));
    project.write(
        "chart/templates/all.yaml",
        template.replace(&digest, "example.com/app:1"),
    );
    project.fetch_charts("").ok();
    let worker = project.build().output("base-worker-amd64");
    assert!(
        worker
            .text("var/lib/kubebale/images/list")
            .contains("example.com/app:1")
    );
}

#[test]
fn rules_see_what_a_chart_renders() {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: cilium-config}, \
                    data: {ipam: cluster-pool, cluster-pool-ipv4-cidr: 10.0.0.0/8}}";
    let project = project(template, "[network]\ncni = \"none\"");
    let done = project.fetch_charts("");
    assert!(done.err.contains("plugin-range"), "{}", done.err);
}

#[test]
fn a_source_that_cannot_be_pinned_is_refused() {
    for (keys, words) in [
        (
            "source = 'https://c.example'\nversion = '1.0.0'",
            "add `chart`",
        ),
        ("source = 'https://c.example'\nchart = 'a'", "add `version`"),
        (
            "source = 'oci://c.example/a'\nversion = '^1.0'",
            "one exact version",
        ),
        ("source = 'oci://c.example/a:1.0.0'", "move it to `version`"),
        ("source = 'https://me:word@c.example/a.tgz'", "has a login"),
        ("source = 'git://c.example/a'", "cannot come from"),
        (
            "source = 'oci://c.example/a'\nversion = '1.0.0'\nchart = '--flag'",
            "not a valid chart",
        ),
        (
            "source = 'https://c.example/a.tgz'\nnamespace = 'A b'",
            "not a valid namespace",
        ),
        ("source = '.'", "has no Chart.yaml"),
    ] {
        Project::with(&format!("[charts.a]\n{keys}"))
            .run("check")
            .refused(words);
    }
    let project = project(SETTINGS, "version = \"2.0.0\"");
    project
        .fetch_charts("")
        .refused("its version is 1.0.0, and the spec says 2.0.0");
    project
        .replace("\"chart\"", "\"http://c.example/a.tgz\"")
        .fetch_charts("")
        .refused("does not use TLS");
}

#[test]
fn every_sbom_lists_each_chart() {
    let listed = |project: &Project, flags: &str| {
        let script = format!("rm -rf out; kubebale build --out out {flags} >&2; cat out/*-sbom-*");
        let sbom = project.sh(&script).json();
        let mut all = sbom["components"].as_array().unwrap().iter();
        all.find(|it| it["bom-ref"] == "chart:app").unwrap()["purl"].clone()
    };
    let project = project(SETTINGS, "values-files = 'values.yaml'");
    assert_eq!(listed(&project, "--public"), "pkg:helm/app");
    project.fetch_charts("").ok();
    for flags in ["", "--public", "--only base-*"] {
        assert_eq!(listed(&project, flags), "pkg:helm/app@1.0.0");
    }
    let set = "--public --set charts.app.version=2.0.0 --set charts.app.values.p=word";
    assert_eq!(listed(&project, set), "pkg:helm/app@2.0.0");
    let index: Json = serde_json::from_str(&project.read("out/index.json")).unwrap();
    assert_eq!(index["set"], json!(["charts.app.version=2.0.0"]));
}
