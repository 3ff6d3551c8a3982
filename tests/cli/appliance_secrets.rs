//! No secret gets into an appliance's image, and each way out that a refusal names works.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::appliance_image::{BASE, FIRSTBOOT, clone_of, config_map};
use crate::common::*;
use crate::rules::broken;

const MARK: &str = "s3cr3t";

fn maker_with_files() -> Project {
    let maker = Project::edge();
    let object = |kind: &str, rest: &str| {
        format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: a}}\n{rest}\n")
    };
    let container = "spec: {containers: [{name: a, image: 'example.com/a:1', env: [{name: DB_PASSWORD, value: s3cr3t}]}]}";
    maker
        .certificate("ca", &[], 2999)
        .certificate("leaf", &["a.example.org"], 2999)
        .write("plain", "s3cr3t\n")
        .write("hidden", "s3cr3t\n")
        .write("hidden.yaml", config_map("s3cr3t"))
        .write(".gitignore", "hidden*\n")
        .write("app.ini", "user = app\npassword = s3cr3t\n")
        .write("auth.json", r#"{"username": "u", "password": "s3cr3t"}"#)
        .write("secret.yaml", object("Secret", "stringData: {word: s3cr3t}"))
        .write("map.yaml", object("ConfigMap", "data: {app.conf: 'api_token=s3cr3t'}"))
        .write("pod.yaml", object("Pod", container))
        .write("list.json", r#"{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"k": "czNjcjN0"}}]}"#)
        .write("hidden.toml", "api-server.annotations.licence = 's3cr3t'")
        .write("hidden.ini", "password=s3cr3t\n")
        .write("wide.ini", Vec::from_iter("\u{feff}password=s3cr3t\r\n".encode_utf16().flat_map(u16::to_le_bytes)))
        .write("store.jks", b"\xfe\xed\xfe\xed\0\0\0\x02")
        .write("store.p12", b"\x30\x82\x03\xfc\x02\x01\x03\x30\x82\x03\xb2\0")
        .write("comment.yaml", config_map("a") + "# password: s3cr3t\n");
    maker
}

/// Each with the name by which `appliance.public` admits it.
const LEAKS: [(&str, &str); 29] = [
    ("static-pods.a.source = 'pod.yaml'", "Pod/a"),
    ("files.'/etc/a'.source = 'secret.yaml'", "Secret/a"),
    ("files.'/etc/a'.source = 'wide.ini'", "files.\"/etc/a\""),
    ("files.'/etc/a'.source = 'store.jks'", "files.\"/etc/a\""),
    ("files.'/etc/a'.source = 'store.p12'", "files.\"/etc/a\""),
    (
        "files.'/etc/a' = {source = 'hidden.ini', base = true}",
        "files.\"/etc/a\"",
    ),
    (
        "files.'/etc/a' = {source = 'app.ini', template = true}",
        "files.\"/etc/a\"",
    ),
    (
        "files.'/etc/a' = {source = 'plain', template = true, mode = '0600'}",
        "files.\"/etc/a\"",
    ),
    (
        "nodes.appliance.vars.word = 's3cr3t'",
        "nodes.appliance.vars.word",
    ),
    (
        "nodes.appliance.vars.pin = 1234",
        "nodes.appliance.vars.pin",
    ),
    ("api-server.env.WORD = 's3cr3t'", "api-server.env.WORD"),
    ("overlays.a.kubelet.env.WORD = 's3cr3t'", "kubelet.env.WORD"),
    (
        "kubelet.unit.Service.Environment = 'A=s3cr3t'",
        "kubelet.unit.Service.Environment",
    ),
    (
        "scheduler.annotations.note = 'password=s3cr3t'",
        "scheduler.annotations.note",
    ),
    (
        "proxy.http = 'http://u:s3cr3t@p.example:3128'",
        "proxy.http",
    ),
    (
        "proxy.https = 'http://s3cr3t@p.example:3128'",
        "proxy.https",
    ),
    (
        "registries.'r.example'.auth-file = 'auth.json'",
        "registries.\"r.example\".auth-file",
    ),
    (
        "api-server.named-certs.a = {cert = 'leaf.crt', key = 'leaf.key'}",
        "api-server.named-certs.a.key",
    ),
    ("files.'/etc/a'.content = 's3cr3t'", "files.\"/etc/a\""),
    (
        "files.'/etc/a' = {source = 'plain', mode = '0600'}",
        "files.\"/etc/a\"",
    ),
    ("files.'/etc/a'.source = 'hidden'", "files.\"/etc/a\""),
    ("files.'/etc/a'.source = 'app.ini'", "files.\"/etc/a\""),
    (
        "files.'/etc/kubernetes/bootstrap/70-a.yaml'.source = 'secret.yaml'",
        "Secret/a",
    ),
    (
        "files.'/etc/kubernetes/bootstrap/70-a.yaml'.content = \"apiVersion: v1\\nkind: Secret\\nmetadata: {name: a}\\nstringData: {a: s3cr3t}\"",
        "Secret/a",
    ),
    ("bootstrap.manifests.a = 'list.json'", "Secret/a"),
    ("bootstrap.manifests.a = 'map.yaml'", "ConfigMap/a"),
    ("bootstrap.manifests.a = 'pod.yaml'", "Pod/a"),
    (
        "bootstrap.manifests.a = 'comment.yaml'",
        "bootstrap.manifests.a",
    ),
    (
        "bootstrap.manifests.a = 'hidden.yaml'",
        "bootstrap.manifests.a",
    ),
];

#[test]
fn what_may_be_a_secret_is_refused_unless_it_is_declared_public() {
    let maker = maker_with_files();
    let build = |more: &str| {
        maker.write("more.toml", format!("imports = 'cluster.toml'\n{more}"));
        maker.run("build more.toml --public --out public")
    };
    for (leak, name) in LEAKS {
        let done = build(leak);
        assert!(!done.passed(), "{leak}");
        let said = done.refused("baked-secret");
        assert!(
            said.contains(name) && !said.contains(MARK),
            "{leak}\n{said}"
        );
        assert!(!maker.path("public").exists(), "{leak}");
    }
    for (leak, name) in LEAKS {
        build(&format!("{leak}\nappliance.public = ['{name}']")).ok();
    }
    for keys in ["{cert = 'ca.crt', key = 'ca.key'}", "{cert = 'ca.crt'}"] {
        build(&format!(
            "pki.ca.kubernetes = {keys}\nappliance.public = 'pki'"
        ))
        .refused("no signing key");
    }
    build("static-pods.a.source = 'pod.yaml'\nfiles.'/etc/k'.source = 'leaf.key'")
        .refused("files.\"/etc/k\"");
}

#[test]
fn the_values_of_an_import_that_git_ignores_are_refused() {
    let maker = maker_with_files();
    maker.replace("[cluster]", "imports = 'hidden.toml'\n[cluster]");
    let said = maker
        .run("check")
        .refused("`api-server.annotations.licence` comes from");
    assert!(!said.contains(MARK), "{said}");
    maker
        .run("check --set appliance.public=api-server.annotations")
        .ok();
}

#[test]
fn a_refusal_names_each_field() {
    let maker = Project::edge();
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - name: a\n    \
               image: example.com/a:1\n    args: [--requirepass, s3cr3t]\n    env: [{name: DB_PASS, value: s3cr3t}]\n\
               #---\n#kind: Secret\n#stringData: {licence: s3cr3t}\n";
    maker
        .write("a.yaml", pod)
        .append("[bootstrap.manifests]\na = 'a.yaml'");
    let said = maker
        .run("check")
        .refused("`spec.containers[0].args[1]`, `spec.containers[0].env[0].DB_PASS`");
    assert!(
        said.contains("in line 12") && !said.contains(MARK),
        "{said}"
    );
}

#[test]
fn what_only_refers_to_a_secret_is_baked() {
    let maker = Project::edge();
    let workload = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, annotations: {checksum/secret: 4f2a}}\n\
        spec:\n  automountServiceAccountToken: false\n  imagePullSecrets: [{name: pull}]\n  \
        volumes: [{name: v, secret: {secretName: tls}}]\n  containers:\n  - name: a\n    image: example.com/a:1\n    \
        args: ['--password-file=/run/p', '--token=$(TOKEN)']\n    \
        env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}]\n---\n\
        {apiVersion: v1, kind: Secret, metadata: {name: blank}, stringData: {password: ''}}\n";
    maker
        .certificate("ca", &[], 2999)
        .write("app.yaml", workload)
        .write("script", "#!/bin/sh\nTOKEN=$(cat /run/token)\n")
        .append(
            "[bootstrap.manifests]\napp = 'app.yaml'\n[registries.'r.example']\nca = 'ca.crt'\n\
             [proxy]\nhttp = 'http://p.example:3128'\n[nodes.appliance.vars]\npassword = ''\ndebug = true\n\
             [files]\n'/etc/a'.source = 'script'\n'/etc/b' = {content = 'hello', base = true}",
        )
        .run("build --public")
        .ok();
}

fn with_chart(template: &str, more: &str) -> Project {
    let maker = Project::edge();
    maker
        .with_mock_helm()
        .append(&format!(
            "[charts.app]\nsource = 'chart'\nnamespace = 'shop'\n{more}"
        ))
        .write("chart/Chart.yaml", "name: app\nversion: 1.0.0\n")
        .write("chart/templates/all.yaml", template)
        .write("names.yaml", "tls:\n  existingSecret: my-tls\n")
        .write("values.yaml", "db: {adminPassword: s3cr3t}\n")
        .run("init")
        .ok();
    maker
}

#[test]
fn a_chart_brings_no_password_into_the_image() {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {all: VALUES}}";
    let said = with_chart(secret, "values.word = 's3cr3t'").fetch_charts("");
    assert!(!said.refused("Secret/db in the chart app").contains(MARK));
    for values in [
        "values.db.password = 's3cr3t'",
        "values-files = 'values.yaml'",
    ] {
        let said = with_chart(&config_map("a"), values).fetch_charts("");
        assert!(!said.refused("`charts.app.values").contains(MARK));
    }
    let random = with_chart(&secret.replace("VALUES", "RANDOM"), "");
    random.fetch_charts("").refused("`appliance.secrets`");
}

#[test]
fn each_clone_makes_up_its_own_passwords_and_keeps_them() {
    let more = "values = {existingSecret.password = 'password', db.secret = 'db'}\nvalues-files = 'names.yaml'\n[appliance.secrets]\n'shop/db' = ['password', 'root']";
    let maker = with_chart(&config_map("a"), more);
    maker.fetch_charts("").ok();
    maker.run("build --public").ok();
    let passwords = |clone: &Project, address: &str| {
        clone.run(&format!("{FIRSTBOOT} --address {address}")).ok();
        let text = clone.read("root/etc/kubernetes/bootstrap/60-secrets.yaml");
        let secret: Json = serde_saphyr::from_str(&text).unwrap();
        assert_eq!(secret["metadata"]["namespace"], "shop");
        assert_eq!(
            secret["metadata"]["labels"]["kubebale.io/create-once"],
            "true"
        );
        ["password", "root"].map(|key| {
            BASE64_STANDARD
                .decode(secret["data"][key].as_str().unwrap())
                .unwrap()
        })
    };
    let (one, other) = (clone_of(&maker), clone_of(&maker));
    let first = passwords(&one, "10.0.0.5");
    assert!(first[0].len() == 32 && first[0] != first[1]);
    assert_eq!(passwords(&one, "10.0.0.6"), first);
    assert_ne!(passwords(&other, "10.0.0.5")[0], first[0]);

    maker.replace("'shop/db'", "'other/db'");
    maker
        .run("build --public")
        .refused("nothing creates the namespace other");
}

/// The `edge` template as it was before there was `[appliance]`.
fn with_pasted_units(more: &str) -> Project {
    let spec = include_str!("../common/edge-with-pasted-units.toml");
    let project = Project::new(&format!("{spec}\n{more}\n"));
    project.write("app.yaml", config_map("app"));
    project
}

#[test]
fn a_spec_that_copies_itself_still_builds_and_boots() {
    let more = "[bootstrap.manifests]\napp = 'app.yaml'\n\
                [files.'/etc/kubebale/app.yaml']\nsource = 'app.yaml'\nbase = true";
    for more in ["", more] {
        let maker = with_pasted_units(more);
        maker.run("check --strict").ok();
        maker.run("build --public").ok();
        assert!(!maker.output(BASE).has("usr/local/bin/kubebale"));
        let boot = format!("{FIRSTBOOT} --address 10.0.0.5");
        clone_of(&maker).run(&boot).ok();
    }
}

#[test]
fn a_spec_that_copies_itself_publishes_no_secret_and_no_dead_image() {
    for leak in [
        "[files.'/etc/app/licence']\ncontent = 's3cr3t'\nmode = '0600'",
        "[nodes.appliance.vars]\nword = 's3cr3t'",
        "[overlays.never]\nwhen.kubernetes = '<1.30'\napi-server.env.WORD = 's3cr3t'",
        "[proxy]\nhttp = 'http://u:s3cr3t@p.example:3128'",
        "# password = 's3cr3t'",
    ] {
        let said = with_pasted_units(leak).run("build --public");
        assert!(!said.refused("copied-spec-secret").contains(MARK));
    }
    let dead = |project: &Project, flags: &str, lack: &str| {
        assert!(broken(project, flags).contains("copied-spec-incomplete"));
        project
            .run(&format!("build --public {flags}"))
            .refused(lack);
    };
    let manifest = with_pasted_units("[bootstrap.manifests]\napp = '*.yaml'");
    dead(&manifest, "", "not /etc/kubebale/app.yaml");
    let overlay = with_pasted_units("[overlays.all.files.'/etc/a']\nsource = 'app.yaml'");
    dead(&overlay, "", "not /etc/kubebale/app.yaml");
    let chart = with_pasted_units("[charts.web]\nsource = 'https://c.example/web.tgz'");
    dead(&chart, "", "not the chart web");
    dead(&with_pasted_units(""), "--set audit.max-files=3", "--set");
    let import = with_pasted_units("");
    import
        .write("common.toml", "audit.profile = 'none'")
        .replace("[cluster]", "imports = 'common.toml'\n[cluster]");
    dead(&import, "", "not /etc/kubebale/common.toml");
    let flatcar =
        with_pasted_units("[host]\nos = 'flatcar'\n[payload.binaries]\nkubebale = 'script'");
    dead(
        flatcar.write("script", "#!/bin/sh\n"),
        "",
        "not in /opt/bin",
    );
}
