//! Images that only a container's arguments or environment name.

use crate::common::payload::{images, program};
use crate::common::*;

fn with_operator(more: &str, args: &Json, env: &[(&str, &str)]) -> Project {
    let project = Project::with(&format!("[bootstrap.manifests]\no = \"o.yaml\"\n{more}"));
    let env: Json = env
        .iter()
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect();
    let container = json!({ "name": "c", "image": "example.test/o:1", "args": args, "env": env });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "o" }, "spec": { "containers": [container] } });
    project.write("o.yaml", pod.to_string());
    project
}

#[test]
fn images_are_told_from_addresses_and_secrets() {
    let args = json!([
        "--solver-image=example.test/a:1",
        "--image",
        "b:1",
        "--reloader=example.test/c:1,example.test/d:1",
        "run --sidecar 'example.test/e:1' --v=2",
        "--image=example.test/o:1",
        "--listen=127.0.0.1:80",
        "--url=https://example.test/x:1",
        "--image-pull-policy=always",
        "--image=$(IMAGE)",
        "--password",
        "example.test/u:hunter2",
        "--leader=example.test/lock",
    ]);
    let env = [
        ("RELATED_IMAGE_KEYCLOAK", "example.test/f:1"),
        ("OPERAND", "example.test/g:1"),
        ("MAP", "1.0=example.test/h:1\n2.0=example.test/i:1"),
        ("IMAGE_REGISTRY", "example.test:5000"),
        ("DB_PASSWORD", "example.test/u:hunter2"),
        ("REDIS", "redis:6379"),
    ];
    let project = with_operator("", &args, &env);
    let mut expected = vec!["docker.io/library/b:1".to_owned()];
    expected.extend(
        "acdefghi"
            .chars()
            .map(|name| format!("example.test/{name}:1")),
    );
    assert_eq!(
        project.run("images --json").json()["mentioned"],
        json!(expected)
    );
    assert!(project.run("images").ok().contains("example.test/a:1"));
}

#[test]
fn a_guess_warns_and_is_packed_only_when_asked_for() {
    let payload = "[payload]\nairgap = true\nbinaries = { kubelet = \"k\", kubectl = \"k\" }\nimages.all = \"*.tar\"";
    let project = with_operator(payload, &json!(["--image=example.test/helper:latest"]), &[]);
    let listed = project.run("images --json").json();
    let listed = listed["images"].as_array().unwrap().iter();
    let names: Vec<&str> = listed
        .map(|image| image["name"].as_str().unwrap())
        .collect();
    project
        .write("k", program("amd64"))
        .write("all.tar", images("amd64", &names));
    for command in ["build --init", "check --strict"] {
        let done = project.run(command);
        assert!(
            done.passed() && done.err.contains("example.test/helper"),
            "{}",
            done.err
        );
    }
    let base = project.output("base-control-plane-amd64");
    assert!(!base.text("var/lib/kubebale/images/list").contains("helper"));
    project.write(
        "helper.tar",
        images("amd64", &["example.test/helper:latest"]),
    );
    let done = project.run("build");
    assert!(done.passed() && !done.err.contains("example.test/helper"));
}

#[test]
fn an_environment_may_come_from_a_config_map() {
    let project = Project::with("[bootstrap.manifests]\no = \"o.yaml\"");
    let data = json!({ "CSI_IMAGE": "example.test/csi:1", "TOKEN": "example.test/u:hunter2" });
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "o" }, "data": data });
    let listed = project
        .write("o.yaml", map.to_string())
        .run("images --json")
        .json();
    assert_eq!(listed["mentioned"], json!(["example.test/csi:1"]));
}
