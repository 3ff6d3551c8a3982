//! The real helm renders, a real registry serves, and a real cluster takes the objects.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};

use crate::common::server::Server;
use crate::common::*;
use crate::fetch::{Daemon, start};
use crate::lab::fleet::Fleet;
use crate::lab::hosts::spec;
use crate::lab::ssh::CP_1;
use crate::lab::{self, LATEST, step};
use crate::seeding::Nodes;

const OBJECTS: &str = "etc/kubernetes/bootstrap/50-+app+objects.yaml";

const WORKLOAD: &str = r#"apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers: [{name: app, image: {{ quote .Values.image }}, command: [sleep, "3600"]}]
"#;

const OTHERS: &str = r#"{{- if .Values.absent }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  annotations:
data:
  8080: port
  words: {{ printf "%s %s %s %s" .Values.first .Values.second .Release.Namespace .Capabilities.KubeVersion.Version }}
  truth: "no"
  octal: "0755"
  number: "1e3"
  date: "2026-01-01"
  lines: |
    a: b
      c
{{- if .Values.random }}
  random: {{ randAlphaNum 20 | quote }}
{{- end }}
{{- if .Values.clock }}
  clock: {{ now | unixEpoch | quote }}
{{- end }}
---
apiVersion: a.example/v1
kind: Wide
metadata: {name: wide}
---
apiVersion: v1
kind: Pod
metadata: {name: probe, annotations: {helm.sh/hook: test}}
{{- if .Values.hook }}
---
apiVersion: batch/v1
kind: Job
metadata: {generateName: migrate-, annotations: {helm.sh/hook: pre-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: {{ quote .Values.image }}}]}}}
{{- end }}
"#;

const CRD: &str = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: wides.a.example}
spec:
  group: a.example
  scope: Cluster
  names: {kind: Wide, plural: wides}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

/// Runs a script with helm and crane on the path, and none of the user's own settings for them.
pub fn with_tools(project: &Project, script: &str) -> Done {
    let lab = lab::folder().display().to_string();
    project.sh(&format!(
        "export PATH={lab}/helm/bin:{lab}/tools/bin:$PATH HOME=$PWD/home DOCKER_CONFIG=$PWD/home; {script}"
    ))
}

/// Writes the folder `chart`, and packs it as app-1.0.0.tgz.
pub fn write_chart(project: &Project) {
    project
        .write(
            "chart/Chart.yaml",
            "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        )
        .write(
            "chart/values.yaml",
            "image: example.com/app:1\nfirst: default\nsecond: default\n",
        )
        .write("chart/templates/workload.yaml", WORKLOAD)
        .write("chart/templates/others.yaml", OTHERS)
        .write("chart/crds/wide.yaml", CRD);
    with_tools(project, "helm package chart").ok();
}

/// A registry that holds the chart, and the image `app:1`.
fn serve(project: &Project) -> (Daemon, SocketAddr) {
    let lab = lab::folder().display().to_string();
    let host = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let registry = start(
        project,
        &format!("{lab}/tools/bin/crane registry serve --address {host}"),
    );
    let push = format!(
        "crane push {lab}/images/1.34/test.tar {host}/app:1; helm push --plain-http app-1.0.0.tgz oci://{host}/charts"
    );
    lab::eventually("push", 60, || with_tools(project, &push));
    (registry, host)
}

#[test]
fn every_kind_of_source_gives_the_same_objects() {
    let project = Project::with("");
    write_chart(&project);
    project
        .write("values.yaml", "first: file\r\nsecond: file\r\n")
        .run("init")
        .ok();
    let (_registry, host) = serve(&project);
    let digest = with_tools(
        &project,
        &format!("helm repo index .; crane digest {host}/charts/app:1.0.0"),
    )
    .ok();
    let files: BTreeMap<String, Vec<u8>> = ["index.yaml", "app-1.0.0.tgz"]
        .map(|name| {
            (
                format!("/{name}"),
                std::fs::read(project.path(name)).unwrap(),
            )
        })
        .into();
    let repository = Server::start(move |path, _| match files.get(path) {
        Some(bytes) => (200, String::new(), bytes.clone()),
        None => (404, String::new(), Vec::new()),
    });

    let mut all = Vec::new();
    for source in [
        "source = 'chart'".to_owned(),
        "source = 'app-1.0.0.tgz'\nchart = 'app'\nversion = '1.0.0'".to_owned(),
        format!("source = 'oci://{host}/charts/app'\nversion = '1.0.0'"),
        format!("source = 'oci://{host}/charts/app@{}'", digest.trim()),
        format!(
            "source = 'http://{}'\nchart = 'app'\nversion = '1.0.0'",
            repository.host
        ),
        format!("source = 'http://{}/app-1.0.0.tgz'", repository.host),
    ] {
        let chart = format!(
            "[charts.app]\n{source}\nnamespace = 'apps'\nvalues-files = 'values.yaml'\nvalues.second = 'inline'"
        );
        project.write("cluster.toml", format!("{MINIMAL}{chart}"));
        with_tools(&project, "kubebale fetch").ok();
        all.push(project.node().objects(OBJECTS));
        with_tools(
            &project,
            "rm -r cache; kubebale fetch; kubebale build --check --locked",
        )
        .ok();
    }
    assert_eq!(all[0][0]["data"]["words"], "file inline apps v1.34.3");
    assert!(all.iter().all(|objects| *objects == all[0]));
}

#[test]
fn what_cannot_be_repeated_or_honoured_is_refused() {
    let project = Project::with("[charts.app]\nsource = 'chart'");
    write_chart(&project);
    project.run("init").ok();
    let fetch = |value: &str| {
        with_tools(
            &project,
            &format!("kubebale fetch --set charts.app.values.{value}=true"),
        )
    };
    fetch("random").refused("ConfigMap default/settings at data.random");
    fetch("clock").refused("at data.clock");
    fetch("hook").refused("(pre-install)");
}

#[test]
fn an_api_server_takes_a_chart() {
    let project = lab::project(LATEST, "");
    write_chart(&project);
    project.append(
        "[charts.app]\nsource = 'chart'\nnamespace = 'apps'\nhooks = 'apply'\nvalues.hook = true",
    );
    with_tools(&project, "kubebale init; kubebale fetch").ok();
    let nodes = Nodes::boot(&project);
    nodes.roll_out("one");
    let kubectl = |words: &str| nodes.cluster.sh(&format!("kubectl -n apps {words}")).ok();
    let all = "get deployments,configmaps,jobs,pods,wides -o name";
    assert_eq!(kubectl(all).lines().count(), 4, "{}", kubectl(all));
    let data: Json =
        serde_json::from_str(&kubectl("get configmap settings -o 'jsonpath={.data}'")).unwrap();
    let expected = json!({
        "8080": "port", "words": "default default apps v1.34.3", "truth": "no", "octal": "0755", "number": "1e3",
        "date": "2026-01-01", "lines": "a: b\n  c\n",
    });
    assert_eq!(data, expected);

    // The table of kinds without a namespace, against the server's own.
    let kinds = nodes
        .cluster
        .sh("kubectl api-resources --namespaced=false --verbs=patch --no-headers")
        .ok();
    let mut template = String::new();
    for line in kinds.lines().filter(|line| !line.contains("a.example")) {
        let [.., version, _, kind] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        template +=
            &format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: a}}}}\n");
    }
    let wide = Project::with("[charts.app]\nsource = 'chart'");
    wide.write("chart/Chart.yaml", project.read("chart/Chart.yaml"))
        .write("chart/templates/all.yaml", template);
    with_tools(&wide, "kubebale init; kubebale fetch").ok();
    let text = wide.node().text(OBJECTS);
    assert!(
        text.contains("StorageClass") && !text.contains("namespace:"),
        "{text}"
    );
}

mod long {
    use super::*;

    #[test]
    fn a_chart_runs_on_a_node_from_its_bundled_image_and_is_pruned() {
        let without = spec(
            LATEST,
            &format!("{}[bootstrap]\nprune = true", CP_1.table("control-plane")),
        );
        let fleet = Fleet::new(&without);
        let project = &fleet.project;
        write_chart(project);
        let (registry, host) = serve(project);
        project.append(&format!(
        "[charts.app]\nsource = 'oci://{host}/charts/app'\nversion = '1.0.0'\nnamespace = 'apps'\nvalues.image = '{host}/app:1'\n\
         hooks = 'apply'\nvalues.hook = true"
    ));
        with_tools(project, "kubebale init; kubebale fetch").ok();
        drop(registry);

        step("it arrives", || {
            fleet.build();
            fleet.hosts.up(CP_1.name, CP_1.number);
            fleet.operator.admit(&fleet.hosts, CP_1);
            fleet.deploy("result", "");
            fleet.eventually(
                "kubectl -n apps wait --for=condition=Available --timeout=10s deployment/app",
            );
            let image =
                "kubectl -n apps get pods -o 'jsonpath={.items[0].spec.containers[0].image}'";
            assert_eq!(fleet.through(CP_1, image).ok(), format!("{host}/app:1"));
            fleet
                .through(CP_1, "kubectl -n apps create configmap neighbour")
                .ok();
        });

        step("it leaves", || {
            project.write("cluster.toml", &without).run("fetch").ok();
            fleet.build();
            // The chart has a custom resource.
            fleet
                .run("deploy", "result", "--yes")
                .refused("[deletes-data]");
            fleet.deploy("result", "--allow deletes-data");
            fleet.eventually(
            "left=$(kubectl -n apps get deployments,jobs,pods,wides -o name; kubectl -n apps get configmap settings --ignore-not-found)
             test -z \"$left\"",
        );
            fleet
                .through(CP_1, "kubectl -n apps get configmap neighbour")
                .ok();
        });
    }
}
