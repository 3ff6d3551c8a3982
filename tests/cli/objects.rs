//! The bootstrap set at build time: what `diff` shows of its plan, and the sets that are refused.

use crate::common::*;
use crate::rules::broken;

const COREDNS: &str = "etc/kubernetes/bootstrap/35-coredns.yaml";
const TWO_FILES: &str = "[bootstrap]\nprune = true\nmanifests = { a = 'a.yaml', b = 'b.yaml' }";

fn object(version: &str, kind: &str, metadata: &str, rest: &str) -> String {
    format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{{metadata}}}, {rest}}}\n")
}

fn config_map(metadata: &str, data: &str) -> String {
    object("v1", "ConfigMap", metadata, &format!("data: {{{data}}}"))
}

fn workload(version: &str, kind: &str, metadata: &str, word: &str) -> String {
    let container = format!("{{name: c, image: 'a.example/app:{word}', workingDir: /{word}}}");
    let spec =
        format!("spec: {{selector: {{}}, template: {{spec: {{containers: [{container}]}}}}}}");
    object(version, kind, metadata, &spec)
}

fn with_files(a: &str, b: &str) -> Project {
    let project = Project::with(TWO_FILES);
    project.write("a.yaml", a).write("b.yaml", b);
    project
}

fn diff(old: &Project, new: &Project, flags: &str) -> Done {
    new.run(&format!("diff {} . {flags}", old.root().display()))
}

/// As `field field` for each item of a list.
fn pairs(list: &Json, [one, other]: [&str; 2]) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    let pair = |item: &Json| [one, other].map(|it| item[it].as_str().unwrap()).join(" ");
    items.map(pair).collect()
}

#[test]
fn diff_gives_the_plan_once_for_the_cluster() {
    let version = |word: &str, more: &str| {
        let once = "name: once, labels: {kubebale.io/create-once: 'true'}";
        let all = [
            config_map("name: plain", &format!("colour: {word}")),
            config_map(once, &format!("colour: {word}")),
            object(
                "v1",
                "Secret",
                "name: db",
                &format!("stringData: {{a: private-{word}}}"),
            ),
            object(
                "node.k8s.io/v1",
                "RuntimeClass",
                "name: vm",
                &format!("handler: {word}"),
            ),
            workload("batch/v1", "Job", "name: migrate", word),
        ];
        let project = Project::new(&format!("imports = 'set.toml'\n{SEVERAL}"));
        project
            .write("set.toml", TWO_FILES)
            .write("a.yaml", all.concat())
            .write("b.yaml", more);
        project
    };
    let leaving = [
        config_map("name: gone", ""),
        object("a.example/v1", "Database", "name: shop", ""),
        object("v1", "Namespace", "name: shop", ""),
    ];
    let old = version("red", &leaving.concat());
    let new = version("blue", &config_map("name: new", ""));
    let report = diff(&old, &new, "--json").json();
    assert_eq!(
        pairs(&report["objects"], ["action", "object"]),
        [
            "create ConfigMap default/new",
            "change ConfigMap default/plain",
            "change Secret default/db",
            "replace Job default/migrate",
            "replace RuntimeClass vm",
            "delete ConfigMap default/gone",
            "delete Database default/shop",
            "leave Namespace shop",
        ]
    );
    assert_eq!(
        report["objects"][1]["fields"],
        json!([{ "path": "data.colour", "old": "\"red\"", "new": "\"blue\"" }])
    );
    assert_eq!(
        pairs(&report["hazards"], ["name", "message"]),
        [
            "deletes-data Database default/shop is deleted, and its data may not come back",
            "replaces-object RuntimeClass vm is deleted and created anew, since handler cannot change in place",
        ]
    );
    for flags in ["", "--markdown"] {
        let said = diff(&old, &new, flags).ok();
        for part in [
            "data.colour: \"red\" -> \"blue\"",
            "stringData.a: (hidden) -> (hidden)",
            "replace Job default/migrate: it is made again",
        ] {
            assert_eq!(said.matches(part).count(), 1, "{part}\n{said}");
        }
        assert!(!said.contains("private-"), "{said}");
    }
    diff(&old, &new, "--deny-danger --allow replaces-object").refused("--allow deletes-data");
}

#[test]
fn a_change_that_cannot_be_made_in_place_is_a_replacement() {
    let project = Project::with("");
    let actions = immutable::actions(&project);
    for case in immutable::cases() {
        let action = &actions[&case.name];
        assert!(case.line.starts_with(action), "{}: {}", case.new, case.line);
    }
    let said = project.run("diff old.toml new.toml").ok();
    let lost = said.lines().filter(|line| line.ends_with("[deletes-data]"));
    let mut kinds: Vec<_> = lost.filter_map(|line| line.split(' ').nth(1)).collect();
    kinds.dedup();
    assert_eq!(
        kinds.join(" "),
        "CustomResourceDefinition Node PersistentVolume PersistentVolumeClaim Secret StatefulSet"
    );
}

#[test]
fn a_manifest_that_may_be_a_secret_shows_only_its_paths_and_images() {
    let [old, new] = ["red", "blue"].map(|word| {
        let project = with_files(&workload("apps/v1", "Deployment", "name: a", word), "");
        project.write(".gitignore", "/a.yaml\n");
        project
    });
    let said = diff(&old, &new, "").ok();
    assert!(
        said.contains("[c].workingDir: (hidden) -> (hidden)"),
        "{said}"
    );
    assert!(said.contains("-> \"a.example/app:blue\"") && !said.contains("/blue"));
}

#[test]
fn a_pools_token_goes_without_a_hazard() {
    let pool = |name: &str| format!("[pools.{name}]\nserving-certs = 'approver'\n");
    let old = Project::with(&format!(
        "[network]\ncni = 'none'\n{}{}",
        pool("a"),
        pool("b")
    ));
    let new = old.build().copy();
    new.replace(&pool("b"), "");
    let report = diff(&old, &new, "--json --deny-danger").json();
    let objects = pairs(&report["objects"], ["action", "why"]);
    assert_eq!(objects, ["delete a pool's token is always deleted"]);
}

#[test]
fn copies_of_one_object_must_be_equal() {
    let first = config_map("name: a", "k: v");
    let scaler = |version| object(version, "HorizontalPodAutoscaler", "name: a", "");
    let role = |metadata, rest| {
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            metadata,
            rest,
        )
    };
    for (a, b) in [
        (
            first.clone(),
            config_map("name: a, namespace: default", "k: w"),
        ),
        (scaler("autoscaling/v1"), scaler("autoscaling/v2")),
        (
            role("name: a", ""),
            role("name: a, namespace: b", "rules: []"),
        ),
    ] {
        let project = with_files(&a, &b);
        project.run("check").refused("in a.yaml and in b.yaml");
        assert_eq!(broken(&project, ""), ["duplicate-object".to_owned()].into());
    }
    for b in [
        config_map("name: a, namespace: default", "k: v"),
        config_map("name: a, namespace: other", "k: w"),
        object("a.example/v1", "ConfigMap", "name: a", ""),
    ] {
        with_files(&first, &b).run("check --strict").ok();
    }
    let list = "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}]}";
    with_files(&first, "")
        .append(&format!(
            "[files.'/etc/kubernetes/bootstrap/60.yaml']\ncontent = '{list}'"
        ))
        .run("check")
        .refused("in a.yaml and in /etc/kubernetes/bootstrap/60.yaml");
}

#[test]
fn only_a_whole_object_replaces_a_built_in_one() {
    let name = "name: coredns, namespace: kube-system";
    for (part, fix) in [
        (config_map(name, "other: a"), "add data.Corefile"),
        (
            object("apps/v1", "Deployment", name, "spec: {replicas: 3}"),
            "add spec.selector, spec.template",
        ),
        (
            config_map("name: kube-proxy, namespace: kube-system", "config.conf: a"),
            "add data.kubeconfig.conf",
        ),
    ] {
        with_files(&part, "").run("check").refused(fix);
    }

    let kinds =
        |node: &Tree| Vec::from_iter(node.objects(COREDNS).iter().map(|it| it["kind"].clone()));
    let checksum = |project: &Project, path: &str| {
        let objects = project.node().objects(path);
        let pointer = "/spec/template/metadata/annotations/checksum~1config";
        objects
            .iter()
            .find_map(|it| it.pointer(pointer))
            .unwrap()
            .clone()
    };
    let project = with_files("", "");
    for (path, metadata, keys) in [
        (COREDNS, name, "Corefile"),
        (
            "etc/kubernetes/bootstrap/30-kube-proxy.yaml",
            "name: kube-proxy, namespace: kube-system",
            "kubeconfig.conf: a, config.conf",
        ),
    ] {
        let built_in = checksum(&project, path);
        let [one, other] = ["one", "other"].map(|word| {
            let own = config_map(metadata, &format!("{keys}: {word}"));
            checksum(project.write("a.yaml", own), path)
        });
        assert!(built_in != one && one != other);
    }
    project
        .write("a.yaml", config_map(name, "Corefile: own"))
        .write("b.yaml", workload("apps/v1", "Deployment", name, "own"));
    assert_eq!(
        kinds(&project.node()),
        [
            "ServiceAccount",
            "ClusterRole",
            "ClusterRoleBinding",
            "Service"
        ]
    );
}

#[test]
fn keys_keep_their_places_when_a_built_in_object_is_replaced() {
    let project = with_files(
        &object("v1", "Namespace", "name: ext, labels: {a: b}", ""),
        "",
    );
    project.append("[api-services.'v1.a.example']\nservice = 'ext/api'");
    let objects = project
        .node()
        .objects("etc/kubernetes/bootstrap/40-api-services.yaml");
    assert!(
        objects[0]["data"]["tls.key"].is_string() && objects[1]["spec"]["caBundle"].is_string()
    );
    let name = "name: api-serving-cert, namespace: ext";
    project
        .write("b.yaml", object("v1", "Secret", name, "type: a"))
        .run("check")
        .refused("add data.tls.crt, data.tls.key");
}

#[test]
fn a_clone_does_not_build_without_a_manifest_that_git_ignores() {
    let project = Project::with("[bootstrap.manifests]\napps = 'apps/*.yaml'");
    project
        .write("apps/a.yaml", config_map("name: private", "k: v"))
        .write("apps/b.yaml", config_map("name: public", "k: v"))
        .build();

    // As under a release that listed none.
    let before = project.read("cluster.lock");
    project.write(".gitignore", "/apps/a.yaml\n");
    project.run("check --locked --strict").ok();
    let locked = project.run("build --locked");
    assert!(locked.passed() && locked.err.contains("git ignores apps/a.yaml"));
    assert_eq!(project.read("cluster.lock"), before);
    project.run("build --out listed").ok();
    let listing = "ignored-manifests = [\"apps/a.yaml\"]\n";
    let lock = project.read("cluster.lock");
    assert!(
        lock != before && lock.replace(listing, "") == before,
        "{lock}"
    );
    project.run("build --check").ok();

    let clone = project.copy();
    clone.sh("rm apps/a.yaml").ok();
    for command in ["build", "build --locked", "render --node cp-1 --out tree"] {
        clone.run(command).refused("apps/a.yaml is missing");
    }
    clone.run("build --public --out public").ok();
    let report = clone.run("check --locked --strict --json").json();
    assert_eq!(report["passed_over"], json!(["apps/a.yaml"]));
    for (old, new) in [(&project, &clone), (&clone, &project)] {
        let report = diff(old, new, "--json").json();
        assert_eq!(report["changes"], json!({}));
        assert_eq!(report["passed_over"], json!(["apps/a.yaml"]));
    }

    clone.copy().write("cluster.lock", &before).build();
    clone.replace("*.yaml", "b*.yaml").build();
    assert_eq!(clone.read("cluster.lock"), before);
}

#[test]
fn a_set_must_fit_its_inventory() {
    let set = |count: usize| {
        let one = |number| config_map(&format!("name: {number:a>250}"), "");
        with_files(&String::from_iter((0..count).map(one)), "")
    };
    // Each line takes 326 bytes.
    set(2750).run("check").ok();
    let project = set(2761);
    project.run("check").refused("inventory-size");
    project.run("check --set bootstrap.prune=false").ok();
}
