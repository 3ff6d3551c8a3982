//! The APIs that helm is told of.

use crate::common::*;

fn crd(kind: &str) -> String {
    format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {}s.a.example}}, \
         spec: {{group: a.example, names: {{kind: {kind}}}, versions: [{{name: v1, served: true}}, {{name: v2, served: false}}]}}}}",
        kind.to_lowercase()
    )
}

/// For each API, a ConfigMap that is rendered only where it is served.
fn asking(apis: &[&str]) -> String {
    let ask = |(number, api)| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: has-{number}}}}} #if {api}\n"
        )
    };
    apis.iter().enumerate().map(ask).collect()
}

fn project(charts: &[(&str, &str)]) -> Project {
    let project = Project::with("");
    for (name, template) in charts {
        project
            .append(&format!("[charts.{name}]\nsource = '{name}'"))
            .write(&format!("{name}/Chart.yaml"), "name: a\nversion: 1.0.0\n")
            .write(&format!("{name}/templates/all.yaml"), template);
    }
    project.with_mock_helm().run("init").ok();
    project
}

fn rendered(project: &Project) -> String {
    let node = project.node();
    let paths = node.0.keys().filter(|path| path.contains("/50-+"));
    let objects = paths.flat_map(|path| node.objects(path));
    let names = objects.map(|it| it["metadata"]["name"].as_str().unwrap().to_owned());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn helm_knows_the_release_and_every_crd_of_the_spec() {
    let template = asking(&[
        "policy/v1/PodDisruptionBudget",
        "a.example/v1/Later",
        "a.example/v1/Plain",
        "a.example/v2",
        "b.example/v1",
    ]);
    let project = project(&[("a", &template), ("z", &crd("Later"))]);
    project.fetch_charts("").ok();
    assert_eq!(rendered(&project), "has-0 has-1 laters.a.example");

    project
        .write("crd.yaml", crd("Plain"))
        .append("[bootstrap.manifests]\ncrd = 'crd.yaml'");
    project.run("check --locked").refused("the chart a");
    project.run("build").refused("the spec's CRDs");
    project.fetch_charts("").ok();
    assert_eq!(rendered(&project), "has-0 has-1 has-2 laters.a.example");
    project.sh("rm -r cache").ok();
    project.fetch_charts("--locked").ok();
    project.run("build --check").ok();

    project.replace("[charts.z]\nsource = 'z'", "");
    project.run("build").refused("its pin is stale");
    project.replace(
        "source = 'a'",
        "source = 'a'\napi-versions = 'b.example/v1/Other'",
    );
    project.fetch_charts("").ok();
    assert_eq!(rendered(&project), "has-0 has-2 has-4");
}

#[test]
fn a_chart_knows_its_own_crds_unless_it_would_then_drop_them() {
    let own = format!("---\n{}\n{}", crd("Own"), asking(&["a.example/v1/Own"]));
    let if_missing = format!("{} #unless a.example/v1/Shared", crd("Shared"));
    let project = project(&[("a", &own), ("b", &if_missing), ("c", &if_missing)]);
    project.fetch_charts("").ok();
    assert_eq!(rendered(&project), "owns.a.example has-0 shareds.a.example");
}

#[test]
fn a_pin_from_before_helm_was_told_still_builds() {
    let template = format!("---\n{}\n{}", crd("Own"), asking(&["apps/v1/Deployment"]));
    let project = project(&[("a", &template)]);
    project.write("mock/deaf", "").fetch_charts("").ok();
    project
        .sh("rm mock/deaf; sed -i '/^custom-apis/d; /^defines/d' cluster.lock")
        .ok();
    assert_eq!(rendered(&project), "owns.a.example");
    let lock = project.read("cluster.lock");
    for flags in ["", "--locked"] {
        project.sh("rm -r cache").ok();
        let done = project.fetch_charts(flags);
        for part in ["before helm was told", "delete [inputs.charts.a]"] {
            assert!(done.passed() && done.err.contains(part), "{done:?}");
        }
        assert_eq!(project.read("cluster.lock"), lock);
        project.run("build --check").ok();
    }
}

#[test]
fn an_api_version_that_the_release_lacks_is_named() {
    let budget = "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: a}}";
    let done = project(&[("a", budget)]).fetch_charts("");
    assert!(done.err.contains("default/a (policy/v1beta1)"), "{done:?}");
}
