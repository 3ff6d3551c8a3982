//! Which images a spec needs, wherever its objects name them.

use crate::common::*;
use crate::rules::broken;

const AIRGAP: &str = "[payload]\nairgap = true";

fn with_objects(more: &str, objects: &[String]) -> Project {
    let project = Project::with(&format!("[bootstrap.manifests]\nx = \"x.yaml\"\n{more}"));
    project.write("x.yaml", objects.join("\n---\n"));
    project
}

fn object(version: &str, kind: &str, body: &str) -> String {
    let name = &sha256(body)[..8];
    format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: x{name}}}, {body}}}")
}

fn custom(spec: &str) -> String {
    object("a.example/v1", "Thing", &format!("spec: {spec}"))
}

fn pod(container: &str) -> String {
    let spec = format!("spec: {{containers: [{{name: c, {container}}}]}}");
    object("v1", "Pod", &spec)
}

fn config_map(text: &str) -> String {
    object(
        "v1",
        "ConfigMap",
        &format!("data: {{file: {}}}", json!(text)),
    )
}

/// The images beyond kubebale's own, and the guesses.
fn listed(project: &Project) -> (Vec<String>, Vec<String>) {
    let list = project.run("images --json").json();
    let text = |name: &Json| name.as_str().unwrap().to_owned();
    let images = list["images"].as_array().unwrap().iter();
    let names = images.map(|image| text(&image["name"]));
    let guesses = list["mentioned"].as_array().into_iter().flatten();
    (
        names
            .filter(|name| !name.starts_with("registry.k8s.io"))
            .collect(),
        guesses.map(text).collect(),
    )
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|tag| format!("r.example/a:{tag}")).collect()
}

#[test]
fn a_custom_resource_names_images_at_any_depth_and_the_bundle_needs_them() {
    let specs = [
        "{image: 'r.example/a:0'}",
        "{cephVersion: {image: 'r.example/a:1'}}",
        "{sets: [{pod: {spec: {initContainers: [{image: 'r.example/a:2'}]}}}]}",
        "{imageName: 'r.example/a:3'}",
        "{backup: {sidecarImage: 'r.example/a:4'}}",
        "{image: {registry: r.example, repository: a, tag: '5'}}",
        "{image: {repository: r.example/a, tag: 6, pullPolicy: IfNotPresent}}",
        "{images: {agent: 'r.example/a:7', registry: 'r.example:5000'}}",
        "{steps: [{name: s, image: 'r.example/a:8'}]}",
        "{images: ['r.example/a:9']}",
    ];
    let project = with_objects(AIRGAP, &specs.map(custom));
    assert_eq!(listed(&project), (numbered(10), vec![]));
    let said = project.run("build --init").refused("kubebale fetch");
    for name in numbered(10) {
        assert!(said.contains(&format!("lacks the image {name}")), "{said}");
    }
}

#[test]
fn config_maps_and_volumes_name_images() {
    let volume = "spec: {containers: [{name: c, image: 'r.example/a:0'}], volumes: [{name: v, image: {reference: 'r.example/a:1'}}]}";
    let objects = [
        object("v1", "Pod", volume),
        config_map(
            "apiVersion: v1\r\nkind: Pod\r\nspec:\r\n  containers:\r\n  - image: r.example/a:2\r\n",
        ),
        config_map(r#"{"containers":[{"image":"r.example/a:3"}]}"#),
        config_map(&config_map(&pod("image: 'r.example/a:4'"))),
        config_map(
            "{{ if .On }}\ncontainers:\n- image: r.example/templated:1\n- image: {{ .Image }}\n{{ end }}",
        ),
        config_map("helper:\n  image: r.example/setting:1\n  password: r.example/u:hunter2"),
        custom("{repository: r.example, image: parts, version: v1}"),
    ];
    let guesses = [
        "r.example/parts:v1",
        "r.example/setting:1",
        "r.example/templated:1",
    ];
    assert_eq!(
        listed(&with_objects("", &objects)),
        (numbered(5), guesses.map(String::from).into())
    );
}

#[test]
fn a_pattern_a_placeholder_or_a_parameter_is_no_image() {
    let in_containers = [
        "r.example/*",
        "!*:latest",
        "$(params.image)",
        "{{inputs.parameters.image}}",
        "${IMAGE}",
        "IMAGE_NAME",
        "auto",
        "",
    ];
    let mut objects: Vec<String> = in_containers
        .iter()
        .map(|name| {
            custom(&format!(
                "{{image: '{name}', containers: [{{image: '{name}'}}]}}"
            ))
        })
        .collect();
    objects.extend([
        pod("image: auto"),
        custom(
            "{rules: [{validate: {pattern: {spec: {containers: [{image: 'r.example/a:1'}]}}}}]}",
        ),
        custom("{params: [{name: image, value: 'r.example/built:1'}], machine: {image: ubuntu}}"),
        object(
            "constraints.gatekeeper.sh/v1beta1",
            "Banned",
            "spec: {parameters: {images: ['r.example/a:1']}}",
        ),
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            "provisioner: a.example/b, parameters: {image: 'a:1'}",
        ),
        config_map(&pod("image: '${IMAGE}'")),
    ]);
    let project = with_objects(AIRGAP, &objects);
    assert_eq!(listed(&project), (vec![], vec![]));
    project.run("check --strict").ok();
    with_objects("", &[pod("image: '${IMAGE}'")])
        .run("check")
        .refused("not an image reference");
}

#[test]
fn an_image_that_no_node_runs_can_be_excluded() {
    let objects = ["r.example/a:0", "r.example/disks/b:1", "ubuntu:24.04"]
        .map(|name| custom(&format!("{{image: '{name}'}}")));
    let excluding =
        |list: &str| with_objects(&format!("[payload]\nexclude-images = {list}"), &objects);
    assert_eq!(
        listed(&excluding("['r.example/disks/*', 'ubuntu']")).0,
        numbered(1)
    );
    excluding("['Ubuntu 24']")
        .run("check")
        .refused("not an image reference");
}

#[test]
fn an_operator_that_has_its_images_compiled_in_is_named() {
    let tigera = "m.example/quay/tigera/operator:v1.38.0";
    let project = with_objects(AIRGAP, &[pod(&format!("image: '{tigera}'"))]);
    assert_eq!(
        project.run("images --json").json()["operators"],
        json!([tigera])
    );
    for command in ["images", "check --strict"] {
        let done = project.run(command);
        assert!(
            done.passed() && done.err.contains("compiled into it"),
            "{done:?}"
        );
    }
    let done = project
        .append("images.calico = 'quay.io/calico/node:v3.30.0'")
        .run("check");
    assert!(done.passed() && !done.err.contains("compiled"), "{done:?}");

    let unknown = pod("image: 'r.example/db-operator:1'");
    let operators = |objects: &[String]| {
        with_objects("", objects).run("images --json").json()["operators"].clone()
    };
    assert_eq!(
        operators(std::slice::from_ref(&unknown)),
        json!(["r.example/db-operator:1"])
    );
    assert_eq!(
        operators(&[unknown, custom("{image: 'r.example/db:1'}")]),
        Json::Null
    );
}

#[test]
fn a_registry_excuses_only_the_hosts_that_it_answers_for() {
    let harbor = "[registries.'harbor.example']\nmirrors = { 'docker.io' = 'hub' }";
    let always = |image: &str| pod(&format!("image: '{image}', imagePullPolicy: Always"));
    let plugin = "[api-server.admission.plugins]\nAlwaysPullImages = true";
    let volume = "spec: {containers: [{name: c, image: 'a:1'}], volumes: [{name: v, image: {reference: ghcr.io/a/b}}]}";
    for (more, object, is_pulled) in [
        (String::new(), always("ghcr.io/a/b:1"), true),
        (String::new(), always("busybox:1"), false),
        (String::new(), always("harbor.example/a:1"), false),
        (String::new(), object("v1", "Pod", volume), true),
        (
            String::new(),
            custom("{image: 'ghcr.io/a/b:1', imagePullPolicy: Always}"),
            true,
        ),
        (
            "[registries.'ghcr.io']".into(),
            always("ghcr.io/a/b:1"),
            true,
        ),
        (
            "[images]\nregistry = 'in.example/k8s'".into(),
            always("in.example/a:1"),
            false,
        ),
        (plugin.into(), always("busybox:1"), true),
        (
            format!("{plugin}\n[images]\nregistry = 'harbor.example'"),
            always("busybox:1"),
            false,
        ),
    ] {
        let project = with_objects(
            &format!("{AIRGAP}\n{harbor}\n{more}"),
            std::slice::from_ref(&object),
        );
        assert_eq!(
            Vec::from_iter(broken(&project, "")),
            Vec::from_iter(is_pulled.then_some("airgap-pull")),
            "{more} {object}"
        );
    }
}

#[test]
fn what_may_be_no_container_image_is_at_most_a_guess() {
    let in_a_template = [
        "placeholder-image",
        "auto:latest",
        "your-image",
        "r.example/a:__TAG__",
        "r.example/a:VERSION",
    ];
    let mut objects = in_a_template
        .map(|name| config_map(&pod(&format!("image: '{name}'"))))
        .to_vec();
    objects.extend(
        [
            "{images: [{name: 'r.example/old:1', newName: r.example/a, newTag: '0'}]}",
            "{images: [{name: 'r.example/a:9', newTag: '1'}]}",
            "{image: {name: flatcar-stable, version: 4152.2.0}}",
            "{image: {repository: r.example/float, tag: 1.25}}",
            "{imageRepository: r.example/split, imageTag: v1}",
        ]
        .map(custom),
    );
    let guesses = [
        "docker.io/library/flatcar-stable:4152.2.0",
        "r.example/float:1.25",
        "r.example/split:v1",
    ];
    assert_eq!(
        listed(&with_objects("", &objects)),
        (numbered(2), guesses.map(String::from).into())
    );
}
