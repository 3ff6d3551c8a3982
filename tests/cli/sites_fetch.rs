//! `fetch` of several specs asks each question once.

use crate::common::payload::{IndexedImage, program};
use crate::common::server::Server;
use crate::common::*;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const ALL: &str = "sites/a sites/b sites/c sites/d sites/e";

#[test]
fn each_file_tag_and_blob_is_asked_for_once() {
    let files = Server::start(|path, _| match path {
        "/tool" => (200, String::new(), program("amd64")),
        _ => (404, String::new(), Vec::new()),
    });
    let registry = IndexedImage::new(&["linux/amd64"]).serve();
    let payload = format!(
        "[payload.binaries]\ntool = \"http://{}/tool\"\n[payload.images]\napp = \"{}/app:1\"",
        files.host, registry.host
    );
    // The first site has no part in it, so the others ask at the same time.
    let project = Project::sites(&["a"], "");
    for name in &NAMES[1..] {
        project.add_site(name, &payload);
    }
    project.run(&format!("init {ALL}")).ok();
    project.fetch(ALL, &[]).ok();
    assert_eq!([files.saw("/tool "), files.saw("/tool.sha256 ")], [1, 1]);
    assert_eq!(
        [registry.saw("/manifests/1 "), registry.saw("/blobs/")],
        [1, 2]
    );
    project.run(&format!("build --locked {ALL}")).ok();
}

#[test]
fn a_download_that_fails_is_tried_once_and_stops_only_its_sites() {
    let files = Server::start(|_, _| (404, String::new(), Vec::new()));
    let project = Project::sites(&NAMES, "");
    for name in &NAMES[..4] {
        let url = format!("http://{}/tool", files.host);
        project.add_site(name, &format!("[payload.binaries]\ntool = \"{url}\""));
    }
    project.run(&format!("init {ALL}")).ok();
    let said = project.fetch(ALL, &[]).refused("refused: 4 of 5");
    assert_eq!(files.saw("/tool "), 1);
    assert_eq!(said.matches("answered 404").count(), 1, "{said}");
}

#[test]
fn a_chart_is_pulled_once_and_rendered_once_for_each_set_of_values() {
    const TEMPLATE: &str =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {all: VALUES}}\n";
    let chart = "[charts.app]\nsource = \"https://charts.example/app.tgz\"\nnamespace = \"apps\"\n\
                 values = { password = \"shared\" }";
    let project = Project::sites(&NAMES, chart);
    project
        .add_site("e", "[charts.app.values]\npassword = \"own\"")
        .with_mock_helm()
        .write("served/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write("served/templates/all.yaml", TEMPLATE);
    project.run(&format!("init {ALL}")).ok();
    let calls_of_a_fetch = || {
        project.write("mock/calls", "").fetch_charts(ALL).ok();
        let calls = project.read("mock/calls");
        ["pull ", "template "].map(|verb| calls.lines().filter(|it| it.starts_with(verb)).count())
    };
    // A new pin takes two renderings, to show that they agree.
    assert_eq!(calls_of_a_fetch(), [1, 4]);
    let locks = project.sh("cat sites/*/cluster.lock").ok();
    project.sh("rm -r cache").ok();
    assert_eq!(calls_of_a_fetch(), [1, 2]);

    // Each site's pin has the salt of its own secret, and is what it gets alone.
    project.sh("rm -r cache").ok();
    project.fetch_charts("sites/c").ok();
    project.fetch_charts(ALL).ok();
    assert_eq!(project.sh("cat sites/*/cluster.lock").ok(), locks);
    project.run(&format!("build --locked {ALL}")).ok();
    for (site, word) in [("d", "shared"), ("e", "own")] {
        let node = Tree::of(&project.archive_in(&format!("sites/{site}/result"), "node-cp-1"));
        let objects = node.text("etc/kubernetes/bootstrap/50-+app+objects.yaml");
        assert!(objects.contains(&format!("password{word}")), "{objects}");
    }
}
